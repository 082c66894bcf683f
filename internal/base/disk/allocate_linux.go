package disk

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// Allocate sets disk space aside for a range of f, and changes neither its length nor its
// content. It returns false only if the space is not there. A file system that cannot set
// space aside is trusted to have it.
func Allocate(f *os.File, offset, length int64) bool {
	err := unix.Fallocate(int(f.Fd()), unix.FALLOC_FL_KEEP_SIZE, offset, length)
	return !errors.Is(err, unix.ENOSPC) && !errors.Is(err, unix.EDQUOT)
}
