package mergetree

import (
	"context"
	"io"
	"iter"

	"github.com/tamp/tamp/internal/format/tableopts"
	"github.com/tamp/tamp/pkg/lsm/mergetree/internal/combine"
	"github.com/tamp/tamp/pkg/lsm/mergetree/internal/merge"
	"github.com/tamp/tamp/pkg/lsm/mergetree/internal/table"
	"github.com/tamp/tamp/pkg/row"
	"github.com/tamp/tamp/pkg/store"
)

// Commit is a View of a commit, with its snapshot, changelog and files.
type Commit struct {
	View
	Snapshot Snapshot
}

// Committed returns a view of the last commit. The caller must close it.
func (t *Tree) Committed() (*Commit, error) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if t.current == nil {
		return nil, errClosed
	}
	return &Commit{View: View{options: &t.options, version: t.committed.hold()}, Snapshot: t.snapshot}, nil
}

// Base yields, as Scan does, the state of the table that the changelog has reached. A new
// reader loads these rows, and then follows the changelog from the snapshot's end
// position.
//
// That state is the top level for the producer full-compaction, all levels but level 0 for
// lookup, and the whole table otherwise.
func (c *Commit) Base(ctx context.Context, lower []byte) iter.Seq2[row.Row, error] {
	return rows(func(yield func(row.Row) error) error {
		return c.with(func(held *version) error {
			return c.scan(ctx, held, held.baseLevel(c.options), lower, nil, yield)
		})
	})
}

// baseLevel is the first of the levels whose rows the changelog has reported.
func (v *version) baseLevel(o *tableopts.Options) int {
	return map[tableopts.Producer]int{tableopts.FullCompaction: v.Top, tableopts.Lookup: 1}[o.Producer]
}

// Change is one row of the changelog.
type Change struct {
	row.Row
	Position uint64
}

// Changelog yields the changelog from a position to the snapshot's end. It fails with
// store.CodeNotFound if that position has been trimmed, or has not been reached.
func (c *Commit) Changelog(ctx context.Context, from uint64) iter.Seq2[Change, error] {
	return rows(func(yield func(Change) error) error {
		position, end := c.Snapshot.Changelog()
		if from < position || from > end {
			return store.Errorf(store.CodeNotFound, "the changelog has no position %d; it runs from %d to %d, so start again from Base", from, position, end)
		}
		return c.with(func(held *version) error {
			files := held.changelog
			for ; len(files) > 0 && position+uint64(files[0].Rows) <= from; files = files[1:] {
				position += uint64(files[0].Rows)
			}
			if len(files) == 0 {
				return nil
			}
			key, skipped := table.Nearest(files[0], uint32(from-position))
			position += uint64(skipped)
			return merge.Each(&runCursor{source: &source{ctx: ctx, version: held, bulk: true}, files: files, from: key}, func(records []merge.Record) error {
				position++
				if position <= from {
					return nil
				}
				return yield(Change{Row: clipped(c.asChange(records[0].Row)), Position: position - 1})
			})
		})
	})
}

// asChange returns a row of a changelog file as a reader gets it. Without a producer, those files are
// the flushed ones, whose combined records have more than a read shows.
func (c *Commit) asChange(r row.Row) row.Row {
	switch {
	case !c.options.Combines() || c.options.Producer != tableopts.None:
		return r
	case r.Kind.Retracts():
		return row.Row{Kind: row.Delete, Key: r.Key}
	}
	r.Value = combine.Visible(r.Value)
	return r
}

// Open returns the content of one of the snapshot's files, for example to back it up.
// Close the file before closing the commit.
func (c *Commit) Open(name string) (file io.ReadCloser, err error) {
	err = c.with(func(held *version) error {
		if held.tables[name] == nil {
			return store.Errorf(store.CodeNotFound, "the snapshot has no file %q", name)
		}
		file, err = held.tables[name].Open()
		return err
	})
	return file, err
}
