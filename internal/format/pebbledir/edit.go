package pebbledir

import (
	"bytes"
	"encoding/binary"

	"github.com/tamp/tamp/pkg/store"
)

// These are the tags of the fields of a version edit, which is one record of a MANIFEST.
const (
	tagComparer       = 1
	tagOldestLog      = 2
	tagNextFile       = 3
	tagLastSequence   = 4
	tagDeletedTable   = 6
	tagPreviousLog    = 9
	tagPlainTable     = 100
	tagTable          = 103 // It has optional fields.
	tagRangeKeyTable  = 104 // It has optional fields and range keys.
	tagNewBacking     = 105
	tagDeletedBacking = 106
	tagNewBlob        = 107
	tagDeletedBlob    = 108
)

// These are the tags of a table's optional fields.
const (
	fieldEnd             = 1
	fieldNeedsCompaction = 2
	fieldCreated         = 6
	fieldVirtual         = 66
	fieldPrefix          = 67
	fieldSuffix          = 68
	fieldBlobReferences  = 69
)

// hasPoints is the bit of a tagRangeKeyTable's marker which says that it has point keys too.
const hasPoints = 1

// trailerSize is the length of the trailer that follows each key.
const trailerSize = 8

// editReader reads the fields of one version edit. After its first error it returns zeros.
type editReader struct {
	rest []byte
	err  error
}

func (r *editReader) fail(err error) {
	if r.err == nil {
		r.err = err
	}
	r.rest = nil
}

func (r *editReader) malformed() { r.fail(damaged("its MANIFEST has a malformed record")) }

func (r *editReader) unknown(tag uint64) {
	r.fail(store.Errorf(store.CodeUnsupported, "its MANIFEST has a field, with the tag %d, that tamp does not know; upgrade tamp", tag))
}

func (r *editReader) number() uint64 {
	value, n := binary.Uvarint(r.rest)
	if n <= 0 {
		r.malformed()
		return 0
	}
	r.rest = r.rest[n:]
	return value
}

func (r *editReader) bytes() []byte {
	length := r.number()
	if length > uint64(len(r.rest)) {
		r.malformed()
		return nil
	}
	field := r.rest[:length:length]
	r.rest = r.rest[length:]
	return field
}

func (r *editReader) key() Key {
	field := r.bytes()
	end := len(field) - trailerSize
	if end < 0 {
		r.malformed()
		return Key{}
	}
	return Key{User: field[:end:end], Trailer: binary.LittleEndian.Uint64(field[end:])}
}

func (r *editReader) bounds() *Bounds { return &Bounds{Smallest: r.key(), Largest: r.key()} }

// apply changes the version as one edit says. Deletions count before additions, because an
// edit that moves a table or rewrites a blob file has both.
func (v *Version) apply(edit []byte) error {
	r := editReader{rest: edit}
	var tables []Table
	blobs := map[uint64]Blob{}
	for len(r.rest) > 0 {
		switch tag := r.number(); tag {
		case tagComparer:
			v.Comparer = string(r.bytes())
		case tagOldestLog:
			v.OldestLog = r.number()
		case tagNextFile:
			v.NextFile = r.number()
		case tagLastSequence:
			v.LastSequence = r.number()
		case tagPreviousLog:
			r.number()
		case tagDeletedTable:
			r.number() // This is its level.
			delete(v.Tables, r.number())
		case tagPlainTable, tagTable, tagRangeKeyTable:
			tables = append(tables, r.ownTable(tag))
		case tagNewBacking:
			file := r.number()
			v.Backings[file] = r.number()
		case tagDeletedBacking:
			delete(v.Backings, r.number())
		case tagNewBlob:
			id := r.number()
			blobs[id] = Blob{File: r.number(), Size: r.number(), ValueSize: r.number(), Created: r.number()}
		case tagDeletedBlob:
			delete(v.Blobs, r.number())
			r.number() // This is its file.
		default:
			r.unknown(tag)
		}
	}
	for _, t := range tables {
		v.Tables[t.Number] = t
	}
	for id, blob := range blobs {
		v.Blobs[id] = blob
	}
	return r.err
}

// ownTable reads a table's entry into memory of its own, so that it does not keep the
// whole edit alive.
func (r *editReader) ownTable(tag uint64) Table {
	level := r.number()
	start := r.rest
	r.table(tag)
	if level >= Levels || r.err != nil {
		r.malformed()
		return Table{}
	}
	encoded := bytes.Clone(start[:len(start)-len(r.rest)])
	t := (&editReader{rest: encoded}).table(tag)
	t.Level = int(level)
	t.tag = tag
	t.encoded = encoded
	return t
}

// table reads a table's entry from its number on.
func (r *editReader) table(tag uint64) Table {
	t := Table{Number: r.number(), Size: r.number()}
	t.File = t.Number
	// The marker is one byte below 128, and so reads as a number.
	if tag != tagRangeKeyTable || r.number()&hasPoints != 0 {
		t.Points = r.bounds()
	}
	if tag == tagRangeKeyTable {
		t.RangeKeys = r.bounds()
	}
	t.OldestSeq = r.number()
	t.NewestSeq = r.number()
	for tag != tagPlainTable && r.err == nil {
		switch field := r.number(); field {
		case fieldEnd:
			return t
		case fieldNeedsCompaction:
			t.NeedsCompaction = bytes.Equal(r.bytes(), []byte{1})
		case fieldCreated:
			t.Created, _ = binary.Uvarint(r.bytes())
		case fieldVirtual:
			t.File = r.number()
		case fieldPrefix, fieldSuffix:
			r.bytes()
			t.Transformed = true
		case fieldBlobReferences:
			r.number() // This is their depth.
			for n := r.number(); n > 0 && r.err == nil; n-- {
				t.BlobReferences = append(t.BlobReferences, BlobReference{Blob: r.number(), ValueSize: r.number()})
			}
		default:
			r.unknown(field)
		}
	}
	return t
}
