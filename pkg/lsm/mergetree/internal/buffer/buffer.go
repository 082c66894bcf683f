// Package buffer holds a merge tree's newest writes. A write only appends; sorting
// is left to the first reader or the flush, which do it in bulk.
package buffer

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"slices"
	"sync"

	"github.com/tamp/tamp/pkg/lsm/mergetree/internal/merge"
	"github.com/tamp/tamp/pkg/row"
)

const (
	// An entry is its tag, the lengths of key and value, and then those two.
	headerSize = 8 + 2 + 4
	slotSize   = 16
	// Chunks start small, since a process may have hundreds of idle buffers.
	firstChunk, largestChunk = 1 << 10, 1 << 20
)

// slot locates an entry, and holds the prefix of its key for quick comparisons. A later
// entry has a higher chunk or offset.
type slot struct {
	prefix        uint64
	chunk, offset uint32
}

// chunks hold the entries. What has been written to them never changes.
type chunks [][]byte

func (c chunks) key(s slot) []byte {
	entry := c[s.chunk][s.offset:]
	return entry[headerSize:][:binary.LittleEndian.Uint16(entry[8:])]
}

func (c chunks) record(s slot) merge.Record {
	entry := c[s.chunk][s.offset:]
	key := c.key(s)
	tag := binary.LittleEndian.Uint64(entry)
	value := entry[headerSize+len(key):][:binary.LittleEndian.Uint32(entry[10:])]
	return merge.Record{Row: row.Row{Kind: row.Kind(tag & 3), Key: key, Value: value}, Sequence: tag >> 2, Buffered: true}
}

// compare orders entries by key, and entries of one key from the oldest to the newest.
func (c chunks) compare(a, b slot) int {
	if a.prefix != b.prefix {
		return cmp.Compare(a.prefix, b.prefix)
	}
	return cmp.Or(bytes.Compare(c.key(a), c.key(b)), cmp.Compare(a.chunk, b.chunk), cmp.Compare(a.offset, b.offset))
}

// Buffer is safe for concurrent use. The zero Buffer is empty.
type Buffer struct {
	mu     sync.Mutex
	chunks chunks
	used   int // of the last chunk
	size   int64
	// sorted holds sorted lists of slots, which never change. Each is more than twice as
	// long as the next, so there are few of them.
	sorted   [][]slot
	unsorted []slot
}

// Cost is how much a row adds to a buffer's size.
func Cost(r row.Row) int64 { return int64(slotSize + headerSize + len(r.Key) + len(r.Value)) }

// Size is the sum of the rows' costs.
func (b *Buffer) Size() int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.size
}

// Add copies rows, all at once for readers, and numbers them from sequence on.
func (b *Buffer) Add(sequence uint64, rows []row.Row) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for i, r := range rows {
		length := headerSize + len(r.Key) + len(r.Value)
		if len(b.chunks) == 0 || b.used+length > len(b.chunks[len(b.chunks)-1]) {
			b.chunks = append(b.chunks, make([]byte, max(length, firstChunk, int(min(b.size/4, largestChunk)))))
			b.used = 0
		}
		entry := b.chunks[len(b.chunks)-1][b.used:]
		binary.LittleEndian.PutUint64(entry, (sequence+uint64(i))<<2|uint64(r.Kind))
		binary.LittleEndian.PutUint16(entry[8:], uint16(len(r.Key)))
		binary.LittleEndian.PutUint32(entry[10:], uint32(len(r.Value)))
		copy(entry[headerSize+copy(entry[headerSize:], r.Key):], r.Value)
		b.unsorted = append(b.unsorted, slot{merge.Prefix(r.Key), uint32(len(b.chunks) - 1), uint32(b.used)})
		b.used += length
		b.size += Cost(r)
	}
}

// View returns the rows added so far. It first sorts those that were added since the last
// call.
func (b *Buffer) View() View {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.unsorted) > 0 {
		newest := b.unsorted
		older := b.sorted
		slices.SortFunc(newest, b.chunks.compare)
		for ; len(older) > 0 && len(older[len(older)-1]) <= 2*len(newest); older = older[:len(older)-1] {
			newest = b.chunks.join(older[len(older)-1], newest)
		}
		b.sorted = append(slices.Clip(older), newest)
		b.unsorted = nil
	}
	return View{b.chunks, b.sorted}
}

// join merges two sorted lists of slots into a new one.
func (c chunks) join(a, b []slot) []slot {
	all := make([]slot, 0, len(a)+len(b))
	for len(a) > 0 && len(b) > 0 {
		if c.compare(a[0], b[0]) < 0 {
			all = append(all, a[0])
			a = a[1:]
		} else {
			all = append(all, b[0])
			b = b[1:]
		}
	}
	return append(append(all, a...), b...)
}
