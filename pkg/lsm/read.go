package lsm

import (
	"github.com/cockroachdb/pebble/v2"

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
