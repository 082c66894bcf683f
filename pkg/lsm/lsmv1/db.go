package lsmv1

import (
	"context"

	"github.com/cockroachdb/pebble"
	"github.com/cockroachdb/pebble/bloom"
	"github.com/cockroachdb/pebble/objstorage"
	"github.com/cockroachdb/pebble/sstable"

	"github.com/tamp/tamp/pkg/lsm/internal/compactor"
	"github.com/tamp/tamp/pkg/store"
)

// tableFileType is Pebble's file type for a table, whose constant is not exported.
const tableFileType = 2

// database adapts an open database, whoever opened it, to compactor.DB.
type database struct {
	db *pebble.DB
	// options have their defaults filled in.
	options *pebble.Options
}

func (d database) Compare(a, b []byte) int { return d.options.Comparer.Compare(a, b) }

func (d database) Tables() ([]compactor.Table, error) {
	levels, err := d.db.SSTables(pebble.WithProperties())
	if err != nil {
		return nil, err
	}
	tables := make([]compactor.Table, 0, compactor.CountTables(levels))
	for level, infos := range levels {
		for _, info := range infos {
			t := d.outline(level, info)
			describe(&t, info.Properties)
			tables = append(tables, t)
		}
	}
	return tables, nil
}

func (d database) Outline() ([]compactor.Table, error) {
	levels, err := d.db.SSTables()
	tables := make([]compactor.Table, 0, compactor.CountTables(levels))
	for level, infos := range levels {
		for _, info := range infos {
			tables = append(tables, d.outline(level, info))
		}
	}
	return tables, err
}

// outline describes a table as far as that is possible without its properties.
func (d database) outline(level int, info pebble.SSTableInfo) compactor.Table {
	// Open must not refer to d. A plan would then keep a closed database in memory, with all that
	// it has replayed from the logs.
	provider := d.db.ObjProvider()
	options := d.options
	file := info.BackingSSTNum.DiskFileNum()
	return compactor.Table{
		ID: uint64(info.FileNum), File: uint64(info.BackingSSTNum), Level: level, Size: int64(info.Size),
		Span:        compactor.Span{Start: info.Smallest.UserKey, End: info.Largest.UserKey},
		EndExcluded: info.Largest.IsExclusiveSentinel(),
		OldestSeq:   info.SmallestSeqNum, NewestSeq: info.LargestSeqNum,
		Open: func() (compactor.TableFile, error) {
			readable, err := provider.OpenForReading(context.Background(), tableFileType, file, objstorage.OpenOptions{})
			if err != nil {
				return nil, err
			}
			return newTableFile(readable, options.MakeReaderOptions())
		},
	}
}

// describe copies a table's properties into t.
func describe(t *compactor.Table, p *sstable.Properties) {
	t.RangeKeySize = int64(p.RawRangeKeyKeySize + p.RawRangeKeyValueSize)
	t.ValueSize = int64(p.RawValueSize)
	t.RawSize = int64(p.RawKeySize+p.RawValueSize) + t.RangeKeySize
	t.Entries = int64(p.NumEntries - p.NumRangeDeletions)
	t.Tombstones = int64(p.NumDeletions - p.NumRangeDeletions)
	t.TombstoneSize = int64(p.RawPointTombstoneKeySize) + compactor.TrailerSize*t.Tombstones
	t.Pinned = int64(p.SnapshotPinnedKeys)
	t.PinnedSize = int64(p.SnapshotPinnedKeySize + p.SnapshotPinnedValueSize)
	t.RangeDeletes = int64(p.NumRangeDeletions)
	t.RangeKeyDeletes = int64(p.NumRangeKeyDels + p.NumRangeKeyUnsets)
	t.ValuesApart = p.NumValuesInValueBlocks > 0
	t.DataBlocks = int64(p.NumDataBlocks)
	t.Compression = compactor.CompressionNamed(p.CompressionName)
	t.FilterSize = int64(p.FilterSize)
	t.Partitioned = p.IndexPartitions > 0
	t.IndexSize = int64(p.IndexSize)
	t.Collectors = compactor.ForeignCollectors(p.PropertyCollectorNames)
}

func (d database) Compact(_ context.Context, span compactor.Span) error {
	span, err := compactor.Widen(d, span, d.options.Comparer.Name)
	if err != nil || d.Compare(span.Start, span.End) == 0 { // the store holds one key
		return err
	}
	return d.db.Compact(span.Start, span.End, false)
}

func (d database) Shape() compactor.Shape {
	o := d.options
	shape := compactor.Shape{Slots: max(o.MaxConcurrentCompactions(), 1), BaseSize: o.LBaseMaxBytes, WholeKeys: o.Comparer.Name == compactor.Bytewise}
	for i := range shape.Layouts {
		level := o.Level(i)
		bits := compactor.CustomFilter
		if policy, ok := level.FilterPolicy.(bloom.FilterPolicy); ok {
			bits = int(policy)
		} else if level.FilterPolicy == nil {
			bits = store.NoBloom
		}
		shape.TableSizes[i] = level.TargetFileSize
		shape.Layouts[i] = compactor.NewLevelLayout(level.Compression.String(), bits,
			level.BlockSize, level.IndexBlockSize, level.BlockSizeThreshold, false)
	}
	return shape
}
