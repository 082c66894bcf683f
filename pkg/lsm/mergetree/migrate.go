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

// filesToMigrate returns the data files of v that do not have the given layout.
func filesToMigrate(v *version, layout store.Layout) levels.Run {
	return slices.DeleteFunc(v.Files(), func(f *levels.File) bool { return f.Layout == layout })
}

// migrate rewrites the files that have another layout. It commits after each batch, so
// that it needs only part of the disk's free space.
func (j *job) migrate(ctx context.Context) error {
	t := j.tree
	for first := true; ; first = false {
		ran, err := j.perform(ctx, func() work {
			files := filesToMigrate(t.current, t.layout)
			spec := t.spec(0)
			if len(files) == 0 {
				return nil
			}
			return func(from *version) (edit, error) { return j.migrateSome(ctx, from, files, spec) }
		})
		if first && !ran && err == nil {
			j.result.Skipped = "every file has the target layout"
		}
		if err != nil || !ran {
			return err
		}
	}
}

// migrateSome rewrites one batch from the start of files. A batch has at least one file,
// and otherwise takes up to a quarter of the free space or 1 GiB, whichever is less.
func (j *job) migrateSome(ctx context.Context, from *version, files levels.Run, spec table.Spec) (edit, error) {
	free := j.tree.directory.free()
	if free < files[0].Size {
		return edit{}, &store.NoSpaceError{Need: files[0].Size, Free: free}
	}
	if j.meter.Current().Phase != store.PhaseCompact {
		j.meter.Begin(store.PhaseCompact, files.Size())
	}
	result := edit{vectors: map[string]*roaring.Bitmap{}}
	for i, room := 0, min(free/4, 1<<30); i < len(files) && (i == 0 || room > files[i].Size); i++ {
		f := files[i]
		spec.Level = f.Level
		spec.Created = time.UnixMilli(f.Created)
		spec.RollAt = math.MaxInt64
		spec.Pacer = j.pacer
		copied, err := j.copyFile(ctx, from, f, spec)
		if err != nil {
			result.release()
			return edit{}, err
		}
		result.removed = append(result.removed, f.Name)
		result.added = append(result.added, copied.File)
		result.written = append(result.written, copied)
		result.vectors[copied.Name] = from.vectors[f.Name]
		room -= copied.Size
	}
	return j.accept(ctx, from, result, math.MinInt64)
}

// copyFile rewrites one file in the layout of spec. It copies dead rows too, so that the
// positions in the file's deletion vector stay valid.
func (j *job) copyFile(ctx context.Context, from *version, f *levels.File, spec table.Spec) (table.Written, error) {
	writer := j.tree.directory.tables.NewWriter(ctx, spec)
	whole := *f
	defer writer.Discard()
	whole.Deleted = nil
	files := source{ctx: ctx, version: from, bulk: true, onRead: j.meter.Add}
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
