package lsmv1

import (
	"context"
	"errors"

	"github.com/cockroachdb/pebble"
	"github.com/cockroachdb/pebble/objstorage"
	"github.com/cockroachdb/pebble/sstable"

	"github.com/tamp/tamp/internal/format/pebbledir"
	"github.com/tamp/tamp/pkg/lsm/internal/compactor"
)

// content adapts a database or a snapshot to compactor.Source.
type content struct {
	reader pebble.Reader
	// rangeKeys is set where the store can hold any.
	rangeKeys bool
}

func (d database) NewIterator(rangeKeys bool) (compactor.Iterator, error) {
	return content{d.db, d.hasRangeKeys()}.NewIterator(rangeKeys)
}

func (c content) NewIterator(rangeKeys bool) (compactor.Iterator, error) {
	options := &pebble.IterOptions{UseL6Filters: true}
	if rangeKeys && c.rangeKeys {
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

// hasRangeKeys reports whether the database's format and comparer allow range keys.
func (d database) hasRangeKeys() bool {
	return d.db.FormatMajorVersion() >= pebble.FormatRangeKeys && d.options.Comparer.Split != nil
}

// newTableFile reads the table in file. It closes the file if it fails.
func newTableFile(file objstorage.Readable, options sstable.ReaderOptions) (compactor.TableFile, error) {
	options.Cache = nil
	reader, err := sstable.NewReader(file, options)
	if err != nil {
		return nil, err // NewReader has closed the file
	}
	return tableFile{reader, file}, nil
}

func (t tableFile) BytesWithin(span compactor.Span) (int64, error) {
	size, err := t.EstimateDiskUsage(span.Start, span.End)
	return int64(size), err
}

func (t tableFile) EachPoint(visit func(pebbledir.Write) bool) error {
	iter, err := t.NewIter(nil, nil)
	if err != nil {
		return err
	}
	for key, value := iter.First(); key != nil; key, value = iter.Next() {
		if !visit(pebbledir.Write{Key: key.UserKey, ValueLen: value.Len(), Tombstone: pebbledir.IsTombstone(uint8(key.Kind()))}) {
			break
		}
	}
	return errors.Join(iter.Error(), iter.Close())
}

func (t tableFile) EachRangeDelete(visit func(pebbledir.Write)) error {
	iter, err := t.NewRawRangeDelIter()
	if iter == nil || err != nil {
		return err
	}
	for span := iter.First(); span != nil; span = iter.Next() {
		visit(pebbledir.Write{Key: span.Start, End: span.End})
	}
	return errors.Join(iter.Error(), iter.Close())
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
