package pack

import (
	"os"

	"golang.org/x/sys/unix"
)

// startWriteback lets the disk work while the copy goes on, so that the final
// sync is short. That sync reports any failure.
func startWriteback(f *os.File, offset, length int64) {
	_ = unix.SyncFileRange(int(f.Fd()), offset, length, unix.SYNC_FILE_RANGE_WRITE)
}
