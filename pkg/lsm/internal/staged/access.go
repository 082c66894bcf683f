package staged

import (
	"errors"
	"io/fs"
	"os"
	"reflect"

	"github.com/tamp/tamp/internal/base/disk"
)

var errLink = errors.New("it is a symbolic link")

// openItself opens the file or directory at path, and fails with errLink for a symbolic link.
func openItself(path string) (*os.File, fs.FileInfo, error) {
	named, err := os.Lstat(path)
	if err != nil {
		return nil, nil, err
	}
	if named.Mode()&fs.ModeSymlink != 0 {
		return nil, nil, errLink
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, nil, err
	}
	opened, err := file.Stat()
	if err == nil && !os.SameFile(named, opened) {
		err = errLink
	}
	if err != nil {
		return nil, nil, errors.Join(err, file.Close())
	}
	return file, opened, nil
}

// RenewAccess gives the replacements' files the access rules that the folder was locked with. The
// store's rules may have changed since the files were written. It fails for a file that this user
// cannot read.
func (f *Folder) RenewAccess(replacements []Replacement) error {
	for _, r := range replacements {
		if r.File == nil {
			continue
		}
		if err := f.renewAccess(f.TablePath(r.Table)); err != nil {
			return err
		}
	}
	return nil
}

// renewAccess gives one file the access rules, unless it has them. It leaves alone a file that
// also has a name elsewhere, and one that another user has staged and this one may not change.
func (f *Folder) renewAccess(path string) error {
	file, info, err := openItself(path)
	if err != nil {
		return err
	}
	defer file.Close() //nolint:errcheck // nothing is written through it
	has, err := disk.AccessOf(file)
	if err != nil || disk.HardLinks(info) > 1 || reflect.DeepEqual(has.ForOtherFiles(), f.access) {
		return err
	}
	if err := f.access.Give(file); errors.Is(err, fs.ErrPermission) {
		return nil
	} else if err != nil {
		return err
	}
	return disk.SyncFile(path)
}
