package tablehost

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/tamp/tamp/internal/cluster/catalog"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

// Store gives a hosted bucket as an executor compacts it. While this host does not lead
// the bucket its calls fail with store.CodeBusy, so that the job goes to the one that does.
func (h *Host) Store(table messages.TableID, bucket messages.Bucket) store.Store {
	return hosted{h, catalog.FromNamed(table, bucket), messages.TableName{Database: bucket.Database, Table: bucket.Table}}
}

type hosted struct {
	host *Host
	id   catalog.Bucket
	name messages.TableName
}

func (h hosted) use(ctx context.Context, work func(context.Context, *term) error) error {
	s := h.host.session.Load()
	if s == nil {
		return errDeposed
	}
	s.mu.Lock()
	b := s.buckets[h.id]
	s.mu.Unlock()
	failure := errDeposed
	if b != nil {
		if failure = b.use(ctx, work); failure == nil {
			return nil
		}
	}
	// A drop shows here as a move, or as the loss of the log.
	if table, _, err := s.tableCatalog.Table(ctx, h.name); err == nil && (table.ID != h.id.Table || table.State == messages.TableDropping) {
		return catalog.Dropped(h.name)
	}
	return failure
}

// Compact succeeds only with a new confirmed snapshot, or a failover would bring the old
// files back.
func (h hosted) Compact(ctx context.Context, req store.Request) (result store.Result, err error) {
	start := time.Now()
	err = h.use(ctx, func(ctx context.Context, t *term) (err error) {
		if err := t.catchUp(ctx); err != nil {
			return err
		}
		if t.options.WriteOnly {
			result.Skipped = "the table has the option write-only"
		} else if result, err = t.compact(ctx, req); err != nil {
			return err
		}
		if result.Snapshot, err = t.commit(ctx, req.OnProgress); err != nil {
			return err
		}
		// The tree's own sizes count the changelog's files, and the old snapshot as pinned.
		live, pinned := t.pins.sizes(t.pins.latest())
		result.Before, result.After, result.Pinned = cmp.Or(result.Before, live+pinned), live+pinned, pinned
		return nil
	})
	result.Duration = time.Since(start)
	return result, err
}

// compact gives as Before the bytes of the table files that the job has started from, and
// of those that readers pin, or 0 if it had nothing to do.
func (t *term) compact(ctx context.Context, req store.Request) (store.Result, error) {
	var before int64
	measure := sync.OnceFunc(func() {
		if flushed, err := t.tree.Committed(); err == nil { // or the tree is closed, and the job fails
			defer flushed.Close()
			live, pinned := t.pins.sizes(flushed)
			before = live + pinned
		}
	})
	report := req.OnProgress
	req.OnProgress = func(p store.Progress) {
		// The tree commits its flush before any other phase.
		if p.Phase != store.PhaseFlush {
			measure()
		}
		if report != nil {
			report(p)
		}
	}
	result, err := t.tree.Compact(ctx, req)
	result.Before = before
	return result, err
}

func (h hosted) Estimate(ctx context.Context, req store.Request) (estimate store.Estimate, err error) {
	err = h.use(ctx, func(ctx context.Context, t *term) (err error) {
		estimate, err = t.tree.Estimate(ctx, req)
		return err
	})
	return estimate, err
}

// Inspect describes the levels of the bucket's latest snapshot.
func (h hosted) Inspect(ctx context.Context, _ bool) (info store.Info, err error) {
	err = h.use(ctx, func(_ context.Context, t *term) error {
		info = store.Info{Engine: store.MergeTree, Format: 1}
		for _, f := range t.pins.latest().Snapshot.Files() {
			if info.Size += f.Size; f.Level < 0 {
				continue
			}
			if len(info.Levels) == 0 || info.Levels[len(info.Levels)-1].Level != f.Level {
				info.Levels = append(info.Levels, store.Level{Level: f.Level, Layout: f.Layout})
			}
			level := &info.Levels[len(info.Levels)-1]
			level.Tables, level.Size, info.Layout = level.Tables+1, level.Size+f.Size, f.Layout
		}
		return nil
	})
	return info, err
}

// Here is true while the bucket is assigned to this host.
func (h hosted) Here() bool {
	s := h.host.session.Load()
	if s == nil {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.buckets[h.id] != nil
}
