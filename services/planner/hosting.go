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

// restPerBucket lets changes gather between passes. Each pass looks at all buckets, so one
// for every new partition would make adding them quadratic.
const restPerBucket = 10 * time.Microsecond

// placePeriodically keeps every hosted bucket with a leader, and finishes the creations
// and drops that were begun.
func (l *leader) placePeriodically(ctx context.Context) {
	ticker := time.NewTicker(service.PollInterval / 2)
	defer ticker.Stop()
	for {
		buckets, err := l.place(ctx)
		l.failures.Note(ctx, "cannot place the buckets of hosted tables; trying again", err)
		_ = wait.Sleep(ctx, min(time.Duration(buckets)*restPerBucket, service.PollInterval/4)) // the select tests ctx
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		case <-l.tableCatalog.changed:
		}
	}
}

// place gives the number of buckets that it has looked at.
func (l *leader) place(ctx context.Context) (int, error) {
	var heads []catalog.Head
	var unfinished []messages.Table
	var stores catalog.Stores
	dropping := map[messages.TableID]bool{}
	err := l.tableCatalog.inspect(ctx, func(m *catalog.Mirror) error {
		stores = maps.Clone(m.Stores)
		for _, table := range sortedTables(m) {
			own := m.HeadsOf(table)
			if table.State == messages.TableDropping {
				dropping[table.ID] = true
				// A bucket is led to the end, for only a host can delete its files.
				own = slices.DeleteFunc(own, func(h catalog.Head) bool { return h.Gone || h.Epoch == 0 })
			}
			if heads = append(heads, own...); table.State == messages.TableCreating || table.State == messages.TableDropping && len(own) == 0 {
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
	return len(heads), err
}

func (l *leader) assign(ctx context.Context, heads []catalog.Head, stores catalog.Stores, dropping map[messages.TableID]bool) error {
	// Read after the heads, so that none names a lease that is newer than these.
	hosts, err := l.clusterState.Hosts(ctx)
	if err != nil {
		return err
	}
	// A table can be dropped even if its snapshot store is gone for good.
	fits := func(host string, head catalog.Head) bool {
		return stores.Reads(host, head) || dropping[head.Bucket.Table] && !stores.AnyReads(hosts, head)
	}
	var writes errgroup.Group
	writes.SetLimit(16)
	for _, head := range catalog.Place(heads, hosts, fits) {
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
		return l.tableCatalog.RemoveTable(ctx, *table, revision)
	})
	return err
}

// stores lists all that an operation could compact. A hosted bucket has its present leader.
func (l *leader) stores(ctx context.Context) ([]plan.Entry, error) {
	stores, err := l.clusterState.Stores(ctx)
	if err != nil {
		return nil, err
	}
	err = l.tableCatalog.inspect(ctx, func(m *catalog.Mirror) error {
		for _, table := range m.Tables {
			for _, head := range m.HeadsOf(table) {
				if table.State == messages.TableReady {
					stores = append(stores, plan.Entry{Executor: cmp.Or(head.Leader, plan.Nobody), Bucket: head.Bucket.Named(table.TableName), Hosted: table.ID})
				}
			}
		}
		return nil
	})
	return stores, err
}

// bucketsLed counts each executor's hosted buckets. One that is down leads none, though
// a head names it until another host takes over.
func (l *leader) bucketsLed(ctx context.Context) (map[string]int, error) {
	hosts, err := l.clusterState.Hosts(ctx)
	if err != nil {
		return nil, err
	}
	led := map[string]int{}
	return led, l.tableCatalog.inspect(ctx, func(m *catalog.Mirror) error {
		for bucket, head := range m.Heads {
			if _, up := hosts[head.Leader]; up && m.Tables[bucket.Table].State == messages.TableReady {
				led[head.Leader]++
			}
		}
		return nil
	})
}

// leaders gives the executor of each hosted bucket of a plan, by its index.
func (l *leader) leaders(ctx context.Context, p *plan.Plan, hosted []int) (map[int]string, error) {
	if len(hosted) == 0 {
		return nil, nil
	}
	hosts, err := l.clusterState.Hosts(ctx)
	if err != nil {
		return nil, err
	}
	// Any host can say that a table has been dropped.
	anyone := append(slices.Sorted(maps.Keys(hosts)), plan.Nobody)[0]
	leaders := make(map[int]string, len(hosted))
	return leaders, l.tableCatalog.inspect(ctx, func(m *catalog.Mirror) error {
		for _, index := range hosted {
			entry := p.Entries[index]
			leaders[index] = cmp.Or(m.Heads[catalog.FromNamed(entry.Hosted, entry.Bucket)].Leader, anyone)
		}
		return nil
	})
}
