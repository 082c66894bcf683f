package disk

import (
	"errors"
	"io/fs"
	"os"
)

// RenameNoReplace renames a file or a directory, and fails with fs.ErrExist if something has
// the new name. Where the system cannot do both in one step, it looks first.
func RenameNoReplace(from, to string) error {
	err := renameExclusively(from, to)
	if !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	if _, err := os.Lstat(to); err == nil {
		return &fs.PathError{Op: "rename", Path: to, Err: fs.ErrExist}
	}
	return os.Rename(from, to)
}
