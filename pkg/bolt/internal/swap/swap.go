// Package swap replaces a bbolt file with a copy.
//
// Invariant: the store's name always leads to a whole file with all its
// content, even after a power loss. So the copy is synced before the rename,
// and the rename before anyone may write to the copy or the old file is invalidated.
package swap

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"

	"github.com/tamp/tamp/internal/base/disk"
	"github.com/tamp/tamp/pkg/bolt/internal/page"
	"github.com/tamp/tamp/pkg/store"
)

// Step names a point in a replacement.
type Step string

// The steps, in order.
const (
	StepCreate    Step = "create"
	StepCopy      Step = "copy"
	StepOpen      Step = "open"       // of an open store only,
	StepCatchUp   Step = "catch-up"   // as is this
	StepEarlySync Step = "early-sync" // of a closed store only, beside the next
	StepCompare   Step = "compare"
	StepSync      Step = "sync"
	StepRename    Step = "rename"
	StepSyncDir   Step = "sync-dir"
	StepLockOut   Step = "lock-out"
	StepRelease   Step = "release"
)

// Hook is called before each step, and fails it by returning an error. Only
// tests set one.
type Hook func(Step) error

// Do runs step.
func (h Hook) Do(step Step, run func() error) error {
	if h != nil {
		if err := h(step); err != nil {
			return err
		}
	}
	return run()
}

var tempPattern = regexp.MustCompile(`^\.tamp-[0-9a-f]{32}\.tmp$`)

// TempPath is where the copy of the store at path is built. The hash gives a
// short name that no user's file has, and that the next run can work out.
func TempPath(path string) string {
	sum := sha256.Sum256([]byte(filepath.Base(path)))
	return filepath.Join(filepath.Dir(path), fmt.Sprintf(".tamp-%x.tmp", sum[:16]))
}

// IsTemp reports whether path is named like a copy.
func IsTemp(path string) bool { return tempPattern.MatchString(filepath.Base(path)) }

// RemoveLeftover removes the copy that a killed run left. The caller holds the
// store's lock, so no live run is using it.
func RemoveLeftover(path string) error {
	found, err := findLeftover(path)
	if !found {
		return err
	}
	return os.Remove(TempPath(path))
}

func findLeftover(path string) (found bool, err error) {
	temp := TempPath(path)
	info, err := os.Lstat(temp)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return false, nil
	case err != nil:
		return false, err
	case !info.Mode().IsRegular():
		return false, store.Errorf(store.CodeUnsupported, "%s is in the way and was not made by tamp; move it and run again", temp)
	}
	return true, nil
}

// NoRenameError says that no copy can be put in a file's place, although the file itself
// could be changed.
type NoRenameError struct {
	Cause string

	code   store.Code
	advice string
}

// Error gives the cause and the way out.
func (e *NoRenameError) Error() string { return e.Cause + "; " + e.advice }

// Unwrap gives the error its kind.
func (e *NoRenameError) Unwrap() error { return e.code }

// CheckReplaceable says why this process could not put a copy in the place of f,
// the file at path. It needs no lock, and writes nothing.
func CheckReplaceable(path string, f *os.File) error {
	if err := checkLinks(f); err != nil {
		return err
	}
	if disk.IsMountPoint(path) {
		return &NoRenameError{Cause: "the file is a mount point, so no copy can take its place", code: store.CodeUnsupported, advice: "mount its directory instead"}
	}
	if mountPoint, found := disk.MountedAt(f); found {
		return &NoRenameError{
			Cause: fmt.Sprintf("the file is also mounted at %s, and that mount would keep the old file if a copy took its place", mountPoint),
			code:  store.CodeUnsupported, advice: "mount its directory there instead",
		}
	}
	info, err := f.Stat()
	if err != nil {
		return err
	}
	if err := checkAccess(path, info); err != nil {
		return err
	}
	_, err = findLeftover(path)
	return err
}

// Names reports whether path itself, not a link, names the open file f.
func Names(path string, f *os.File) bool {
	named, err := os.Lstat(path)
	if err != nil {
		return false
	}
	open, err := f.Stat()
	return err == nil && os.SameFile(named, open)
}

