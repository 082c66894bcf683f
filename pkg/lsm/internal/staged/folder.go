package staged

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tamp/tamp/internal/base/disk"
	"github.com/tamp/tamp/pkg/store"
)

// These are the names of the folder and of its files. Pebble ignores a name that it does not know.
const (
	FolderName   = "tamp-staged"
	planName     = "plan"
	lockName     = "lock"
	manifestName = "manifest"
	tempName     = "temporary"
)

// Castagnoli is the table of the checksum in File.
var Castagnoli = crc32.MakeTable(crc32.Castagnoli)

// ErrBusy says that another process is staging the store, or applying its staged work.
var ErrBusy = store.Errorf(store.CodeBusy, "another tamp is staging this store; wait for that to end, or stop it")

// Folder is the folder of one store's staged work.
type Folder struct {
	dir string
	// access is what new files get, so that they can become the owner's by a rename.
	access disk.Access
	// lock is nil for a folder that is only read.
	lock *os.File
}

// In returns the folder of the store in dir, for reading. It does no I/O.
func In(dir string) *Folder { return &Folder{dir: filepath.Join(dir, FolderName)} }

// Exists reports whether the store has the folder. A link in its place is not followed.
func (f *Folder) Exists() bool {
	info, err := os.Lstat(f.dir)
	return err == nil && info.IsDir()
}

func (f *Folder) path(name string) string { return filepath.Join(f.dir, name) }

// TablePath returns the path of the replacement for a table.
func (f *Folder) TablePath(table uint64) string { return f.path(fmt.Sprintf("%06d.table", table)) }

// Create makes the folder unless it exists, with the access rules of the store's directory.
func (f *Folder) Create() error {
	parent, err := os.Open(filepath.Dir(f.dir))
	if err != nil {
		return err
	}
	defer parent.Close() //nolint:errcheck // only read
	access, err := disk.AccessOf(parent)
	if err != nil {
		return err
	}
	err = os.Mkdir(f.dir, 0o700)
	existed := errors.Is(err, fs.ErrExist)
	if err != nil && !existed {
		return err
	}
	folder, info, err := openItself(f.dir)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return ErrBusy // Another run has just removed it.
	case errors.Is(err, errLink), err == nil && !info.IsDir():
		_ = folder.Close()
		return store.Errorf(store.CodeUnsupported, "%s in the store is a link or a file, and staging needs that name for a folder; remove it", FolderName)
	case err != nil:
		return err
	}
	defer folder.Close() //nolint:errcheck // nothing is written through it
	if !disk.CanGive(access.Owner, info) {
		access.UID = disk.OwnerOf(info).UID // The store's owner then gets in through the group.
	}
	// A run that was killed may have left the folder without the rules. One that another user
	// has made cannot be changed, and need not be.
	if err := access.Give(folder); err != nil && !existed {
		return err
	}
	return disk.SyncDir(filepath.Dir(f.dir))
}

// Lock keeps other processes from changing the folder until Unlock. New files get the given
// access rules.
func (f *Folder) Lock(access disk.Access) error {
	f.access = access
	lock, err := f.create(f.path(lockName))
	if errors.Is(err, fs.ErrExist) {
		_ = f.renewAccess(f.path(lockName)) // A run that was killed may have left it without the rules.
		lock, err = os.Open(f.path(lockName))
	}
	if errors.Is(err, fs.ErrNotExist) {
		return ErrBusy // Another run has just removed the folder.
	} else if err != nil {
		return err
	}
	return f.take(lock)
}

// LockToRemove is Lock for a caller that makes no file. It needs no room on the disk.
func (f *Folder) LockToRemove() error {
	lock, err := os.Open(f.path(lockName))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return f.take(lock)
}

