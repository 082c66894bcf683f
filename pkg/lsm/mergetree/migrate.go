package mergetree

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/tamp/tamp/pkg/lsm/mergetree/internal/levels"
	"github.com/tamp/tamp/pkg/lsm/mergetree/internal/merge"
	"github.com/tamp/tamp/pkg/lsm/mergetree/internal/table"
	"github.com/tamp/tamp/pkg/store"
)

func misfits(v *version, layout store.Layout) levels.Run {
	return slices.DeleteFunc(v.Files(), func(f *levels.File) bool { return f.Layout == layout })
}

// migrate rewrites as many files at a time as the disk has room for.
func (j *job) migrate(ctx context.Context) error {
	t := j.tree
	for first := true; ; first = false {
		did, err := j.perform(ctx, func() work {
			files, spec := misfits(t.current, t.layout), t.spec(0)
			if len(files) == 0 {
				return nil
			}
			return func(from *version) (edit, error) { return j.migrateSome(ctx, from, files, spec) }
		})
		if first && !did && err == nil {
			j.result.Skipped = "every file has the target layout"
		}
		if err != nil || !did {
			return err
		}
	}
}

func (j *job) migrateSome(ctx context.Context, from *version, files levels.Run, spec table.Spec) (edit, error) {
	free := j.tree.home.free()
	if free < files[0].Size {
		return edit{}, &store.NoSpaceError{Need: files[0].Size, Free: free}
	}
	if j.meter.now.Phase != store.PhaseCompact {
		j.meter.begin(store.PhaseCompact, files.Size())
	}
	result := edit{vectors: map[string]*roaring.Bitmap{}}
	for i, room := 0, min(free/4, 1<<30); i < len(files) && (i == 0 || room > files[i].Size); i++ {
		f := files[i]
		spec.Level, spec.Created, spec.RollAt, spec.Pacer = f.Level, time.UnixMilli(f.Created), math.MaxInt64, j.pacer
		copied, err := j.copyFile(ctx, from, f, spec)
		if err != nil {
			result.release()
			return edit{}, err
		}
		result.removed, result.added, result.written = append(result.removed, f.Name), append(result.added, copied.File), append(result.written, copied)
		result.vectors[copied.Name], room = from.vectors[f.Name], room-copied.Size
	}
	return j.accept(ctx, from, result, math.MinInt64)
}

// copyFile copies the dead rows too, so that the deletion vector still fits.
func (j *job) copyFile(ctx context.Context, from *version, f *levels.File, spec table.Spec) (table.Written, error) {
	writer, whole := j.tree.home.tables.NewWriter(ctx, spec), *f
	defer writer.Discard()
	whole.Deleted = nil
	files := source{ctx: ctx, version: from, bulk: true, onRead: j.meter.add}
	err := merge.Each(files.union([]levels.Run{{&whole}}), func(records []merge.Record) error { return writer.Add(&records[0]) })
	if err != nil {
		return table.Written{}, err
	}
	written, err := writer.Finish()
	if err != nil {
		return table.Written{}, err
	}
	if len(written) != 1 || written[0].Rows != f.Rows {
		table.Release(written)
		return table.Written{}, store.Errorf(store.CodeDamaged, "table file %s does not have its %d rows", f.Name, f.Rows)
	}
	return written[0], nil
}
