package online

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tamp/tamp/internal/base/ratelimit"
	"github.com/tamp/tamp/internal/base/wait"
	"github.com/tamp/tamp/pkg/lsm/internal/compactor"
	"github.com/tamp/tamp/pkg/store"
)

// stepRunner implements compactor.StepRunner for a database that its owner is using.
type stepRunner struct {
	// openCtx is cancelled when the database's Close begins.
	openCtx context.Context

	db    DB
	rate  int64
	pacer *ratelimit.Pacer
	// gate is nil unless the options were prepared.
	gate *Gate

	start    int64 // Stats.Compacted
	received int64 // Stats.Received at the last look
	// lastSeen is when a write by the owner was last noticed.
	lastSeen time.Time
	// yieldToOwner makes each step wait briefly for Pebble's own compactions.
	yieldToOwner atomic.Bool
}

func newStepRunner(openCtx context.Context, db DB, rate int64) *stepRunner {
	stats := db.Stats()
	return &stepRunner{openCtx: openCtx, db: db, rate: rate, pacer: ratelimit.New(rate), start: stats.Compacted, received: stats.Received}
}

// attach subjects the database's compactions to the job's rate and context until detach is
// called. It also cancels the returned context if the disk gets too full. Without prepared
// options it can do neither.
func (r *stepRunner) attach(ctx context.Context, gates *Gates) (_ context.Context, detach func()) {
	r.start = r.db.Stats().Compacted
	if gates == nil {
		return ctx, func() {}
	}
	ctx, stop := context.WithCancelCause(ctx)
	r.gate = gates.For(r.db.Dir())
	r.gate.open(ctx, r.rate)
	var watcher sync.WaitGroup
	watcher.Go(func() {
		_ = compactor.CatchPanic(func() error { // a closed database fails the job by itself
			for wait.Sleep(ctx, 50*time.Millisecond) == nil {
				// Pacing an automatic compaction must not stall the owner.
				r.gate.unpaced.Store(r.Pressure() != "")
				if free, reserve, err := r.Free(); err == nil && free < reserve/2 {
					stop(&store.NoSpaceError{Need: reserve, Free: free})
				}
			}
			return nil
		})
	})
	return ctx, func() {
		r.gate.close()
		stop(nil)
		watcher.Wait()
	}
}

// compacted returns the bytes that compactions have written since the job began.
func (r *stepRunner) compacted() (n int64) {
	_ = compactor.CatchPanic(func() error { // the meter calls this from its own goroutine
		n = max(r.db.Stats().Compacted-r.start, 0)
		return nil
	})
	return n
}

// progress returns the counter for the job's meter. Without a gate a job keeps its rate by
// pausing after each step, so the counter then rises no faster than the rate.
func (r *stepRunner) progress() func() int64 {
	if r.gate != nil || r.rate == 0 {
		return r.compacted
	}
	start := time.Now()
	return func() int64 { return min(r.compacted(), int64(time.Since(start).Seconds()*float64(r.rate))) }
}

// flush writes the memtables to tables. It gives up on a flush that keeps failing, which
// Pebble would repeat for ever.
func (r *stepRunner) flush(ctx context.Context) error {
	free, _, err := r.Free()
	if err != nil {
		return err
	}
	if need := r.db.Stats().MemTables; free < need {
		return &store.NoSpaceError{Need: need, Free: free}
	}
	const maxAttempts = 20 // far more than the memtables that can be queued
	attempts := r.db.Stats().FlushAttempts
	flushed, err := r.db.StartFlush()
	for err == nil {
		failing := r.db.Stats().FlushAttempts > attempts+maxAttempts
		select {
		case <-flushed:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(20 * time.Millisecond):
		}
		if failing {
			// Only the owner's listener hears why, so find out by trying.
			cause := cmp.Or(r.db.Files().TryTable(r.db.Dir()), errors.New("see the owner's log"))
			return fmt.Errorf("the flush keeps failing: %w", cause)
		}
	}
	return err
}

