package pebbledir

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
)

// Levels is the number of levels in a store.
const Levels = 7

// Version is the set of files that a MANIFEST describes at one of its records.
type Version struct {
	Position Position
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
type Bounds struct {
	Smallest Key `json:"smallest"`
	Largest  Key `json:"largest"`
}

// Key is a key together with its trailer, which holds its sequence number and its kind.
type Key struct {
	User    []byte `json:"user"`
	Trailer uint64 `json:"trailer"`
}

// Excluded reports whether the key is the end of a range, and so not itself in the table.
func (k Key) Excluded() bool {
	const sentinelSeq = 1<<56 - 1
	return k.Trailer>>8 == sentinelSeq
}

// Compare orders keys as a table of the default comparer does: the newer comes first.
func (k Key) Compare(other Key) int {
	return cmp.Or(bytes.Compare(k.User, other.User), cmp.Compare(other.Trailer, k.Trailer))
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
	return t.Points.Join(*t.RangeKeys)
}

// Join returns the smallest bounds that hold both b and other, under the default comparer.
func (b Bounds) Join(other Bounds) Bounds {
	if other.Smallest.Compare(b.Smallest) < 0 {
		b.Smallest = other.Smallest
	}
	if other.Largest.Compare(b.Largest) > 0 {
		b.Largest = other.Largest
	}
	return b
}

// Covers reports whether every user key within other is also within b, under the default comparer.
func (b Bounds) Covers(other Bounds) bool {
	if bytes.Compare(other.Smallest.User, b.Smallest.User) < 0 {
		return false
	}
	if other.Largest.Excluded() {
		return bytes.Compare(other.Largest.User, b.Largest.User) <= 0
	}
	return !b.EndsBefore(other.Largest.User)
}

// BlobReference says how many bytes of values a table keeps in one blob file.
type BlobReference struct{ Blob, ValueSize uint64 }

// Blob is a MANIFEST's entry for one blob file. ValueSize is the size of all its values.
type Blob struct{ File, Size, ValueSize, Created uint64 }

// SortedTables lists the tables by level, and within a level by their first keys.
func (v Version) SortedTables() []Table {
	return slices.SortedFunc(maps.Values(v.Tables), func(a, b Table) int {
		return cmp.Or(cmp.Compare(a.Level, b.Level), a.Bounds().Smallest.Compare(b.Bounds().Smallest), cmp.Compare(a.Number, b.Number))
	})
}

// ReadVersion returns the version at the last complete record of the current MANIFEST.
func (d Dir) ReadVersion() (Version, error) {
	h, err := readHistory(d.ManifestPath(), d.Manifest, Position{})
	return h.last, err
}

// ManifestPath returns the path of the current MANIFEST.
func (d Dir) ManifestPath() string { return filepath.Join(d.Path, d.Manifest) }

// TableName returns the name of the table file with the given number.
func TableName(number uint64) string { return fmt.Sprintf("%06d.sst", number) }

func newVersion() Version {
	return Version{Tables: map[uint64]Table{}, Backings: map[uint64]uint64{}, Blobs: map[uint64]Blob{}}
}
