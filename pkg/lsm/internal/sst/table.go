package sst

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/cockroachdb/pebble/v2/bloom"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/sstable/block"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tamp/tamp/internal/format/pebbledir"
	"github.com/tamp/tamp/pkg/lsm/internal/compactor"
)

// Table is an open table of a store that has the default comparer. It gives the keys as the
// MANIFEST describes them, which for a virtual or ingested table is not as the file has them.
type Table struct {
	tableFile
	Entry pebbledir.Table
}

// Path returns the path of the table file with the given number.
func Path(dir string, number uint64) string { return filepath.Join(dir, pebbledir.TableName(number)) }

// Open opens a table of the store in dir. It fails with fs.ErrNotExist if the owner has
// replaced the table.
func Open(dir string, entry pebbledir.Table) (*Table, error) {
	return OpenPath(Path(dir, entry.File), entry)
}

// OpenPath is Open for a file that is not in its store.
func OpenPath(path string, entry pebbledir.Table) (*Table, error) {
	f, err := vfs.Default.Open(path)
	if err != nil {
		return nil, err
	}
	readable, err := sstable.NewSimpleReadable(f)
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	anyBloom := bloom.FilterPolicy(1) // A filter says itself how many bits it has.
	file, err := newFile(readable, sstable.ReaderOptions{Filters: map[string]sstable.FilterPolicy{anyBloom.Name(): anyBloom}})
	if err != nil {
		return nil, err
	}
	return &Table{tableFile: file, Entry: entry}, nil
}

// Use opens a table, calls use, and closes it. It names the table in an error, and returns a
// panic of Pebble's as one.
func Use(dir string, entry pebbledir.Table, use func(*Table) error) error {
	t, err := Open(dir, entry)
	if err == nil {
		err = errors.Join(compactor.CatchPanic(func() error { return use(t) }), t.Close())
	}
	if err != nil {
		return fmt.Errorf("table %06d: %w", entry.File, err)
	}
	return nil
}

// Outline describes a table as far as its entry in the MANIFEST does.
func Outline(dir string, entry pebbledir.Table) compactor.Table {
	bounds := entry.Bounds()
	return compactor.Table{
		ID: entry.Number, File: entry.File, Level: entry.Level, Size: int64(entry.Size),
		Span:        compactor.Span{Start: bounds.Smallest.User, End: bounds.Largest.User},
		EndExcluded: bounds.Largest.Excluded(),
		OldestSeq:   entry.OldestSeq, NewestSeq: entry.NewestSeq,
		Open: func() (compactor.TableFile, error) { return Open(dir, entry) },
	}
}

// Properties reads the table's properties.
func (t *Table) Properties() (sstable.Properties, error) {
	return t.ReadPropertiesBlock(context.Background(), nil)
}

// fixedSeq is the sequence number that the MANIFEST gives to all keys, or 0 if each has its own.
func (t *Table) fixedSeq() block.SyntheticSeqNum {
	if t.Entry.OldestSeq != t.Entry.NewestSeq {
		return block.NoSyntheticSeqNum
	}
	return block.SyntheticSeqNum(t.Entry.OldestSeq)
}

// RangeDelete deletes the keys from Start up to End, which it excludes, that are older than Seq.
type RangeDelete struct {
	Start, End []byte
	Seq        uint64
}

// RangeDeletes lists the table's range deletes in key order. They do not overlap, because
// each stretch of keys has only its newest.
func (t *Table) RangeDeletes() (deletes []RangeDelete, err error) {
	bounds := t.Entry.Points
	if bounds == nil {
		return nil, nil
	}
	err = t.EachRangeDeleteSpan(func(span sstable.Span) error {
		clipped := RangeDelete{Start: bytes.Clone(span.Start), End: bytes.Clone(span.End), Seq: uint64(span.LargestSeqNum())}
		if bytes.Compare(clipped.Start, bounds.Smallest.User) < 0 {
			clipped.Start = bounds.Smallest.User
		}
		if bytes.Compare(clipped.End, bounds.Largest.User) > 0 {
			clipped.End = bounds.Largest.User
		}
		if bytes.Compare(clipped.Start, clipped.End) < 0 {
			deletes = append(deletes, clipped)
		}
		return nil
	})
	return deletes, err
}

// EachRangeDeleteSpan visits the range deletes as the file has them, even beyond the table's bounds.
func (t *Table) EachRangeDeleteSpan(visit func(sstable.Span) error) error {
	iter, err := t.NewRawRangeDelIter(context.Background(), sstable.FragmentIterTransforms{SyntheticSeqNum: t.fixedSeq()}, sstable.NoReadEnv)
	if iter == nil || err != nil {
		return err
	}
	return eachSpan(iter, visit)
}

// EachRangeKeySpan visits the range keys as the file has them, even beyond the table's bounds.
func (t *Table) EachRangeKeySpan(visit func(sstable.Span) error) error {
	iter, err := t.NewRawRangeKeyIter(context.Background(), sstable.FragmentIterTransforms{SyntheticSeqNum: t.fixedSeq()}, sstable.NoReadEnv)
	if iter == nil || err != nil {
		return err
	}
	return eachSpan(iter, visit)
}

// spanIterator is the part of Pebble's iterator over ranges that tamp uses.
type spanIterator interface {
	First() (*sstable.Span, error)
	Next() (*sstable.Span, error)
	Close()
}

// eachSpan visits the iterator's spans, each of which is valid only during its call, and closes it.
func eachSpan(iter spanIterator, visit func(sstable.Span) error) error {
	defer iter.Close()
	span, err := iter.First()
	for ; span != nil; span, err = iter.Next() {
		if err := visit(*span); err != nil {
			return err
		}
	}
	return err
}

// FilterDenies reports whether the table's filter denies one of its first n keys.
func (t *Table) FilterDenies(n int) (denies bool, err error) {
	keys, err := t.Points()
	if err != nil {
		return false, err
	}
	probe, err := t.Points()
	if err != nil {
		return false, errors.Join(err, keys.Close())
	}
	for ; n > 0 && !denies && keys.Next(); n-- {
		denies = probe.iter.SeekPrefixGE(keys.UserKey, keys.UserKey, 0) == nil
	}
	if err := errors.Join(keys.Close(), probe.Close()); err != nil {
		return false, err
	}
	return denies, nil
}
