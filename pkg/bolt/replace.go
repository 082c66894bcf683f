package bolt

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/tamp/tamp/pkg/store"
)

var errReplaced = store.Errorf(store.CodeCancelled, "the compaction gave way to a replacement of the whole file")

// Replace makes the bbolt file that snapshot holds, such as one from Tx.WriteTo,
// the store's whole content. It is checked first; after any error before the swap
// the store is as it was. A running compaction is cancelled, and open readers
// finish on the old content. Writes made before the swap are dropped with it.
// Ctx does not interrupt a read that blocks: close the reader for that.
func (db *DB) Replace(ctx context.Context, snapshot io.Reader) error {
	if err := db.takeTurnByForce(ctx); err != nil {
		return err
	}
	defer db.endTurn()
	if db.blocking {
		return db.replaceBlocking(ctx, snapshot)
	}
	old, err := db.replaceOnline(ctx, snapshot)
	if old != nil {
		_, errOld := old.wait()
		err = errors.Join(err, errOld)
	}
	return err
}

// takeTurnByForce cancels any running compaction, and takes the turn when that has ended.
func (db *DB) takeTurnByForce(ctx context.Context) error {
	for {
		db.mu.Lock()
		if db.interrupt != nil {
			db.interrupt(errReplaced)
		}
		db.mu.Unlock()
		if err := errors.Join(db.checkWritable(), ctx.Err()); err != nil {
			return err
		}
		select {
		case db.turn <- struct{}{}:
			return nil
		case <-time.After(watchEvery): // another compaction may have been quicker
		}
	}
}

func (db *DB) replaceOnline(ctx context.Context, snapshot io.Reader) (_ *retirement, err error) {
	s, err := db.startAccess(ctx, false)
	if err != nil {
		return nil, err
	}
	defer s.leave()
	defer func() { err = s.explain(err) }()
	if err := s.db.prepareToReplace(s.g); err != nil {
		return nil, err
	}
	next, err := s.db.beginIncoming(s.g)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, next.close()) }()
	if err := next.fill(s.ctx, snapshot); err != nil {
		return nil, err
	}
	if err := next.open(s.ctx); err != nil {
		return nil, fmt.Errorf("the snapshot: %w", err)
	}
	if err := next.Sync(); err != nil {
		return nil, err
	}
	writers, err := s.begin(true)
	if err != nil {
		return nil, err
	}
	defer writers.release()
	return next.install()
}

// fill writes the snapshot into the new file.
func (in *incoming) fill(ctx context.Context, snapshot io.Reader) error {
	const chunk = 1 << 20
	for ctx.Err() == nil {
		if _, err := io.CopyN(in.Copy, snapshot, chunk); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return fmt.Errorf("store the snapshot: %w", err)
		}
	}
	return ctx.Err()
}
