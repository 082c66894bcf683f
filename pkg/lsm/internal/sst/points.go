package sst

import (
	"bytes"
	"errors"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/sstable/blob"

	"github.com/tamp/tamp/internal/format/pebbledir"
)

// stepsBeforeSeek is how many keys Advance passes one by one before it seeks. A seek costs
// about as much as that.
const stepsBeforeSeek = 8

// Points is a cursor over a table's point keys. Of several versions of a key, the newest
// comes first. Its fields describe the current key, and are valid until it moves.
type Points struct {
	sstable.InternalKey
	// ValueLen is the length of the value, also of one that is kept in a blob file.
	ValueLen int

	iter           sstable.Iterator
	value          pebble.LazyValue
	bounds         *pebbledir.Bounds
	started, valid bool
	// blobLen is the length of the last value that was met in a blob file.
	blobLen int
}

// Points returns a cursor before the table's first key. The caller must close it.
func (t *Table) Points() (*Points, error) {
	p := &Points{bounds: t.Entry.Points}
	blobs := sstable.DebugHandlesBlobContext
	blobs.BlobHandleFn = recordLength(blobs.BlobHandleFn, &p.blobLen)
	var err error
	p.iter, err = t.NewIter(sstable.IterTransforms{SyntheticSeqNum: t.fixedSeq()}, nil, nil, blobs)
	return p, err
}

// recordLength returns a handler for values in blob files that stores their length and gives
// an empty value. Its first argument only lends it Pebble's type of a value, which is private.
func recordLength[V any](_ func(blob.InlineHandlePreface, []byte) V, length *int) func(blob.InlineHandlePreface, []byte) V {
	return func(preface blob.InlineHandlePreface, _ []byte) (empty V) {
		*length = int(preface.ValueLen)
		return empty
	}
}

// SeekGE moves to the first key that is not before key, and reports whether there is one.
func (p *Points) SeekGE(key []byte) bool {
	p.started = true
	p.valid = false
	p.blobLen = 0
	if p.bounds == nil {
		return false
	}
	if bytes.Compare(key, p.bounds.Smallest.User) < 0 {
		key = p.bounds.Smallest.User
	}
	if kv := p.iter.SeekGE(key, 0); kv != nil {
		p.arrive(kv.K, kv.V.LazyValue())
	}
	return p.valid
}

// Next moves to the next key, and reports whether there is one.
func (p *Points) Next() bool {
	if !p.started {
		return p.SeekGE(nil)
	}
	if !p.valid {
		return false
	}
	p.valid = false
	p.blobLen = 0
	if kv := p.iter.Next(); kv != nil {
		p.arrive(kv.K, kv.V.LazyValue())
	}
	return p.valid
}

func (p *Points) arrive(key sstable.InternalKey, value pebble.LazyValue) {
	p.InternalKey = key
	p.value = value
	p.ValueLen = value.Len() + p.blobLen
	p.valid = !p.bounds.EndsBefore(key.UserKey)
}

// Advance is SeekGE for keys that are given in ascending order. It never moves back.
func (p *Points) Advance(key []byte) bool {
	for steps := 0; p.started && steps < stepsBeforeSeek; steps++ {
		if !p.valid || bytes.Compare(p.UserKey, key) >= 0 {
			return p.valid
		}
		p.Next()
	}
	return p.SeekGE(key)
}

// NewestReplacing returns the sequence number of the newest version of key that replaces
// older ones, which is any but a merge. Keys must be given in ascending order.
func (p *Points) NewestReplacing(key []byte) (seq uint64, found bool) {
	for valid := p.Advance(key); valid && bytes.Equal(p.UserKey, key); valid = p.Next() {
		if p.Kind() != sstable.InternalKeyKindMerge {
			return uint64(p.SeqNum()), true
		}
	}
	return 0, false
}

// Tombstone reports whether the current key deletes older versions, and has no value.
func (p *Points) Tombstone() bool { return pebbledir.IsTombstone(uint8(p.Kind())) }

// Value returns the current value. It fails for one that is kept in a blob file.
func (p *Points) Value() ([]byte, error) {
	if p.blobLen > 0 {
		return nil, errors.New("the value is in a blob file")
	}
	value, _, err := p.value.Value(nil)
	return value, err
}

// Size is the uncompressed size of the current key and value.
func (p *Points) Size() int { return p.InternalKey.Size() + p.ValueLen }

// Close ends the cursor, and returns the error that has stopped it, if one has.
func (p *Points) Close() error { return errors.Join(p.iter.Error(), p.iter.Close()) }
