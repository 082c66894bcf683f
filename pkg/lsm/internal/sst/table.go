package sst

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/sstable/block"
	"github.com/cockroachdb/pebble/v2/sstable/block/blockkind"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tamp/tamp/internal/format/pebbledir"
	"github.com/tamp/tamp/pkg/lsm/internal/compactor"
)

// Table is an open table of a store that has the default comparer. It gives the keys as the
// MANIFEST describes them, which for a virtual or ingested table is not as the file has them.
type Table struct {
	tableFile
	Entry       pebbledir.Table
	metSuffixes bool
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
	t := &Table{Entry: entry}
	t.tableFile, err = newFile(readable, sstable.ReaderOptions{KeySchemas: watchSuffixes(&t.metSuffixes)})
	if err != nil {
		return nil, err
	}
	return t, nil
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

// readBlock reads a block that needs no decoding. The caller must release it.
func (t *Table) readBlock(handle block.Handle, kind blockkind.Kind) (block.BufferHandle, error) {
	noMetadata := func(*block.Metadata, []byte) error { return nil }
	return t.BlockReader().Read(context.Background(), block.NoReadEnv, nil, handle, kind, noMetadata)
}
