// Package compactor compacts an open Pebble database of either major version.
//
// [PlanInput.Plan] divides the keys into cells (cells.go), estimates the garbage of each
// (garbage.go), and chooses those to compact (plan.go). [Job.Run] groups the chosen cells
// into steps (steps.go), runs them as the free space allows (run.go), and then compacts
// what they have left (finish.go). The files in testdata show many small plans.
package compactor

import (
	"context"

	"github.com/tamp/tamp/internal/format/pebbledir"
	"github.com/tamp/tamp/pkg/store"
)

// Levels is the number of levels in a Pebble store, and Bottom the last of them.
const (
	Levels = pebbledir.Levels
	Bottom = Levels - 1
)

// DB is what the compactor needs of an open database. Packages lsm and lsmv1 implement it.
type DB interface {
	// Compare orders keys.
	Compare(a, b []byte) int
	// Tables lists the live tables, and Outline does so without their properties,
	// which is far quicker.
	Tables() ([]Table, error)
	Outline() ([]Table, error)
	// Compact calls Pebble's Compact without parallelism, so that Pebble's work has ended
	// when it returns.
	Compact(ctx context.Context, span Span) error
	// Shape returns what the database's options say about new tables.
	Shape() Shape
	Source
}

// Source is a database or a snapshot of one.
type Source interface {
	// NewIterator reads the content, with range keys if asked.
	NewIterator(rangeKeys bool) (Iterator, error)
}

// Shape holds the options that decide how a database cuts and writes its tables.
type Shape struct {
	// Slots is the number of compactions that may run at once.
	Slots int
	// BaseSize is LBaseMaxBytes: in a smaller store, level 0 merges straight into
	// the bottom.
	BaseSize int64
	// TableSizes are the target sizes, counted from the base level as 1.
	TableSizes [Levels]int64
	Layouts    [Levels]LevelLayout
	// WholeKeys is set when filters hold whole keys rather than prefixes.
	WholeKeys bool
	// MinLZ is set when the table format can hold that compression.
	MinLZ bool
}

// TableFile reads one table's file directly, without the database.
type TableFile interface {
	// BytesWithin is the size of the data blocks that touch span.
	BytesWithin(span Span) (int64, error)
	// EachPoint visits point keys, in order, while visit returns true.
	EachPoint(visit func(pebbledir.Write) bool) error
	EachRangeDelete(visit func(pebbledir.Write)) error
	// Blocks lists the data blocks.
	Blocks() ([]Block, error)
	ReadAt(p []byte, offset int64) error
	Close() error
}

// Block is the position of a block in its file. Length leaves out the block's trailer.
type Block struct{ Offset, Length int64 }

// Iterator is Pebble's iterator, expressed in types that both versions share.
type Iterator interface {
	First() bool
	Next() bool
	SeekGE(key []byte) bool
	// SeekPrefixGE consults the filters of every level.
	SeekPrefixGE(key []byte) bool
	SetBounds(lower, upper []byte)
	Key() []byte
	ValueAndErr() ([]byte, error)
	// ValueLen returns the length of the current value without fetching the value.
	ValueLen() int
	// Passed is the raw size of all versions and tombstones met so far. It leaves
	// out what the iterator skips unseen, and values that are stored apart.
	Passed() int64
	HasPointAndRange() (hasPoint, hasRange bool)
	RangeKeyChanged() bool
	RangeBounds() (start, end []byte)
	// EachRangeKey visits the range keys at the current position.
	EachRangeKey(visit func(suffix, value []byte))
	Error() error
	Close() error
}

// Span is the range of keys from Start to End. It includes both.
type Span struct{ Start, End []byte }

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
	// OldestSeq and NewestSeq bound the sequence numbers of its writes.
	OldestSeq, NewestSeq uint64
	// Open fails with fs.ErrNotExist once the table has been replaced.
	Open func() (TableFile, error)

	// RawSize is the uncompressed keys, with their trailers, and values.
	RawSize int64
	// Entries counts point keys of all kinds, Tombstones those that delete, and
	// Pinned those that only a snapshot kept.
	Entries, Tombstones, Pinned int64
	// TombstoneSize and PinnedSize are their parts of RawSize.
	TombstoneSize, PinnedSize int64
	// RangeDeletes counts deletes of ranges, and RangeKeyDeletes those of range keys.
	RangeDeletes, RangeKeyDeletes int64
	// RangeKeySize and ValueSize are the range keys' and the values' parts of RawSize.
	RangeKeySize, ValueSize int64
	// ValuesApart is set when values are in value blocks or blob files.
	ValuesApart bool
	DataBlocks  int64
	// SharedGarbage is the part of Size that is dead space in files which the table
	// shares and keeps alive: blob files, or the file behind virtual tables.
	SharedGarbage int64
	// Linked is set when a link would keep the table's file on a disk after a rewrite.
	Linked bool

	Compression store.Compression
	// FilterSize is 0 for a table without a filter.
	FilterSize  int64
	Partitioned bool
	IndexSize   int64
	// Collectors are the property collectors that the table's writer ran, other
	// than Pebble's own.
	Collectors []string
}

// CountTables returns the number of tables in the listing that either version of Pebble gives.
func CountTables[Info any](levels [][]Info) (count int) {
	for _, infos := range levels {
		count += len(infos)
	}
	return count
}

// Size sums the sizes of tables.
func Size(tables []Table) (size int64) {
	for _, t := range tables {
		size += t.Size
	}
	return size
}

// Select returns the tables that keep accepts.
func Select(tables []Table, keep func(Table) bool) []Table {
	// A Table is large, so the list is not grown step by step.
	var positions []int
	for i, t := range tables {
		if keep(t) {
			positions = append(positions, i)
		}
	}
	kept := make([]Table, len(positions))
	for i, position := range positions {
		kept[i] = tables[position]
	}
	return kept
}

// OnLevel lists one level's tables.
func OnLevel(tables []Table, level int) []Table {
	return Select(tables, func(t Table) bool { return t.Level == level })
}

// Described reports whether the table's properties have been read, and not only its outline.
func (t Table) Described() bool { return t.Compression != "" }

// virtual reports whether the table is only a part of its file, as after an excise.
func (t Table) virtual() bool { return t.ID != t.File }
