package lsmv1

import (
	"slices"

	"github.com/cockroachdb/pebble"

	"github.com/tamp/tamp/pkg/lsm/internal/engine"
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
		}
	}
	return tables, nil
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

func (d database) Compact(span engine.Span, parallel bool) error {
	if d.Compare(span.Start, span.End) == 0 {
		span.End = d.comparer.ImmediateSuccessor(nil, span.End)
	}
	return d.db.Compact(span.Start, span.End, parallel)
}

func (d database) NewIterator(rangeKeys bool) (engine.Iterator, error) {
	options := &pebble.IterOptions{UseL6Filters: true}
	if rangeKeys && d.db.FormatMajorVersion() >= pebble.FormatRangeKeys {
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
