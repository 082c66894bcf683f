package catalog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/tamp/tamp/internal/base/text"
	"github.com/tamp/tamp/internal/format/codec"
	"github.com/tamp/tamp/internal/format/tableopts"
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
	// InForce is nil until a leader has recorded it.
	InForce *InForce `json:"in_force,omitempty"`
	// Cleared is the number of the last drop of its partition that the bucket has carried out.
	Cleared int `json:"cleared,omitempty"`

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
		Version:   cmp.Or(h.InForce, &InForce{}).Version,
		Partition: h.Bucket.Partition, Bucket: h.Bucket.Index, Leader: h.Leader, LeaderEpoch: h.Epoch,
		Snapshot: s.ID, Committed: s.Created.UTC(), Files: s.Files, Bytes: s.Bytes, Records: s.Records,
		Skipped: h.Skipped, LastSkipped: h.LastSkipped, Problem: h.Problem,
	}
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
	table, err := decodeTable(tableKey(name), entry)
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
	version := formatVersion
	if options, _ := tableopts.ParseHosted(table.Options); len(table.Columns) > 0 || options.Combines() || options.NamesNestedField() {
		version = columnsVersion
	}
	data, err := codec.Seal(version, table)
	if err != nil {
		return 0, err
	}
	return c.kv.Commit(ctx, kv.Update(tableKey(table.TableName), data, revision))
}

// columnsVersion is the format of the record of a table with columns, combined rows or a nested field in its
// options. A release that does not know those refuses it, because it would misread keys or skip rows.
const columnsVersion = 2

// decodeTable decodes a table's record in either format.
func decodeTable(key string, entry kv.Entry) (table messages.Table, err error) {
	table, err = decode[messages.Table](key, entry)
	if errors.Is(err, store.CodeUnsupported) {
		if table, err = codec.Unseal[messages.Table](columnsVersion, entry.Value); err != nil {
			err = fmt.Errorf("read %s in %s: %w", key, streams.Tables, err)
		}
	}
	table.Created = table.Created.UTC()
	return table, err
}

// RemoveTable deletes all keys of a table. The definition goes last, so that a removal
// that was cut short is taken up again, and leaves a tombstone for the Mirrors.
func (c Catalog) RemoveTable(ctx context.Context, table messages.Table, revision uint64) error {
	for _, pattern := range []string{partitionKey(table.ID, "*"), consumerKey(table.ID, "*"), "bucket." + string(table.ID) + ".>"} {
		if err := c.kv.Purge(ctx, pattern); err != nil {
			return err
		}
	}
	return c.kv.DeleteForGood(ctx, tableKey(table.TableName), revision)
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
