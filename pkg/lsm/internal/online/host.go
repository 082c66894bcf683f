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

// host is compactor.Host for an open database.
type host struct {
	// openCtx is cancelled when the database's Close begins.
	openCtx context.Context

	db    DB
	rate  int64
	pacer *ratelimit.Pacer
	// gate is nil unless the options were prepared.
	gate *Gate

	start    int64 // Stats.Compacted
	received int64 // Stats.Received at the last look
	lastSeen time.Time
	giveWay  atomic.Bool
}

func newHost(openCtx context.Context, db DB, rate int64) *host {
	stats := db.Stats()
	return &host{openCtx: openCtx, db: db, rate: rate, pacer: ratelimit.New(rate), start: stats.Compacted, received: stats.Received}
}

// attach puts the database's compactions under the job's rate and context, as far
// as the options allow.
func (h *host) attach(ctx context.Context, gates *Gates) (_ context.Context, detach func()) {
	h.start = h.db.Stats().Compacted
	if gates == nil {
		return ctx, func() {}
	}
	ctx, stop := context.WithCancelCause(ctx)
	h.gate = gates.For(h.db.Dir())
	h.gate.open(ctx, h.rate)
	var watcher sync.WaitGroup
	watcher.Go(func() {
		_ = compactor.Guard(func() error { // a closed database fails the job by itself
			for wait.Sleep(ctx, 50*time.Millisecond) == nil {
				// Pacing an automatic compaction must not stall the owner.
				h.gate.hurry.Store(h.Pressure() != "")
				if free, reserve, err := h.Free(); err == nil && free < reserve/2 {
					stop(&store.NoSpaceError{Need: reserve, Free: free})
				}
			}
			return nil
		})
	})
	return ctx, func() {
		h.gate.close()
		stop(nil)
		watcher.Wait()
	}
}

// compacted is what compactions have written since the job began.
func (h *host) compacted() (n int64) {
	_ = compactor.Guard(func() error { // the meter calls this from its own goroutine
		n = max(h.db.Stats().Compacted-h.start, 0)
		return nil
	})
	return n
}

// progress is compacted, spread over the pauses in which a job without a gate
// pays for its steps.
func (h *host) progress() func() int64 {
	if h.gate != nil || h.rate == 0 {
		return h.compacted
	}
	start := time.Now()
	return func() int64 { return min(h.compacted(), int64(time.Since(start).Seconds()*float64(h.rate))) }
}

// flush does not wait for a flush that keeps failing, which Pebble repeats for ever.
func (h *host) flush(ctx context.Context) error {
	free, _, err := h.Free()
	if err != nil {
		return err
	}
	if need := h.db.Stats().MemTables; free < need {
		return &store.NoSpaceError{Need: need, Free: free}
	}
	const hopeless = 20 // far more than the memtables that can be queued
	attempts := h.db.Stats().FlushAttempts
	flushed, err := h.db.StartFlush()
	for err == nil {
		failing := h.db.Stats().FlushAttempts > attempts+hopeless
		select {
		case <-flushed:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(20 * time.Millisecond):
		}
		if failing {
			// Only the owner's listener hears why, so find out by trying.
			cause := cmp.Or(h.db.Files().TryTable(h.db.Dir()), errors.New("see the owner's log"))
			return fmt.Errorf("the flush keeps failing: %w", cause)
		}
	}
	return err
}

// Force uses range keys, since any point write could race with the owner's.
func (h *host) Force(ctx context.Context, tables []compactor.Table) (compactor.Span, error) {
	keys := make([][]byte, len(tables))
	for i, t := range tables {
		keys[i] = t.Start
	}
	if err := h.db.Mark(keys); err != nil {
		return compactor.Span{}, err
	}
	err := h.flush(ctx)
	h.received = h.db.Stats().Received // not the owner's
	return compactor.Span{Start: keys[0], End: keys[len(keys)-1]}, err
}

func (h *host) Free() (free, kept int64, err error) {
	free, err = h.db.Files().Free(h.db.Dir())
	return free, reserve(h.db.Stats()), err
}

func (h *host) Pressure() string { return pressure(h.db.Stats()) }

// pressure holds a job back only while Pebble itself is working on the cause.
// With automatic compactions off, the job is the cure.
func pressure(s Stats) string {
	switch {
	case s.Flushes > 0 && s.MemTables >= s.MemTableStop+s.MemTableSize:
		return "writes are stalled until the memtables are flushed"
	case s.Compactions+s.Flushes > 0 && 3*s.Level0 >= 2*s.Level0Stop:
		return fmt.Sprintf("level 0 is %d deep, and writes stop at %d", s.Level0, s.Level0Stop)
	}
	return ""
}

func (h *host) Writing() bool {
	const memory = time.Second // two steps may end at the same instant
	if received := h.db.Stats().Received; received != h.received {
		h.received, h.lastSeen = received, time.Now()
	}
	writing := time.Since(h.lastSeen) < memory
	h.giveWay.Store(writing && h.pacer == nil)
	return writing
}

func (h *host) Compact(ctx context.Context, span compactor.Span, need int64) error {
	before := h.compacted()
	err := h.compactInPebble(ctx, span)
	switch {
	case err != nil && h.gate != nil && ctx.Err() != nil:
		h.gate.quiesce(h.db)
		return context.Cause(ctx)
	case err != nil:
		return err
	case h.gate == nil:
		// Without a gate the step is paid for afterwards. The cap keeps the job from
		// paying for the owner's own compactions.
		err = h.pacer.Wait(ctx, int(min(h.compacted()-before, 2*need+1<<20)))
	}
	// Pebble's own compactions may be doing the next step's work. Queued behind
	// them, that step would rewrite their tables just to add the newest writes.
	for start := time.Now(); err == nil && h.giveWay.Load() && h.db.Stats().Compactions > 0 && time.Since(start) < time.Second; {
		err = wait.Sleep(ctx, 5*time.Millisecond)
	}
	return context.Cause(ctx)
}

// compactInPebble is DB.Compact, but gives up soon after the database's Close has begun.
// Pebble never starts a compaction that is queued by then, and v1 waits for it for ever.
func (h *host) compactInPebble(ctx context.Context, span compactor.Span) error {
	// The call gets this long to reach its queue, after which it touches no file.
	const grace = 250 * time.Millisecond
	if h.gate == nil {
		// Nothing can stop the work, and v2 would return at a cancel and leave it running.
		// Close waits for the work itself.
		ctx = h.openCtx
	}
	done := make(chan error, 1)
	go func() { done <- compactor.Guard(func() error { return h.db.Compact(ctx, span) }) }()
	select {
	case err := <-done:
		return err
	case <-h.openCtx.Done():
	}
	select {
	case err := <-done:
		return err
	case <-time.After(grace):
		return ErrClosed
	}
}
