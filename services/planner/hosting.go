package planner

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tamp/tamp/internal/base/wait"
	"github.com/tamp/tamp/internal/cluster/catalog"
	"github.com/tamp/tamp/internal/cluster/service"
	"github.com/tamp/tamp/internal/jetstream/kv"
	"github.com/tamp/tamp/internal/jetstream/lease"
	"github.com/tamp/tamp/internal/operation/plan"
	"github.com/tamp/tamp/pkg/messages"
)

// pausePerBucket is how long placePeriodically pauses after a pass, for each bucket, so that
// changes can gather. Each pass looks at all buckets, so a pass for every new partition would make
// adding partitions take quadratic time.
const pausePerBucket = 10 * time.Microsecond

// maxHeadWrites is how many heads of buckets the planner writes at once.
const maxHeadWrites = 16

// placePeriodically gives every hosted bucket a leader, and finishes the creations and drops of
// tables and partitions that were begun, until ctx ends.
func (l *leader) placePeriodically(ctx context.Context) {
	ticker := time.NewTicker(service.PollInterval / 2)
	defer ticker.Stop()
	for {
		buckets, err := l.place(ctx)
		l.failures.Note(ctx, "cannot place the buckets of hosted tables; trying again", err)
		_ = wait.Sleep(ctx, min(time.Duration(buckets)*pausePerBucket, service.PollInterval/4)) // The select checks ctx.
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		case <-l.tableCatalog.changed:
		}
	}
}

// place makes one pass of placePeriodically, and returns the number of buckets that it looked at.
func (l *leader) place(ctx context.Context) (int, error) {
	var heads []catalog.Head
	var unfinished []messages.Table
	var cleared []catalog.Partition
	var stores catalog.Stores
	dropping := map[messages.TableID]bool{}
	err := l.tableCatalog.inspect(ctx, func(m *catalog.Mirror) error {
		stores = maps.Clone(m.Stores)
		for _, table := range sortedTables(m) {
			own := m.HeadsOf(table)
			if table.State == messages.TableDropping {
				dropping[table.ID] = true
				// A bucket keeps a leader until it is gone, because only a table host can delete
				// its files.
				own = slices.DeleteFunc(own, func(h catalog.Head) bool { return h.Gone || h.Epoch == 0 })
			}
			heads = append(heads, own...)
			if table.State == messages.TableReady {
				cleared = append(cleared, m.Cleared(table)...)
			}
			if table.State == messages.TableCreating || table.State == messages.TableDropping && len(own) == 0 {
				unfinished = append(unfinished, table)
			}
		}
		return nil
	})
	if err == nil && len(heads) > 0 {
		err = l.assign(ctx, heads, stores, dropping)
	}
	for _, table := range unfinished {
		err = errors.Join(err, l.finishTable(ctx, table))
	}
	for _, partition := range cleared {
		partition.State = catalog.PartitionDropped
		err = errors.Join(err, l.tableCatalog.PutPartition(ctx, partition))
	}
	return len(heads), err
}

// assign writes a new leader into each head that catalog.Place moves. The table hosts, in
// internal/tablehost, learn of their buckets by reading the heads.
func (l *leader) assign(ctx context.Context, heads []catalog.Head, stores catalog.Stores, dropping map[messages.TableID]bool) error {
	// The leases are read after the heads, so that no head names a lease newer than these.
	hosts, err := l.clusterState.Hosts(ctx)
	if err != nil {
		return err
	}
	// A table can be dropped even if its snapshot store is gone for good.
	fits := func(host string, head catalog.Head) bool {
		return stores.Reads(host, head) || dropping[head.Bucket.Table] && !stores.AnyReads(hosts, head)
	}
	var writes errgroup.Group
	writes.SetLimit(maxHeadWrites)
	for _, head := range catalog.Place(heads, l.liveness.watch(hosts), fits) {
		writes.Go(func() error {
			if !l.lease.Held() {
				return lease.ErrLost
			}
			if _, err := l.tableCatalog.PutHead(ctx, head); !errors.Is(err, kv.ErrConflict) {
				return err
			}
			l.tableCatalog.changed.Set() // its leader has just committed
			return nil
		})
	}
	return writes.Wait()
}

// finishTable completes the creation or the drop of a table, unless the table has changed since it
// was seen.
func (l *leader) finishTable(ctx context.Context, seen messages.Table) error {
	_, err := l.changeTable(ctx, seen.TableName, func(table *messages.Table, revision uint64) error {
		switch {
		case table.ID != seen.ID || table.State != seen.State:
			return nil
		case table.State == messages.TableCreating:
			return l.finishCreating(ctx, table, revision)
		}
		if err := l.deleteStreams(ctx, table.ID); err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(ctx, 5*service.PollInterval)
		defer cancel()
		delete(l.tableCatalog.changelogAges, table.ID)
		return l.tableCatalog.RemoveTable(ctx, *table, revision)
	})
	return err
}

// stores lists every store that an operation could compact. The executor of a hosted bucket is its
// present leader.
func (l *leader) stores(ctx context.Context) ([]plan.Entry, error) {
	stores, err := l.clusterState.Stores(ctx)
	if err != nil {
		return nil, err
	}
	err = l.tableCatalog.inspect(ctx, func(m *catalog.Mirror) error {
		for _, table := range m.Tables {
			for _, head := range m.HeadsOf(table) {
				if table.State == messages.TableReady {
					stores = append(stores, plan.Entry{
						Executor: cmp.Or(head.Leader, plan.Nobody),
						Bucket:   head.Bucket.Named(table.TableName),
						Hosted:   table.ID,
					})
				}
			}
		}
		return nil
	})
	return stores, err
}

// bucketsLed counts the hosted buckets that each executor leads. An executor that is down leads
// none, although the heads name it until another table host takes over.
func (l *leader) bucketsLed(ctx context.Context) (map[string]int, error) {
	hosts, err := l.clusterState.Hosts(ctx)
	if err != nil {
		return nil, err
	}
	led := map[string]int{}
	return led, l.tableCatalog.inspect(ctx, func(m *catalog.Mirror) error {
		for bucket, head := range m.Heads {
			_, up := hosts[head.Leader]
			if up && m.Tables[bucket.Table].State == messages.TableReady && m.Partition(bucket.Table, bucket.Partition).Exists() {
				led[head.Leader]++
			}
		}
		return nil
	})
}

// leaders returns the executor of each hosted bucket of a plan, by the bucket's index.
func (l *leader) leaders(ctx context.Context, p *plan.Plan, hosted []int) (map[int]string, error) {
	if len(hosted) == 0 {
		return nil, nil
	}
	hosts, err := l.clusterState.Hosts(ctx)
	if err != nil {
		return nil, err
	}
	// A bucket without a leader goes to any table host, which can report that its table or its
	// partition was dropped.
	anyone := append(slices.Sorted(maps.Keys(hosts)), plan.Nobody)[0]
	leaders := make(map[int]string, len(hosted))
	return leaders, l.tableCatalog.inspect(ctx, func(m *catalog.Mirror) error {
		for _, index := range hosted {
			entry := p.Entries[index]
			leaders[index] = anyone
			if m.Partition(entry.Hosted, entry.Bucket.Partition).Exists() {
				leaders[index] = cmp.Or(m.Heads[catalog.FromNamed(entry.Hosted, entry.Bucket)].Leader, anyone)
			}
		}
		return nil
	})
}
