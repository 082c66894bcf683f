package trim

import (
	"bytes"
	"context"
	"errors"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/sstable"

	"github.com/tamp/tamp/pkg/lsm/internal/sst"
)

// checkEvery is the number of keys after which a scan looks for a cancel.
const checkEvery = 1024

// sink receives what a scan keeps of a table: the point keys, then the range deletes, and then
// the range keys, each in order. The arguments are valid only during the call.
type sink interface {
	point(key sstable.InternalKey, value []byte) error
	rangeDelete(span sstable.Span) error
	rangeKey(span sstable.Span) error
}

// tally holds the uncompressed sizes that a scan has found in one table.
type tally struct {
	raw int64
	// deadValues are the values that something newer replaces.
	deadValues int64
	// droppedTombstones may go, and keptTombstones may not yet.
	droppedTombstones, keptTombstones int64
	// kept counts the entries that stay.
	kept int64
	// unbounded is set if a range reaches beyond the table's bounds, as in RocksDB's tables.
	unbounded bool
}

// scan decides what stays of one table.
type scan struct {
	table *sst.Table
	newer *newerKeys
	older olderValues
	// out is nil for a scan that only counts.
	out sink
	tally
}

// run passes over the whole table.
func (s *scan) run(ctx context.Context) error {
	if err := s.scanPoints(ctx); err != nil {
		return err
	}
	err := s.table.EachRangeDeleteSpan(func(span sstable.Span) error {
		if !s.keepTombstone(s.measureSpan(span), s.older.mayLieIn(span.Start, span.End)) || s.out == nil {
			return nil
		}
		return s.out.rangeDelete(span)
	})
	if err != nil {
		return err
	}
	// Range keys have rules of their own, and stay as they are.
	return s.table.EachRangeKeySpan(func(span sstable.Span) error {
		s.measureSpan(span)
		s.kept++
		if s.out == nil {
			return nil
		}
		return s.out.rangeKey(span)
	})
}

// scanPoints drops the values that a newer write replaces. A merge replaces nothing.
func (s *scan) scanPoints(ctx context.Context) (err error) {
	ownDeletes, err := s.table.RangeDeletes()
	if err != nil {
		return err
	}
	points, err := s.table.Points()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, points.Close()) }()
	var key []byte
	// All versions of key that are older than replacedAt are dead.
	var replacedAt uint64
	for n := 0; points.Next(); n++ {
		if n%checkEvery == 0 && ctx.Err() != nil {
			return ctx.Err()
		}
		if n == 0 || !bytes.Equal(points.UserKey, key) {
			key = append(key[:0], points.UserKey...)
			if replacedAt, err = s.newer.replacedAt(key); err != nil {
				return err
			}
			replacedAt = max(replacedAt, deletedAt(&ownDeletes, key))
		}
		seq := uint64(points.SeqNum())
		if err := s.scanPoint(points, seq < replacedAt); err != nil {
			return err
		}
		if points.Kind() != sstable.InternalKeyKindMerge {
			replacedAt = max(replacedAt, seq)
		}
	}
	return nil
}

// scanPoint decides about the current point key.
//
// A tombstone stays for the sake of older values even when a newer write hides it, because a later
// single delete can cancel that write. A SETWITHDEL stands for such a tombstone under its value.
func (s *scan) scanPoint(points *sst.Points, replaced bool) (err error) {
	key := points.InternalKey
	size := int64(points.Size())
	s.raw += size
	withValue := true
	switch kind := key.Kind(); {
	case points.Tombstone():
		if !s.keepTombstone(size, s.older.mayHold(key.UserKey)) {
			return nil
		}
	case kind != sstable.InternalKeyKindSet && kind != sstable.InternalKeyKindMerge && kind != sstable.InternalKeyKindSetWithDelete:
		return unsupported("it has a key of the kind %v, which tamp does not know", kind)
	case !replaced:
		s.kept++
	case kind == sstable.InternalKeyKindSetWithDelete && s.older.mayHold(key.UserKey):
		key = pebble.MakeInternalKey(key.UserKey, key.SeqNum(), sstable.InternalKeyKindDelete)
		withValue = false
		s.deadValues += max(int64(points.ValueLen), 1)
		s.keepTombstone(int64(key.Size()), true)
	default:
		s.deadValues += size
		// Dropping a SETWITHDEL drops its tombstone too.
		if kind == sstable.InternalKeyKindSetWithDelete {
			s.keepTombstone(1, false)
		}
		return nil
	}
	if s.out == nil {
		return nil
	}
	var value []byte
	if withValue {
		if value, err = points.Value(); err != nil {
			return err
		}
	}
	return s.out.point(key, value)
}

// keepTombstone counts a tombstone, and returns whether it stays, which it must while it may
// hide an older value.
func (s *scan) keepTombstone(size int64, mayHide bool) bool {
	if mayHide {
		s.keptTombstones += size
		s.kept++
	} else {
		s.droppedTombstones += size
	}
	return mayHide
}

// measureSpan counts a range, and returns its size.
func (s *scan) measureSpan(span sstable.Span) (size int64) {
	for _, key := range span.Keys {
		size += int64(len(span.Start) + len(span.End) + len(key.Suffix) + len(key.Value) + 8)
	}
	s.raw += size
	bounds := s.table.Entry.Bounds()
	s.unbounded = s.unbounded || bytes.Compare(span.Start, bounds.Smallest.User) < 0 || bytes.Compare(span.End, bounds.Largest.User) > 0
	return size
}

// deletedAt returns the sequence number of the range delete over key, or 0. It takes the deletes
// that end before key off the list, so keys must be given in ascending order.
func deletedAt(deletes *[]sst.RangeDelete, key []byte) uint64 {
	for len(*deletes) > 0 && bytes.Compare((*deletes)[0].End, key) <= 0 {
		*deletes = (*deletes)[1:]
	}
	if len(*deletes) == 0 || bytes.Compare((*deletes)[0].Start, key) > 0 {
		return 0
	}
	return (*deletes)[0].Seq
}
