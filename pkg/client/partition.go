package client

import (
	"context"
	"time"

	"github.com/tamp/tamp/internal/cluster/catalog"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

// partitionTrust is how long a write relies on having seen its partition take writes.
const partitionTrust = time.Second

// Partitions lists the names of the table's partitions, in order. The first is the unnamed one.
func (t *Table) Partitions(ctx context.Context) (names []string, err error) {
	err = t.client.retry(ctx, func() (err error) {
		names, err = t.tableCatalog.Partitions(ctx, t.id)
		if err == nil && len(names) == 0 {
			return catalog.Dropped(t.name)
		}
		return err
	})
	return names, err
}

// readPartition reads a partition's record, and remembers whether it takes writes.
func (t *Table) readPartition(ctx context.Context, name string) (p catalog.Partition, err error) {
	if err := (messages.Partition{TableName: t.name, Partition: name}).Validate(); err != nil {
		return p, err
	}
	err = t.client.retry(ctx, func() (err error) {
		p, err = t.tableCatalog.Partition(ctx, t.id, name)
		return err
	})
	if err == nil && p.TakesWrites() {
		t.partitions.Store(name, time.Now())
		return p, nil
	}
	t.partitions.Delete(name)
	if err == nil {
		err = t.checkNotDropped(ctx)
	}
	return p, err
}

// hasPartition reports whether a partition exists, or has been seen to. A read learns of a later
// drop when nobody answers it.
func (t *Table) hasPartition(ctx context.Context, name string) (bool, error) {
	if _, seen := t.partitions.Load(name); seen || name == "" {
		return true, nil
	}
	p, err := t.readPartition(ctx, name)
	return err == nil && p.Exists(), err
}

var errTwoPartitions = store.Errorf(store.CodeInvalid, "ask for a named partition or for the unnamed one, not both")

// partitionsOf returns the named partition, or the unnamed one, or else all of them.
func (t *Table) partitionsOf(ctx context.Context, name string, unnamed bool) ([]string, error) {
	switch {
	case name != "" && unnamed:
		return nil, errTwoPartitions
	case unnamed:
		return []string{""}, nil
	case name == "":
		return t.Partitions(ctx)
	}
	p, err := t.readPartition(ctx, name)
	if err == nil && !p.Exists() {
		err = catalog.NoSuchPartition(t.name, name)
	}
	return []string{name}, err
}

// ensurePartitions asks the planner to create each partition that does not take writes. It does not
// look at one that has been seen to take them since the given time.
func (t *Table) ensurePartitions(ctx context.Context, names []string, since time.Time) error {
	return inParallel(ctx, names, func(ctx context.Context, name string) error {
		if seen, ok := t.partitions.Load(name); ok && seen.(time.Time).After(since) {
			return nil
		}
		p, err := t.readPartition(ctx, name)
		if err == nil && !p.TakesWrites() {
			_, err = call[messages.Partition](ctx, t.client, messages.SubjectTablePartition, messages.Partition{TableName: t.name, Partition: name})
		}
		return err
	})
}
