package lsm_test

import (
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	v1 "github.com/cockroachdb/pebble"
	bloomv1 "github.com/cockroachdb/pebble/bloom"
	v2 "github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"
	"pgregory.net/rapid"

	"github.com/tamp/tamp/internal/base/disk/disktest"
	"github.com/tamp/tamp/pkg/store"
)

// layouts is what the upstream library says of each table of some size.
func (d db) layouts() (found []store.Layout) {
	add := func(compression string, keys, filterSize, rawSize, blocks, partitions uint64) {
		layout := store.Layout{
			Compression: store.Compression(strings.Replace(strings.ToLower(compression), "nocompression", "none", 1)),
			BloomBits:   store.NoBloom, Index: store.FlatIndex,
		}
		if keys < 1000 {
			return
		}
		layout.BlockSize = 1 << int(math.Round(math.Log2(float64(rawSize/blocks))))
		if filterSize > 0 {
			layout.BloomBits = int(filterSize * 8 / keys)
		}
		if partitions > 0 {
			layout.Index = store.PartitionedIndex
		}
		found = append(found, layout)
	}
	d.do(func(p *v1.DB) error {
		levels, err := p.SSTables(v1.WithProperties())
		for _, table := range slices.Concat(levels...) {
			p := table.Properties
			add(p.CompressionName, p.NumEntries, p.FilterSize, p.RawKeySize+p.RawValueSize, p.NumDataBlocks, p.IndexPartitions)
		}
		return err
	}, func(p *v2.DB) error {
		levels, err := p.SSTables(v2.WithProperties())
		for _, table := range slices.Concat(levels...) {
			p := table.Properties
			add(p.CompressionName, p.NumEntries, p.FilterSize, p.RawKeySize+p.RawValueSize, p.NumDataBlocks, p.IndexPartitions)
		}
		return err
	})
	return slices.Compact(found)
}

func TestEachPartOfALayoutMigratesOnceInAClosedStore(t *testing.T) {
	each(t, func(t *testing.T, o owner) {
		dir := t.TempDir()
		d := o.open(t, dir)
		d.fillBottom(6000)
		d.close()
		want := store.Layout{Compression: store.Snappy, BloomBits: store.NoBloom, BlockSize: 4096, Index: store.FlatIndex}
		for _, step := range []struct {
			ask   store.Layout
			apply func()
		}{
			{store.Layout{Compression: store.NoCompression}, func() { want.Compression = store.NoCompression }},
			{store.Layout{BloomBits: 10}, func() { want.BloomBits = 10 }},
			{store.Layout{BloomBits: 16}, func() { want.BloomBits = 16 }},
			{store.Layout{BlockSize: 16 << 10}, func() { want.BlockSize = 16 << 10 }},
			{store.Layout{BlockSize: 1024, Index: store.PartitionedIndex}, func() {
				want.BlockSize = 1024
				want.Index = store.PartitionedIndex
			}},
			{store.Layout{Index: store.FlatIndex}, func() { want.Index = store.FlatIndex }},
			{store.Layout{BloomBits: store.NoBloom}, func() { want.BloomBits = store.NoBloom }},
		} {
			step.apply()
			if result := o.compact(t, dir, store.Request{Mode: store.Migrate, Layout: step.ask}); result.Written == 0 {
				t.Fatalf("to %v: %+v", step.ask, result)
			}
			// The target has become the store's own layout.
			files := disktest.Fingerprint(t, dir)
			o.compact(t, dir, store.Request{Mode: store.Migrate, Layout: step.ask})
			o.compact(t, dir, store.Request{Mode: store.Migrate})
			if disktest.Fingerprint(t, dir) != files {
				t.Fatalf("to %v: another run changed the store", step.ask)
			}
			reader := o
			reader.v1 = func(o *v1.Options) { o.ReadOnly = true }
			reader.v2 = func(o *v2.Options) { o.ReadOnly = true }
			d := reader.open(t, dir)
			if got := d.layouts(); !slices.Equal(got, []store.Layout{want}) {
				t.Errorf("to %v: got %v, want %v", step.ask, got, want)
			}
			d.close()
		}
	}, oldOwner, owner{version: 1, format: 16}, newOwner)
}

