package sst

import (
	"bytes"
	"cmp"
	"errors"
	"sort"

	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/sstable/block"
	"github.com/cockroachdb/pebble/v2/sstable/block/blockkind"
	"github.com/cockroachdb/pebble/v2/sstable/colblk"
	"github.com/cockroachdb/pebble/v2/sstable/rowblk"
)

// Block is one entry of an index. The block holds the keys after After, up to and including Last.
type Block struct {
	block.Handle
	// After is nil for a table's first block.
	After, Last []byte
}

// End is the offset at which the next block starts.
func (b Block) End() uint64 { return b.Offset + b.Length + block.TrailerLen }

// Index finds a table's data blocks. It reads only the partitions that it needs, where
// Pebble's own Layout reads all, and gives no keys.
type Index struct {
	table    *Table
	columnar bool
	// top lists the partitions, and partitions holds those that have been read.
	top        []Block
	partitions [][]Block
}

// Index reads the top of the table's index.
func (t *Table) Index() (*Index, error) {
	format, err := t.TableFormat()
	if err != nil {
		return nil, err
	}
	footer := make([]byte, format.FooterSize())
	if err := t.ReadAt(footer, t.file.Size()-int64(len(footer))); err != nil {
		return nil, err
	}
	if format != sstable.TableFormatLevelDB {
		footer = footer[1:] // This byte names the kind of checksum.
	}
	_, metaindexLength := block.DecodeHandle(footer)
	handle, _ := block.DecodeHandle(footer[metaindexLength:])
	x := &Index{table: t, columnar: format.BlockColumnar(), top: []Block{{Handle: handle}}}
	if t.Attributes.Has(sstable.AttributeTwoLevelIndex) {
		x.top, err = x.read(x.top[0])
	}
	x.partitions = make([][]Block, len(x.top))
	return x, err
}

// read returns the entries of one index block.
func (x *Index) read(from Block) (blocks []Block, err error) {
	buffer, err := x.table.readBlock(from.Handle, blockkind.Index)
	if err != nil {
		return nil, err
	}
	defer buffer.Release()
	var iter block.IndexBlockIterator = new(rowblk.IndexIter)
	if x.columnar {
		iter = new(colblk.IndexIter)
	}
	if err := iter.Init(x.table.Comparer, buffer.BlockData(), sstable.NoTransforms); err != nil {
		return nil, err
	}
	after := from.After
	for valid := iter.First(); valid; valid = iter.Next() {
		handle, err := iter.BlockHandleWithProperties()
		if err != nil {
			return nil, err
		}
		last := append([]byte{}, iter.Separator()...)
		blocks = append(blocks, Block{Handle: handle.Handle, After: after, Last: last})
		after = last
	}
	return blocks, nil
}

// ErrNoBlocks says that a table has no data block.
var ErrNoBlocks = errors.New("the table has no data block")

// search returns the first data block that has reached its goal, or the last block if none has.
func (x *Index) search(reached func(Block) bool) (found Block, err error) {
	partition := func(i int) []Block {
		if x.partitions[i] == nil && err == nil {
			x.partitions[i], err = x.read(x.top[i])
		}
		return x.partitions[i]
	}
	if len(x.top) == 0 {
		return Block{}, ErrNoBlocks
	}
	blocks := partition(sort.Search(len(x.top)-1, func(i int) bool {
		blocks := partition(i)
		return len(blocks) > 0 && reached(blocks[len(blocks)-1])
	}))
	if err != nil || len(blocks) == 0 {
		return Block{}, cmp.Or(err, ErrNoBlocks)
	}
	return blocks[sort.Search(len(blocks)-1, func(i int) bool { return reached(blocks[i]) })], nil
}

// At returns the data block that holds the byte at offset.
func (x *Index) At(offset uint64) (Block, error) {
	return x.search(func(b Block) bool { return b.End() > offset })
}

// For returns the first data block that may hold key.
func (x *Index) For(key []byte) (Block, error) {
	return x.search(func(b Block) bool { return bytes.Compare(b.Last, key) >= 0 })
}