// take locks the open lock file, or closes it.
func (f *Folder) take(lock *os.File) error {
	locked, err := disk.TryLock(lock, disk.Exclusive)
	// Whoever had the lock before may have removed the folder.
	if err == nil && (!locked || !f.isLockFile(lock)) {
		err = ErrBusy
	}
	if err != nil {
		return errors.Join(err, lock.Close())
	}
	f.lock = lock
	return nil
}

// isLockFile reports whether an open file is still the folder's lock file.
func (f *Folder) isLockFile(file *os.File) bool {
	held, errHeld := file.Stat()
	named, errNamed := os.Stat(f.path(lockName))
	return errHeld == nil && errNamed == nil && os.SameFile(held, named)
}

// Unlock ends the lock, if there is one.
func (f *Folder) Unlock() {
	if f.lock != nil {
		_ = disk.Unlock(f.lock) // A process that is being forked has a copy for an instant.
		_ = f.lock.Close()      // Nothing was written to it.
		f.lock = nil
	}
}

// create makes a new file with the store's access rules.
func (f *Folder) create(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	if err := f.access.Give(file); err != nil {
		return nil, errors.Join(err, file.Close(), os.Remove(path))
	}
	return file, nil
}

// replace is create for a name that an earlier run may have left.
func (f *Folder) replace(path string) (*os.File, error) {
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return f.create(path)
}

// CreateTable makes the file of the replacement for a table.
func (f *Folder) CreateTable(table uint64) (*os.File, error) { return f.replace(f.TablePath(table)) }

// KeepManifest links the store's MANIFEST of that name into the folder, so that its last records
// can be read after the owner has deleted it. Without the link, the work only goes stale sooner.
func (f *Folder) KeepManifest(name string) {
	_ = os.Remove(f.path(manifestName))
	_ = os.Link(filepath.Join(filepath.Dir(f.dir), name), f.path(manifestName))
}

// IsOnlyOtherLink reports whether the folder's link to a MANIFEST is the one other name that the
// file at path has.
func (f *Folder) IsOnlyOtherLink(path string) bool {
	kept, errKept := os.Lstat(f.path(manifestName))
	file, errFile := os.Lstat(path)
	return errKept == nil && errFile == nil && os.SameFile(kept, file) && disk.HardLinks(file) == 2
}

// Save replaces the plan's file, which is one line of JSON and a line with its SHA-256.
func (f *Folder) Save(plan Plan) error {
	plan.Version = formatVersion
	content, err := json.Marshal(plan)
	if err != nil {
		return err
	}
	file, err := f.replace(f.path(tempName))
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(file, "%s\n%x\n", content, sha256.Sum256(content))
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		_ = os.Remove(f.path(tempName)) // The disk may be full.
		return err
	}
	if err := os.Rename(f.path(tempName), f.path(planName)); err != nil {
		return err
	}
	return disk.SyncDir(f.dir)
}

// Load reads the plan. It fails with a StaleError if there is none that can be used.
func (f *Folder) Load() (plan Plan, err error) {
	file, err := os.ReadFile(f.path(planName))
	if errors.Is(err, fs.ErrNotExist) {
		return Plan{}, &StaleError{"staging was interrupted before it had finished a table, or its work has been applied"}
	} else if err != nil {
		return Plan{}, err
	}
	content, sum, _ := bytes.Cut(file, []byte("\n"))
	switch {
	case string(sum) != fmt.Sprintf("%x\n", sha256.Sum256(content)):
		return Plan{}, &StaleError{"its plan is damaged"}
	case json.Unmarshal(content, &plan) != nil || plan.Version != formatVersion:
		return Plan{}, &StaleError{"another version of tamp has staged it"}
	case slices.ContainsFunc(plan.Replacements, Replacement.malformed):
		return Plan{}, &StaleError{"its plan is damaged"}
	}
	return plan, nil
}

// Unchanged reports whether a replacement's file has its checksum. It reads the file only if
// that has been touched since it was written, so its cost does not grow with the bytes.
func (f *Folder) Unchanged(r Replacement) bool {
	if r.File == nil {
		return true
	}
	stamp, known := disk.Stamp(f.TablePath(r.Table))
	return known && stamp == r.File.Stamp || f.MatchesChecksum(r)
}

