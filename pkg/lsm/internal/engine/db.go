// Package engine compacts an open Pebble database of either major version. It
// plans from a list of tables in pure functions, and runs the plan through DB.
package engine

import "github.com/tamp/tamp/pkg/store"

// Levels is the number of levels in a Pebble store, and Bottom the last of them.
const (
	Levels = 7
	Bottom = Levels - 1
)

// DB is what the engine needs of an open database.
type DB interface {
	// Compare orders keys.
	Compare(a, b []byte) int
	// Tables lists the live tables.
	Tables() ([]Table, error)
	// AboveBottom reports whether a table above the bottom level touches span.
	AboveBottom(span Span) (bool, error)
	// Compact is Pebble's own. After a success its work has ended.
	Compact(span Span, parallel bool) error
	// NewIterator reads the content, with range keys if asked.
	NewIterator(rangeKeys bool) (Iterator, error)
}

// Iterator is Pebble's, in types that both versions share.
type Iterator interface {
	First() bool
	Next() bool
	SeekGE(key []byte) bool
	// SeekPrefixGE consults the filters of every level.
	SeekPrefixGE(key []byte) bool
	SetBounds(lower, upper []byte)
	Key() []byte
	ValueAndErr() ([]byte, error)
	HasPointAndRange() (hasPoint, hasRange bool)
	RangeKeyChanged() bool
	RangeBounds() (start, end []byte)
	// EachRangeKey visits the range keys at the current position.
	EachRangeKey(visit func(suffix, value []byte))
	Error() error
	Close() error
}

// Span is the keys from Start to End, both included.
type Span struct{ Start, End []byte }

// Touches reports whether the span shares a key with a table's bounds.
func (s Span) Touches(compare func(a, b []byte) int, start, end []byte, endExcluded bool) bool {
	order := compare(end, s.Start)
	return compare(start, s.End) <= 0 && (order > 0 || order == 0 && !endExcluded)
}

// Table describes one live table.
type Table struct {
	// ID changes when the table is rewritten, and not when it moves down.
	ID uint64
	// File is the number of the file that holds it. Virtual tables share files.
	File  uint64
	Level int
	Span
	// EndExcluded is set when a range ends the table just short of End.
	EndExcluded bool
	// Size is bytes on disk, with the table's share of blob files.
	Size int64

	// RawSize is the uncompressed keys, with their trailers, and values.
	RawSize int64
	// Entries counts point keys of all kinds, Tombstones those that delete, and
	// Pinned those that only a snapshot kept.
	Entries, Tombstones, Pinned int64
	// TombstoneSize and PinnedSize are their parts of RawSize.
	TombstoneSize, PinnedSize int64
	// RangeDeletes counts deletes of ranges, and of range keys.
	RangeDeletes int64
	// SharedGarbage is the part of Size that is dead space in files which the table
	// shares and keeps alive: blob files, or the file behind virtual tables.
	SharedGarbage int64

	Compression store.Compression
	// FilterSize is 0 for a table without a filter.
	FilterSize  int64
	Partitioned bool
	// Collectors are the property collectors that the table's writer ran, other
	// than Pebble's own.
	Collectors []string
}

// Size sums the sizes of tables.
func Size(tables []Table) (size int64) {
	for _, t := range tables {
		size += t.Size
	}
	return size
}

// Select lists the tables that keep accepts.
func Select(tables []Table, keep func(Table) bool) (kept []Table) {
	for _, t := range tables {
		if keep(t) {
			kept = append(kept, t)
		}
	}
	return kept
}

// OnLevel lists one level's tables.
func OnLevel(tables []Table, level int) []Table {
	return Select(tables, func(t Table) bool { return t.Level == level })
}
