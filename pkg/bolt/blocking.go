package bolt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/tamp/tamp/internal/base/wait"
	"github.com/tamp/tamp/pkg/bolt/internal/swap"
	"github.com/tamp/tamp/pkg/store"
)

const (
	drainTimeout = 5 * time.Second
	// reopenTimeout bounds the wait for the file's lock after a compaction, unless the owner has set a
	// timeout. Another process can take the lock while the file is closed, and all calls wait meanwhile.
	reopenTimeout = 5 * time.Second
)

var errNotDrained = store.Errorf(store.CodeBusy, "a transaction stayed open for %v, and the file must be closed for this compaction; try again", drainTimeout)

// compactBlocking closes the file, compacts it, and opens it again. Why is the reason for
// that, for the result's notes.
func (db *DB) compactBlocking(ctx context.Context, req store.Request, why string) (result store.Result, err error) {
	start := time.Now()
	err = db.whileClosed(ctx, func() (err error) {
		closed := Closed(db.path)
		closed.hook = db.hook
		result, err = closed.Compact(ctx, req)
		return err
	})
	result.Pause = time.Since(start)
	result.Notes = append(result.Notes, why+", so readers and writers waited throughout")
	return result, err
}

func (db *DB) replaceBlocking(ctx context.Context, snapshot io.Reader) (err error) {
	old := db.current.Load()
	if err := db.prepareToReplace(old); err != nil {
		return err
	}
	next, err := db.beginIncoming(old)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, next.close()) }()
	if err := next.fill(ctx, snapshot); err != nil {
		return err
	}
	if err := next.check(ctx); err != nil {
		return fmt.Errorf("the snapshot: %w", err)
	}
	if err := next.Sync(); err != nil {
		return err
	}
	return db.whileClosed(ctx, func() error {
		if err := errors.Join(next.Copy.Close(), os.Rename(next.Copy.Name(), db.path)); err != nil {
			return err
		}
		return swap.SyncDir(db.path)
	})
}

// whileClosed holds all new transactions back, waits for the open ones, and runs
// work with the file closed.
func (db *DB) whileClosed(ctx context.Context, work func() error) error {
	g, placeholder := db.current.Load(), &generation{successor: make(chan struct{})}
	db.current.Store(placeholder)
	defer func() {
		db.current.Store(g)
		close(placeholder.successor)
	}()
	// A transaction that makes another call of the DB's would wait for this in turn.
	draining, cancel := context.WithTimeoutCause(ctx, drainTimeout, errNotDrained)
	defer cancel()
	writers, err := (&fileAccess{db: db, g: g, ctx: draining}).begin(true)
	for writers.release(); err == nil && !g.idle(); {
		err = wait.Sleep(draining, time.Millisecond)
	}
	if err != nil {
		return cmp.Or(context.Cause(draining), err)
	}
	stats := g.stats()
	if err := g.raw.Close(); err != nil {
		return err
	}
	err = work()
	reopened, errOpen := db.openGeneration(db.path, 0, false)
	if errOpen != nil {
		return errors.Join(err, fmt.Errorf("the file is whole, but cannot be opened again; open the database anew: %w", errOpen))
	}
	db.mu.Lock()
	defer db.mu.Unlock()
	g, db.past = reopened, plus(db.past, stats)
	return err
}
