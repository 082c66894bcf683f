//go:build unix

package disk

import (
	"errors"

	"golang.org/x/sys/unix"
)

// IsReadOnly reports whether path is on a file system that is mounted read-only.
func IsReadOnly(path string) bool { return errors.Is(unix.Access(path, unix.W_OK), unix.EROFS) }