// MatchesChecksum reads a replacement's file, and reports whether it has its checksum.
func (f *Folder) MatchesChecksum(r Replacement) bool {
	if r.File == nil {
		return true
	}
	if info, err := os.Lstat(f.TablePath(r.Table)); err != nil || !info.Mode().IsRegular() {
		return false
	}
	file, err := os.Open(f.TablePath(r.Table))
	if err != nil {
		return false
	}
	defer file.Close() //nolint:errcheck // only read
	sum := crc32.New(Castagnoli)
	size, err := io.Copy(sum, file)
	return err == nil && size == r.File.Size && sum.Sum32() == r.File.Checksum
}

// Size returns the disk space that the staged tables take, whether or not a plan lists them.
func (f *Folder) Size() int64 { return f.sumTables(fs.FileInfo.Size) }

// Releasable returns the disk space that removing the staged tables would free.
func (f *Folder) Releasable() int64 {
	return f.sumTables(func(info fs.FileInfo) int64 {
		if disk.HardLinks(info) > 1 {
			return 0
		}
		return disk.Allocated(info)
	})
}

func (f *Folder) sumTables(measure func(fs.FileInfo) int64) (sum int64) {
	if !f.Exists() {
		return 0
	}
	entries, _ := os.ReadDir(f.dir)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && isTable(entry.Name()) {
			sum += measure(info)
		}
	}
	return sum
}

// isTable reports whether name is one that TablePath gives.
func isTable(name string) bool {
	number, found := strings.CutSuffix(name, ".table")
	_, err := strconv.ParseUint(number, 10, 64)
	return found && err == nil
}

// RemoveOthers deletes the staged tables that are not among the replacements. It stops at the
// deadline, unless that is zero.
func (f *Folder) RemoveOthers(replacements []Replacement, deadline time.Time) error {
	keep := make(map[string]bool, len(replacements))
	for _, r := range replacements {
		keep[f.TablePath(r.Table)] = true
	}
	entries, err := os.ReadDir(f.dir)
	for _, entry := range entries {
		if path := f.path(entry.Name()); err == nil && isTable(entry.Name()) && !keep[path] && (deadline.IsZero() || time.Now().Before(deadline)) {
			err = os.Remove(path)
		}
	}
	return err
}

// RemoveUnsaved deletes the staged tables that the saved plan does not list, and the folder if
// there is no such plan. No later run could use them.
func (f *Folder) RemoveUnsaved() error {
	plan, err := f.Load()
	switch {
	case f.lock == nil || !f.isLockFile(f.lock):
		return nil
	case Reason(err) != "":
		_, err = f.Remove(time.Time{})
	case err == nil:
		err = f.RemoveOthers(plan.Replacements, time.Time{})
	}
	return err
}

// Remove deletes the staged work and the folder. At the deadline, unless that is zero, it leaves
// the remaining tables, and returns their size. It deletes no file that tamp has not made.
func (f *Folder) Remove(deadline time.Time) (left int64, err error) {
	remove := func(names ...string) (err error) {
		for _, name := range names {
			if errName := os.Remove(f.path(name)); !errors.Is(errName, fs.ErrNotExist) {
				err = errors.Join(err, errName)
			}
		}
		return err
	}
	if err := errors.Join(remove(planName, manifestName, tempName), f.RemoveOthers(nil, deadline)); err != nil {
		return 0, err
	}
	if left = f.Size(); left > 0 {
		return left, nil
	}
	// A lock file that is not held here belongs to a run that has just started.
	if f.lock != nil && remove(lockName) != nil {
		f.Unlock() // Windows removes no file that is open.
		if err := remove(lockName); err != nil {
			return 0, err
		}
	}
	_ = os.Remove(f.dir) // It stays if somebody has put other files there.
	return 0, nil
}
