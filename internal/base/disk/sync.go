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

// SyncFile makes the content of the file at path durable, also what other processes have
// written. It changes nothing in the file.
func SyncFile(path string) error {
	flag := os.O_RDONLY
	if runtime.GOOS == "windows" { // It syncs only a file that is open for writing.
		flag = os.O_RDWR
	}
	f, err := os.OpenFile(path, flag, 0)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}
