package disk

import (
	"time"

	"golang.org/x/sys/unix"
)

// Created is when the file at path was made. Unlike the time of its last change,
// no copy can keep that. Known is false where the file system does not record it.
func Created(path string) (created time.Time, known bool) {
	var stat unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, path, 0, unix.STATX_BTIME, &stat)
	return time.Unix(stat.Btime.Sec, int64(stat.Btime.Nsec)), err == nil && stat.Mask&unix.STATX_BTIME != 0
}

// IsMountPoint reports whether something is mounted at path, as a single file can
// be in a container.
func IsMountPoint(path string) bool {
	var stat unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, path, 0, 0, &stat)
	return err == nil && stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0
}
