package offline

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tamp/tamp/internal/base/disk"
	"github.com/tamp/tamp/internal/base/ratelimit"
	"github.com/tamp/tamp/internal/base/wait"
	"github.com/tamp/tamp/internal/format/pebbledir"
	"github.com/tamp/tamp/pkg/store"
)

const (
	// tempFileName is the name of a new file until it has the store's owner. Pebble
	// removes a file of this name when it opens a store.
	tempFileName = "temporary.000000.dbtmp"
	// maxAllowance is how many bytes may be written between two checks of the free space.
	maxAllowance = 4 << 20
	// spaceTimeout is how long a write waits for room. Pebble deletes the tables
	// that the last step replaced in the background.
	spaceTimeout = time.Second
)

var errReadOnly = errors.New("the store is not open for writing")

// Disk stands between Pebble and the file system for one opening of a store.
// Each driver adapts it to its own vfs.FS and Logger.
//
// Invariants: a read-only or abandoned Disk changes nothing; nothing outside the
// store's directory is ever changed; every file has the store's owner and ACL from
// the moment it has its name; and every OPTIONS file holds the owner's text.
type Disk struct {
	ctx      context.Context
	dir      pebbledir.Dir
	access   disk.Access
	readOnly bool
	view     view
	pacer    *ratelimit.Pacer
	// reserve is the free space that tables leave for the MANIFEST.
	reserve int64

	// flushing is set while Pebble may flush. Pebble retries a failed flush for ever, so
	// the Disk refuses no write during that time.
	flushing      atomic.Bool
	read, written atomic.Int64

	// changing is held during each change, so that no change is in progress once abandon
	// returns.
	changing  sync.Mutex
	abandoned chan struct{}
	cause     error // why, once abandoned is closed
	// uncommitted holds the paths of the tables and blob files that were made after the last
	// write to a MANIFEST. No MANIFEST can name them.
	uncommitted []string

	mu        sync.Mutex
	allowance int64
	full      bool            // set once a wait for space has timed out
	replayed  map[string]bool // the logs that Pebble has read
}

// Fatalf abandons the store and blocks its caller for ever. Pebble calls it after an error
// that it cannot handle. If it returned, Pebble would carry on as though the failed write
// had succeeded.
func (d *Disk) Fatalf(format string, args ...any) {
	err := fmt.Errorf(format, args...)
	code := store.CodeInternal
	for _, arg := range args {
		if cause, ok := arg.(error); ok {
			code = store.CodeOf(cause)
		}
	}
	d.abandon(store.Errorf(code, "Pebble gave up: %w", err))
	select {}
}

// Infof drops Pebble's log.
func (*Disk) Infof(string, ...any) {}

// Errorf drops Pebble's log. Errors that matter also reach the caller.
func (*Disk) Errorf(string, ...any) {}

// BackgroundError ends the job if a flush has failed. A failed compaction comes
// back from Compact.
func (d *Disk) BackgroundError(err error) {
	if d.flushing.Load() {
		d.Fatalf("flush: %w", err)
	}
}

// abandon refuses all further changes, which leaves the store as a crash would.
func (d *Disk) abandon(cause error) {
	d.changing.Lock()
	defer d.changing.Unlock()
	if d.cause == nil {
		d.cause = cause
		close(d.abandoned)
	}
}

// change runs apply, unless the Disk is read-only or abandoned.
func (d *Disk) change(apply func() error) error {
	d.changing.Lock()
	defer d.changing.Unlock()
	if d.readOnly || d.cause != nil {
		return errReadOnly
	}
	return apply()
}

// outside reports whether path is in a separate WAL directory. A copied store shares that
// directory with its original, so tamp only reads there.
func (d *Disk) outside(path string) bool { return filepath.Dir(path) != d.dir.Path }

