package disk

import (
	"time"

	"golang.org/x/sys/unix"
)

// Created is when the file at path was made, if the file system records that.
func Created(path string) (created time.Time, known bool) {
	var stat unix.Stat_t
	err := unix.Stat(path, &stat)
	return time.Unix(stat.Btim.Unix()), err == nil && stat.Btim.Sec > 0
}

// IsMountPoint is false, because this system mounts no single files.
func IsMountPoint(string) bool { return false }
