package compactor

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash"
)

// TrailerSize is what Pebble adds to each key: its sequence number and kind.
const TrailerSize = 8

// Content is what a scan found.
type Content struct {
	// RawSize is the live keys and values, counted as Table.RawSize is.
	RawSize int64
	// Digest covers every key, value and range key, if it was asked for.
	Digest string
}

// Scan reads all content of db, to measure it and optionally to compute its digest.
//
// The digest is SHA-256 over these records in key order, each field after its
// length as eight big-endian bytes: 'p' key value for a point, and 'r' start end
// suffix value for each range key of a stretch.
func Scan(ctx context.Context, db Source, digest bool) (content Content, err error) {
	iter, err := db.NewIterator(true)
	if err != nil {
		return Content{}, err
	}
	defer func() { err = errors.Join(err, iter.Close()) }()

	var sum hash.Hash
	if digest {
		sum = sha256.New()
	}
	var prefix [8]byte
	add := func(kind byte, fields ...[]byte) {
		content.RawSize += TrailerSize
		for _, field := range fields {
			content.RawSize += int64(len(field))
		}
		if sum == nil {
			return
		}
		sum.Write(append(prefix[:0], kind))
		for _, field := range fields {
			sum.Write(binary.BigEndian.AppendUint64(prefix[:0], uint64(len(field))))
			sum.Write(field)
		}
	}
	for valid := iter.First(); valid; valid = iter.Next() {
		if err := ctx.Err(); err != nil {
			return Content{}, err
		}
		hasPoint, hasRange := iter.HasPointAndRange()
		if hasRange && iter.RangeKeyChanged() {
			start, end := iter.RangeBounds()
			iter.EachRangeKey(func(suffix, value []byte) { add('r', start, end, suffix, value) })
		}
		if hasPoint {
			value, err := iter.ValueAndErr()
			if err != nil {
				return Content{}, err
			}
			add('p', iter.Key(), value)
		}
	}
	if digest {
		content.Digest = fmt.Sprintf("sha256:%x", sum.Sum(nil))
	}
	return content, nil
}

// GarbageBeside returns how many bytes of the tables and of the unflushed logs the content
// does not need. It assumes that live and dead data compress equally well.
func (c Content) GarbageBeside(tables []Table, unflushed int64) int64 {
	var size, raw int64
	for _, t := range tables {
		if t.Entries > t.Tombstones { // tables of tombstones compress unlike data
			size = size + t.Size - t.SharedGarbage
			raw += t.RawSize
		}
	}
	// Only so much of the content can be in tables; the rest is in the log.
	inTables := min(c.RawSize, raw)
	live := c.RawSize - inTables
	if raw > 0 {
		live += int64(float64(size) * float64(inTables) / float64(raw))
	}
	return max(Size(tables)+unflushed-live, 0)
}

// EvidentGarbage estimates the garbage from the tables' properties. It misses overwritten
// versions and the keys under range deletes.
func EvidentGarbage(tables []Table) int64 {
	var garbage, dataSize, dataKeys, tombstones float64
	for _, t := range tables {
		if t.RawSize == 0 {
			continue
		}
		onDisk := float64(t.Size-t.SharedGarbage) / float64(t.RawSize)
		dead := min(t.TombstoneSize+t.PinnedSize, t.RawSize)
		garbage += float64(dead)*onDisk + float64(t.SharedGarbage)
		dataSize += float64(t.RawSize-dead) * onDisk
		dataKeys += float64(max(t.Entries-t.Tombstones-t.Pinned, 0))
		if t.Level != Bottom {
			tombstones += float64(t.Tombstones)
		}
	}
	if dataKeys > 0 {
		garbage += dataSize * min(tombstones/dataKeys, 1)
	}
	return int64(garbage)
}

// DeadTables returns the size of the tables in whose range no key is live. That finds the
// effect of range deletes without a full scan.
func DeadTables(ctx context.Context, db DB, tables []Table) (size int64, err error) {
	iter, err := db.NewIterator(true)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, iter.Close()) }()
	for _, t := range tables {
		if db.Compare(t.Start, t.End) == 0 {
			continue
		}
		iter.SetBounds(t.Start, t.End)
		if !iter.First() {
			size += t.Size
		}
		if err := errors.Join(ctx.Err(), iter.Error()); err != nil {
			return 0, err
		}
	}
	return size, nil
}
