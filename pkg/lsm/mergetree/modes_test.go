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

	"github.com/tamp/tamp/internal/base/testutil"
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
			t.Errorf("got %+v, want a skip because only a third is garbage", result)
		}
		estimate, err := r.Estimate(ctx, store.Request{})
		testutil.Must(r.t, err)
		last := map[store.Phase]store.Progress{}
		result := r.run(store.Request{Verify: true, OnProgress: func(p store.Progress) {
			if p.Done < last[p.Phase].Done || p.Done > p.Total {
				t.Errorf("%+v follows %+v, want progress that rises and stays within its total", p, last[p.Phase])
			}
			last[p.Phase] = p
		}})
		near := func(a, b int64) bool { return math.Abs(float64(a)/float64(b)-1) < 0.1 }
		if !near(result.Freed(), result.Before/3) || !near(estimate.Freed, result.Freed()) || !near(estimate.Written, result.Written) || result.Digest == "" {
			t.Errorf("got %+v, then %+v; want a third freed as estimated, and a digest", estimate, result)
		}
		if p := last[store.PhaseCompact]; p.Total == 0 || p.Done != p.Total {
			t.Errorf("it ended at %+v, want all of the total done", p)
		}
		if again := r.run(store.Request{}); again.Skipped == "" || again.Written > 0 {
			t.Errorf("the second run gave %+v, want a skip", again)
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
		t.Errorf("got %+v, want a skip", result)
	}
	r.run(store.Request{Mode: store.Optimize})
	if !slices.Equal(levelsOf(r.commit(1)), []int{5}) {
		t.Errorf("got levels %v, want [5]", levelsOf(r.commit(1)))
	}
}

// properties asks Pebble what a file is.
func (r *rig) properties(c *mergetree.Commit, name string) sstable.Properties {
	file, err := c.Open(name)
	testutil.Must(r.t, err)
	data, err := io.ReadAll(file)
	testutil.Must(r.t, errors.Join(err, file.Close()))
	schema := colblk.DefaultKeySchema(sstable.DefaultComparer, 16)
	reader, err := sstable.NewMemReader(data, sstable.ReaderOptions{KeySchemas: sstable.MakeKeySchemas(&schema)})
	testutil.Must(r.t, err)
	properties, err := reader.ReadPropertiesBlock(ctx, nil)
	testutil.Must(r.t, errors.Join(err, reader.Close()))
	return properties
}

func TestMigrateRewritesEachOtherFileOnceAndInPlace(t *testing.T) {
	r := newRig(t, "deletion-vectors.enabled=true")
	r.flush(span(0, 20_000, 0)...)
	r.flush(del("key000005"), put("key000006", "new"))
	levels := levelsOf(r.commit(1))
	want := r.content()
	for name, layout := range map[string]store.Layout{
		"ZSTD":  {Compression: store.Zstd, BloomBits: 20, BlockSize: 1 << 10, Index: store.FlatIndex},
		"MinLZ": {Compression: store.MinLZ, BloomBits: store.NoBloom, BlockSize: 512, Index: store.PartitionedIndex},
	} {
		req := store.Request{Mode: store.Migrate, Layout: layout, Verify: true}
		if first, second := r.run(req), r.run(req); first.Written != first.After || second.Written != 0 || second.Skipped == "" {
			t.Errorf("got %+v, then %+v; want everything rewritten, then a skip", first, second)
		}
		r.reopen()
		c := r.committed()
		files := c.Snapshot.Files()
		p := r.properties(c, files[len(files)-1].Name)
		c.Close()
		if p.CompressionName != name || int(p.FilterSize*8/p.NumEntries) != max(layout.BloomBits, 0) ||
			(p.IndexPartitions == 0) != (layout.Index == store.FlatIndex) || files[0].Layout != layout || !slices.Equal(levelsOf(c.Snapshot), levels) {
			t.Errorf("%+v gave %v and %s, want that layout in the same levels", layout, files, &p)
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
		jobCtx, cancel := context.WithCancel(ctx)
		_, err := r.Tree.Compact(jobCtx, store.Request{Mode: mode, Layout: store.Layout{BloomBits: 5}, OnProgress: func(p store.Progress) {
			if p.Done > 0 {
				cancel()
			}
		}})
		cancel()
		if !errors.Is(err, context.Canceled) {
			t.Errorf("got %v, want context.Canceled", err)
		}
		testutil.Must(r.t, r.Sync(ctx))
		r.wantOnly(s)
	}
	testutil.Must(r.t, r.Close())
	var err error
	r.Tree, err = mergetree.Open(dir, mergetree.Config{FS: fullDisk{r.disk}})
	testutil.Must(r.t, err)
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
		testutil.Must(r.t, err)
		r.Tree = tree
		r.Writer = tree.Writer()
		r.flush(span(0, rows, 0)...)
		r.flush(span(0, rows, 1)...)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		r.run(store.Request{Mode: store.Optimize})
		runtime.ReadMemStats(&after)
		if after.Mallocs-before.Mallocs > rows/2 {
			t.Errorf("%s: %d allocations for %d rows, want at most one in four rows", options, after.Mallocs-before.Mallocs, 2*rows)
		}
		testutil.Must(r.t, r.Close())
	}
}