func TestOnlineMigrationRewritesOnlyWhatDiffers(t *testing.T) {
	each(t, func(t *testing.T, o owner) {
		dir := t.TempDir()
		d := o.open(t, dir)
		d.fillBottom(10_000)
		old := sizeOf(t, dir, "*.sst")
		target := store.Layout{BloomBits: 14, BlockSize: 8 << 10}
		_, err := d.shard().Compact(t.Context(), store.Request{Mode: store.Migrate, Layout: target})
		if !errors.Is(err, store.CodeDrift) || !strings.Contains(err.Error(), "no bloom filter") {
			t.Errorf("before the owner has the layout: %v", err)
		}
		d.close()

		o.tuned = true
		d = o.open(t, dir)
		defer d.close()
		for i := range 20_000 {
			d.set(key(100_000+i), key(i))
		}
		d.tamp(store.Request{Mode: store.Optimize})
		conforming := slices.Max(glob(t, dir, "*.sst"))
		result := d.tamp(store.Request{Mode: store.Migrate, Layout: target})
		wantShare(t, "the rewrite", result.Written, old, 0.85, 1.15)
		for _, layout := range d.layouts() {
			if layout.BloomBits != 14 || layout.BlockSize < 8<<10 {
				t.Errorf("a table has %v", layout)
			}
		}
		if !slices.Contains(glob(t, dir, "*.sst"), conforming) {
			t.Error("a table with the right layout was rewritten")
		}
		d.wantNothingToDo(t, dir, store.Migrate)
	}, forcible...)
}

func TestMinLZNeedsAFormatThatHoldsIt(t *testing.T) {
	req := store.Request{Mode: store.Migrate, Layout: store.Layout{Compression: store.MinLZ}}
	each(t, func(t *testing.T, o owner) {
		dir := t.TempDir()
		o.v2 = func(options *v2.Options) { options.Experimental.EnableColumnarBlocks = func() bool { return true } }
		o.bloat(t, dir, 3000)
		files := disktest.Fingerprint(t, dir)
		result, err := o.closed(dir).Compact(t.Context(), req)
		if o.format == 24 {
			if again := o.compact(t, dir, req); err != nil || result.Written == 0 || again.Written != 0 {
				t.Errorf("got %+v, %v, and then %+v", result, err, again)
			}
		} else if !errors.Is(err, store.CodeUnsupported) || disktest.Fingerprint(t, dir) != files {
			t.Errorf("got %v", err)
		}
	}, oldOwner, owner{version: 2, format: 13}, newOwner)
}

// No table records its block size, so a wrong inference would make a migration
// rewrite the same tables for ever.
func TestPebblesOwnTablesAlwaysFitItsOptions(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(r *rapid.T) {
		o := rapid.SampledFrom(everyOwner).Draw(r, "owner")
		block := rapid.SampledFrom([]int{256, 4096, 32 << 10}).Draw(r, "block")
		index := rapid.SampledFrom([]int{0, 256, math.MaxInt32}).Draw(r, "index")
		bits := rapid.IntRange(1, 20).Draw(r, "bits")
		profile := rapid.SampledFrom([]*sstable.CompressionProfile{
			sstable.NoCompression, sstable.SnappyCompression, sstable.ZstdCompression, sstable.MinLZCompression, sstable.BalancedCompression,
		}).Draw(r, "compression")
		columnar := rapid.Bool().Draw(r, "columnar")
		o.v1 = func(options *v1.Options) {
			options.Levels[0] = v1.LevelOptions{BlockSize: block, IndexBlockSize: index, FilterPolicy: bloomv1.FilterPolicy(bits)}
		}
		o.v2 = func(options *v2.Options) {
			options.FS = vfs.NewMem()
			options.Experimental.EnableColumnarBlocks = func() bool { return columnar }
			options.Levels[0] = v2.LevelOptions{
				BlockSize: block, IndexBlockSize: index, FilterPolicy: bloom.FilterPolicy(bits),
				Compression: func() *sstable.CompressionProfile { return profile },
			}
		}
		d := o.open(r, t.TempDir())
		defer d.close()
		sizes := rapid.SliceOfN(rapid.SampledFrom([]int{0, 0, 10, 100, 3000, 40_000}), 1, 12).Draw(r, "value sizes")
		padding := make([]byte, rapid.SampledFrom([]int{0, 300}).Draw(r, "key padding"))
		random := rand.NewChaCha8([32]byte{})
		for i, budget := 0, rapid.IntRange(1, 300_000).Draw(r, "bytes"); budget > 0; i++ {
			value := make([]byte, sizes[i%len(sizes)])
			_, _ = random.Read(value[:len(value)/2])
			d.set(slices.Concat(padding, key(i)), value)
			budget -= len(value) + len(padding) + 50
		}
		if result, err := d.shard().Compact(t.Context(), store.Request{Mode: store.Migrate}); err != nil || result.Skipped != "every table has the target layout" {
			r.Fatalf("got %+v, %v", result, err)
		}
	})
}

func TestDataThatIsOnlyInTheLogMigratesToo(t *testing.T) {
	dir := t.TempDir()
	d := newOwner.open(t, dir)
	d.fill(1500)
	d.close()
	newOwner.compact(t, dir, store.Request{Mode: store.Migrate, Layout: store.Layout{Compression: store.Zstd}})
	d = newOwner.open(t, dir)
	defer d.close()
	if got := d.layouts(); len(got) != 1 || got[0].Compression != store.Zstd {
		t.Errorf("got %v", got)
	}
}
