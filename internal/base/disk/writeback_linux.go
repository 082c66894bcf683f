package disk

import "golang.org/x/sys/unix"

// StartWriteback lets the disk work while a file is still being written, so that
// the final sync is short. That sync reports any failure.
func StartWriteback(fd uintptr, offset, length int64) {
	_ = unix.SyncFileRange(int(fd), offset, length, unix.SYNC_FILE_RANGE_WRITE)
}
