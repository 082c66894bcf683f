package offline

import (
	"bytes"
	"errors"
	"slices"

	"github.com/tamp/tamp/pkg/lsm/internal/engine"
)

// Marker is a write that changes no content: a delete of Key, followed by a set
// to Value if the key is Live. It is safe only while nobody else writes, and
// only under the bytewise comparer.
type Marker struct {
	Key, Value []byte
	Live       bool
}

// force is engine.Job.Force for a closed store.
func force(db DB, d *Disk, tables []engine.Table) (engine.Span, error) {
	iter, err := db.NewIterator(false)
	if err != nil {
		return engine.Span{}, err
	}
	markers := make([]Marker, len(tables))
	for i, t := range tables {
		if markers[i], err = markerFor(iter, t); err != nil {
			break
		}
	}
	if err := errors.Join(err, iter.Close()); err != nil {
		return engine.Span{}, err
	}
	d.flushing.Store(true)
	defer d.flushing.Store(false)
	return engine.Span{Start: markers[0].Key, End: markers[len(markers)-1].Key}, db.Write(markers)
}

// markerFor prefers a key that does not exist: a second version of a live key,
// if a kill left it there, could outlive the owner's SingleDelete.
func markerFor(iter engine.Iterator, t engine.Table) (Marker, error) {
	for key := successor(t.Start); bytes.Compare(key, t.End) < 0; key = successor(key) {
		if marker, err := markerAt(iter, key); err != nil || !marker.Live {
			return marker, err
		}
	}
	return markerAt(iter, t.Start)
}

func markerAt(iter engine.Iterator, key []byte) (Marker, error) {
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
