package sst

import (
	"bytes"
	"errors"

	"github.com/cockroachdb/pebble/v2/bloom"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/sstable/block"
	"github.com/cockroachdb/pebble/v2/sstable/block/blockkind"
	"github.com/cockroachdb/pebble/v2/sstable/colblk"
)

// An owner can keep the default comparer's name and give it a Split function, which divides a key
// into a prefix and a suffix. No file records that function. This file finds its traces in a table.

// anyBloom reads every Bloom filter, since a filter says itself how many bits it has.
const anyBloom = bloom.FilterPolicy(1)

// These describe Pebble's default key schema.
const (
	bundleSize   = 16
	suffixColumn = 1
)

// watchSuffixes returns the default key schema, changed to set seen when it reads a block that has
// a key with a suffix.
func watchSuffixes(seen *bool) sstable.KeySchemas {
	schema := colblk.DefaultKeySchema(sstable.DefaultComparer, bundleSize)
	initSeeker := schema.InitKeySeekerMetadata
	schema.InitKeySeekerMetadata = func(meta *colblk.KeySeekerMetadata, decoder *colblk.DataBlockDecoder) {
		initSeeker(meta, decoder)
		if suffixes := decoder.BlockDecoder().RawBytes(suffixColumn); suffixes.Slices() > 0 {
			_, end := suffixes.Offsets(suffixes.Slices() - 1)
			start, _ := suffixes.Offsets(0)
			*seen = *seen || end > start
		}
	}
	return sstable.MakeKeySchemas(&schema)
}

// MetSuffixes reports whether a columnar block that has been read has a key with a suffix. A seek
// in such a block can pass over keys, so what was read may be incomplete.
func (t *Table) MetSuffixes() bool { return t.metSuffixes }

// ReliesOnSplit reads the whole table, and reports whether its filter or its rows were made with a
// Split function. The owner would miss keys in a table that holds the same and is made without it.
// Columnar blocks show that through MetSuffixes.
func (t *Table) ReliesOnSplit() (bool, error) {
	format, err := t.TableFormat()
	if err != nil {
		return false, err
	}
	layout, err := t.Layout()
	if err != nil {
		return false, err
	}
	if handle, found := layout.FilterByName("fullfilter." + anyBloom.Name()); found {
		return t.filterDeniesAKey(handle)
	}
	if format >= sstable.TableFormatPebblev3 && !format.BlockColumnar() {
		return t.rowsSharePrefixes()
	}
	return false, nil
}

// filterDeniesAKey reports whether the filter lacks a key, as it does if it holds only prefixes.
func (t *Table) filterDeniesAKey(handle block.Handle) (denies bool, err error) {
	filter, err := t.readBlock(handle, blockkind.Filter)
	if err != nil {
		return false, err
	}
	defer filter.Release()
	keys, err := t.Points()
	if err != nil {
		return false, err
	}
	for !denies && keys.Next() {
		denies = !anyBloom.MayContain(sstable.TableFilter, filter.BlockData(), keys.UserKey)
	}
	return denies, keys.Close()
}

// rowsSharePrefixes reports whether a row is marked as having the prefix of another key. Pebble
// shows that mark only by passing over the row on its way to the next prefix.
func (t *Table) rowsSharePrefixes() (share bool, err error) {
	keys, err := t.Points()
	if err != nil {
		return false, err
	}
	prefixes, err := t.Points()
	if err != nil {
		return false, errors.Join(err, keys.Close())
	}
	var successor []byte
	for valid := keys.Next() && prefixes.Next(); valid && !share; {
		successor = append(append(successor[:0], keys.UserKey...), 0)
		for valid && bytes.Compare(keys.UserKey, successor) < 0 {
			valid = keys.Next()
		}
		if valid {
			next := prefixes.iter.NextPrefix(successor)
			share = next == nil || !bytes.Equal(next.K.UserKey, keys.UserKey)
		}
	}
	if err := errors.Join(keys.Close(), prefixes.Close()); err != nil {
		return false, err
	}
	return share, nil
}
