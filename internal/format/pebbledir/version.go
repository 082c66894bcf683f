package pebbledir

import (
	"bytes"
	"cmp"
	"maps"
	"path/filepath"
	"slices"
)

// Levels is the number of levels in a store.
const Levels = 7

// Version is the set of files that a MANIFEST describes at one of its records.
type Version struct {
	Comparer string
	// OldestLog is the number of the oldest log whose writes may be in no table.
	OldestLog, NextFile, LastSequence uint64
	// Tables are keyed by their numbers.
	Tables map[uint64]Table
	// Backings holds the sizes of the files behind virtual tables, by their numbers.
	Backings map[uint64]uint64
	// Blobs holds the blob files, by the ids under which tables refer to them.
	Blobs map[uint64]Blob
}

// Table is a MANIFEST's entry for one table.
type Table struct {
	Level  int
	Number uint64
	// File is the number of the file that holds the table. It differs from Number for a
	// virtual table, which is a part of that file.
	File uint64
	Size uint64
	// Points bounds the point keys and the range deletes, and RangeKeys the range keys.
	// Each is nil if the table has none.
	Points, RangeKeys *Bounds
	// OldestSeq and NewestSeq bound the sequence numbers. If they are equal, every key has
	// that number, whatever the file says.
	OldestSeq, NewestSeq uint64
	Created              uint64
	NeedsCompaction      bool
	BlobReferences       []BlobReference
	// Transformed is set when the keys differ from those in the file by a prefix or a suffix.
	Transformed bool

	// tag and encoded are the entry as it is stored, without its level.
	tag     uint64
	encoded []byte
}

// Virtual reports whether the table is only a part of its file.
func (t Table) Virtual() bool { return t.File != t.Number }

// Bounds are the first and the last key of a table.
type Bounds struct{ Smallest, Largest Key }

// Key is a key together with its trailer, which holds its sequence number and its kind.
type Key struct {
	User    []byte
	Trailer uint64
}

// Excluded reports whether the key is the end of a range, and so not itself in the table.
func (k Key) Excluded() bool {
	const sentinelSeq = 1<<56 - 1
	return k.Trailer>>8 == sentinelSeq
}

// compare orders keys as a table of the default comparer does: the newer comes first.
func (k Key) compare(other Key) int {
	return cmp.Or(bytes.Compare(k.User, other.User), cmp.Compare(other.Trailer, k.Trailer))
}

// Contains reports whether key lies within the bounds, under the default comparer.
func (b Bounds) Contains(key []byte) bool {
	return bytes.Compare(b.Smallest.User, key) <= 0 && !b.EndsBefore(key)
}

// EndsBefore reports whether all of the bounds lie before key, under the default comparer.
func (b Bounds) EndsBefore(key []byte) bool {
	order := bytes.Compare(b.Largest.User, key)
	return order < 0 || order == 0 && b.Largest.Excluded()
}

// Bounds returns the bounds of all the table's keys, under the default comparer.
func (t Table) Bounds() Bounds {
	if t.Points == nil || t.RangeKeys == nil {
		return *cmp.Or(t.Points, t.RangeKeys)
	}
	all := *t.Points
	if t.RangeKeys.Smallest.compare(all.Smallest) < 0 {
		all.Smallest = t.RangeKeys.Smallest
	}
	if t.RangeKeys.Largest.compare(all.Largest) > 0 {
		all.Largest = t.RangeKeys.Largest
	}
	return all
}

// BlobReference says how many bytes of values a table keeps in one blob file.
type BlobReference struct{ Blob, ValueSize uint64 }

// Blob is a MANIFEST's entry for one blob file. ValueSize is the size of all its values.
type Blob struct{ File, Size, ValueSize, Created uint64 }

// SortedTables lists the tables by level, and within a level by their first keys.
func (v Version) SortedTables() []Table {
	return slices.SortedFunc(maps.Values(v.Tables), func(a, b Table) int {
		return cmp.Or(cmp.Compare(a.Level, b.Level), a.Bounds().Smallest.compare(b.Bounds().Smallest), cmp.Compare(a.Number, b.Number))
	})
}

// ReadVersion returns the version at the last complete record of the current MANIFEST.
func (d Dir) ReadVersion() (Version, error) {
	v := newVersion()
	if _, err := eachRecord(filepath.Join(d.Path, d.Manifest), v.apply); err != nil {
		return Version{}, err
	}
	if v.NextFile == 0 {
		return Version{}, damaged("%s holds no record", d.Manifest)
	}
	return v, nil
}

func newVersion() Version {
	return Version{Tables: map[uint64]Table{}, Backings: map[uint64]uint64{}, Blobs: map[uint64]Blob{}}
}
