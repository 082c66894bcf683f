package mergetree

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/tamp/tamp/pkg/lsm/mergetree/internal/levels"
	"github.com/tamp/tamp/pkg/lsm/mergetree/internal/table"
)

// version is the set of the tree's files at one moment. It never changes, and it keeps its
// files on disk until its last reference is released.
type version struct {
	levels.Levels
	// changelog holds the rows from position changelogStart on.
	changelog      []*levels.File
	changelogStart uint64
	// tables and vectors are keyed by file name.
	tables  map[string]*table.Table
	vectors map[string]*roaring.Bitmap

	// remembered holds, by key, the *merge.Record that a read has made of these files and many buffered rows.
	remembered sync.Map

	directory *directory
	refs      atomic.Int64
}

// edit describes the change from one version to the next.
type edit struct {
	// removed holds file names. A file that changes its level is both removed and added.
	removed []string
	added   []*levels.File
	// vectors are the new deletion vectors, whole.
	vectors   map[string]*roaring.Bitmap
	changelog []*levels.File
	// trimmed is the position before which no changelog row is needed.
	trimmed uint64
	// written holds the new files until the edit is released.
	written []table.Written
}

func (e *edit) release() {
	table.Release(e.written)
	e.written = nil
}

// apply returns the version that results from an edit. The caller must release it.
func (v *version) apply(e *edit) (*version, error) {
	next := &version{
		directory: v.directory, changelog: slices.Concat(v.changelog, e.changelog), changelogStart: v.changelogStart,
		tables: map[string]*table.Table{}, vectors: map[string]*roaring.Bitmap{},
	}
	for len(next.changelog) > 0 && next.changelogStart+uint64(next.changelog[0].Rows) <= e.trimmed {
		next.changelogStart += uint64(next.changelog[0].Rows)
		next.changelog = next.changelog[1:]
	}
	removed := map[string]bool{}
	for _, name := range e.removed {
		removed[name] = true
	}
	files := append(slices.DeleteFunc(v.Files(), func(f *levels.File) bool { return removed[f.Name] }), e.added...)
	for i, f := range files {
		if vector := e.vectors[f.Name]; vector != nil {
			marked := *f
			var err error
			if marked.Deleted, err = vector.ToBytes(); err != nil {
				return nil, err
			}
			files[i] = &marked
			next.vectors[f.Name] = vector
		} else if f.Deleted != nil {
			next.vectors[f.Name] = v.vectors[f.Name]
		}
	}
	next.Levels = levels.Arrange(files, v.Top+1)

	known := maps.Clone(v.tables)
	for _, w := range e.written {
		known[w.Name] = w.Table
	}
	for _, f := range slices.Concat(files, next.changelog) {
		if next.tables[f.Name] == nil {
			next.tables[f.Name] = known[f.Name].Hold()
		}
	}
	next.directory.refs.Add(1)
	return next.hold(), nil
}

// hold adds a reference to v, and returns v.
func (v *version) hold() *version {
	v.refs.Add(1)
	return v
}

func (v *version) release() {
	if v.refs.Add(-1) > 0 {
		return
	}
	for _, t := range v.tables {
		t.Release()
	}
	v.directory.release()
}

// keep prevents the version's files from being deleted when they are released.
func (v *version) keep() {
	for _, t := range v.tables {
		t.Keep()
	}
}

// isDead reports whether the deletion vector of f lists the row at position.
func (v *version) isDead(f *levels.File, position uint32) bool {
	return f.Deleted != nil && v.vectors[f.Name].Contains(position)
}

// size is that of the version's files, the changelog's included.
func (v *version) size() (total int64) {
	for _, t := range v.tables {
		total += t.Size()
	}
	return total
}
