package bolt

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/bbolt"

	"github.com/tamp/tamp/internal/base/disk"
	"github.com/tamp/tamp/pkg/bolt/internal/swap"
	"github.com/tamp/tamp/pkg/store"
)

// DefaultPause is how long a compaction may make writers wait, unless Open is given WithPause.
// If their commits are too large to catch up with in that time, they wait for about as long
// as those commits take, and a note in the result says so.
const DefaultPause = 20 * time.Millisecond

// DB is a bbolt database that can be compacted while it is in use. It has
// bbolt.DB's methods, and its transactions are bbolt's own.
//
// A compaction replaces the underlying *bbolt.DB. So do not keep the value of
// Tx.DB beyond its transaction; writes through a replaced one fail.
type DB struct {
	// These are bbolt.DB's fields of the same names, under the same rules.
	StrictMode    bool
	NoSync        bool
	NoGrowSync    bool
	MaxBatchSize  int
	MaxBatchDelay time.Duration
	AllocSize     int

	// name is the path as it was given, and path the same without links.
	name, path string
	options    bbolt.Options
	pause      time.Duration
	// fixedPause is set by WithPause.
	fixedPause bool
	// blocking is set where an open file cannot be replaced.
	blocking bool
	// mayShrink is set by WithShrinkInPlace.
	mayShrink bool
	hook      swap.Hook

	current atomic.Pointer[generation]
	// pins counts the jobs that hold an old state of the file.
	pins atomic.Int32
	// unsynced is set while the last rename might not outlast a power loss.
	unsynced atomic.Bool

	// turn is a lock, held by the one job that may replace the file.
	turn     chan struct{}
	closing  context.Context
	close    context.CancelFunc
	retiring sync.WaitGroup

	mu sync.Mutex
	// interrupt ends the running compaction.
	interrupt context.CancelCauseFunc
	// retired still have readers; past is the statistics of those before them.
	retired []*generation
	past    bbolt.Stats
}

var _ store.Store = (*DB)(nil)

// Option adjusts how a DB is compacted.
type Option func(*DB) error

// WithPause sets the longest that a compaction makes writers wait. It must leave
// time for a sync of the file and one of its directory. A compaction that cannot keep to it
// fails with store.CodeDeadline.
func WithPause(budget time.Duration) Option {
	return func(db *DB) error {
		db.pause = budget
		db.fixedPause = true
		if budget <= 0 {
			return store.Errorf(store.CodeInvalid, "a pause of %v leaves no time to swap; use one such as %v", budget, DefaultPause)
		}
		return nil
	}
}

// Open is bbolt.Open, and fails with bbolt's errors. The file stays an ordinary
// bbolt file. Open removes a copy that a killed compaction left beside it.
func Open(path string, mode os.FileMode, options *bbolt.Options, more ...Option) (*DB, error) {
	if options == nil {
		options = bbolt.DefaultOptions
	}
	db := &DB{name: path, options: *options, pause: DefaultPause, blocking: !swap.RenamesOpenFiles, turn: make(chan struct{}, 1)}
	for _, option := range more {
		if err := option(db); err != nil {
			return nil, err
		}
	}
	g, err := db.openNamed(path, mode)
	if err != nil {
		return nil, err
	}
	db.name = g.raw.Path()
	db.options.Timeout = cmp.Or(db.options.Timeout, reopenTimeout)
	db.NoSync, db.NoGrowSync = options.NoSync, options.NoGrowSync
	db.MaxBatchSize, db.MaxBatchDelay, db.AllocSize = g.raw.MaxBatchSize, g.raw.MaxBatchDelay, g.raw.AllocSize
	// Resolved now, since the working directory may change. If this fails, as
	// under an OpenFile that ignores the path, only compactions are refused.
	if db.path, err = disk.Abs(db.name); err == nil {
		if resolved, err := filepath.EvalSymlinks(db.path); err == nil {
			db.path = resolved
		}
	}
	if !options.ReadOnly {
		_ = swap.RemoveLeftover(db.path) // a compaction tries again, and reports
	}
	db.closing, db.close = context.WithCancel(context.Background())
	db.current.Store(g)
	return db, nil
}

// errMoved sends a writer that was waiting during a swap on to the new file.
var errMoved = errors.New("the file has been replaced")

// View is bbolt.DB.View. It never waits for a compaction.
func (db *DB) View(fn func(*bbolt.Tx) error) error {
	g := db.enter()
	defer g.leave()
	return g.raw.View(fn)
}

// Update is bbolt.DB.Update.
func (db *DB) Update(fn func(*bbolt.Tx) error) error { return db.write(fn, false) }

// Batch is bbolt.DB.Batch.
func (db *DB) Batch(fn func(*bbolt.Tx) error) error { return db.write(fn, true) }

