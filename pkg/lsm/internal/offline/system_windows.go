package offline

import (
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/windows"

	"github.com/tamp/tamp/internal/base/disk"
)

// tryLock opens the file unshared, as Pebble does.
func tryLock(path string, _ bool) (*os.File, error) {
	name, err := windows.UTF16PtrFromString(path)
	if err != nil {
		return nil, err
	}
	handle, err := windows.CreateFile(name, windows.GENERIC_READ, 0, nil, windows.OPEN_EXISTING, windows.FILE_ATTRIBUTE_NORMAL, 0)
	if errors.Is(err, windows.ERROR_SHARING_VIOLATION) {
		return nil, errLocked
	}
	if err != nil {
		return nil, &fs.PathError{Op: "lock", Path: path, Err: err}
	}
	return os.NewFile(uintptr(handle), path), nil
}

// accessForNewFiles foresees no refusal, because new files inherit their access rules.
func accessForNewFiles(_, _ string, old disk.Access) (disk.Access, error) { return old, nil }

// renameOpen gives an open file a new name, for which Windows needs it closed.
func renameOpen(f *os.File, path string) (*os.File, error) {
	if err := errors.Join(f.Close(), os.Rename(f.Name(), path)); err != nil {
		return f, err
	}
	return os.OpenFile(path, os.O_RDWR, 0)
}

func unlock(f *os.File) { _ = f.Close() } // nothing was written to it

// testLock fails with errLocked if a process holds Pebble's lock. Windows shows that only by
// refusing to open the file, so it holds the lock for an instant.
func testLock(path string) error {
	f, err := tryLock(path, false)
	if err == nil {
		unlock(f)
	}
	return err
}
