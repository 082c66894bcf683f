package pebbledir

import (
	"encoding/binary"
	"maps"
	"slices"
)

// These bits of a tagRangeKeyTable's marker say which of the table's bounds are point keys.
const (
	smallestIsPoint = 2
	largestIsPoint  = 4
)

// middleChunk is the type of a chunk that neither starts nor ends its record.
const middleChunk = 3

// Replacement returns the entry for a new file that takes the place of the table t. It keeps
// t's level and mark, and its sequence bounds, by which level 0 is ordered.
func (t Table) Replacement(number, size uint64, points, rangeKeys *Bounds) Table {
	r := Table{
		Level: t.Level, Number: number, File: number, Size: size, Points: points, RangeKeys: rangeKeys,
		OldestSeq: t.OldestSeq, NewestSeq: t.NewestSeq, Created: t.Created, NeedsCompaction: t.NeedsCompaction,
		tag: tagTable,
	}
	if rangeKeys != nil {
		r.tag = tagRangeKeyTable
	}
	r.encoded = r.encode()
	return r
}

// encode returns the entry of a table, from its number on, without the fields of a virtual
// table and of blob files.
func (t Table) encode() []byte {
	b := appendNumbers(nil, t.Number, t.Size)
	if t.RangeKeys != nil {
		b = append(b, t.boundsMarker())
	}
	for _, bounds := range []*Bounds{t.Points, t.RangeKeys} {
		if bounds != nil {
			b = appendKey(appendKey(b, bounds.Smallest), bounds.Largest)
		}
	}
	b = appendNumbers(b, t.OldestSeq, t.NewestSeq)
	// Pebble always writes a time of creation when it has one. With none, its own encoding of a
	// table with range keys could not be read back.
	b = appendField(appendNumbers(b, fieldCreated), appendNumbers(nil, max(t.Created, 1)))
	if t.NeedsCompaction {
		b = appendField(appendNumbers(b, fieldNeedsCompaction), []byte{1})
	}
	return appendNumbers(b, fieldEnd)
}

func (t Table) boundsMarker() (marker byte) {
	if t.Points == nil {
		return 0
	}
	marker = hasPoints
	if t.Points.Smallest.Compare(t.RangeKeys.Smallest) <= 0 {
		marker |= smallestIsPoint
	}
	if t.Points.Largest.Compare(t.RangeKeys.Largest) >= 0 {
		marker |= largestIsPoint
	}
	return marker
}

// Manifest returns a MANIFEST file that holds the version as its one record. The entries of
// tables that were read from a MANIFEST keep their bytes.
func (v Version) Manifest() []byte {
	edit := appendField(appendNumbers(nil, tagComparer), []byte(v.Comparer))
	if v.OldestLog != 0 {
		edit = appendNumbers(edit, tagOldestLog, v.OldestLog)
	}
	edit = appendNumbers(edit, tagNextFile, v.NextFile)
	for _, file := range slices.Sorted(maps.Keys(v.Backings)) {
		edit = appendNumbers(edit, tagNewBacking, file, v.Backings[file])
	}
	edit = appendNumbers(edit, tagLastSequence, v.LastSequence)
	for _, t := range v.SortedTables() {
		edit = append(appendNumbers(edit, t.tag, uint64(t.Level)), t.encoded...)
	}
	for _, id := range slices.Sorted(maps.Keys(v.Blobs)) {
		blob := v.Blobs[id]
		edit = appendNumbers(edit, tagNewBlob, id, blob.File, blob.Size, blob.ValueSize, blob.Created)
	}
	return frame(edit)
}

// frame cuts a record into the chunks of a file that starts with it. Each fills one block.
func frame(record []byte) (file []byte) {
	const payload = blockSize - headerSize
	for offset := 0; offset < len(record); offset += payload {
		end := min(offset+payload, len(record))
		kind := byte(middleChunk)
		switch {
		case offset == 0 && end == len(record):
			kind = fullChunk
		case offset == 0:
			kind = firstChunk
		case end == len(record):
			kind = lastChunk
		}
		checked := append([]byte{kind}, record[offset:end]...)
		file = binary.LittleEndian.AppendUint32(file, Checksum(checked))
		file = binary.LittleEndian.AppendUint16(file, uint16(end-offset))
		file = append(file, checked...)
	}
	return file
}

func appendNumbers(b []byte, numbers ...uint64) []byte {
	for _, n := range numbers {
		b = binary.AppendUvarint(b, n)
	}
	return b
}

func appendField(b, field []byte) []byte {
	return append(appendNumbers(b, uint64(len(field))), field...)
}

func appendKey(b []byte, key Key) []byte {
	b = append(appendNumbers(b, uint64(len(key.User)+trailerSize)), key.User...)
	return binary.LittleEndian.AppendUint64(b, key.Trailer)
}
