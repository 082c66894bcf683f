package disk

import (
	"errors"
	"os"
	"runtime"
	"syscall"
)

// SyncDir makes the names in the directory at path durable, so that a file which was
// created or renamed there survives a power loss. Where the system or the file system
// has no such sync, it does nothing.
func SyncDir(path string) error { return SyncDirWith(os.Open, path) }

// SyncDirWith is SyncDir for a directory that must be opened in another way, such as
// through an os.Root.
func SyncDirWith(open func(name string) (*os.File, error), name string) error {
	if runtime.GOOS == "windows" {
		return nil
	}
	dir, err := open(name)
	if err != nil {
		return err
	}
	err = dir.Sync()
	if errors.Is(err, syscall.EINVAL) || errors.Is(err, errors.ErrUnsupported) {
		err = nil
	}
	return errors.Join(err, dir.Close())
}
