package tablehost

import (
	"context"

	"github.com/tamp/tamp/internal/base/wait"
	"github.com/tamp/tamp/internal/cluster/catalog"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

// wanted is the records of a bucket's table and partition, which services/planner writes.
type wanted struct {
	table     messages.Table
	partition catalog.Partition
}

// want tells the bucket the latest records. Its term acts on them at its next tick.
func (b *bucket) want(table messages.Table, partition catalog.Partition) {
	if known := b.wanted.Load(); known == nil || known.table.Version != table.Version || known.partition != partition {
		b.wanted.Store(&wanted{table, partition})
	}
}

// define chooses the definition under which a new term works, and records it in head.
func (t *term) define(head *catalog.Head) error {
	latest, err := catalog.Define(t.bucket.wanted.Load().table)
	if err == nil {
		t.definition, err = latest.Under(head.InForce)
	}
	if err != nil {
		return store.Errorf(store.CodeUnsupported, "%s; is this executor older than the planner?", err.Error())
	}
	head.InForce = new(t.definition.InForce())
	return nil
}

// followCatalog carries out a drop of the bucket's partition, and a change of its table.
func (t *term) followCatalog() error {
	w := t.bucket.wanted.Load()
	if w.partition.State == catalog.PartitionDropping && t.cleared < w.partition.Drops {
		if err := t.clear(w.partition.Drops); err != nil {
			return err
		}
	}
	if w.table.Version > t.definition.Version {
		return t.restartUnder(w.table)
	}
	return nil
}

// restartUnder ends the term, so that the next one works under an altered table. It first commits
// all that it has applied, because the altered options must not apply to those rows in a replay.
func (t *term) restartUnder(table messages.Table) error {
	altered, err := catalog.Define(table)
	if err != nil {
		t.end(err)
		return err
	}
	if err := t.catchUp(t.ctx); err != nil {
		return err
	}
	return withSlot(t.ctx, t.commitLock, func() error {
		t.applyMu.Lock()
		defer t.applyMu.Unlock()
		if t.hasChanges() {
			if _, err := t.snapshot(t.ctx, nil); err != nil {
				return err
			}
		}
		next := t.head
		next.InForce = new(altered.InForce())
		if err := t.confirm(next); err != nil {
			return err
		}
		t.end(errStarting)
		return nil
	})
}

// clear removes all of the bucket's rows, publishes their deletes and deletes their files. Only then
// does it record the drop, so a leader that fails before that leaves all of it to the next.
func (t *term) clear(drop int) error {
	if err := t.catchUp(t.ctx); err != nil {
		return err
	}
	return withSlot(t.ctx, t.commitLock, func() error {
		t.applyMu.Lock()
		defer t.applyMu.Unlock()
		if err := t.tree.Writer().Clear(t.ctx); err != nil {
			return err
		}
		// The first snapshot has the changelog of the deletes. The others take the place of
		// every snapshot that has files.
		for range 1 + keptSnapshots {
			if _, err := t.snapshot(t.ctx, nil); err != nil {
				return err
			}
			if err := t.afterCommit(); err != nil {
				return err
			}
		}
		next := t.head
		next.Cleared = drop
		if err := t.confirm(next); err != nil {
			return err
		}
		t.cleared = drop
		return nil
	})
}

// lockToApply takes applyMu, unless the term ends first. It waits while the bucket has been cleared
// and its partition has not been created again. A late write thus stays in the log, and is neither
// in a snapshot nor in the changelog of a partition that readers take to be empty.
func (t *term) lockToApply() error {
	for t.ctx.Err() == nil {
		t.applyMu.Lock()
		partition := t.bucket.wanted.Load().partition
		if t.ctx.Err() == nil && (partition.State == catalog.PartitionLive || t.cleared < partition.Drops) {
			return nil
		}
		t.applyMu.Unlock()
		_ = wait.Sleep(t.ctx, reconcileInterval) // The loop condition checks the context.
	}
	return context.Cause(t.ctx)
}
