package mergetree

import (
	"context"

	"github.com/tamp/tamp/internal/format/tableopts"
	"github.com/tamp/tamp/pkg/lsm/mergetree/internal/buffer"
	"github.com/tamp/tamp/pkg/lsm/mergetree/internal/merge"
	"github.com/tamp/tamp/pkg/lsm/mergetree/internal/table"
)

func (t *Tree) flushAndTrigger(ctx context.Context, wait, full bool) error {
	if err := t.flush(ctx, wait); err != nil {
		return err
	}
	t.trigger(full)
	return nil
}

// flush empties the buffer, and collects the task: if it has ended, if told to wait,
// or at the stop trigger.
func (t *Tree) flush(ctx context.Context, wait bool) error {
	before := t.current
	tooManyRuns := before.FlushWaits(&t.options)
	if err := t.flushFrozen(ctx); err != nil { // which an earlier flush failed to write
		return err
	}
	t.mu.Lock()
	if t.active.Size() > 0 {
		t.frozen, t.frozenAt, t.active = t.active, t.written, new(buffer.Buffer)
	} else {
		t.flushed = t.written
	}
	t.mu.Unlock()
	if err := t.flushFrozen(ctx); err != nil {
		return err
	}
	return t.collect(ctx, wait || tooManyRuns && t.current != before)
}

func (t *Tree) flushFrozen(ctx context.Context) error {
	if t.frozen == nil {
		return nil
	}
	out := t.newOutput(ctx, t.spec(0))
	defer out.discard()
	merger, tellsInput := merge.New(&t.options), t.options.Producer == tableopts.Input
	err := merge.Each(merge.Union(t.frozen.View().Cursors(nil)), func(records []merge.Record) error {
		result := merger.Merge(records)
		for i := 0; tellsInput && i < len(records); i++ {
			if merger.Tells(records[i].Kind) {
				if err := out.changelog.Add(&records[i]); err != nil {
					return err
				}
			}
		}
		return out.data.Add(result)
	})
	if err == nil {
		err = out.finish()
	}
	if err != nil {
		return err
	}
	if t.options.Producer == tableopts.None && t.config.FollowFlushes {
		out.edit.changelog = out.edit.added
	}
	return t.install(&out.edit, func() { t.frozen, t.flushed = nil, t.frozenAt })
}

func (t *Tree) spec(level int) table.Spec {
	return table.Spec{
		Layout: t.layout, Level: level, RollAt: t.options.TargetFileSize, Created: t.config.Now(),
		Numbered: t.options.DeletionVectors, TimeField: t.options.TimeField,
	}
}

// output gathers new files in an edit.
type output struct {
	data      *table.Writer
	changelog *table.Relay
	edit      edit
}

func (t *Tree) newOutput(ctx context.Context, spec table.Spec) *output {
	changelog := spec
	changelog.Changelog, changelog.Numbered, changelog.TimeField = true, false, ""
	return &output{data: t.home.tables.NewWriter(ctx, spec), changelog: table.NewRelay(t.home.tables.NewWriter(ctx, changelog))}
}

// endData ends the open data file, so that the next row starts another.
func (o *output) endData() error {
	files, err := o.data.Finish()
	for _, f := range files {
		o.edit.added, o.edit.written = append(o.edit.added, f.File), append(o.edit.written, f)
	}
	return err
}

func (o *output) finish() error {
	if err := o.endData(); err != nil {
		return err
	}
	files, err := o.changelog.Finish()
	for _, f := range files {
		o.edit.changelog, o.edit.written = append(o.edit.changelog, f.File), append(o.edit.written, f)
	}
	return err
}

// discard deletes the files that nothing else has come to hold.
func (o *output) discard() {
	o.data.Discard()
	o.changelog.Discard()
	o.edit.release()
}
