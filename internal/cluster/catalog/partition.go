package catalog

import (
	"context"
	"fmt"
	"slices"

	"github.com/tamp/tamp/internal/base/text"
	"github.com/tamp/tamp/internal/jetstream/kv"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

// PartitionState says whether a partition is in use, being dropped, or dropped.
type PartitionState string

// The states of a partition. The record of a dropped partition stays, with the heads of its empty
// buckets, so that their changelog goes on if a write creates the partition again.
const (
	PartitionLive     PartitionState = ""
	PartitionDropping PartitionState = "dropping"
	PartitionDropped  PartitionState = "dropped"
)

// Partition is the stored record of a partition.
type Partition struct {
	Table messages.TableID `json:"table"`
	Name  string           `json:"name"`
	State PartitionState   `json:"state,omitempty"`
	// Drops counts the drops that have begun. One ends when Head.Cleared has reached this
	// count in all of the partition's buckets.
	Drops int `json:"drops,omitempty"`

	// Revision is what the next write must expect. It is zero if there is no record.
	Revision uint64 `json:"-"`
}

// Exists reports whether the partition's buckets have leaders, and so can be read.
func (p Partition) Exists() bool { return p.Revision != 0 && p.State != PartitionDropped }

// TakesWrites reports whether the partition exists and is not being dropped.
func (p Partition) TakesWrites() bool { return p.Revision != 0 && p.State == PartitionLive }

func partitionKey(id messages.TableID, token string) string {
	return "partition." + string(id) + "." + token
}

// Partition reads a partition's record. If the partition does not exist, a checked write proves that.
func (c Catalog) Partition(ctx context.Context, id messages.TableID, name string) (Partition, error) {
	p, err := c.PeekPartition(ctx, id, name)
	if err == nil && !p.Exists() {
		err = c.checkCurrent(ctx, partitionKey(id, text.Token(name)), p.Revision)
	}
	return p, err
}

// PeekPartition reads a partition's record, which may be stale. It needs no permission to write.
func (c Catalog) PeekPartition(ctx context.Context, id messages.TableID, name string) (Partition, error) {
	key := partitionKey(id, text.Token(name))
	entry, err := c.kv.Get(ctx, key)
	if err != nil {
		return Partition{}, err
	}
	p, err := decode[Partition](key, entry)
	p.Table = id
	p.Name = name
	p.Revision = entry.Revision
	return p, err
}

// PutPartition writes a partition's record if it is still at its Revision.
func (c Catalog) PutPartition(ctx context.Context, p Partition) error {
	_, err := put(ctx, c, partitionKey(p.Table, text.Token(p.Name)), p, p.Revision)
	return err
}

// Partitions lists the partitions of a table that exist, in order.
func (c Catalog) Partitions(ctx context.Context, id messages.TableID) (names []string, err error) {
	exists := map[string]bool{}
	revision, err := c.kv.Since(ctx, partitionKey(id, "*"), 0, func(key string, entry kv.Entry) error {
		p, err := decode[Partition](key, entry)
		exists[p.Name] = p.State != PartitionDropped
		return err
	})
	if err == nil {
		err = c.checkCurrent(ctx, partitionKey(id, "*"), revision)
	}
	for name := range exists {
		if exists[name] {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names, err
}

// checkCurrent fails with kv.ErrConflict if a key that matches pattern is newer than revision. A
// deposed NATS leader could otherwise hide a partition, and with it acknowledged writes.
func (c Catalog) checkCurrent(ctx context.Context, pattern string, revision uint64) error {
	_, err := c.kv.Commit(ctx, kv.Write{Key: "proof", Value: []byte{formatVersion}, If: &kv.Check{Key: pattern, Revision: revision}})
	return err
}

// ErrPartitionDropped is wrapped by the error for a partition that has been dropped since a call began.
var ErrPartitionDropped = store.Errorf(store.CodeNotFound, "it has been dropped")

// DroppedPartition returns that error.
func DroppedPartition(table messages.TableName, partition string) error {
	return fmt.Errorf("partition %q of %s: %w", partition, table, ErrPartitionDropped)
}

// NoSuchPartition is the error for a partition that does not exist.
func NoSuchPartition(table messages.TableName, partition string) error {
	return store.WithRemedy(store.Errorf(store.CodeNotFound, "table %s has no partition %q", table, partition), store.Remedy{Kind: store.RemedyListPartitions})
}
