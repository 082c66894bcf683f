package offline

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"github.com/tamp/tamp/internal/base/disk"
	"github.com/tamp/tamp/internal/format/pebbledir"
	"github.com/tamp/tamp/pkg/internal/output"
	"github.com/tamp/tamp/pkg/store"
)

// storeHandle holds a store's lock, and what is known about the store, for the length of
// one call.
type storeHandle struct {
	driver Driver
	// lock is nil for a store without a LOCK file, until createLock makes one.
	lock *os.File

	// These are as found under the lock. dir.Path is free of links.
	dir   pebbledir.Dir
	wal   pebbledir.WAL
	files []pebbledir.File
	size  int64
	// access holds the MANIFEST's owner and permissions, which every new file gets.
	access disk.Access
	// oldestLog is the number of the oldest log whose writes may be in no table.
	oldestLog uint64
	// logRefusal is why the store's logs cannot be taken in, and writeRefusal why the result
	// cannot be written. Either may be nil, and neither keeps the store from being read.
	logRefusal, writeRefusal error
	// output is where the result goes, or nil if that is the store's own directory.
	output *output.Target
	// bloomBits is a migration's choice, or 0 for what the tables show.
	bloomBits int
	// optionsChanged is set when a migration has changed dir.Options.
	optionsChanged bool
	// stagedStays is why a compaction cannot remove the staged work, or nil.
	stagedStays error
	// view is set to read the store as an apply would leave it.
	view view
}

// purpose says what a handle is for, which decides how the store is locked.
type purpose int

const (
	// toRead fails if the store is open, and needs only read access. It takes no lock,
	// because an owner that started meanwhile would fail on it.
	toRead purpose = iota
	// toReadInUse does not look at the lock, so the owner may change the files meanwhile.
	toReadInUse
	// toCopy shares the lock with other readers.
	toCopy
	// toCompact takes the lock exclusively.
	toCompact
)

