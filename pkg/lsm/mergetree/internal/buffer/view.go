package buffer

import (
	"bytes"
	"iter"
	"sort"

	"github.com/tamp/tamp/pkg/lsm/mergetree/internal/merge"
)

// View is a buffer's rows at one moment.
type View struct {
	chunks chunks
	sorted [][]slot
}

// search returns the index of the first slot whose key is greater than key. With orEqual,
// an equal key counts too.
func (v View) search(slots []slot, key []byte, orEqual bool) int {
	prefix := merge.Prefix(key)
	return sort.Search(len(slots), func(i int) bool {
		if slots[i].prefix != prefix {
			return slots[i].prefix > prefix
		}
		order := bytes.Compare(v.chunks.key(slots[i]), key)
		return order > 0 || order == 0 && orEqual
	})
}

// Find appends the key's records to found, the newest first. With newestOnly, it appends
// at most one.
func (v View) Find(found []merge.Record, key []byte, newestOnly bool) []merge.Record {
	for record := range v.newestFirst(key) {
		found = append(found, record)
		if newestOnly {
			break
		}
	}
	return found
}

// FindFrom is Find for all of the key's records from a sequence number on.
func (v View) FindFrom(found []merge.Record, key []byte, from uint64) []merge.Record {
	for record := range v.newestFirst(key) {
		if record.Sequence < from {
			break
		}
		found = append(found, record)
	}
	return found
}

func (v View) newestFirst(key []byte) iter.Seq[merge.Record] {
	return func(yield func(merge.Record) bool) {
		for i := len(v.sorted) - 1; i >= 0; i-- {
			slots := v.sorted[i]
			for at := v.search(slots, key, false) - 1; at >= 0 && bytes.Equal(v.chunks.key(slots[at]), key); at-- {
				if !yield(v.chunks.record(slots[at])) {
					return
				}
			}
		}
	}
}

// Keys estimates how many different keys there are, from a sample of the places at which a key could end.
func (v View) Keys() (count int) {
	const step = 61
	for _, slots := range v.sorted {
		for i := 1; i < len(slots); i += step {
			if !bytes.Equal(v.chunks.key(slots[i-1]), v.chunks.key(slots[i])) {
				count += min(step, len(slots)-i)
			}
		}
	}
	return count
}

// Cursors gives cursors whose union is the rows from a key on.
func (v View) Cursors(from []byte) (cursors []merge.Cursor) {
	for _, slots := range v.sorted {
		cursors = append(cursors, &cursor{chunks: v.chunks, slots: slots[v.search(slots, from, true):]})
	}
	return cursors
}

// cursor is a merge.Cursor over one sorted list of slots.
type cursor struct {
	chunks  chunks
	slots   []slot
	records []merge.Record
}

func (c *cursor) Next() ([]merge.Record, error) {
	if len(c.slots) == 0 {
		return nil, nil
	}
	first := c.slots[0]
	c.records = append(c.records[:0], c.chunks.record(first))
	c.slots = c.slots[1:]
	for len(c.slots) > 0 && c.slots[0].prefix == first.prefix && bytes.Equal(c.chunks.key(c.slots[0]), c.records[0].Key) {
		c.records = append(c.records, c.chunks.record(c.slots[0]))
		c.slots = c.slots[1:]
	}
	return c.records, nil
}

func (*cursor) Close() error { return nil }