// Open opens a file for reading. Pebble sets sequential for a file that only one iterator
// will read, which can then be buffered.
func (d *Disk) Open(path string, sequential bool) (*File, error) {
	if d.view.current != "" && filepath.Base(path) == "CURRENT" {
		path = d.view.current
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	kind := pebbledir.Classify(filepath.Base(path)).Kind
	if kind == pebbledir.WALFile {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.replayed[path] = true
	}
	file := &File{file: f, disk: d, data: holdsData(kind), reader: f}
	if sequential && file.data {
		file.reader = &readAhead{file: f}
	}
	return file, nil
}

// Create creates a file with the store's owner, replacing any file of that name.
func (d *Disk) Create(path string) (*File, error) {
	kind := pebbledir.Classify(filepath.Base(path)).Kind
	file := &File{disk: d, data: holdsData(kind), manifest: kind == pebbledir.ManifestFile, discard: d.outside(path)}
	err := d.change(func() (err error) {
		if file.discard { // a new log, which stays empty: the WAL is off
			file.file, err = os.OpenFile(os.DevNull, os.O_WRONLY, 0)
		} else {
			file.file, err = createOwned(path, d.access)
		}
		if err == nil && file.data {
			d.uncommitted = append(d.uncommitted, path)
		}
		return err
	})
	file.reader = file.file
	if file.data {
		file.writer = &tableWriter{file: file.file, disk: d, kind: kind}
		// A rate is kept block by block, and MayRefuse goes by the size of Pebble's own writes.
		if d.pacer == nil && kind != pebbledir.BlobFile {
			file.buffer = newWriteBuffer(file.writer)
		}
	}
	return file, err
}

// createOwned creates a file under a temporary name, gives it the access rules, and
// renames it. A crash therefore leaves no file that the owner cannot open.
func createOwned(path string, access disk.Access) (*os.File, error) {
	temp := filepath.Join(filepath.Dir(path), tempFileName)
	if err := os.Remove(temp); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	f, err := os.OpenFile(temp, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	if err = access.Give(f); err == nil {
		f, err = renameOpen(f, path)
	}
	if err != nil {
		_ = f.Close()
		_ = os.Remove(temp)
		return nil, err
	}
	return f, nil
}

// Remove deletes a file, unless it is outside the store's directory.
func (d *Disk) Remove(path string) error {
	if d.outside(path) {
		return nil
	}
	return d.change(func() error { return os.Remove(path) })
}

// Rename renames a file. One that becomes OPTIONS first gets the owner's text in
// place of tamp's, which the owner's Pebble version might not even parse.
func (d *Disk) Rename(from, to string) error {
	return d.change(func() error {
		if pebbledir.Classify(filepath.Base(to)).Kind == pebbledir.OptionsFile {
			f, err := createOwned(from, d.access)
			if err != nil {
				return err
			}
			_, err = f.WriteString(d.dir.Options.Text)
			if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
				return err
			}
		}
		return os.Rename(from, to)
	})
}

// admit waits until the rate allows n more bytes of a table. It fails if the job is
// cancelled or the disk stays too full, except during a flush.
func (d *Disk) admit(n int) error {
	err := d.pacer.Wait(d.ctx, n)
	if d.flushing.Load() {
		return nil
	}
	if err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.allowance -= int64(n)
	if d.allowance >= 0 {
		return nil
	}
	need := d.reserve + int64(n)
	for start := time.Now(); ; {
		switch free, err := disk.Free(d.dir.Path); {
		case err != nil:
			return err
		case free >= need:
			d.allowance = min((free-need)/2, maxAllowance)
			return nil
		case d.full || time.Since(start) > spaceTimeout:
			d.full = true
			return &store.NoSpaceError{Need: need, Free: free}
		}
		if err := wait.Sleep(d.ctx, 5*time.Millisecond); err != nil {
			return err
		}
	}
}

// replayedLogs lists the logs whose writes are in no table yet.
func (d *Disk) replayedLogs() []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Collect(maps.Keys(d.replayed))
}

// holdsData reports whether files of this kind are tables or blob files.
func holdsData(kind pebbledir.Kind) bool {
	return kind == pebbledir.TableFile || kind == pebbledir.BlobFile
}
