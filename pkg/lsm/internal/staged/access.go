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
	var paths []string
	for _, r := range replacements {
		if r.File != nil {
			paths = append(paths, f.TablePath(r.Table))
		}
	}
	// The owner is waiting, so the oldest and the newest file stand for all.
	if len(paths) == 0 || f.hasAccess(paths[0]) && f.hasAccess(paths[len(paths)-1]) {
		return nil
	}
	for _, path := range paths {
		if err := f.renewAccess(path); err != nil {
			return err
		}
	}
	return nil
}

// hasAccess reports whether the file at path is known to have the access rules.
func (f *Folder) hasAccess(path string) bool {
	file, _, err := openItself(path)
	if err != nil {
		return false
	}
	defer file.Close() //nolint:errcheck // only read
	has, err := disk.AccessOf(file)
	return err == nil && reflect.DeepEqual(has.ForOtherFiles(), f.access)
}

// renewAccess gives one file the access rules, unless it has them. It leaves alone a file that
// also has a name elsewhere, and one that another user has staged and this one may not change.
func (f *Folder) renewAccess(path string) error {
	file, info, err := openItself(path)
	if err != nil {
		return err
	}
	defer file.Close() //nolint:errcheck // nothing is written through it
	if disk.HardLinks(info) > 1 || f.hasAccess(path) {
		return nil
	}
	if err := f.access.Give(file); errors.Is(err, fs.ErrPermission) {
		return nil
	} else if err != nil {
		return err
	}
	return disk.SyncFile(path)
}
