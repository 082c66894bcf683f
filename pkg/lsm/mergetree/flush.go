package mergetree

import (
	"bytes"
	"cmp"
	"context"

	"github.com/tamp/tamp/internal/format/tableopts"
	"github.com/tamp/tamp/pkg/lsm/mergetree/internal/buffer"
	"github.com/tamp/tamp/pkg/lsm/mergetree/internal/merge"
	"github.com/tamp/tamp/pkg/lsm/mergetree/internal/table"
)

// flushAndTrigger flushes the buffer, and then starts a full compaction or the one that is
// due. The caller holds writeLock.
func (t *Tree) flushAndTrigger(ctx context.Context, wait, full bool) error {
	if err := t.flush(ctx, wait); err != nil {
		return err
	}
	t.trigger(full)
	return nil
}

// flush writes the buffer to level 0, and then collects the background task if it has
// ended. It waits for that task if wait is set, or if it added a run to a tree that was
// already past the stop trigger. The caller holds writeLock.
func (t *Tree) flush(ctx context.Context, wait bool) error {
	before := t.current
	tooManyRuns := before.FlushWaits(&t.options)
	// An earlier flush may have failed and left a frozen buffer.
	if err := t.flushFrozen(ctx); err != nil {
		return err
	}
	t.mu.Lock()
	if t.active.Size() > 0 {
		t.frozen = t.active
		t.frozenAt = t.written
		t.active = new(buffer.Buffer)
	} else {
		t.flushed = t.written
	}
	t.mu.Unlock()
	if err := t.flushFrozen(ctx); err != nil {
		return err
	}
	return t.collect(ctx, wait || tooManyRuns && t.current != before)
}

// flushFrozen writes the frozen buffer, if there is one, and installs its files. After an
// error the buffer stays frozen and readable.
func (t *Tree) flushFrozen(ctx context.Context) error {
	if t.frozen == nil {
		return nil
	}
	out := t.newOutput(ctx, t.spec(0))
	defer out.discard()
	f := flusher{options: &t.options, merger: merge.New(&t.options), out: out, leftOut: t.leftOut}
	rows := t.frozen.View()
	keys := merge.Union(rows.Cursors(nil))
	if t.options.Combines() {
		keys = merge.ReadAhead(newWithStored(keys, rows.Keys(), t.current))
	}
	err := merge.Each(keys, f.key)
	if err == nil {
		err = out.finish()
	}
	if err != nil {
		return err
	}
	if t.options.Producer == tableopts.None && t.config.FollowFlushes {
		out.edit.changelog = out.edit.added
	}
	return t.install(&out.edit, func() {
		t.frozen = nil
		t.flushed = t.frozenAt
		t.leftOut = f.leftOut
	})
}

// flusher writes the keys of one buffer.
type flusher struct {
	options *tableopts.Options
	merger  merge.Merger
	out     *output
	leftOut LeftOut
}

// key writes the record that a key's buffered rows give. Under the engines that combine fields, its stored
// record may come before them.
func (f *flusher) key(rows []merge.Record) error {
	if !f.options.Combines() {
		result := f.merger.Merge(rows)
		return cmp.Or(f.logInput(rows), f.out.data.Add(result))
	}
	var stored *merge.Record
	if !rows[0].Buffered {
		stored = &rows[0]
		rows = rows[1:]
	}
	f.merger.Sort(rows)
	combined := f.merger.Combine(stored, rows)
	if combined.LeftOut > 0 {
		f.leftOut = LeftOut{Rows: f.leftOut.Rows + combined.LeftOut, Key: bytes.Clone(combined.Result.Key), Reason: combined.Reason.Error()}
	}
	if err := f.logInput(combined.Applied); err != nil || !combined.Changed {
		return err
	}
	return f.out.data.Add(combined.Result)
}

// logInput adds rows to the changelog, if that is the table's input.
func (f *flusher) logInput(rows []merge.Record) error {
	for i := 0; f.options.Producer == tableopts.Input && i < len(rows); i++ {
		if f.merger.InChangelog(rows[i].Kind) {
			if err := f.out.changelog.Add(&rows[i]); err != nil {
				return err
			}
		}
	}
	return nil
}

// spec returns the settings for new files of a level.
func (t *Tree) spec(level int) table.Spec {
	return table.Spec{
		Layout: t.layout, Level: level, RollAt: t.options.TargetFileSize, Created: t.config.Now(),
		Numbered: t.options.DeletionVectors, TimeField: t.options.TimeField, TimeUnit: t.options.TimeUnit,
	}
}

// output writes the data and changelog files of a flush or compaction, and records them in
// an edit.
type output struct {
	data      *table.Writer
	changelog *table.AsyncWriter
	edit      edit
}

func (t *Tree) newOutput(ctx context.Context, spec table.Spec) *output {
	changelog := spec
	changelog.Changelog = true
	changelog.Numbered = false
	changelog.TimeField = ""
	return &output{data: t.directory.tables.NewWriter(ctx, spec), changelog: table.NewAsyncWriter(t.directory.tables.NewWriter(ctx, changelog))}
}

// endData ends the open data file, so that the next row starts another.
func (o *output) endData() error {
	files, err := o.data.Finish()
	for _, f := range files {
		o.edit.added = append(o.edit.added, f.File)
		o.edit.written = append(o.edit.written, f)
	}
	return err
}

// finish ends the open data and changelog files, and adds them to the edit.
func (o *output) finish() error {
	if err := o.endData(); err != nil {
		return err
	}
	files, err := o.changelog.Finish()
	for _, f := range files {
		o.edit.changelog = append(o.edit.changelog, f.File)
		o.edit.written = append(o.edit.written, f)
	}
	return err
}

// discard deletes the new files, except those that a version holds by now.
func (o *output) discard() {
	o.data.Discard()
	o.changelog.Discard()
	o.edit.release()
}
