package mergetree

import (
	"context"

	"github.com/tamp/tamp/internal/format/tableopts"
	"github.com/tamp/tamp/pkg/lsm/mergetree/internal/merge"
	"github.com/tamp/tamp/pkg/row"
)

// Clear removes every row that was written before it, whatever the options say about deletes.
// The changelog gets a -D for each row that it has reported, so replaying it still gives the
// table. Like a write, it is durable after the next commit.
func (w Writer) Clear(ctx context.Context) error {
	t := w.t
	return t.withWriteLock(ctx, func(ctx context.Context) error {
		if t.paced != nil {
			t.paced.pacer.Lift()
		}
		if err := t.flush(ctx, true); err != nil {
			return err
		}
		out := t.newOutput(ctx, t.spec(0))
		defer out.discard()
		if err := t.reportDeletes(ctx, out); err != nil {
			return err
		}
		for _, f := range t.current.Files() {
			out.edit.removed = append(out.edit.removed, f.Name)
		}
		return t.install(&out.edit, nil)
	})
}

// reportDeletes writes a changelog that deletes the rows of the current version's base.
func (t *Tree) reportDeletes(ctx context.Context, out *output) error {
	if t.options.ChangelogNoDeletes || t.options.Producer == tableopts.None && !t.config.FollowFlushes {
		return nil
	}
	files := View{options: &t.options}
	err := files.scan(ctx, t.current, t.current.baseLevel(&t.options), nil, nil, func(r row.Row) error {
		r.Kind = row.Delete
		return out.changelog.Add(&merge.Record{Row: r})
	})
	if err != nil {
		return err
	}
	return out.finish()
}
