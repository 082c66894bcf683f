// Package sst reads tables straight from their files, without a database or its lock. It
// uses Pebble v2, which also reads the tables of every format that v1 writes.
package sst

import (
	"context"
	"errors"

	"github.com/cockroachdb/pebble/v2/objstorage"
	"github.com/cockroachdb/pebble/v2/sstable"

	"github.com/tamp/tamp/internal/format/pebbledir"
	"github.com/tamp/tamp/pkg/lsm/internal/compactor"
)

// tableFile implements compactor.TableFile. It shares no cache with a database.
type tableFile struct {
	*sstable.Reader
	file objstorage.Readable
}

// NewFile reads the table in file. It closes the file if it fails.
func NewFile(file objstorage.Readable, options sstable.ReaderOptions) (compactor.TableFile, error) {
	return newFile(file, options)
}

func newFile(file objstorage.Readable, options sstable.ReaderOptions) (tableFile, error) {
	var reader *sstable.Reader
	// Pebble panics at a key schema that it does not know.
	err := compactor.CatchPanic(func() (err error) {
		reader, err = sstable.NewReader(context.Background(), file, options)
		return err
	})
	if err != nil {
		return tableFile{}, errors.Join(err, file.Close())
	}
	return tableFile{reader, file}, nil
}

func (t tableFile) BytesWithin(span compactor.Span) (int64, error) {
	size, err := t.EstimateDiskUsage(span.Start, span.End, sstable.NoReadEnv)
	return int64(size), err
}

func (t tableFile) EachPoint(visit func(pebbledir.Write) bool) error {
	// This context reads a value in a blob file as its handle.
	iter, err := t.NewIter(sstable.NoTransforms, nil, nil, sstable.DebugHandlesBlobContext)
	if err != nil {
		return err
	}
	for kv := iter.First(); kv != nil; kv = iter.Next() {
		if !visit(pebbledir.Write{Key: kv.K.UserKey, ValueLen: kv.V.Len(), Tombstone: pebbledir.IsTombstone(uint8(kv.Kind()))}) {
			break
		}
	}
	return errors.Join(iter.Error(), iter.Close())
}

func (t tableFile) EachRangeDelete(visit func(pebbledir.Write)) error {
	iter, err := t.NewRawRangeDelIter(context.Background(), sstable.NoFragmentTransforms, sstable.NoReadEnv)
	if iter == nil || err != nil {
		return err
	}
	defer iter.Close()
	span, err := iter.First()
	for ; span != nil; span, err = iter.Next() {
		visit(pebbledir.Write{Key: span.Start, End: span.End})
	}
	return err
}

func (t tableFile) Blocks() ([]compactor.Block, error) {
	layout, err := t.Layout()
	if err != nil {
		return nil, err
	}
	blocks := make([]compactor.Block, len(layout.Data))
	for i, handle := range layout.Data {
		blocks[i] = compactor.Block{Offset: int64(handle.Offset), Length: int64(handle.Length)}
	}
	return blocks, nil
}

func (t tableFile) ReadAt(p []byte, offset int64) error {
	return t.file.ReadAt(context.Background(), p, offset)
}

// Describe copies a table's properties into t.
func Describe(t *compactor.Table, p *sstable.Properties) {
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
	t.ValuesApart = p.NumValuesInValueBlocks+p.NumValuesInBlobFiles > 0
	t.DataBlocks = int64(p.NumDataBlocks)
	t.Compression = compactor.CompressionNamed(p.CompressionName)
	t.FilterSize = int64(p.FilterSize)
	t.Partitioned = p.IndexPartitions > 0
	t.IndexSize = int64(p.IndexSize)
	t.Collectors = compactor.ForeignCollectors(p.PropertyCollectorNames)
}
