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

// Store returns a table hosted bucket as a store that the executor can compact. While this table
// host does not lead the bucket, its calls fail with store.CodeBusy, so that the job goes
// to the one that does.
func (h *Host) Store(table messages.TableID, bucket messages.Bucket) store.Store {
	return hostedStore{h, catalog.FromNamed(table, bucket), messages.TableName{Database: bucket.Database, Table: bucket.Table}}
}

// hostedStore is a table hosted bucket as a store.Store. It outlives sessions and terms, and
// finds the current ones at each call.
type hostedStore struct {
	host *Host
	id   catalog.Bucket
	name messages.TableName
}

// use runs work in the bucket's current term.
func (h hostedStore) use(ctx context.Context, work func(context.Context, *term) error) error {
	s := h.host.session.Load()
	if s == nil {
		return errDeposed
	}
	s.mu.Lock()
	b := s.buckets[h.id]
	s.mu.Unlock()
	failure := errDeposed
	if b != nil {
		failure = b.use(ctx, work)
		if failure == nil {
			return nil
		}
	}
	// A drop shows here as a move, or as the loss of the log.
	if table, _, err := s.tableCatalog.Table(ctx, h.name); err == nil && (table.ID != h.id.Table || table.State == messages.TableDropping) {
		return catalog.Dropped(h.name)
	}
	if partition, err := s.tableCatalog.Partition(ctx, h.id.Table, h.id.Partition); err == nil && partition.State == catalog.PartitionDropped {
		return catalog.DroppedPartition(h.name, h.id.Partition)
	}
	return failure
}

// Compact compacts the bucket and commits it. It succeeds only with a new confirmed
// snapshot, because a failover would otherwise bring the old files back.
func (h hostedStore) Compact(ctx context.Context, req store.Request) (result store.Result, err error) {
	start := time.Now()
	err = h.use(ctx, func(ctx context.Context, t *term) (err error) {
		if err := t.catchUp(ctx); err != nil {
			return err
		}
		if t.definition.Parsed.WriteOnly {
			result.Skipped = "the table has the option write-only"
		} else if result, err = t.compact(ctx, req); err != nil {
			return err
		}
		if result.Snapshot, err = t.commit(ctx, req.OnProgress); err != nil {
			return err
		}
		// The tree's own sizes count the changelog's files, and the old snapshot as pinned.
		live, pinned := t.pins.sizes(t.pins.latest())
		result.Before = cmp.Or(result.Before, live+pinned)
		result.After = live + pinned
		result.Pinned = pinned
		return nil
	})
	result.Duration = time.Since(start)
	return result, err
}

// compact compacts the tree. The result's Before is the bytes of the table files that the
// job started from and of those that readers pin, or 0 if there was nothing to do.
func (t *term) compact(ctx context.Context, req store.Request) (store.Result, error) {
	var before int64
	measure := sync.OnceFunc(func() {
		if flushed, err := t.tree.Committed(); err == nil { // Otherwise the tree is closed, and the job fails.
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

// Estimate predicts what Compact would do.
func (h hostedStore) Estimate(ctx context.Context, req store.Request) (estimate store.Estimate, err error) {
	err = h.use(ctx, func(ctx context.Context, t *term) (err error) {
		estimate, err = t.tree.Estimate(ctx, req)
		return err
	})
	return estimate, err
}

// Inspect describes the levels of the bucket's latest snapshot.
func (h hostedStore) Inspect(ctx context.Context, _ bool) (info store.Info, err error) {
	err = h.use(ctx, func(_ context.Context, t *term) error {
		info = store.Info{Engine: store.MergeTree, Format: 1}
		for _, f := range t.pins.latest().Snapshot.Files() {
			info.Size += f.Size
			if f.Level < 0 {
				continue
			}
			if len(info.Levels) == 0 || info.Levels[len(info.Levels)-1].Level != f.Level {
				info.Levels = append(info.Levels, store.Level{Level: f.Level, Layout: f.Layout})
			}
			level := &info.Levels[len(info.Levels)-1]
			level.Tables++
			level.Size += f.Size
			info.Layout = f.Layout
		}
		return nil
	})
	return info, err
}

// Here is true while the bucket is assigned to this table host.
func (h hostedStore) Here() bool {
	s := h.host.session.Load()
	if s == nil {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.buckets[h.id] != nil
}
