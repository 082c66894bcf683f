package catalog

import (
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
	partitions map[messages.TableID][]string
}

// NewMirror makes an empty copy.
func NewMirror(c Catalog) *Mirror {
	return &Mirror{
		Tables: map[messages.TableID]messages.Table{}, Heads: map[Bucket]Head{}, Stores: Stores{},
		catalog: c, ids: map[string]messages.TableID{}, partitions: map[messages.TableID][]string{},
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
		table, err := decode[messages.Table](key, entry)
		if err != nil {
			return err
		}
		if old := m.ids[key]; old != table.ID {
			delete(m.Tables, old)
			delete(m.partitions, old)
			maps.DeleteFunc(m.Heads, func(b Bucket, _ Head) bool { return b.Table == old })
		}
		m.ids[key] = table.ID
		table.Created = table.Created.UTC()
		if table.ID != "" {
			m.Tables[table.ID] = table
		} else {
			delete(m.ids, key)
		}
	case "partition":
		p, err := decode[partition](key, entry)
		if err != nil {
			return err
		}
		if at, known := slices.BinarySearch(m.partitions[p.Table], p.Name); !known {
			m.partitions[p.Table] = slices.Insert(m.partitions[p.Table], at, p.Name)
		}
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

// HasPartition reports whether a table has that partition.
func (m *Mirror) HasPartition(id messages.TableID, name string) bool {
	_, has := slices.BinarySearch(m.partitions[id], name)
	return has
}

// BucketCount is the number of buckets in all of a table's partitions.
func (m *Mirror) BucketCount(table messages.Table) int {
	return len(m.partitions[table.ID]) * table.Buckets
}

// HeadsOf lists the heads of all of a table's buckets, in order, those never led included.
func (m *Mirror) HeadsOf(table messages.Table) []Head {
	buckets := Buckets(table, m.partitions[table.ID]...)
	heads := make([]Head, len(buckets))
	for i, b := range buckets {
		heads[i] = m.Heads[b]
		heads[i].Bucket = b
	}
	return heads
}
