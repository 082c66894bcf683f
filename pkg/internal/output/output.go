// Package output puts a compacted store at a new path, whole or not at all.
//
// The store is built in a private directory beside that path, and so on the same file
// system. One rename, which never replaces anything, then gives it its name.
package output

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/tamp/tamp/internal/base/disk"
	"github.com/tamp/tamp/pkg/store"
)

// Target is a path at which nothing exists yet.
type Target struct {
	// Path is absolute, and has no symbolic link in it.
	Path string
	// Free is the free space of its file system, in bytes.
	Free int64
}

// Check says why nothing could be written at path, and changes nothing. Source is the store
// that is being compacted, which path must not be in.
func Check(path, source string) (Target, error) {
	// Dir would clean "link/.." into another directory.
	dir, name := filepath.Split(strings.TrimRight(filepath.FromSlash(path), string(filepath.Separator)))
	dir, err := disk.RealPath(cmp.Or(dir, "."))
	if err != nil {
		return Target{}, fmt.Errorf("the output's directory must exist; make or mount it: %w", err)
	}
	target := Target{Path: filepath.Join(dir, name)}
	if target.Free, err = disk.Free(dir); err != nil {
		return Target{}, err
	}
	switch _, err := os.Lstat(target.Path); {
	case err == nil:
		return target, errExists(path)
	case !errors.Is(err, fs.ErrNotExist):
		return target, err
	case isWithin(dir, source):
		return target, store.Errorf(store.CodeInvalid, "the output %s would be inside the store, which must stay unchanged; name a path outside it", path)
	case isWithin(source, target.workDir()):
		return target, store.Errorf(store.CodeInvalid, "the store lies in %s, which writing this output would empty; "+
			"move the store, or name another output", target.workDir())
	}
	if err := disk.CheckWritableDir(dir); err != nil {
		return target, store.Errorf(store.CodePermission, "this user cannot write in the output's directory %s (%w); name another", dir, err)
	}
	return target, nil
}

func errExists(path string) error {
	return store.Errorf(store.CodeInvalid, "the output %s exists already, and is never overwritten; name a path that does not exist", path)
}

// isWithin reports whether path is the directory ancestor, or lies under it.
func isWithin(path, ancestor string) bool {
	dir, err := disk.RealPath(path)
	if err != nil {
		return false
	}
	want, err := os.Stat(ancestor)
	for last := ""; err == nil && dir != last; last, dir = dir, filepath.Dir(dir) {
		if info, err := os.Stat(dir); err == nil && os.SameFile(info, want) {
			return true
		}
	}
	return false
}

// workDir is the path of the private directory.
func (t Target) workDir() string {
	sum := sha256.Sum256([]byte(filepath.Base(t.Path)))
	return filepath.Join(filepath.Dir(t.Path), fmt.Sprintf(".tamp-%x.output", sum[:16]))
}

// Draft is an output that is being built.
type Draft struct {
	// Path is where to build the file or the directory. Nothing is there at first.
	Path string

	target string
	// workDir is open and locked, which tells another run that it is no leftover.
	workDir *os.File
}

// Begin makes the private directory, and removes what a killed run has left in it.
func (t Target) Begin() (*Draft, error) {
	path := t.workDir()
	if err := os.Mkdir(path, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	if info, err := os.Lstat(path); err != nil || !info.IsDir() || !disk.IsOwn(info) {
		return nil, store.Errorf(store.CodeUnsupported, "%s is in the way and was not made by this user's tamp; move it and run again", path)
	}
	workDir, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	locked, err := disk.TryLock(workDir, disk.Exclusive)
	if err == nil && !locked {
		err = store.Errorf(store.CodeBusy, "another tamp is writing the output %s; wait for it to end", t.Path)
	}
	draft := &Draft{Path: filepath.Join(path, "store"), target: t.Path, workDir: workDir}
	if err == nil {
		err = os.RemoveAll(draft.Path)
	}
	if err != nil {
		return nil, errors.Join(err, workDir.Close())
	}
	return draft, nil
}

// Commit gives the draft, which the caller has synced, its name, durably.
func (d *Draft) Commit() error {
	err := disk.RenameNoReplace(d.Path, d.target)
	if errors.Is(err, fs.ErrExist) {
		return errExists(d.target)
	}
	if err != nil {
		return err
	}
	return disk.SyncDir(filepath.Dir(d.target))
}

// Close removes the private directory, with the draft unless that was committed.
func (d *Draft) Close() error {
	return errors.Join(os.RemoveAll(d.workDir.Name()), d.workDir.Close())
}

// Access is what the output's files get: the source's access rules, but this user's
// ownership if the source's cannot be given. The note then says so.
func (d *Draft) Access(source disk.Access) (_ disk.Access, notes []string, err error) {
	info, err := d.workDir.Stat()
	if err != nil || disk.CanGive(source.Owner, info) {
		return source, nil, err
	}
	own := disk.OwnerOf(info)
	note := fmt.Sprintf("the output belongs to this user alone, because only root could give it the source's owner, %d:%d", source.UID, source.GID)
	return disk.Access{Owner: disk.Owner{UID: own.UID, GID: own.GID, Mode: 0o600}}, []string{note}, nil
}

// Note is the first note of a job that has written its output.
func (t Target) Note() string {
	return "written to " + t.Path + "; the source is unchanged, so its space is freed only when you remove it"
}
