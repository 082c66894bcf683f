package online

import (
	"context"
	"sync"

	"github.com/tamp/tamp/pkg/lsm/internal/compactor"
	"github.com/tamp/tamp/pkg/store"
)

var errShardClosed = store.Errorf(store.CodeClosed, "the shard is closed; attach the database again to compact it")

// lifetime ends a Shard's calls when the shard or its database is closed.
type lifetime struct {
	guard CloseGuard
	// shardCtx is cancelled by Close.
	shardCtx context.Context
	cancel   context.CancelFunc
	// mu keeps a call from joining running once Close waits for that.
	mu      sync.Mutex
	running sync.WaitGroup
}

// call holds the contexts of one use of the database.
type call struct {
	// openCtx is cancelled when the database's Close begins.
	openCtx context.Context
	// attachedCtx is also cancelled by the shard's Close, and ctx also by the caller.
	attachedCtx, ctx context.Context
}

// Close cancels the running calls, and waits until they no longer use the database.
func (l *lifetime) Close() {
	l.mu.Lock()
	l.cancel()
	l.mu.Unlock()
	l.running.Wait()
}

// enter counts a new call as running, or fails if the shard is closed.
func (l *lifetime) enter() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.shardCtx.Err() != nil {
		return errShardClosed
	}
	l.running.Add(1)
	return nil
}

// use runs work on db, which stays usable until work returns. It gives a panic or an
// error of Pebble's its true cause, where that is known.
func (l *lifetime) use(callerCtx context.Context, db DB, work func(call) error) error {
	if err := l.enter(); err != nil {
		return err
	}
	defer l.running.Done()
	openCtx, release, err := l.guard.acquire()
	if err != nil {
		return err
	}
	defer release()
	if err := db.Ready(); err != nil {
		return err
	}
	attachedCtx, cancelAttached := withCancelBy(openCtx, l.shardCtx)
	defer cancelAttached()
	ctx, cancel := withCancelBy(callerCtx, attachedCtx)
	defer cancel()

	err = compactor.CatchPanic(func() error { return work(call{openCtx: openCtx, attachedCtx: attachedCtx, ctx: ctx}) })
	switch {
	case err == nil || store.CodeOf(err) == store.CodeMismatch:
		return err
	case callerCtx.Err() != nil:
		return callerCtx.Err()
	case l.shardCtx.Err() != nil:
		return errShardClosed
	}
	if closed := db.Ready(); closed != nil {
		return closed
	}
	return err
}

// withCancelBy returns a child of parent that is also cancelled when other is.
func withCancelBy(parent, other context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(parent)
	stop := context.AfterFunc(other, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

// reporter calls the owner's progress callback, but stops waiting for it when the shard
// or the database is closed. Close waits for the job, and the callback may be waiting
// for Close: it may have called it, or need a lock that Close's caller holds.
type reporter struct {
	callback func(store.Progress)
	running  sync.WaitGroup
	// err is a panic of the callback.
	err error
}

// report calls the callback, and waits until it returns or attachedCtx ends. It must not
// be called concurrently.
func (r *reporter) report(attachedCtx context.Context, progress store.Progress) {
	if attachedCtx.Err() != nil || r.err != nil {
		return
	}
	done := make(chan struct{})
	r.running.Go(func() {
		defer close(done)
		r.err = compactor.CatchPanic(func() error {
			r.callback(progress)
			return nil
		})
	})
	select {
	case <-done:
	case <-attachedCtx.Done():
	}
}

// wait returns once the callback is not running.
func (r *reporter) wait() error {
	r.running.Wait()
	return r.err
}
