package host

import (
	"context"
	"time"

	"github.com/tamp/tamp/internal/tables"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

// Store gives a hosted bucket as an executor compacts it. While this host does not lead
// the bucket its calls fail with store.CodeBusy, so that the job goes to the one that does.
func (h *Host) Store(table messages.TableID, bucket messages.Bucket) store.Store {
	return hosted{h, tables.FromNamed(table, bucket), messages.TableName{Database: bucket.Database, Table: bucket.Table}}
}

type hosted struct {
	host *Host
	id   tables.Bucket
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
	if b != nil {
		return b.use(ctx, work)
	}
	if table, _, err := s.catalog.Table(ctx, h.name); err == nil && (table.ID != h.id.Table || table.State == messages.TableDropping) {
		return tables.Dropped(h.name)
	}
	return errDeposed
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
		} else if result, err = t.tree.Compact(ctx, req); err != nil {
			return err
		}
		if result.Snapshot, err = t.commit(ctx, req.OnProgress); err != nil {
			return err
		}
		// The tree counted the old snapshot as pinned, and that has now let go.
		latest, older := t.pins.sizes()
		if result.After, result.Pinned = latest+older, older; t.options.WriteOnly {
			result.Before = result.After
		}
		return nil
	})
	result.Duration = time.Since(start)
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
