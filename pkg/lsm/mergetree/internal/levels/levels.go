// Package levels decides what a merge tree compacts. It does no I/O, and reads no clock.
package levels

import (
	"bytes"
	"cmp"
	"math"
	"slices"

	"github.com/tamp/tamp/internal/format/tableopts"
	"github.com/tamp/tamp/pkg/store"
)

// NoTime is the MinTime of a file in which nothing expires.
const NoTime = math.MaxInt64

// File describes one table file. It is stored in snapshots, and never changed once
// a tree holds it.
type File struct {
	Name     string       `json:"name"`
	Level    int          `json:"level"`
	Size     int64        `json:"size"`
	Checksum uint32       `json:"crc32c"`
	Layout   store.Layout `json:"layout"`
	// Created is in Unix milliseconds, and MinTime, the earliest time field, in seconds.
	Created int64 `json:"created"`
	MinTime int64 `json:"min_time"`
	// MinKey and MaxKey are both inclusive.
	MinKey      []byte `json:"min_key"`
	MaxKey      []byte `json:"max_key"`
	MinSequence uint64 `json:"min_sequence"`
	MaxSequence uint64 `json:"max_sequence"`
	Rows        int64  `json:"rows"`
	// DeleteRows is negative when unknown.
	DeleteRows int64 `json:"delete_rows"`
	// Numbered is set when each row carries its position, for deletion vectors.
	Numbered bool `json:"numbered,omitempty"`
	// Deleted is the deletion vector, a roaring bitmap in its portable format.
	Deleted []byte `json:"deleted,omitempty"`
}

// Run is a list of files of one level, in key order, whose key ranges do not overlap.
type Run []*File

// Level returns the level of the run's files. The run must not be empty.
func (r Run) Level() int { return r[0].Level }

// Size is the sum of the files' sizes.
func (r Run) Size() (total int64) {
	for _, f := range r {
		total += f.Size
	}
	return total
}

// From leaves out the files that end before key.
func (r Run) From(key []byte) Run {
	i, _ := slices.BinarySearchFunc(r, key, func(f *File, key []byte) int { return bytes.Compare(f.MaxKey, key) })
	return r[i:]
}

// Find is the file whose range holds key, or nil.
func (r Run) Find(key []byte) *File {
	r = r.From(key)
	if len(r) == 0 || bytes.Compare(r[0].MinKey, key) > 0 {
		return nil
	}
	return r[0]
}

// Levels holds a tree's files as sorted runs.
type Levels struct {
	// Runs go from the newest to the oldest: each file of level 0, then each other level.
	Runs []Run
	// Top is the deepest level that there can be.
	Top int
}

// Arrange sorts files into count levels, or as many as they need.
func Arrange(files []*File, count int) Levels {
	files = slices.SortedFunc(slices.Values(files), func(a, b *File) int {
		if a.Level != 0 || b.Level != 0 {
			return cmp.Or(cmp.Compare(a.Level, b.Level), bytes.Compare(a.MinKey, b.MinKey))
		}
		return cmp.Or(cmp.Compare(b.MaxSequence, a.MaxSequence), cmp.Compare(a.MinSequence, b.MinSequence),
			cmp.Compare(a.Created, b.Created), cmp.Compare(a.Name, b.Name))
	})
	l := Levels{Top: count - 1}
	for i, f := range files {
		if f.Level == 0 || i == 0 || files[i-1].Level != f.Level {
			l.Runs = append(l.Runs, nil)
		}
		last := &l.Runs[len(l.Runs)-1]
		*last = append(*last, f)
		l.Top = max(l.Top, f.Level)
	}
	return l
}

// Files lists all files, in the order of their runs.
func (l Levels) Files() Run { return slices.Concat(l.Runs...) }

// From gives the runs of a level and those below it.
func (l Levels) From(level int) []Run {
	i, _ := slices.BinarySearchFunc(l.Runs, level, func(r Run, level int) int { return cmp.Compare(r.Level(), level) })
	return l.Runs[i:]
}

// AllInTopLevel reports whether every file is in the top level, which is the deepest.
func (l Levels) AllInTopLevel() bool { return len(l.From(l.Top)) == len(l.Runs) }

func (l Levels) inLevel0() int { return len(l.Runs) - len(l.From(1)) }

// FlushWaits is true when there are so many runs that a flush must wait for the compaction.
func (l Levels) FlushWaits(o *tableopts.Options) bool { return int64(len(l.Runs)) > o.StopTrigger }

// CommitWaits is FlushWaits for a commit, which has just added a run.
func (l Levels) CommitWaits(o *tableopts.Options) bool { return int64(len(l.Runs)) > o.StopTrigger+1 }

// AwaitsLookup is true while level 0 holds rows that must yet be looked up.
func (l Levels) AwaitsLookup(o *tableopts.Options) bool { return o.LookupMode() && l.inLevel0() > 0 }