// Force makes one no-op write into each table, and flushes them. It uses range keys,
// because any point write could race with the owner's.
func (r *stepRunner) Force(ctx context.Context, tables []compactor.Table) (compactor.Span, error) {
	keys := make([][]byte, len(tables))
	for i, t := range tables {
		keys[i] = t.Start
	}
	if err := r.db.WriteNoOps(keys); err != nil {
		return compactor.Span{}, err
	}
	err := r.flush(ctx)
	r.received = r.db.Stats().Received // Writing must not count these writes as the owner's.
	return compactor.Span{Start: keys[0], End: keys[len(keys)-1]}, err
}

func (r *stepRunner) Free() (free, kept int64, err error) {
	free, err = r.db.Files().Free(r.db.Dir())
	return free, reserve(r.db.Stats()), err
}

func (r *stepRunner) Pressure() string { return pressure(r.db.Stats()) }

// pressure returns why a job should wait, or the empty string. A job waits only while
// Pebble itself is working on the cause. With automatic compactions off, nothing but the
// job would remove it.
func pressure(s Stats) string {
	switch {
	case s.Flushes > 0 && s.MemTables >= s.MemTableStop+s.MemTableSize:
		return "writes are stalled until the memtables are flushed"
	case s.Compactions+s.Flushes > 0 && 3*s.Level0 >= 2*s.Level0Stop:
		return fmt.Sprintf("level 0 is %d deep, and writes stop at %d", s.Level0, s.Level0Stop)
	}
	return ""
}

// Writing reports whether the owner has written within about the last second.
func (r *stepRunner) Writing() bool {
	const recentPeriod = time.Second // two steps may end at the same instant
	if received := r.db.Stats().Received; received != r.received {
		r.received = received
		r.lastSeen = time.Now()
	}
	writing := time.Since(r.lastSeen) < recentPeriod
	r.yieldToOwner.Store(writing && r.pacer == nil)
	return writing
}

// Compact runs one step, and then waits as long as the rate and the owner's compactions
// require.
func (r *stepRunner) Compact(ctx context.Context, span compactor.Span, need int64) error {
	before := r.compacted()
	err := r.compactInPebble(ctx, span)
	switch {
	case err != nil && r.gate != nil && ctx.Err() != nil:
		r.gate.quiesce(r.db)
		return context.Cause(ctx)
	case err != nil:
		return err
	case r.gate == nil:
		// Without a gate the rate is kept by pausing after the step. The cap keeps the
		// owner's own compactions from lengthening the pause.
		err = r.pacer.Wait(ctx, int(min(r.compacted()-before, 2*need+1<<20)))
	}
	// Pebble's own compactions may be doing the next step's work. Queued behind
	// them, that step would rewrite their tables just to add the newest writes.
	for start := time.Now(); err == nil && r.yieldToOwner.Load() && r.db.Stats().Compactions > 0 && time.Since(start) < time.Second; {
		err = wait.Sleep(ctx, 5*time.Millisecond)
	}
	return context.Cause(ctx)
}

// compactInPebble is DB.Compact, but gives up soon after the database's Close has begun.
// Pebble never starts a compaction that is queued by then, and v1 waits for it for ever.
func (r *stepRunner) compactInPebble(ctx context.Context, span compactor.Span) error {
	// The call gets this long to reach its queue, after which it touches no file.
	const queueTimeout = 250 * time.Millisecond
	if r.gate == nil {
		// Nothing can stop the work, and v2 would return at a cancel and leave it running.
		// Close waits for the work itself.
		ctx = r.openCtx
	}
	done := make(chan error, 1)
	go func() { done <- compactor.CatchPanic(func() error { return r.db.Compact(ctx, span) }) }()
	select {
	case err := <-done:
		return err
	case <-r.openCtx.Done():
	}
	select {
	case err := <-done:
		return err
	case <-time.After(queueTimeout):
		return ErrClosed
	}
}
