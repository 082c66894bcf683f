package mergetree_test

import (
	"context"
	"errors"
	"io"
	"math"
	"runtime"
	"slices"
	"testing"

	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/sstable/colblk"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tamp/tamp/pkg/lsm/mergetree"
	"github.com/tamp/tamp/pkg/store"
)

func TestReclaimFreesWhatItEstimatesAndThenNothing(t *testing.T) {
	for _, options := range []string{"", "deletion-vectors.enabled=true"} {
		r := newRig(t, options)
		r.flush(span(0, 20_000, 0)...)
		r.flush(span(0, 10_000, 1)...)
		r.commit(1)
		want := r.content()
		if result := r.run(store.Request{MinGarbage: 0.5}); result.Skipped == "" || result.Written > 0 {
			t.Errorf("a third is garbage, and got %+v", result)
		}
		estimate, err := r.Estimate(ctx, store.Request{})
		r.must(err)
		last := map[store.Phase]store.Progress{}
		result := r.run(store.Request{Verify: true, OnProgress: func(p store.Progress) {
			if p.Done < last[p.Phase].Done || p.Done > p.Total {
				t.Errorf("%+v follows %+v", p, last[p.Phase])
			}
			last[p.Phase] = p
		}})
		near := func(a, b int64) bool { return math.Abs(float64(a)/float64(b)-1) < 0.1 }
		if !near(result.Freed(), result.Before/3) || !near(estimate.Freed, result.Freed()) || !near(estimate.Written, result.Written) || result.Digest == "" {
			t.Errorf("%+v, then %+v", estimate, result)
		}
		if p := last[store.PhaseCompact]; p.Total == 0 || p.Done != p.Total {
			t.Errorf("it ended at %+v", p)
		}
		if again := r.run(store.Request{}); again.Skipped == "" || again.Written > 0 {
			t.Errorf("again: %+v", again)
		}
		r.reopen()
		r.want("the table", r.content(), want)
	}
}

func TestOnlyOptimizeMergesRunsWithoutGarbage(t *testing.T) {
	r := newRig(t, "")
	r.flush(slices.Concat(span(0, 1000, 0), span(2000, 3000, 0))...)
	r.flush(span(1000, 2000, 0)...)
	if result := r.run(store.Request{}); result.Skipped == "" {
		t.Errorf("got %+v", result)
	}
	if r.run(store.Request{Mode: store.Optimize}); !slices.Equal(levelsOf(r.commit(1)), []int{5}) {
		t.Errorf("levels %v", levelsOf(r.commit(1)))
	}
}

// properties asks Pebble what a file is.
func (r *rig) properties(c *mergetree.Commit, name string) sstable.Properties {
	file, err := c.Open(name)
	r.must(err)
	data, err := io.ReadAll(file)
	r.must(errors.Join(err, file.Close()))
	schema := colblk.DefaultKeySchema(sstable.DefaultComparer, 16)
	reader, err := sstable.NewMemReader(data, sstable.ReaderOptions{KeySchemas: sstable.MakeKeySchemas(&schema)})
	r.must(err)
	properties, err := reader.ReadPropertiesBlock(ctx, nil)
	r.must(errors.Join(err, reader.Close()))
	return properties
}

func TestMigrateRewritesEachOtherFileOnceAndInPlace(t *testing.T) {
	r := newRig(t, "deletion-vectors.enabled=true")
	r.flush(span(0, 20_000, 0)...)
	r.flush(del("key000005"), put("key000006", "new"))
	levels, want := levelsOf(r.commit(1)), r.content()
	for name, layout := range map[string]store.Layout{
		"ZSTD":  {Compression: store.Zstd, BloomBits: 20, BlockSize: 1 << 10, Index: store.FlatIndex},
		"MinLZ": {Compression: store.MinLZ, BloomBits: store.NoBloom, BlockSize: 512, Index: store.PartitionedIndex},
	} {
		req := store.Request{Mode: store.Migrate, Layout: layout, Verify: true}
		if first, second := r.run(req), r.run(req); first.Written != first.After || second.Written != 0 || second.Skipped == "" {
			t.Errorf("%+v, then %+v", first, second)
		}
		r.reopen()
		c := r.committed()
		files := c.Snapshot.Files()
		p := r.properties(c, files[len(files)-1].Name)
		c.Close()
		if p.CompressionName != name || int(p.FilterSize*8/p.NumEntries) != max(layout.BloomBits, 0) ||
			(p.IndexPartitions == 0) != (layout.Index == store.FlatIndex) || files[0].Layout != layout || !slices.Equal(levelsOf(c.Snapshot), levels) {
			t.Errorf("%+v gave %v and %s", layout, files, &p)
		}
		r.want("the table", r.content(), want)
	}
}

type fullDisk struct{ vfs.FS }

func (fullDisk) GetDiskUsage(string) (vfs.DiskUsage, error) {
	return vfs.DiskUsage{AvailBytes: 1000}, nil
}

func TestAFullDiskOrACancelLeavesTheTreeAsItWas(t *testing.T) {
	r := newRig(t, "")
	r.flush(span(0, 9000, 0)...)
	r.flush(span(0, 9000, 1)...)
	s := r.commit(1)
	for _, mode := range []store.Mode{store.Optimize, store.Migrate} {
		cancelled, cancel := context.WithCancel(ctx)
		_, err := r.Tree.Compact(cancelled, store.Request{Mode: mode, Layout: store.Layout{BloomBits: 5}, OnProgress: func(p store.Progress) {
			if p.Done > 0 {
				cancel()
			}
		}})
		if cancel(); !errors.Is(err, context.Canceled) {
			t.Errorf("got %v", err)
		}
		r.must(r.Sync(ctx))
		r.wantOnly(s)
	}
	r.must(r.Close())
	var err error
	r.Tree, err = mergetree.Open(dir, mergetree.Config{FS: fullDisk{r.disk}})
	r.must(err)
	for _, mode := range []store.Mode{store.Reclaim, store.Optimize, store.Migrate} {
		_, err = r.Tree.Compact(ctx, store.Request{Mode: mode})
		r.wantError(err, store.CodeNoSpace, "free 1.0 kB")
	}
	r.wantOnly(s)
}

func TestTheMergeLoopDoesNotAllocateForEachRow(t *testing.T) {
	const rows = 50_000
	for _, options := range []string{"changelog-producer=full-compaction full-compaction.delta-commits=9", "force-lookup=true lookup-compact=gentle"} {
		r := &rig{t: t}
		tree, err := mergetree.Open(t.TempDir(), mergetree.Config{Options: optionsOf(options)})
		r.must(err)
		r.Tree, r.Writer = tree, tree.Writer()
		r.flush(span(0, rows, 0)...)
		r.flush(span(0, rows, 1)...)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		r.run(store.Request{Mode: store.Optimize})
		if runtime.ReadMemStats(&after); after.Mallocs-before.Mallocs > rows/2 {
			t.Errorf("%s: %d allocations for %d rows", options, after.Mallocs-before.Mallocs, 2*rows)
		}
		r.must(r.Close())
	}
}
