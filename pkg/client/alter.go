package client

import (
	"context"
	"strings"
	"time"

	"github.com/tamp/tamp/internal/base/wait"
	"github.com/tamp/tamp/internal/cluster/catalog"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

// AlterTable changes a table's options and adds columns, while its writers and readers go on. It
// waits until every bucket that is serving works under the change. For ignore-delete and
// ignore-update-before it waits for the others too, which would apply later writes as before. If they
// make no progress for a while it fails with store.CodeUnavailable, and the change takes effect
// without the caller.
func (c *Client) AlterTable(ctx context.Context, req messages.AlterTableRequest) (messages.Table, error) {
	table, err := call[messages.Table](ctx, c, messages.SubjectTableAlter, req)
	if err != nil {
		return table, err
	}
	affectsWrites := false
	for name := range req.Options {
		name = strings.ToLower(strings.TrimSpace(name))
		affectsWrites = affectsWrites || name == "ignore-delete" || name == "ignore-update-before"
	}
	return table, c.awaitVersion(ctx, table, affectsWrites)
}

// DropPartition deletes a partition's rows and files, and waits until they are gone. The changelog
// gets a delete for each row. A later write creates the partition again. If its buckets make no
// progress for a while it fails with store.CodeUnavailable, and the drop goes on without the caller.
func (c *Client) DropPartition(ctx context.Context, partition messages.Partition) error {
	if err := partition.Validate(); err != nil {
		return err
	}
	tableCatalog, table, err := c.lookUp(ctx, partition.TableName)
	if err != nil {
		return err
	}
	var before catalog.Partition
	err = c.retry(ctx, func() (err error) {
		before, err = tableCatalog.PeekPartition(ctx, table.ID, partition.Partition)
		return err
	})
	if err != nil {
		return err
	}
	if _, err := call[messages.Partition](ctx, c, messages.SubjectTableDropPartition, partition); err != nil {
		return err
	}
	cleared := 0
	for since := time.Now(); time.Since(since) < failoverTimeout; {
		if err := wait.Sleep(ctx, 50*time.Millisecond); err != nil {
			return err
		}
		record, err := tableCatalog.PeekPartition(ctx, table.ID, partition.Partition)
		// A record that has not changed may be a stale one, from before the drop.
		if err != nil || record.Revision != 0 && record.Revision <= before.Revision && record.State != catalog.PartitionDropping {
			continue
		}
		// A write may already have created the partition again.
		if record.State != catalog.PartitionDropping {
			return nil
		}
		for ; cleared < table.Buckets; cleared++ {
			head, err := tableCatalog.Head(ctx, catalog.Bucket{Table: table.ID, Partition: partition.Partition, Index: cleared})
			if err != nil || head.Cleared < record.Drops {
				break
			}
			since = time.Now()
		}
	}
	return store.WithRemedy(store.Errorf(store.CodeUnavailable, "partition %q is still being dropped, which goes on while an executor hosts its buckets", partition.Partition),
		store.Remedy{Kind: store.RemedySeeTable})
}

// awaitVersion waits until each bucket that is serving works under the table's version. If all is
// set, so must each that has ever had a leader. One that has not will start under that version.
func (c *Client) awaitVersion(ctx context.Context, table messages.Table, all bool) error {
	fewest := messages.MaxPartitionedBuckets + 1
	backoff := wait.Backoff{First: 50 * time.Millisecond, Max: 500 * time.Millisecond}
	for since := time.Now(); time.Since(since) < failoverTimeout; {
		status, err := c.DescribeTable(ctx, table.TableName)
		behind := 0
		for _, b := range status.Hosted {
			if b.Version < table.Version && (b.Problem == "" || all && b.LeaderEpoch > 0) {
				behind++
			}
		}
		if err != nil || behind == 0 {
			return err
		}
		if behind < fewest {
			fewest = behind
			since = time.Now()
		}
		if err := backoff.Sleep(ctx); err != nil {
			return err
		}
	}
	return store.WithRemedy(store.Errorf(store.CodeUnavailable, "table %s is altered, but %d of its buckets still work as before", table.TableName, fewest),
		store.Remedy{Kind: store.RemedySeeTable})
}
