package offline

import (
	"bytes"
	"context"
	"errors"
	"slices"

	"github.com/tamp/tamp/internal/base/disk"
	"github.com/tamp/tamp/pkg/lsm/internal/compactor"
)

// NoOpWrite is a write that changes no content, but makes Pebble rewrite the table under
// it. It deletes Key, and then sets it to Value again if the key is Live. It is safe only
// while nobody else writes, and only under the bytewise comparer.
type NoOpWrite struct {
	Key, Value []byte
	Live       bool
}

// stepRunner implements compactor.StepRunner for a closed store. Its Disk keeps the rate
// and watches the free space.
type stepRunner struct {
	db      DB
	disk    *Disk
	reserve int64
}

func (r stepRunner) Free() (free, reserve int64, err error) {
	free, err = disk.Free(r.disk.dir.Path)
	return free, r.reserve, err
}

func (stepRunner) Pressure() string { return "" }
func (stepRunner) Writing() bool    { return false }
func (r stepRunner) Compact(ctx context.Context, span compactor.Span, _ int64) error {
	return r.db.Compact(ctx, span)
}

// Force makes one no-op write into each table, and flushes them.
func (r stepRunner) Force(_ context.Context, tables []compactor.Table) (compactor.Span, error) {
	iter, err := r.db.NewIterator(false)
	if err != nil {
		return compactor.Span{}, err
	}
	writes := make([]NoOpWrite, len(tables))
	for i, t := range tables {
		if writes[i], err = noOpWriteFor(iter, t); err != nil {
			break
		}
	}
	if err := errors.Join(err, iter.Close()); err != nil {
		return compactor.Span{}, err
	}
	// Tables of different levels may start at the same key.
	slices.SortFunc(writes, func(a, b NoOpWrite) int { return bytes.Compare(a.Key, b.Key) })
	r.disk.flushing.Store(true)
	defer r.disk.flushing.Store(false)
	return compactor.Span{Start: writes[0].Key, End: writes[len(writes)-1].Key}, r.db.Write(writes)
}

// noOpWriteFor returns a no-op write within the table's range. It prefers a key that does
// not exist: if a kill left a second version of a live key behind, that version could
// outlive the owner's SingleDelete.
func noOpWriteFor(iter compactor.Iterator, t compactor.Table) (NoOpWrite, error) {
	for key := compactor.Successor(t.Start); bytes.Compare(key, t.End) < 0; key = compactor.Successor(key) {
		if write, err := noOpWriteAt(iter, key); err != nil || !write.Live {
			return write, err
		}
	}
	return noOpWriteAt(iter, t.Start)
}

// noOpWriteAt returns the write that leaves key as it is now.
func noOpWriteAt(iter compactor.Iterator, key []byte) (NoOpWrite, error) {
	iter.SetBounds(key, compactor.Successor(key))
	if !iter.First() {
		return NoOpWrite{Key: key}, iter.Error()
	}
	value, err := iter.ValueAndErr()
	return NoOpWrite{Key: key, Value: bytes.Clone(value), Live: true}, err
}

// Batch is either version's *pebble.Batch, whose write options are O.
type Batch[O any] interface {
	Delete(key []byte, _ *O) error
	Set(key, value []byte, _ *O) error
}

// Fill adds the no-op writes to a batch.
func Fill[O any](batch Batch[O], writes []NoOpWrite) error {
	for _, write := range writes {
		err := batch.Delete(write.Key, nil)
		if err == nil && write.Live {
			err = batch.Set(write.Key, write.Value, nil)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
