package offline

import (
	"bytes"
	"context"
	"errors"
	"slices"

	"github.com/tamp/tamp/internal/base/disk"
	"github.com/tamp/tamp/pkg/lsm/internal/compactor"
)

// Marker is a write that changes no content: a delete of Key, followed by a set
// to Value if the key is Live. It is safe only while nobody else writes, and
// only under the bytewise comparer.
type Marker struct {
	Key, Value []byte
	Live       bool
}

// host is compactor.Host for a closed store, whose Disk does the pacing and guarding.
type host struct {
	db      DB
	disk    *Disk
	reserve int64
}

func (h host) Free() (free, reserve int64, err error) {
	free, err = disk.Free(h.disk.dir.Path)
	return free, h.reserve, err
}

func (host) Pressure() string { return "" }
func (host) Writing() bool    { return false }
func (h host) Compact(ctx context.Context, span compactor.Span, _ int64) error {
	return h.db.Compact(ctx, span)
}

func (h host) Force(_ context.Context, tables []compactor.Table) (compactor.Span, error) {
	iter, err := h.db.NewIterator(false)
	if err != nil {
		return compactor.Span{}, err
	}
	markers := make([]Marker, len(tables))
	for i, t := range tables {
		if markers[i], err = markerFor(iter, t); err != nil {
			break
		}
	}
	if err := errors.Join(err, iter.Close()); err != nil {
		return compactor.Span{}, err
	}
	// Tables of different levels may start at the same key.
	slices.SortFunc(markers, func(a, b Marker) int { return bytes.Compare(a.Key, b.Key) })
	h.disk.flushing.Store(true)
	defer h.disk.flushing.Store(false)
	return compactor.Span{Start: markers[0].Key, End: markers[len(markers)-1].Key}, h.db.Write(markers)
}

// markerFor prefers a key that does not exist: a second version of a live key,
// if a kill left it there, could outlive the owner's SingleDelete.
func markerFor(iter compactor.Iterator, t compactor.Table) (Marker, error) {
	for key := successor(t.Start); bytes.Compare(key, t.End) < 0; key = successor(key) {
		if marker, err := markerAt(iter, key); err != nil || !marker.Live {
			return marker, err
		}
	}
	return markerAt(iter, t.Start)
}

func markerAt(iter compactor.Iterator, key []byte) (Marker, error) {
	iter.SetBounds(key, successor(key))
	if !iter.First() {
		return Marker{Key: key}, iter.Error()
	}
	value, err := iter.ValueAndErr()
	return Marker{Key: key, Value: bytes.Clone(value), Live: true}, err
}

// successor is the next key in bytewise order.
func successor(key []byte) []byte { return append(slices.Clip(key), 0) }

// Batch is either version's *pebble.Batch, whose write options are O.
type Batch[O any] interface {
	Delete(key []byte, _ *O) error
	Set(key, value []byte, _ *O) error
}

// Fill adds markers to a batch.
func Fill[O any](batch Batch[O], markers []Marker) error {
	for _, m := range markers {
		err := batch.Delete(m.Key, nil)
		if err == nil && m.Live {
			err = batch.Set(m.Key, m.Value, nil)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
