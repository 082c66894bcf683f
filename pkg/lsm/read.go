package lsm

import (
	"context"
	"errors"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/objstorage"
	"github.com/cockroachdb/pebble/v2/sstable"

	"github.com/tamp/tamp/internal/format/pebbledir"
	"github.com/tamp/tamp/pkg/lsm/internal/compactor"
)

// content adapts a database or a snapshot to compactor.Source.
type content struct {
	reader pebble.Reader
}

func (d database) NewIterator(rangeKeys bool) (compactor.Iterator, error) {
	return content{d.db}.NewIterator(rangeKeys)
}

func (c content) NewIterator(rangeKeys bool) (compactor.Iterator, error) {
	options := &pebble.IterOptions{UseL6Filters: true}
	if rangeKeys {
		options.KeyTypes = pebble.IterKeyTypePointsAndRanges
	}
	iter, err := c.reader.NewIter(options)
	return iterator{iter}, err
}

// iterator adapts Pebble's iterator to compactor.Iterator.
type iterator struct{ *pebble.Iterator }

func (i iterator) EachRangeKey(visit func(suffix, value []byte)) {
	for _, key := range i.RangeKeys() {
		visit(key.Suffix, key.Value)
	}
}

func (i iterator) ValueLen() int {
	value := i.LazyValue()
	return value.Len()
}

func (i iterator) Passed() int64 {
	s := i.Stats().InternalStats
	return int64(s.KeyBytes + s.ValueBytes + compactor.TrailerSize*s.PointCount)
}

// tableFile implements compactor.TableFile. It shares no cache with the database.
type tableFile struct {
	*sstable.Reader
	file objstorage.Readable
}

// readTable returns a reader for a file that has just been opened, or the error of opening
// it.
func (d database) readTable(file objstorage.Readable, err error) (compactor.TableFile, error) {
	if err != nil {
		return nil, err
	}
	reader, err := sstable.NewReader(context.Background(), file, d.options.MakeReaderOptions())
	if err != nil {
		return nil, errors.Join(err, file.Close())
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