// openHandle locks the store as the purpose requires, and makes the checks that do not need Pebble. It changes
// nothing. The caller must call end.
func (c *Store) openHandle(ctx context.Context, purpose purpose) (_ *storeHandle, err error) {
	path := c.path
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	// Another engine's LOCK is not ours to take, so look first. A running owner's
	// files can seem damaged for an instant, so damage is reported only once there is no owner.
	if _, err := pebbledir.Identify(path); err != nil && !errors.Is(err, store.CodeDamaged) {
		return nil, err
	}
	if path, err = filepath.EvalSymlinks(path); err != nil {
		return nil, err
	}
	s := &storeHandle{driver: c.driver}
	switch purpose {
	case toRead:
		err = awaitUnlocked(ctx, path)
	case toCopy, toCompact:
		s.lock, err = lock(ctx, path, purpose == toCompact)
	case toReadInUse:
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	err = s.examine(path)
	switch {
	case err != nil:
	case c.output != "":
		target, refusal := output.Check(c.output, path)
		s.output, s.writeRefusal = &target, refusal
		forgetLinks(s.files)
	default:
		s.access, s.writeRefusal = accessForNewFiles(path, s.dir.Manifest, s.access)
	}
	if err == nil && purpose == toCompact {
		err = s.refusal()
	}
	// Files that change under an unlocked reader do not show damage.
	if err == nil && purpose != toReadInUse {
		err = s.dir.CheckHistory(ctx, s.wal)
	}
	if err != nil {
		s.end()
		return nil, err
	}
	return s, nil
}

// readClosed calls use with a handle that holds no lock. If that fails and an owner has
// opened the store meanwhile, the failure says nothing about the store, and readClosed
// reports that it is locked.
func (c *Store) readClosed(ctx context.Context, use func(*storeHandle) error) error {
	before := openingOf(c.path)
	s, err := c.openHandle(ctx, toRead)
	if err == nil {
		err = use(s)
	}
	if err != nil && ctx.Err() == nil && (inUse(c.path) || openingOf(c.path) != before) {
		return errLocked
	}
	return err
}

// openingOf identifies the last opening of a store for writing, each of which writes a new
// OPTIONS file. It is 0 if the directory cannot be read.
func openingOf(dir string) (number uint64) {
	names, _ := os.ReadDir(dir)
	for _, entry := range names {
		if strings.HasPrefix(entry.Name(), "OPTIONS-") {
			number = max(number, pebbledir.Classify(entry.Name()).Number)
		}
	}
	return number
}

// examine fills in the handle from the store's files. It fails for a store that tamp
// cannot read, and sets logRefusal for one whose logs it must not take in.
func (s *storeHandle) examine(path string) (err error) {
	if s.dir, err = pebbledir.Identify(path); err != nil {
		return err
	}
	if err := checkOptions(s.dir, s.driver.NoZstd); err != nil {
		return err
	}
	if err := s.driver.Accept(s.dir); err != nil {
		return err
	}
	// Without its separate logs a store can still be measured, from its own directory.
	s.wal, s.logRefusal = s.dir.FindWAL()
	if s.oldestLog, err = s.dir.OldestLog(); err != nil {
		return err
	}
	if s.files, err = pebbledir.List(path); err != nil {
		return err
	}
	s.forgetStagedLink()
	if s.size, err = pebbledir.SizeOf(s.files, s.wal.Dirs()); err != nil {
		return err
	}
	manifest, err := os.Open(s.dir.ManifestPath())
	if err != nil {
		return err
	}
	defer manifest.Close() //nolint:errcheck // only read
	access, err := disk.AccessOf(manifest)
	if err != nil {
		return err
	}
	s.access = access.ForOtherFiles()
	return nil
}

// refusal is why the store may be read but not compacted, or nil.
func (s *storeHandle) refusal() error { return cmp.Or(s.logRefusal, s.writeRefusal) }

// free is the free space on the disk that the result goes to.
func (s *storeHandle) free() (int64, error) {
	if s.output != nil {
		return s.output.Free, nil
	}
	return disk.Free(s.dir.Path)
}

// end releases the lock.
func (s *storeHandle) end() {
	if s.lock != nil {
		unlock(s.lock)
	}
}

// createLock creates and takes the LOCK file if the store has none, as a copy may not.
func (s *storeHandle) createLock(ctx context.Context) error {
	if s.lock != nil {
		return nil
	}
	// Any owner that has started since openHandle has made the file itself.
	f, err := os.OpenFile(filepath.Join(s.dir.Path, "LOCK"), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return errLocked
	} else if err != nil {
		return err
	}
	if err := errors.Join(s.access.Give(f), f.Close()); err != nil {
		return errors.Join(err, os.Remove(f.Name()))
	}
	s.lock, err = lock(ctx, s.dir.Path, true)
	return err
}

// newDisk returns a Disk for one opening of the store.
func (s *storeHandle) newDisk(ctx context.Context, readOnly bool) *Disk {
	return &Disk{
		ctx: ctx, dir: s.dir, access: s.access, readOnly: readOnly, view: s.view,
		abandoned: make(chan struct{}), replayed: map[string]bool{},
	}
}

// read opens the store read-only and calls use. An error that neither the operating system
// nor a cancel explains is reported as damage.
func (s *storeHandle) read(ctx context.Context, use func(DB, *Disk) error) error {
	config := s.ownersConfig(nil)
	config.ReadOnly = true
	config.Disk = s.newDisk(ctx, true)
	err := s.open(config, func(db DB) error { return use(db, config.Disk) })
	if err != nil && ctx.Err() != nil {
		return ctx.Err()
	}
	return asDamage(err)
}

// asDamage reports an error of reading as damage, unless the operating system explains it.
func asDamage(err error) error {
	errno, _ := errors.AsType[syscall.Errno](err)
	if code := store.CodeOf(err); code == store.CodeNotFound || code == store.CodeInternal && errno == 0 {
		return store.Errorf(store.CodeDamaged, "the Pebble store is damaged: %w; restore it from a backup", err)
	}
	return err
}

// open opens the store, calls use, and closes the store. If Pebble panics or calls Fatalf,
// the database cannot be closed. Its Disk is then abandoned, and its goroutines are left
// behind.
func (s *storeHandle) open(config Config, use func(DB) error) error {
	d := config.Disk
	done := make(chan error, 1)
	go func() {
		defer func() {
			if cause := recover(); cause != nil {
				d.abandon(store.Errorf(store.CodeInternal, "Pebble panicked: %v", cause))
			}
		}()
		s.freeReplayedLogs()
		d.flushing.Store(!config.ReadOnly) // opening flushes the logs
		db, err := s.driver.Open(config)
		d.flushing.Store(false)
		s.freeReplayedLogs()
		if err == nil {
			err = use(onDisk{db, s.files})
			if closeErr := db.Close(); err == nil {
				err = closeErr
			}
		}
		done <- err
	}()
	select {
	case err := <-done:
		return s.explainFileLimit(err)
	case <-d.abandoned:
		return s.explainFileLimit(d.cause)
	}
}

// freeReplayedLogs runs the garbage collector if the store has long logs. Each opening holds them in
// memory, and the collector would otherwise let the heap grow to twice their size.
func (s *storeHandle) freeReplayedLogs() {
	var size int64
	for _, f := range s.files {
		if f.Kind == pebbledir.WALFile {
			size += f.Size
		}
	}
	if size > 4*MemTableSize {
		runtime.GC()
	}
}

// explainFileLimit adds the way out to an error that the limit on open files has caused. Pebble
// reads all overlapping tables at once, whatever its own limit is, and a compaction opens each a second time.
func (s *storeHandle) explainFileLimit(err error) error {
	if !errors.Is(err, syscall.EMFILE) {
		return err
	}
	return store.Errorf(store.CodePermission, "%w; Pebble must have all overlapping tables open at once, so raise the limit on open files "+
		"(ulimit -n, or LimitNOFILE under systemd) to %d", err, 2*(len(s.files)+MaxOpenFiles))
}
