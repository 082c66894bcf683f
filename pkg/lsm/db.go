package lsm

import (
	"context"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"
	"github.com/cockroachdb/pebble/v2/objstorage"
	"github.com/cockroachdb/pebble/v2/sstable"

	"github.com/tamp/tamp/pkg/lsm/internal/compactor"
	"github.com/tamp/tamp/pkg/lsm/internal/sst"
	"github.com/tamp/tamp/pkg/store"
)

// tableFileType is Pebble's file type for a table, whose constant is not exported.
const tableFileType = 2

// database adapts an open database, whoever opened it, to compactor.DB.
type database struct {
	db *pebble.DB
	// options have their defaults filled in.
	options *pebble.Options
	// stoppable is set when the caller of Compact sees to it that cancelled work ends.
	stoppable bool
}

func (d database) Compare(a, b []byte) int { return d.options.Comparer.Compare(a, b) }

func (d database) Tables() ([]compactor.Table, error) {
	levels, err := d.db.SSTables(pebble.WithProperties())
	if err != nil {
		return nil, err
	}
	tables := make([]compactor.Table, 0, compactor.CountTables(levels))
	var blobValues []uint64
	for level, infos := range levels {
		for _, info := range infos {
			t := d.outline(level, info)
			sst.Describe(&t, info.Properties)
			tables = append(tables, t)
			blobValues = append(blobValues, info.Properties.NumValuesInBlobFiles)
		}
	}
	d.shareOutBlobs(tables, blobValues)
	return tables, nil
}

// shareOutBlobs adds the blob files to the tables, by the number of values that
// each keeps there.
func (d database) shareOutBlobs(tables []compactor.Table, values []uint64) {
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
	file := info.BackingSSTNum
	return compactor.Table{
		ID: uint64(info.FileNum), File: uint64(info.BackingSSTNum), Level: level, Size: int64(info.Size),
		Span:        compactor.Span{Start: info.Smallest.UserKey, End: info.Largest.UserKey},
		EndExcluded: info.Largest.IsExclusiveSentinel(),
		OldestSeq:   uint64(info.SmallestSeqNum), NewestSeq: uint64(info.LargestSeqNum),
		Open: func() (compactor.TableFile, error) {
			readable, err := provider.OpenForReading(context.Background(), tableFileType, file, objstorage.OpenOptions{})
			if err != nil {
				return nil, err
			}
			return sst.NewFile(readable, options.MakeReaderOptions())
		},
	}
}

// Compact runs one compaction. It passes ctx to Pebble only if the work can be stopped,
// because Pebble returns at a cancel but goes on working.
func (d database) Compact(ctx context.Context, span compactor.Span) error {
	if !d.stoppable {
		ctx = context.Background()
	}
	span, err := compactor.Widen(d, span, d.options.Comparer.Name)
	if err != nil || d.Compare(span.Start, span.End) == 0 { // the store holds one key
		return err
	}
	return d.db.Compact(ctx, span.Start, span.End, false)
}

func (d database) Shape() compactor.Shape { return shapeOf(d.options, d.db.TableFormat()) }

// shapeOf returns what the options say about new tables of the given format.
func shapeOf(o *pebble.Options, format sstable.TableFormat) compactor.Shape {
	_, slots := o.CompactionConcurrencyRange()
	shape := compactor.Shape{
		Slots: max(slots, 1), BaseSize: o.LBaseMaxBytes, TableSizes: o.TargetFileSizes,
		WholeKeys: o.Comparer.Name == compactor.Bytewise, MinLZ: format >= sstable.TableFormatPebblev6,
	}
	for i, level := range o.Levels {
		compression := level.Compression()
		bits := compactor.CustomFilter
		if compression.UsesMinLZ() && !shape.MinLZ {
			compression = sstable.SnappyCompression
		}
		if policy, ok := level.FilterPolicy.(bloom.FilterPolicy); ok {
			bits = int(policy)
		} else if level.FilterPolicy == nil || level.FilterPolicy == pebble.NoFilterPolicy {
			bits = store.NoBloom
		}
		shape.Layouts[i] = compactor.NewLevelLayout(compression.Name, bits,
			level.BlockSize, level.IndexBlockSize, level.BlockSizeThreshold, len(o.AllocatorSizeClasses) > 0)
	}
	return shape
}
