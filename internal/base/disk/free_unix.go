//go:build unix

package disk

import (
	"io/fs"

	"golang.org/x/sys/unix"
)

// Free returns the number of bytes that this process may still write on path's file
// system.
func Free(path string) (int64, error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(path, &stat); err != nil {
		return 0, &fs.PathError{Op: "statfs", Path: path, Err: err}
	}
	return int64(uint64(stat.Bavail)*uint64(stat.Bsize)) + RootReserve(path), nil //nolint:unconvert // the field types differ by platform
}
