package disk

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

func renameExclusively(from, to string) error {
	switch err := unix.Renameat2(unix.AT_FDCWD, from, unix.AT_FDCWD, to, unix.RENAME_NOREPLACE); {
	case errors.Is(err, unix.EINVAL): // this file system, NFS for one, has no such rename
		return errors.ErrUnsupported
	case err != nil:
		return &os.LinkError{Op: "rename", Old: from, New: to, Err: err}
	}
	return nil
}
