package lsm

import (
	"context"
	"slices"

	"github.com/cockroachdb/pebble/v2"

	"github.com/tamp/tamp/pkg/lsm/internal/engine"
	"github.com/tamp/tamp/pkg/store"
)

// database adapts an open database, whoever opened it, to engine.DB.
type database struct {
	db       *pebble.DB
	comparer *pebble.Comparer
}

func (d database) Compare(a, b []byte) int { return d.comparer.Compare(a, b) }

func (d database) Tables() ([]engine.Table, error) {
	levels, err := d.db.SSTables(pebble.WithProperties())
	if err != nil {
		return nil, err
	}
	var tables []engine.Table
	var blobValues []uint64
	for level, infos := range levels {
		for _, info := range infos {
			p := info.Properties
			tombstones := p.NumDeletions - p.NumRangeDeletions
			tables = append(tables, engine.Table{
				ID: uint64(info.FileNum), File: uint64(info.BackingSSTNum), Level: level,
				Span:          engine.Span{Start: info.Smallest.UserKey, End: info.Largest.UserKey},
				EndExcluded:   info.Largest.IsExclusiveSentinel(),
				Size:          int64(info.Size),
				RawSize:       int64(p.RawKeySize + p.RawValueSize + p.RawRangeKeyKeySize + p.RawRangeKeyValueSize),
				Entries:       int64(p.NumEntries - p.NumRangeDeletions),
				Tombstones:    int64(tombstones),
				Pinned:        int64(p.SnapshotPinnedKeys),
				TombstoneSize: int64(p.RawPointTombstoneKeySize + engine.TrailerSize*tombstones),
				PinnedSize:    int64(p.SnapshotPinnedKeySize + p.SnapshotPinnedValueSize),
				RangeDeletes:  int64(p.NumRangeDeletions + p.NumRangeKeyDels + p.NumRangeKeyUnsets),
				Compression:   engine.CompressionNamed(p.CompressionName),
				FilterSize:    int64(p.FilterSize),
				Partitioned:   p.IndexPartitions > 0,
				Collectors:    engine.ForeignCollectors(p.PropertyCollectorNames),
			})
			blobValues = append(blobValues, p.NumValuesInBlobFiles)
		}
	}
	d.shareOutBlobs(tables, blobValues)
	return tables, nil
}

// shareOutBlobs adds the blob files to the tables, by the number of values that
// each keeps there.
func (d database) shareOutBlobs(tables []engine.Table, values []uint64) {
	var total uint64
	for _, n := range values {
		total += n
	}
	if total == 0 {
		return
	}
	blobs := d.db.Metrics().BlobFiles
	live := min(float64(blobs.ReferencedValueSize)/float64(max(blobs.ValueSize, 1)), 1)
	for i, n := range values {
		size := float64(blobs.LiveSize) * float64(n) / float64(total)
		tables[i].Size += int64(size * live)
		if 1-live >= store.WorthRewriting {
			tables[i].SharedGarbage += int64(size * (1 - live))
			tables[i].Size += int64(size * (1 - live))
		}
	}
}

func (d database) AboveBottom(span engine.Span) (bool, error) {
	levels, err := d.db.SSTables()
	if err != nil {
		return false, err
	}
	return slices.ContainsFunc(slices.Concat(levels[:engine.Bottom]...), func(t pebble.SSTableInfo) bool {
		return span.Touches(d.Compare, t.Smallest.UserKey, t.Largest.UserKey, t.Largest.IsExclusiveSentinel())
	}), nil
}

// Compact gives Pebble no context, with which it would return and work on.
func (d database) Compact(span engine.Span, parallel bool) error {
	if d.Compare(span.Start, span.End) == 0 {
		span.End = d.comparer.ImmediateSuccessor(nil, span.End)
	}
	return d.db.Compact(context.Background(), span.Start, span.End, parallel)
}

func (d database) NewIterator(rangeKeys bool) (engine.Iterator, error) {
	options := &pebble.IterOptions{UseL6Filters: true}
	if rangeKeys {
		options.KeyTypes = pebble.IterKeyTypePointsAndRanges
	}
	iter, err := d.db.NewIter(options)
	return iterator{iter}, err
}

type iterator struct{ *pebble.Iterator }

func (i iterator) EachRangeKey(visit func(suffix, value []byte)) {
	for _, key := range i.RangeKeys() {
		visit(key.Suffix, key.Value)
	}
}
