package sampler

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"math"
	"math/rand/v2"

	"github.com/cockroachdb/pebble/v2/sstable"

	"github.com/tamp/tamp/pkg/lsm/internal/sst"
)

// picker takes one random point from each of a row of equal intervals. A fixed position in
// the intervals would follow a pattern in the data, such as every second key being deleted.
type picker struct {
	random   *rand.Rand
	interval float64
	// taken counts the intervals whose points lie behind position, and next is the point after them.
	taken, next, position float64
}

// newPicker returns a picker whose points depend only on the seed, so that a store that has
// not changed gets the same figures again.
func newPicker(interval float64, seed uint64) *picker {
	p := &picker{random: rand.New(rand.NewPCG(seed, 0)), interval: interval}
	p.next = p.random.Float64() * interval
	return p
}

// pass moves over an item of the given size, and returns the number of points in it.
func (p *picker) pass(size float64) (points float64) {
	p.position += size
	for ; p.next < p.position; points++ {
		p.taken++
		p.next = (p.taken + p.random.Float64()) * p.interval
	}
	return points
}

// choice says how many blocks to read of a table, and how many bytes they stand for together.
type choice struct {
	blocks int
	size   float64
}

// chooseTables takes every large table, and a random few of the small ones. It also takes the
// first table of each level, for its layout.
func chooseTables(tables []*table) map[*table]choice {
	total := 1.0
	for _, t := range tables {
		total += float64(t.outline.Size)
	}
	interval := total / sampledTables
	small := newPicker(interval, 0)
	choices := map[*table]choice{}
	for i, t := range tables {
		size := float64(t.outline.Size)
		firstOfLevel := i == 0 || tables[i-1].entry.Level != t.entry.Level
		if size < interval && len(tables) > sampledTables && !firstOfLevel {
			size = interval * small.pass(size)
		}
		choices[t] = choice{blocks: int(math.Ceil(sampledBlocks * size / total)), size: size}
	}
	return choices
}

// sampleBlocks reads the table's properties, and keys from the chosen number of its blocks.
func (t *table) sampleBlocks(ctx context.Context, file *sst.Table, c choice) (err error) {
	properties, err := file.Properties()
	if err != nil {
		return err
	}
	sst.Describe(t.outline, &properties)
	if t.entry.Points != nil && t.outline.Entries > 0 {
		if err := t.samplePoints(ctx, file, c); err != nil {
			return err
		}
	}
	if len(t.keys) == 0 {
		// The table has only ranges. Range keys stay, and range deletes do not.
		k := &sampledKey{key: t.outline.Start, table: t, seq: math.MaxUint64, size: c.size}
		k.dead.Store(t.entry.RangeKeys == nil)
		t.keys = []*sampledKey{k}
		return nil
	}
	// Some blocks of a virtual table may have had no key within its bounds.
	var sampled float64
	for _, k := range t.keys {
		sampled += k.size
	}
	for _, k := range t.keys {
		k.size *= c.size / sampled
	}
	deletes, err := file.RangeDeletes()
	markRangeDeleted(t.keys, deletes)
	return err
}

// samplePoints reads blocks at random offsets within the table's bounds.
func (t *table) samplePoints(ctx context.Context, file *sst.Table, c choice) (err error) {
	index, err := file.Index()
	if err != nil {
		return err
	}
	first, errFirst := index.For(t.entry.Points.Smallest.User)
	last, errLast := index.For(t.entry.Points.Largest.User)
	if err := cmp.Or(errFirst, errLast); err != nil {
		return err
	}
	points, err := file.Points()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, points.Close()) }()

	offsets := newPicker(float64(last.End()-first.Offset)/float64(c.blocks), t.entry.Number)
	for offsets.taken < float64(c.blocks) {
		b, err := index.At(first.Offset + uint64(offsets.next))
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		weight := offsets.pass(float64(b.End()-first.Offset) - offsets.position)
		if weight == 0 { // Rounding has put the last point beyond the last block.
			break
		}
		t.sampleBlock(points, b, weight)
	}
	return nil
}

// sampleBlock keeps up to keysPerBlock keys of a block, which together get the given weight.
func (t *table) sampleBlock(points *sst.Points, b sst.Block, weight float64) {
	// A block that only goes on with the versions of one key has that key as both its bounds.
	from := b.After
	if from != nil && !bytes.Equal(from, b.Last) {
		from = append(bytes.Clone(from), 0)
	}
	var keys []*sampledKey
	var raw, rawLive float64
	replaced := false
	for valid := points.SeekGE(from); valid && bytes.Compare(points.UserKey, b.Last) <= 0; valid = points.Next() {
		replaced = replaced && bytes.Equal(points.UserKey, keys[len(keys)-1].key)
		k := &sampledKey{key: bytes.Clone(points.UserKey), table: t, seq: uint64(points.SeqNum()), size: float64(points.Size())}
		k.dead.Store(replaced || points.Tombstone())
		replaced = replaced || points.Kind() != sstable.InternalKeyKindMerge
		keys = append(keys, k)
		raw += k.size
		if !points.Tombstone() {
			rawLive += k.size
		}
	}
	switch expansion := raw / float64(b.End()-b.Offset); {
	case len(t.entry.BlobReferences) > 0: // The block also stands for its values in blob files.
		weight *= expansion
	case rawLive > raw/2: // Tombstones compress unlike data.
		t.compressed += weight
		t.raw += weight * expansion
	}
	sizes := newPicker(raw/keysPerBlock, b.Offset)
	for _, k := range keys {
		share := k.size / raw
		if len(keys) > keysPerBlock {
			share = sizes.pass(k.size) / keysPerBlock
		}
		if share > 0 {
			k.size = weight * share
			t.keys = append(t.keys, k)
		}
	}
}
