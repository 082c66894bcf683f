package planner

import (
	"context"

	"golang.org/x/sync/errgroup"

	"github.com/tamp/tamp/internal/cluster/catalog"
	"github.com/tamp/tamp/internal/jetstream/provision"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
	"github.com/tamp/tamp/streams"
)

// changePartition calls change with a partition's record, its table and the number of buckets that
// the table has, while no other change runs.
func (l *leader) changePartition(ctx context.Context, req messages.Partition, change func(catalog.Partition, messages.Table, int) error) error {
	if err := req.Validate(); err != nil {
		return err
	}
	_, err := l.changeReadyTable(ctx, req.TableName, func(table *messages.Table, _ uint64) error {
		return l.tableCatalog.inspect(ctx, func(m *catalog.Mirror) error {
			return change(m.Partition(table.ID, req.Partition), *table, m.BucketCount(*table))
		})
	})
	return err
}

// addPartition adds a partition to a ready table. It does nothing if the partition exists.
func (l *leader) addPartition(ctx context.Context, req messages.Partition) (messages.Partition, error) {
	return req, l.changePartition(ctx, req, func(p catalog.Partition, table messages.Table, buckets int) error {
		switch {
		case p.TakesWrites():
			return nil
		case p.State == catalog.PartitionDropping:
			return store.WithRemedy(store.Errorf(store.CodeUnavailable, "partition %q of %s is still being dropped", p.Name, req.TableName),
				store.Remedy{Kind: store.RemedySeeTable})
		case buckets+table.Buckets > messages.MaxPartitionedBuckets:
			return store.Errorf(store.CodeInvalid, "table %s has %d partitions of %d buckets, and at most %d buckets in all; drop a partition, or write to another table",
				req.TableName, buckets/table.Buckets, table.Buckets, messages.MaxPartitionedBuckets)
		}
		if err := provision.CheckConsumers(ctx, l.clusterState.JS, streams.Log(table.ID), buckets+table.Buckets); err != nil {
			return err
		}
		if p.Drops > 0 {
			if err := l.catchUpWithAlters(ctx, table, p.Name); err != nil {
				return err
			}
		}
		p.State = catalog.PartitionLive
		return l.tableCatalog.PutPartition(ctx, p)
	})
}

// catchUpWithAlters puts the table's definition in force in the buckets of a dropped partition. An
// alter does not wait for those, so they would apply their first new rows under older options.
func (l *leader) catchUpWithAlters(ctx context.Context, table messages.Table, partition string) error {
	definition, err := catalog.Define(table)
	if err != nil {
		return err
	}
	var writes errgroup.Group
	writes.SetLimit(maxHeadWrites)
	for _, bucket := range catalog.Buckets(table, partition) {
		writes.Go(func() error {
			head, err := l.tableCatalog.Head(ctx, bucket)
			if err != nil || head.InForce == nil || *head.InForce == definition.InForce() {
				return err
			}
			head.InForce = new(definition.InForce())
			// The new epoch fences a leader that has not noticed the drop yet.
			head.Epoch++
			head.Assigned = head.Epoch
			_, err = l.tableCatalog.PutHead(ctx, head)
			return err
		})
	}
	return writes.Wait()
}

// dropPartition marks a partition as dropping. The leaders of its buckets then clear them, in
// internal/tablehost/alter.go, and place marks it as dropped.
func (l *leader) dropPartition(ctx context.Context, req messages.Partition) (messages.Partition, error) {
	if req.Partition == "" {
		return req, store.Errorf(store.CodeInvalid, "name the partition to drop; the unnamed one goes only with its table")
	}
	return req, l.changePartition(ctx, req, func(p catalog.Partition, table messages.Table, _ int) error {
		if !p.Exists() {
			return catalog.NoSuchPartition(req.TableName, req.Partition)
		}
		if p.State == catalog.PartitionDropping {
			return nil
		}
		l.Log.InfoContext(ctx, "dropping", "table", table.String(), "partition", p.Name)
		p.State = catalog.PartitionDropping
		p.Drops++
		return l.tableCatalog.PutPartition(ctx, p)
	})
}
