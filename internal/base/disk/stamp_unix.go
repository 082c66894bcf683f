//go:build linux || darwin

package disk

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// Stamp returns a text that differs after any change to the regular file at path. It includes
// the time of the inode's last change, which no program can set. Known is false if there is no
// such file, or the system has no such time.
func Stamp(path string) (stamp string, known bool) {
	var stat unix.Stat_t
	if err := unix.Lstat(path, &stat); err != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return "", false
	}
	return fmt.Sprintf("%d %d %d", stat.Ino, stat.Size, stat.Ctim.Nano()), true
}
