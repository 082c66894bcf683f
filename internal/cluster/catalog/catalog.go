package catalog

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/tamp/tamp/internal/base/text"
	"github.com/tamp/tamp/internal/format/codec"
	"github.com/tamp/tamp/internal/jetstream/kv"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
	"github.com/tamp/tamp/streams"
)

// Head is a bucket's record in the catalog: who leads it, and the snapshot after which its
// log is replayed. Every write to it is checked against its revision.
type Head struct {
	Bucket Bucket `json:"bucket"`
	// Leader leads while it holds its lease under the epoch Lease.
	Leader string `json:"leader"`
	Lease  uint64 `json:"lease"`
	// Epoch rises when the planner names a leader, and whenever that one starts.
	// Assigned is what it was raised to by the planner.
	Epoch    uint64 `json:"epoch"`
	Assigned uint64 `json:"assigned"`
	// Snapshots are the latest two, the newest first.
	Snapshots   []Snapshot `json:"snapshots"`
	Skipped     int64      `json:"skipped"`
	LastSkipped string     `json:"last_skipped"`
	Problem     string     `json:"problem"`
	// Gone is set when the files of a dropped bucket have been deleted.
	Gone bool `json:"gone"`

	// Revision is what the next write must expect.
	Revision uint64 `json:"-"`
}

// Snapshot points to a merge tree's snapshot.
type Snapshot struct {
	ID int64 `json:"id"`
	// Store and Object are where it is.
	Store   string    `json:"store"`
	Object  string    `json:"object"`
	Created time.Time `json:"created"`
	Files   int       `json:"files"`
	Bytes   int64     `json:"bytes"`
	Records int64     `json:"records"`
}

// Latest is the newest snapshot, or the zero one.
func (h Head) Latest() Snapshot {
	if len(h.Snapshots) == 0 {
		return Snapshot{}
	}
	return h.Snapshots[0]
}

// Status is the head as users see it.
func (h Head) Status() messages.HostedStatus {
	s := h.Latest()
	return messages.HostedStatus{
		Partition: h.Bucket.Partition, Bucket: h.Bucket.Index, Leader: h.Leader, LeaderEpoch: h.Epoch,
		Snapshot: s.ID, Committed: s.Created.UTC(), Files: s.Files, Bytes: s.Bytes, Records: s.Records,
		Skipped: h.Skipped, LastSkipped: h.LastSkipped, Problem: h.Problem,
	}
}

// partition is the stored record of a partition.
type partition struct {
	Table messages.TableID `json:"table"`
	Name  string           `json:"name"`
}

// hostRecord is the stored record of the snapshot stores that a table host can read.
type hostRecord struct {
	Name   string   `json:"name"`
	Stores []string `json:"stores"`
}

// Catalog reads and writes the KV bucket TAMP_TABLES. It is safe for concurrent use.
type Catalog struct{ kv *kv.Bucket }

// OpenCatalog opens the catalog's KV bucket, which a service must have created.
func OpenCatalog(ctx context.Context, js jetstream.JetStream) (Catalog, error) {
	bucket, err := kv.Open(ctx, js, streams.Tables)
	return Catalog{bucket}, err
}

func tableKey(name messages.TableName) string {
	return "table." + text.Token(name.Database) + "." + text.Token(name.Table)
}

func partitionKey(id messages.TableID, token string) string {
	return "partition." + string(id) + "." + token
}

func (b Bucket) key() string { return b.subject("bucket.", ".") }

// decode decodes a catalog entry. An absent entry gives the zero value.
func decode[T any](key string, entry kv.Entry) (value T, err error) {
	if entry.Value != nil {
		if value, err = codec.Unseal[T](formatVersion, entry.Value); err != nil {
			err = fmt.Errorf("read %s in %s: %w", key, streams.Tables, err)
		}
	}
	return value, err
}

// put writes a record if its key is still at revision, and returns the new revision.
func put[T any](ctx context.Context, c Catalog, key string, value T, revision uint64) (uint64, error) {
	data, err := codec.Seal(formatVersion, value)
	if err != nil {
		return 0, err
	}
	return c.kv.Commit(ctx, kv.Update(key, data, revision))
}

