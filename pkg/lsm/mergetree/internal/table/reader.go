package table

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"

	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/sstable/block"

	"github.com/tamp/tamp/pkg/lsm/mergetree/internal/levels"
	"github.com/tamp/tamp/pkg/lsm/mergetree/internal/merge"
	"github.com/tamp/tamp/pkg/row"
)

// Reader reads one file. The record and position are valid until it moves.
type Reader struct {
	Record merge.Record
	// Position is known only in a numbered file.
	Position uint32

	table               *Table
	iter                sstable.Iterator
	buffers             *block.BufferPool
	numbered, changelog bool
}

// Open prepares the reader for a file. A bulk reader reads it once, with First and Next,
// and does not fill the block cache.
func (r *Reader) Open(t *Table, f *levels.File, bulk bool) error {
	reader, err := t.open()
	if err != nil {
		return err
	}
	// The row format's footer has no checksum, and as another format its values would read differently.
	if format, err := reader.TableFormat(); err != nil || format != formatOf(f.Layout) {
		return t.damaged(fmt.Errorf("its footer names the format %s", format))
	}
	*r = Reader{table: t, numbered: f.Numbered, changelog: isChangelog(f)}
	r.Record.Level = f.Level
	values := sstable.MakeTrivialReaderProvider(reader)
	if bulk {
		r.buffers = new(block.BufferPool)
		r.buffers.Init(4)
		r.iter, err = reader.NewCompactionIter(sstable.NoTransforms, sstable.ReadEnv{Block: block.ReadEnv{BufferPool: r.buffers}}, values, sstable.AssertNoBlobHandles)
		if err != nil {
			r.buffers.Release()
		}
	} else {
		r.iter, err = reader.NewPointIter(context.Background(), sstable.IterOptions{
			FilterBlockSizeLimit: t.dir.filterLimit, ReaderProvider: values, BlobContext: sstable.AssertNoBlobHandles,
		})
	}
	return t.wrapError(err)
}

func isChangelog(f *levels.File) bool { return strings.HasSuffix(f.Name, ".changelog.sst") }

// Nearest returns a key for First that skips towards the row at position, and the position
// at which First then arrives. Only a changelog file can skip; others start at row 0.
func Nearest(f *levels.File, position uint32) (key []byte, at uint32) {
	if !isChangelog(f) || position == 0 {
		return nil, 0
	}
	return binary.BigEndian.AppendUint32(nil, position), position
}

// IsOpen is true between Open and Close.
func (r *Reader) IsOpen() bool { return r.iter != nil }

// Close may be called on a reader that is not open.
func (r *Reader) Close() error {
	if r.iter == nil {
		return nil
	}
	err := r.iter.Close()
	r.iter = nil
	if r.buffers != nil {
		r.buffers.Release()
	}
	return r.table.wrapError(err)
}

// First moves to the first record whose key is not below from.
func (r *Reader) First(from []byte) (bool, error) {
	if len(from) == 0 {
		if kv := r.iter.First(); kv != nil {
			return r.load(kv.K, kv.InPlaceValue())
		}
	} else if kv := r.iter.SeekGE(from, 0); kv != nil {
		return r.load(kv.K, kv.InPlaceValue())
	}
	return false, r.table.wrapError(r.iter.Error())
}

// Next moves on, and is false at the end.
func (r *Reader) Next() (bool, error) {
	if kv := r.iter.Next(); kv != nil {
		return r.load(kv.K, kv.InPlaceValue())
	}
	return false, r.table.wrapError(r.iter.Error())
}

// Find moves to the record of key, if there is one. It asks the filter first.
func (r *Reader) Find(key []byte) (bool, error) {
	if kv := r.iter.SeekPrefixGE(key, key, 0); kv != nil && bytes.Equal(kv.K.UserKey, key) {
		return r.load(kv.K, kv.InPlaceValue())
	}
	return false, r.table.wrapError(r.iter.Error())
}

// load decodes an sstable entry into Record and Position.
func (r *Reader) load(key sstable.InternalKey, value []byte) (bool, error) {
	if r.changelog && len(key.UserKey) < positionSize || r.numbered && len(value) < positionSize {
		return false, r.table.damaged(errors.New("it is not the one that its snapshot describes"))
	}
	if r.changelog {
		key.UserKey = key.UserKey[positionSize:]
	} else if r.numbered {
		r.Position = binary.BigEndian.Uint32(value)
		value = value[positionSize:]
	}
	tag := uint64(key.SeqNum())
	r.Record.Kind = row.Kind(tag & 3)
	r.Record.Key = key.UserKey
	r.Record.Value = value
	r.Record.Sequence = tag >> 2
	return true, nil
}