// checkLinks refuses a file with a second name, which a rename would leave
// behind with the old content.
func checkLinks(f *os.File) error {
	n, err := links(f)
	if err == nil && n > 1 {
		return store.WithRemedy(store.Errorf(store.CodeUnsupported, "the file has %d hard links, and replacing it would part them; "+
			"remove the other links or make them copies, or shrink it in place under all of its names", n),
			store.Remedy{Kind: store.RemedyShrinkInPlace})
	}
	return err
}

// Swap is one replacement in progress.
type Swap struct {
	// Copy is the new file, empty at first.
	Copy *os.File

	path string
	old  *os.File
	hook Hook
}

// Begin creates the copy's file. path has no symbolic link in it, and old is
// that file, open for writing and locked until the swap is closed.
func Begin(path string, old *os.File, hook Hook) (*Swap, error) {
	s := &Swap{path: path, old: old, hook: hook}
	err := hook.Do(StepCreate, func() (err error) {
		s.Copy, err = os.OpenFile(TempPath(path), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("create the copy: %w", err)
	}
	// Done now to fail before the work, and to charge the owner's quota.
	if err := s.inherit(); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// inherit gives the copy the old file's owner, mode and attributes.
func (s *Swap) inherit() error {
	access, err := disk.AccessOf(s.old)
	if err != nil {
		return err
	}
	return access.Give(s.Copy)
}

// Sync makes the finished copy durable.
func (s *Swap) Sync() error {
	return s.hook.Do(StepSync, func() error {
		if err := s.inherit(); err != nil { // again: writing clears some mode bits
			return err
		}
		return s.Copy.Sync()
	})
}

// Commit puts the synced copy in the store's place, durably, and invalidates the
// old file for whoever is waiting on its lock. The caller has locked the copy.
// replaced says whether the store's name now leads to the copy.
func (s *Swap) Commit(pageSize int) (replaced bool, err error) {
	if err := s.Rename(); err != nil {
		return false, err
	}
	// If the rename might still be undone by a power loss, the old file must stay whole.
	if err = s.SyncDir(); err == nil {
		err = s.hook.Do(StepLockOut, func() error { return invalidate(s.old, pageSize) })
	}
	if err != nil {
		return true, fmt.Errorf("the file was replaced and is whole, but restart any process that was waiting to open it: %w", err)
	}
	return true, s.hook.Do(StepRelease, func() error { return nil })
}

// Rename is the step of Commit that cannot be taken back.
func (s *Swap) Rename() error {
	if err := s.hook.Do(StepRename, s.rename); err != nil {
		return fmt.Errorf("put the copy in place: %w", err)
	}
	return nil
}

// SyncDir makes the rename durable.
func (s *Swap) SyncDir() error {
	return s.hook.Do(StepSyncDir, func() error { return SyncDir(s.path) })
}

// SyncDir syncs the directory that holds path.
func SyncDir(path string) error { return disk.SyncDir(filepath.Dir(path)) }

func (s *Swap) rename() error {
	if !RenamesOpenFiles {
		// The caller has closed the old file. Such a system refuses the rename if
		// an owner has opened it since.
		if err := s.Copy.Close(); err != nil {
			return err
		}
		return os.Rename(s.Copy.Name(), s.path)
	}
	if !Names(s.path, s.old) || !Names(s.Copy.Name(), s.Copy) {
		return store.Errorf(store.CodeBusy, "another process moved or removed the store or its copy; run again")
	}
	if err := checkLinks(s.old); err != nil {
		return err
	}
	return os.Rename(s.Copy.Name(), s.path)
}

// invalidate zeroes the old file's meta pages. A process that opened it before the
// rename gets its lock next, and would commit to a file with no name. Now its
// open fails instead.
func invalidate(old *os.File, pageSize int) error {
	if !RenamesOpenFiles {
		return nil
	}
	n, err := links(old)
	if err != nil {
		return err
	}
	if n > 0 {
		return errors.New("the old file still has a name, so it was left usable")
	}
	for slot := range int64(page.FirstData) {
		if _, err := old.WriteAt(make([]byte, page.MetaSize), slot*int64(pageSize)); err != nil {
			return err
		}
	}
	return nil
}

// Close releases the copy, and removes it unless it has become the store.
func (s *Swap) Close() error {
	ours := !RenamesOpenFiles || Names(s.Copy.Name(), s.Copy)
	_ = s.Copy.Close() // it is either synced or unwanted
	if !ours {
		return nil
	}
	if err := os.Remove(s.Copy.Name()); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
