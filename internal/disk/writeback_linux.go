package disk

import (
	"os"

	"golang.org/x/sys/unix"
)

// StartWriteback lets the disk work while a file is still being written, so that
// the final sync is short. That sync reports any failure.
func StartWriteback(f *os.File, offset, length int64) {
	_ = unix.SyncFileRange(int(f.Fd()), offset, length, unix.SYNC_FILE_RANGE_WRITE)
}