func (db *DB) write(fn func(*bbolt.Tx) error, batch bool) error {
	for {
		if err := db.writeOnce(fn, batch); err != errMoved { //nolint:errorlint // bbolt passes it on as it is
			return err
		}
	}
}

func (db *DB) writeOnce(fn func(*bbolt.Tx) error, batch bool) error {
	g := db.enter()
	defer g.leave()
	if batch {
		g.setBatching(db.MaxBatchSize, db.MaxBatchDelay)
		return g.raw.Batch(func(tx *bbolt.Tx) error { return db.admitted(g, tx, fn) })
	}
	g.arrived.Add(1)
	return g.raw.Update(func(tx *bbolt.Tx) error {
		g.served.Add(1)
		return db.admitted(g, tx, fn)
	})
}

func (db *DB) admitted(g *generation, tx *bbolt.Tx, fn func(*bbolt.Tx) error) error {
	if err := db.admit(g, tx); err != nil {
		return err
	}
	return fn(tx)
}

// Begin is bbolt.DB.Begin. A read transaction finishes on the file that it began
// on, and keeps that file's space until then.
func (db *DB) Begin(writable bool) (*bbolt.Tx, error) {
	for {
		if tx, err := db.beginOnce(writable); err != errMoved { //nolint:errorlint // never wrapped
			return tx, err
		}
	}
}

func (db *DB) beginOnce(writable bool) (*bbolt.Tx, error) {
	g := db.enter()
	defer g.leave()
	if !writable {
		return g.raw.Begin(false)
	}
	g.arrived.Add(1)
	tx, err := g.raw.Begin(true)
	g.served.Add(1)
	if err != nil {
		return nil, err
	}
	if err := db.admit(g, tx); err != nil {
		_ = tx.Rollback() // it is open and unmanaged
		return nil, err
	}
	return tx, nil
}

// admit prepares bbolt for one of the owner's write transactions, or fails with errMoved
// if the file has been replaced. It runs under bbolt's writer lock, which guards the
// fields that it sets.
func (db *DB) admit(g *generation, tx *bbolt.Tx) error {
	if db.current.Load() != g {
		return errMoved
	}
	if err := db.syncRename(); err != nil {
		return err
	}
	raw := g.raw
	raw.StrictMode, raw.NoSync, raw.NoGrowSync = db.StrictMode, db.NoSync, db.NoGrowSync
	// Under a pin no page is reused. That must not fail the owner's writes, and a
	// stored freelist would grow with every commit that stores it: by gigabytes.
	raw.NoFreelistSync, raw.MaxSize = db.options.NoFreelistSync, db.options.MaxSize
	if db.pins.Load() > 0 {
		raw.NoFreelistSync, raw.MaxSize = true, 0
	}
	// bbolt grows a small file by its map, and ours is huge.
	raw.AllocSize = int(min(int64(db.AllocSize), tx.Size()/2))
	if limit := int64(db.options.MaxSize); limit > 0 { // which counts the unused end too
		raw.AllocSize = int(min(int64(raw.AllocSize), max(limit-tx.Size(), 0)/8))
	}
	if log := g.commits.Load(); log != nil {
		log.expect(tx)
	}
	return nil
}

// syncRename fails while a commit to the new file could be lost with its name.
func (db *DB) syncRename() error {
	if !db.unsynced.Load() {
		return nil
	}
	err := swap.SyncDir(db.path)
	if err == nil {
		db.unsynced.Store(false)
	}
	return err
}

// Sync is bbolt.DB.Sync.
func (db *DB) Sync() error {
	g := db.enter()
	defer g.leave()
	return errors.Join(g.raw.Sync(), db.syncRename())
}

// Path is bbolt.DB.Path: empty once the database is closed.
func (db *DB) Path() string {
	if db.closing.Err() != nil {
		return ""
	}
	return db.name
}

// IsReadOnly is bbolt.DB.IsReadOnly.
func (db *DB) IsReadOnly() bool { return db.options.ReadOnly }

// Info is bbolt.DB.Info, for the file that is current.
func (db *DB) Info() *bbolt.Info {
	g := db.enter()
	defer g.leave()
	return g.raw.Info()
}

// Stats is bbolt.DB.Stats. Its counters go on across compactions, and leave out
// tamp's own transactions.
func (db *DB) Stats() bbolt.Stats {
	if db.options.NoStatistics {
		return bbolt.Stats{}
	}
	g := db.enter()
	defer g.leave()
	db.mu.Lock()
	defer db.mu.Unlock()
	stats := plus(g.stats(), db.past)
	for _, old := range db.retired {
		if old != g {
			stats = plus(stats, old.stats())
		}
	}
	return stats
}

// Close is bbolt.DB.Close: it waits for all transactions, on replaced files too.
// It cancels a running compaction.
func (db *DB) Close() error {
	db.close()
	db.turn <- struct{}{}
	defer func() { <-db.turn }()
	db.retiring.Wait()
	return db.current.Load().raw.Close()
}
