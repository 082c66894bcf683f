package export

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// ToFile gives write a new file, which replaces the one at path only once it is whole. So a failed
// export leaves an earlier one as it was. A device or a pipe is written directly.
func ToFile(path string, write func(io.Writer) error) error {
	old, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return err
	case !old.Mode().IsRegular():
		file, err := os.OpenFile(path, os.O_WRONLY, 0)
		if err != nil {
			return err
		}
		return errors.Join(write(file), file.Close())
	default:
		if path, err = filepath.EvalSymlinks(path); err != nil {
			return err
		}
	}
	temporary := filepath.Join(filepath.Dir(path), ".tamp-export-"+rand.Text())
	file, err := os.OpenFile(temporary, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return fmt.Errorf("create %s: %w", path, errors.Unwrap(err))
	}
	defer os.Remove(temporary) //nolint:errcheck // it is gone after the rename
	if err := errors.Join(fill(file, old, write), file.Close()); err != nil {
		return err
	}
	return os.Rename(temporary, path)
}

// fill gives a file the mode of the one that it replaces, if any, and then writes and syncs it.
func fill(file *os.File, old fs.FileInfo, write func(io.Writer) error) error {
	if old != nil {
		if err := file.Chmod(old.Mode().Perm()); err != nil {
			return err
		}
	}
	if err := write(file); err != nil {
		return err
	}
	return file.Sync()
}
