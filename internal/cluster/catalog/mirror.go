package catalog

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/tamp/tamp/internal/jetstream/kv"
	"github.com/tamp/tamp/pkg/messages"
)

// Mirror is a copy of the whole catalog. It polls for changes, because a watcher can stall
// without an error. It is not safe for concurrent use.
type Mirror struct {
	Tables map[messages.TableID]messages.Table
	Heads  map[Bucket]Head
	Stores Stores
	// Revision changes whenever the copy does.
	Revision uint64

	catalog    Catalog
	ids        map[string]messages.TableID // by key
	partitions map[messages.TableID]*partitionSet
	consumers  map[messages.TableID]map[string]Consumer
}

// partitionSet is the partitions of one table.
type partitionSet struct {
	// existing are the names of those that exist, in order.
	existing []string
	records  map[string]Partition
}

// NewMirror makes an empty copy.
func NewMirror(c Catalog) *Mirror {
	return &Mirror{
		Tables: map[messages.TableID]messages.Table{}, Heads: map[Bucket]Head{}, Stores: Stores{},
		catalog: c, ids: map[string]messages.TableID{},
		partitions: map[messages.TableID]*partitionSet{}, consumers: map[messages.TableID]map[string]Consumer{},
	}
}

// Refresh reads the keys that have changed. It passes over one that is unreadable,
// so that the other tables go on, and then reports it.
func (m *Mirror) Refresh(ctx context.Context) (err error) {
	var unreadable error
	m.Revision, err = m.catalog.kv.Since(ctx, ">", m.Revision, func(key string, entry kv.Entry) error {
		if err := m.apply(key, entry); err != nil {
			unreadable = err
		}
		return nil
	})
	if err != nil {
		return err
	}
	return unreadable
}

// apply updates the copy with one changed key.
func (m *Mirror) apply(key string, entry kv.Entry) error {
	switch kind, _, _ := strings.Cut(key, "."); kind {
	case "table":
		table, err := decodeTable(key, entry)
		if err != nil {
			return err
		}
		if old := m.ids[key]; old != table.ID {
			delete(m.Tables, old)
			delete(m.partitions, old)
			delete(m.consumers, old)
			maps.DeleteFunc(m.Heads, func(b Bucket, _ Head) bool { return b.Table == old })
		}
		m.ids[key] = table.ID
		if table.ID != "" {
			m.Tables[table.ID] = table
		} else {
			delete(m.ids, key)
		}
	case "partition":
		return m.applyPartition(key, entry)
	case "consumer":
		return m.applyConsumer(key, entry)
	case "host":
		h, err := decode[hostRecord](key, entry)
		if err != nil {
			return err
		}
		m.Stores[h.Name] = h.Stores
	case "bucket":
		head, err := decode[Head](key, entry)
		if err != nil {
			return err
		}
		head.Revision = entry.Revision
		m.Heads[head.Bucket] = head
	}
	return nil
}

// Named finds a table by its name.
func (m *Mirror) Named(name messages.TableName) (messages.Table, bool) {
	table, ok := m.Tables[m.ids[tableKey(name)]]
	return table, ok
}

// applyPartition updates the copy with a partition's record.
func (m *Mirror) applyPartition(key string, entry kv.Entry) error {
	p, err := decode[Partition](key, entry)
	if err != nil {
		return err
	}
	p.Revision = entry.Revision
	if m.partitions[p.Table] == nil {
		m.partitions[p.Table] = &partitionSet{records: map[string]Partition{}}
	}
	set := m.partitions[p.Table]
	set.records[p.Name] = p
	switch at, listed := slices.BinarySearch(set.existing, p.Name); {
	case p.Exists() && !listed:
		set.existing = slices.Insert(set.existing, at, p.Name)
	case !p.Exists() && listed:
		set.existing = slices.Delete(set.existing, at, at+1)
	}
	return nil
}

// applyConsumer updates the copy with a consumer's record, or with its deletion.
func (m *Mirror) applyConsumer(key string, entry kv.Entry) error {
	table, token, _ := strings.Cut(strings.TrimPrefix(key, "consumer."), ".")
	id := messages.TableID(table)
	consumer, err := decode[Consumer](key, entry)
	switch {
	case err != nil:
		return err
	case entry.Value == nil:
		delete(m.consumers[id], token)
	case m.consumers[id] == nil:
		m.consumers[id] = map[string]Consumer{token: consumer}
	default:
		m.consumers[id][token] = consumer
	}
	return nil
}

func (m *Mirror) partitionsOf(id messages.TableID) *partitionSet {
	return cmp.Or(m.partitions[id], &partitionSet{})
}

// Partition returns a partition's record, which has no revision if there is none.
func (m *Mirror) Partition(id messages.TableID, name string) Partition {
	p := m.partitionsOf(id).records[name]
	p.Table = id
	p.Name = name
	return p
}

// Cleared lists the partitions of a table that are being dropped, and whose buckets are all empty.
func (m *Mirror) Cleared(table messages.Table) (cleared []Partition) {
	for _, p := range m.partitionsOf(table.ID).records {
		behind := func(b Bucket) bool { return m.Heads[b].Cleared < p.Drops }
		if p.State == PartitionDropping && !slices.ContainsFunc(Buckets(table, p.Name), behind) {
			cleared = append(cleared, p)
		}
	}
	return cleared
}

// Consumers lists a table's consumers, in the order of their names.
func (m *Mirror) Consumers(id messages.TableID) []Consumer {
	return slices.SortedFunc(maps.Values(m.consumers[id]), func(a, b Consumer) int { return cmp.Compare(a.Name, b.Name) })
}

// BucketCount is the number of buckets in the partitions of a table that exist.
func (m *Mirror) BucketCount(table messages.Table) int {
	return len(m.partitionsOf(table.ID).existing) * table.Buckets
}

// HeadsOf lists the heads of a table's buckets, in order, those never led included. Those of dropped
// partitions are listed only while the table is being dropped, when their last files must go.
func (m *Mirror) HeadsOf(table messages.Table) []Head {
	set := m.partitionsOf(table.ID)
	names := set.existing
	if table.State == messages.TableDropping {
		names = slices.Sorted(maps.Keys(set.records))
	}
	buckets := Buckets(table, names...)
	heads := make([]Head, len(buckets))
	for i, b := range buckets {
		heads[i] = m.Heads[b]
		heads[i].Bucket = b
	}
	return heads
}
