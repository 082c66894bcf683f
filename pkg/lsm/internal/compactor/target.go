package compactor

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"math"

	"github.com/tamp/tamp/internal/format/pebbledir"
	"github.com/tamp/tamp/pkg/store"
)

// FlatIndexSize is an index block size so large that Pebble never partitions an index.
const FlatIndexSize = math.MaxInt32

// CustomFilter is the value of LevelLayout.BloomBits for a filter whose size tamp cannot
// check.
const CustomFilter = -2

// LevelLayout describes how a database writes the tables of one level.
type LevelLayout struct {
	Compression store.Compression
	// BloomBits is bits per key, store.NoBloom or CustomFilter.
	BloomBits                 int
	BlockSize, IndexBlockSize int
	// FullBlock is the least size at which Pebble ends a block, and Oversize how
	// far it goes past BlockSize to fill an allocator's size class.
	FullBlock, Oversize int
}

// index returns the kind of index that the level's large tables get.
func (l LevelLayout) index() store.Index {
	if l.IndexBlockSize >= FlatIndexSize/2 {
		return store.FlatIndex
	}
	return store.PartitionedIndex
}

// Target is the layout that a migration produces, which is the one in the database's
// options.
type Target struct {
	shape Shape
	// fits remembers the tables that have been read.
	fits map[tableOnLevel]bool
}

// tableOnLevel identifies a table together with its level. A table keeps its ID when it
// moves down, where another layout may apply.
type tableOnLevel struct {
	id    uint64
	level int
}

// ErrNoMinLZ refuses a migration to MinLZ in a table format that cannot hold it. No
// rewrite would ever match such a target.
var ErrNoMinLZ = store.Errorf(store.CodeUnsupported, "the store's table format cannot hold minlz, and Pebble would "+
	"write snappy instead; choose zstd or snappy, or have the owner raise the format")

// NewTarget returns the target of a migration. It fails unless a database of this shape
// writes the wanted layout on every level.
func NewTarget(shape Shape, want store.Layout) (*Target, error) {
	if want.Compression == store.MinLZ && !shape.MinLZ {
		return nil, ErrNoMinLZ
	}
	for level, have := range shape.Layouts {
		got := store.Layout{Compression: have.Compression, BloomBits: have.BloomBits, BlockSize: have.BlockSize, Index: have.index()}
		if differs(want.Compression, got.Compression) || differs(want.BloomBits, got.BloomBits) ||
			differs(want.BlockSize, got.BlockSize) || differs(want.Index, got.Index) {
			want.PageSize = 0
			return nil, store.Errorf(store.CodeDrift, "configuration drift: the operation's layout is %s, but the open store writes "+
				"level %d with %s; restart its owner with matching options, or change the cluster's layout", want, level, got)
		}
	}
	return &Target{shape: shape, fits: map[tableOnLevel]bool{}}, nil
}

// differs reports whether want is set and have is something else.
func differs[T comparable](want, have T) bool { return want != *new(T) && want != have }

// Mismatched lists the tables whose layout differs from the target for their level.
func (t *Target) Mismatched(ctx context.Context, tables []Table) (mismatched []Table, err error) {
	for _, table := range tables {
		key := tableOnLevel{table.ID, table.Level}
		fits, known := t.fits[key]
		if !known {
			fits, err = t.matches(table)
			if errors.Is(err, fs.ErrNotExist) {
				continue // an automatic compaction has replaced it
			}
			if err := errors.Join(err, ctx.Err()); err != nil {
				return nil, fmt.Errorf("read the layout of table %06d: %w", table.File, err)
			}
			t.fits[key] = fits
		}
		if !fits {
			mismatched = append(mismatched, table)
		}
	}
	return mismatched, nil
}

// matches reports whether a table has the target layout of its level.
func (t *Target) matches(table Table) (bool, error) {
	want := t.shape.Layouts[table.Level]
	switch {
	case table.virtual(): // it shows too few properties, and is best made real
		return false, nil
	case table.Compression != want.Compression:
		return false, nil
	case table.Entries == 0: // no filter, and no data block to speak of
		return true, nil
	case !t.filterFits(table, want) || !indexFits(table, want):
		return false, nil
	}
	return blocksFit(table, want)
}

// filterFits reports whether the table's filter, or its lack of one, is what want would
// produce.
func (t *Target) filterFits(table Table, want LevelLayout) bool {
	if (table.FilterSize > 0) != (want.BloomBits != store.NoBloom) {
		return false
	}
	if want.BloomBits < 0 {
		return true
	}
	// Keys that share a prefix share an entry, so such a filter may be any smaller.
	bits := bloomBitsOf(table, want.BloomBits)
	return bits == want.BloomBits || bits < want.BloomBits && !t.shape.WholeKeys
}

// indexFits reports whether the table's index is what want would produce. A small index
// may be flat under any options, because Pebble partitions only one that outgrows its
// block.
func indexFits(table Table, want LevelLayout) bool {
	if want.index() == store.FlatIndex {
		return !table.Partitioned
	}
	const fewBlocks = 8 // whose long keys alone could fill an index block
	return table.Partitioned || table.DataBlocks < fewBlocks || table.IndexSize <= 2*int64(want.IndexBlockSize)+2*table.IndexSize/table.DataBlocks
}

// blocksFit reports whether the table was written with the wanted block size. No table
// records that, so it measures the first block. Pebble ends a block once it is nearly
// full, so only a block's last entry can take it over the size, and only a table's last
// block can fall short.
func blocksFit(table Table, want LevelLayout) (fits bool, err error) {
	const slack = 128 // for headers and restart points
	file, err := table.Open()
	if err != nil {
		return false, err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	blocks, err := file.Blocks()
	if err != nil || len(blocks) == 0 {
		return true, err
	}
	size, err := uncompressedSize(file, blocks[0])
	switch limit := want.BlockSize + want.Oversize + slack; {
	case err != nil:
		return false, err
	case size <= limit:
		return len(blocks) == 1 || size+slack >= want.FullBlock, nil
	default:
		// Reading on past the block only finds a larger entry, and so errs to "fits".
		largest := 0
		read := 0
		err := file.EachPoint(func(w pebbledir.Write) bool {
			largest = max(largest, len(w.Key)+TrailerSize+w.ValueLen)
			read = read + 1 + w.ValueLen
			return read < 3*size
		})
		return size <= limit+largest, err
	}
}

// uncompressedSize returns a block's size before compression, which every algorithm stores
// at the start of the block.
func uncompressedSize(file TableFile, block Block) (int, error) {
	const uncompressed, minLZ = 0, 8 // in the block's trailer
	var algorithm [1]byte
	head := make([]byte, min(block.Length, 1+binary.MaxVarintLen32))
	if err := errors.Join(file.ReadAt(algorithm[:], block.Offset+block.Length), file.ReadAt(head, block.Offset)); err != nil {
		return 0, err
	}
	if algorithm[0] == uncompressed {
		return int(block.Length), nil
	}
	if algorithm[0] == minLZ && len(head) > 1 && head[0] == 0 {
		head = head[1:]
	}
	size, _ := binary.Uvarint(head)
	return int(size), nil
}