// Table reads a table's definition. If the table does not exist, the definition has no ID.
func (c Catalog) Table(ctx context.Context, name messages.TableName) (_ messages.Table, revision uint64, err error) {
	entry, err := c.kv.Get(ctx, tableKey(name))
	if err != nil {
		return messages.Table{}, 0, err
	}
	table, err := decode[messages.Table](tableKey(name), entry)
	table.Created = table.Created.UTC()
	return table, entry.Revision, err
}

// NoSuchTable is the error for a table that does not exist.
func NoSuchTable(name messages.TableName) error {
	return store.WithRemedy(store.Errorf(store.CodeNotFound, "there is no hosted table %s", name),
		store.Remedy{Kind: store.RemedyListTables})
}

// Dropped is the error for a table that is being dropped, or has been since it was opened.
func Dropped(name messages.TableName) error {
	return store.Errorf(store.CodeNotFound, "table %s has been dropped", name)
}

// PutTable writes a definition if it is still at revision.
func (c Catalog) PutTable(ctx context.Context, table messages.Table, revision uint64) (uint64, error) {
	return put(ctx, c, tableKey(table.TableName), table, revision)
}

// RemoveTable deletes all keys of a table. The definition goes last, so that a removal
// that was cut short is taken up again, and leaves a tombstone for the Mirrors.
func (c Catalog) RemoveTable(ctx context.Context, table messages.Table, revision uint64) error {
	if err := errors.Join(c.kv.Purge(ctx, partitionKey(table.ID, "*")), c.kv.Purge(ctx, "bucket."+string(table.ID)+".>")); err != nil {
		return err
	}
	return c.kv.DeleteForGood(ctx, tableKey(table.TableName), revision)
}

// AddPartition creates a partition, unless it exists.
func (c Catalog) AddPartition(ctx context.Context, id messages.TableID, name string) error {
	_, err := put(ctx, c, partitionKey(id, text.Token(name)), partition{id, name}, 0)
	if errors.Is(err, kv.ErrConflict) {
		return nil
	}
	return err
}

// HasPartition reports whether a partition exists.
func (c Catalog) HasPartition(ctx context.Context, id messages.TableID, name string) (bool, error) {
	key := partitionKey(id, text.Token(name))
	entry, err := c.kv.Get(ctx, key)
	if err == nil && entry.Value == nil {
		err = c.checkCurrent(ctx, key, entry.Revision)
	}
	return entry.Value != nil, err
}

// Partitions lists a table's partitions, in order.
func (c Catalog) Partitions(ctx context.Context, id messages.TableID) (names []string, err error) {
	revision, err := c.kv.Since(ctx, partitionKey(id, "*"), 0, func(key string, entry kv.Entry) error {
		p, err := decode[partition](key, entry)
		names = append(names, p.Name)
		return err
	})
	if err == nil {
		err = c.checkCurrent(ctx, partitionKey(id, "*"), revision)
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

// PutStores says which values of Snapshot.Store an executor can read.
func (c Catalog) PutStores(ctx context.Context, executor string, stores []string) error {
	data, err := codec.Seal(formatVersion, hostRecord{executor, stores})
	if err == nil {
		_, err = c.kv.Commit(ctx, kv.Write{Key: "host." + text.Token(executor), Value: data})
	}
	return err
}

// Head reads a bucket's head. That of a bucket which was never led is empty.
func (c Catalog) Head(ctx context.Context, b Bucket) (Head, error) {
	entry, err := c.kv.Get(ctx, b.key())
	if err != nil {
		return Head{}, err
	}
	head, err := decode[Head](b.key(), entry)
	head.Bucket = b
	head.Revision = entry.Revision
	return head, err
}

// PutHead writes a head if it is still at its Revision, and gives it with the new one.
func (c Catalog) PutHead(ctx context.Context, head Head) (_ Head, err error) {
	head.Revision, err = put(ctx, c, head.Bucket.key(), head, head.Revision)
	return head, err
}
