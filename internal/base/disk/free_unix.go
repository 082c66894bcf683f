//go:build unix

package disk

import (
	"io/fs"

	"golang.org/x/sys/unix"
)

// Free is the number of bytes that may still be written on path's file
// system. It leaves out root's reserve, which the store's owner could not use.
func Free(path string) (int64, error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(path, &stat); err != nil {
		return 0, &fs.PathError{Op: "statfs", Path: path, Err: err}
	}
	return int64(uint64(stat.Bavail) * uint64(stat.Bsize)), nil //nolint:unconvert // the field types differ by platform
}
