package bolt

import (
	"errors"
	"io/fs"
	"math"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/bbolt"

	"github.com/tamp/tamp/internal/base/wait"
	"github.com/tamp/tamp/pkg/bolt/internal/swap"
	"github.com/tamp/tamp/pkg/store"
)

// mapHeadroom is how far a file can grow before bbolt must map it anew, which it
// cannot do while a compaction holds a transaction. It takes only address space.
const mapHeadroom = 8 << 30

// generation is one of the files that a DB uses in turn, with the library's DB on it.
// Each compaction starts a new one.
type generation struct {
	raw  *bbolt.DB
	file *os.File // raw's own
	// identity is nil if the owner's OpenFile gave another file than the path names.
	identity fs.FileInfo
	// successor is set in a placeholder for a file that is closed for the moment, and
	// is closed when another is current.
	successor chan struct{}
	// users counts the calls that are inside raw, or about to be.
	users atomic.Int64

	// statsAtSwap is raw's statistics when it became current; own and ownOpen count tamp's
	// read transactions since.
	statsAtSwap  bbolt.Stats
	own, ownOpen atomic.Int64

	// arrived and served count writers before and after the wait for bbolt's lock.
	arrived, served atomic.Int64
	// commits is set during a compaction.
	commits atomic.Pointer[commitLog]

	batching sync.Mutex
}

// enter gives the current generation, which stays open until leave.
func (db *DB) enter() *generation {
	for {
		g := db.current.Load()
		if g.successor != nil {
			<-g.successor
			continue
		}
		// Counted first: whoever replaces g then either sees this call, or is seen.
		g.users.Add(1)
		if db.current.Load() == g {
			return g
		}
		g.leave()
	}
}

func (g *generation) leave() { g.users.Add(-1) }

// idle reports whether a generation that is no longer current has no reader.
func (g *generation) idle() bool { return g.users.Load() == 0 && g.raw.Stats().OpenTxN == 0 }

// letWritersIn waits until the writers that were held back have had their turn, so
// that none waits through two holds. A batch is not counted, but gets the first sleep.
func (g *generation) letWritersIn() {
	const timeout = time.Second // for a writer that is very slow to commit
	waiting := g.arrived.Load()
	for start := time.Now(); ; {
		time.Sleep(100 * time.Microsecond)
		if g.served.Load() >= waiting || time.Since(start) > timeout {
			return
		}
	}
}

func (g *generation) setBatching(size int, delay time.Duration) {
	g.batching.Lock()
	defer g.batching.Unlock()
	if g.raw.MaxBatchSize != size || g.raw.MaxBatchDelay != delay {
		g.raw.MaxBatchSize, g.raw.MaxBatchDelay = size, delay
	}
}

func (g *generation) stats() bbolt.Stats {
	stats := g.raw.Stats()
	stats.TxStats = stats.TxStats.Sub(&g.statsAtSwap.TxStats)
	stats.TxN = max(stats.TxN-g.statsAtSwap.TxN-int(g.own.Load()), 0)
	stats.OpenTxN = max(stats.OpenTxN-int(g.ownOpen.Load()), 0)
	return stats
}

// plus adds more's counters to stats. bbolt exports only a subtraction.
func plus(stats, more bbolt.Stats) bbolt.Stats {
	negated := new(bbolt.TxStats).Sub(&more.TxStats)
	stats.TxStats = stats.TxStats.Sub(&negated)
	stats.TxN, stats.OpenTxN = stats.TxN+more.TxN, stats.OpenTxN+more.OpenTxN
	return stats
}

// openNamed opens the file that path names once its lock is free. Whoever held
// that lock may have put another file there, and then that one is the store.
func (db *DB) openNamed(path string, mode fs.FileMode) (*generation, error) {
	for {
		g, err := db.openGeneration(path, mode, false)
		now, errNow := os.Stat(path)
		if g.identity == nil || errNow != nil || os.SameFile(g.identity, now) {
			return g, err
		}
		if err == nil {
			_ = g.raw.Close() // nothing was committed
		}
	}
}

// openGeneration opens path with the owner's options. A copy is opened under the
// store's name, which Tx.DB().Path and Tx.WriteTo use.
func (db *DB) openGeneration(path string, mode fs.FileMode, isCopy bool) (*generation, error) {
	g := &generation{}
	options, open := db.options, db.options.OpenFile
	if open == nil {
		open = os.OpenFile
	}
	options.NoStatistics = false // they tell when a replaced file has no reader left
	options.OpenFile = func(name string, flag int, mode fs.FileMode) (_ *os.File, err error) {
		if g.raw != nil {
			return open(name, flag, mode)
		}
		g.file, err = open(name, flag, mode)
		if err == nil && isCopy {
			g.file, err = swap.Renamed(g.file, db.name)
		}
		if err == nil {
			g.identity, err = g.file.Stat()
			if named, _ := os.Stat(path); db.options.OpenFile != nil && !os.SameFile(g.identity, named) {
				g.identity = nil
			}
		}
		return g.file, err
	}
	withHeadroom := options
	if info, err := os.Stat(path); !db.blocking && !options.ReadOnly && math.MaxInt > math.MaxInt32 {
		var size int64
		if err == nil {
			size = info.Size()
		}
		withHeadroom.InitialMmapSize = int(max(int64(options.InitialMmapSize), size+mapHeadroom))
	}
	raw, err := bbolt.Open(path, mode, &withHeadroom)
	if swap.NoAddressSpace(err) {
		raw, err = bbolt.Open(path, mode, &options)
	}
	g.raw = raw
	return g, err
}

// retirement follows a replaced file until its space is free.
type retirement struct {
	// idle is closed when its last reader has gone, and done when its space is free.
	idle, done chan struct{}
	err        error // once done is closed
}

// retire closes a generation that is no longer current, once its readers have
// finished. Closing any sooner would block their rollbacks.
func (db *DB) retire(old *generation, file *swap.Outgoing, pageSize int) *retirement {
	r := &retirement{idle: make(chan struct{}), done: make(chan struct{})}
	db.retiring.Go(func() {
		defer close(r.done)
		backoff := wait.Backoff{First: 100 * time.Microsecond, Max: 10 * time.Millisecond}
		for !old.idle() {
			time.Sleep(backoff.Next())
		}
		close(r.idle)
		db.mu.Lock()
		db.past = plus(db.past, old.stats())
		db.retired = slices.DeleteFunc(db.retired, func(g *generation) bool { return g == old })
		db.mu.Unlock()
		// If a power loss could still bring the old file back, it must stay whole.
		err := db.syncRename()
		if err == nil {
			err = db.hook.Do(swap.StepLockOut, func() error { return file.LockOut(pageSize) })
		}
		r.err = errors.Join(err, old.raw.Close(), file.Release(pageSize))
	})
	return r
}

// wait returns when the old file is freed. It gives up if a reader holds the file for more than a moment.
func (r *retirement) wait() (freed bool, err error) {
	const timeout = 250 * time.Millisecond
	select {
	case <-r.idle:
	case <-time.After(timeout):
		return false, nil
	}
	<-r.done
	if r.err != nil {
		return true, store.Errorf(store.CodeOf(r.err),
			"the file was replaced and is in use, but restart any process that was waiting to open it: %w", r.err)
	}
	return true, nil
}
