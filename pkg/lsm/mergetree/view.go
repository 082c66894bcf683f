package mergetree

import (
	"bytes"
	"context"
	"errors"
	"iter"
	"slices"
	"sync"

	"github.com/tamp/tamp/internal/format/tableopts"
	"github.com/tamp/tamp/pkg/lsm/mergetree/internal/buffer"
	"github.com/tamp/tamp/pkg/lsm/mergetree/internal/levels"
	"github.com/tamp/tamp/pkg/lsm/mergetree/internal/merge"
	"github.com/tamp/tamp/pkg/lsm/mergetree/internal/table"
	"github.com/tamp/tamp/pkg/row"
)

// View is the table at one moment. It holds its files on disk until it is closed, and
// is safe for concurrent use. The rows of its iterators are valid for one pass of the
// loop, and their bytes must not be changed; an error is the last thing that they yield.
type View struct {
	options *tableopts.Options
	// buffers go from newer to older.
	buffers [2]buffer.View

	mu sync.Mutex
	// version is nil once the view is closed.
	version *version
}

// View gives the table as it is now, with the writes that are not yet committed.
func (t *Tree) View() (*View, error) {
	v := new(View)
	if err := t.fill(v); err != nil {
		return nil, err
	}
	return v, nil
}

// fill points v at the tree's current version and buffers, and holds that version.
func (t *Tree) fill(v *View) error {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if t.current == nil {
		return errClosed
	}
	v.options = &t.options
	v.version = t.current.hold()
	v.buffers[0] = t.active.View()
	if t.frozen != nil {
		v.buffers[1] = t.frozen.View()
	}
	return nil
}

// Get is View.Get on the table as it is now.
func (t *Tree) Get(key []byte) (value []byte, found bool, err error) {
	var v View
	if err := t.fill(&v); err != nil {
		return nil, false, err
	}
	defer v.version.release()
	return v.get(v.version, key)
}

// Scan is View.Scan on the table as it is when the loop begins.
func (t *Tree) Scan(ctx context.Context, lower, upper []byte) iter.Seq2[row.Row, error] {
	return rows(func(yield func(row.Row) error) error {
		var v View
		if err := t.fill(&v); err != nil {
			return err
		}
		defer v.version.release()
		return v.scan(ctx, v.version, 0, lower, upper, yield)
	})
}

// Close releases the view's files. It may be called more than once. Reads that are already
// running finish normally.
func (v *View) Close() {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.version != nil {
		v.version.release()
		v.version = nil
	}
}

// with calls read with the view's version, and holds it so that Close cannot delete its
// files meanwhile.
func (v *View) with(read func(*version) error) error {
	v.mu.Lock()
	held := v.version
	if held == nil {
		v.mu.Unlock()
		return errClosed
	}
	defer held.hold().release()
	v.mu.Unlock()
	return read(held)
}

// Get gives a copy of the key's value.
func (v *View) Get(key []byte) (value []byte, found bool, err error) {
	err = v.with(func(held *version) error {
		value, found, err = v.get(held, key)
		return err
	})
	return value, found, err
}

// get merges the key's records from the buffers and the runs, newest first. If the newest
// record always wins, it stops at the first one.
func (v *View) get(held *version, key []byte) ([]byte, bool, error) {
	if v.options.Combines() {
		return v.getCombined(held, key)
	}
	newestOnly := v.options.NewestWins()
	merger := merge.New(v.options)
	var records []merge.Record
	for i := 0; i < len(v.buffers) && (records == nil || !newestOnly); i++ {
		records = v.buffers[i].Find(records, key, newestOnly)
	}
	if records != nil {
		records = append(records[:0], *merger.Merge(records))
		records[0].Value = bytes.Clone(records[0].Value)
	}
	for i := 0; i < len(held.Runs) && (records == nil || !newestOnly); i++ {
		var err error
		if records, err = held.find(records, held.Runs[i].Find(key), key); err != nil {
			return nil, false, err
		}
	}
	if records == nil {
		return nil, false, nil
	}
	if result := merger.Merge(records); !result.Kind.Retracts() {
		return result.Value, true, nil
	}
	return nil, false, nil
}

// find appends a copy of the key's record in f, if there is one.
func (v *version) find(records []merge.Record, f *levels.File, key []byte) ([]merge.Record, error) {
	if f == nil {
		return records, nil
	}
	var reader table.Reader
	if err := reader.Open(v.tables[f.Name], f, false); err != nil {
		return nil, err
	}
	found, err := reader.Find(key)
	if found && !v.isDead(f, reader.Position) {
		record := reader.Record
		record.Key = nil
		record.Value = bytes.Clone(record.Value)
		records = append(records, record)
	}
	return records, errors.Join(err, reader.Close())
}

// Scan yields the rows from lower up to but not including upper, in key order, each
// as an Insert. An empty bound is none. Rows that have expired are there until a
// compaction drops them.
func (v *View) Scan(ctx context.Context, lower, upper []byte) iter.Seq2[row.Row, error] {
	return rows(func(yield func(row.Row) error) error {
		return v.with(func(held *version) error { return v.scan(ctx, held, 0, lower, upper, yield) })
	})
}

// scan merges the buffers with the levels from fromLevel on, and yields each live row in
// the range.
func (v *View) scan(ctx context.Context, held *version, fromLevel int, lower, upper []byte, yield func(row.Row) error) error {
	files := source{ctx: ctx, version: held}
	merger := merge.New(v.options)
	cursors := slices.Concat(v.buffers[0].Cursors(lower), v.buffers[1].Cursors(lower), files.cursors(held.From(fromLevel), lower))
	if err := ctx.Err(); err != nil {
		return err
	}
	return merge.Each(merge.Union(cursors), func(records []merge.Record) error {
		if len(upper) > 0 && bytes.Compare(records[0].Key, upper) >= 0 {
			return errStopIteration
		}
		if result := merger.Merge(records); !result.Kind.Retracts() {
			return yield(clipped(row.Row{Key: result.Key, Value: merger.Visible(result)}))
		}
		return nil
	})
}

// clipped removes the spare capacity of a row's slices, so that a caller's append cannot
// overwrite the next row.
func clipped(r row.Row) row.Row {
	return row.Row{Kind: r.Kind, Key: slices.Clip(r.Key), Value: slices.Clip(r.Value)}
}

// errStopIteration ends a scan early. It never reaches a caller.
var errStopIteration = errors.New("the iteration was stopped")

// rows makes an iterator of a function that stops at the first error of its yield.
func rows[T any](produce func(yield func(T) error) error) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		err := produce(func(each T) error {
			if !yield(each, nil) {
				return errStopIteration
			}
			return nil
		})
		if err != nil && !errors.Is(err, errStopIteration) {
			yield(*new(T), err)
		}
	}
}
