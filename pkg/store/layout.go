package store

import (
	"fmt"
	"math/bits"
	"strings"

	"github.com/dustin/go-humanize"
)

// Compression is a block compression algorithm.
type Compression string

// The algorithms that a layout can ask for.
const (
	NoCompression Compression = "none"
	Snappy        Compression = "snappy"
	Zstd          Compression = "zstd"
	MinLZ         Compression = "minlz"
)

// Index is the shape of a table's index.
type Index string

// The index shapes.
const (
	FlatIndex        Index = "flat"
	PartitionedIndex Index = "partitioned"
)

// NoBloom as Layout.BloomBits means tables without a filter.
const NoBloom = -1

// The limits of a layout.
const (
	MaxBloomBits = 64
	MinBlockSize = 256
	MaxBlockSize = 16 << 20
	MinPageSize  = 1 << 10
	MaxPageSize  = 1 << 20
)

// Layout is how a store arranges its bytes. A zero field is unset. An engine
// ignores the fields of other engines: PageSize is bbolt's, and the rest
// describe tables.
type Layout struct {
	Compression Compression `json:"compression,omitempty"`
	BloomBits   int         `json:"bloom_bits,omitempty"`
	BlockSize   int         `json:"block_size,omitempty"`
	Index       Index       `json:"index,omitempty"`
	PageSize    int         `json:"page_size,omitempty"`
}

// Validate reports the first field that no store could take.
func (l Layout) Validate() error {
	switch l.Compression {
	case "", NoCompression, Snappy, Zstd, MinLZ:
	default:
		return Errorf(CodeInvalid, "unknown compression %q; use none, snappy, zstd or minlz", l.Compression)
	}
	switch l.Index {
	case "", FlatIndex, PartitionedIndex:
	default:
		return Errorf(CodeInvalid, "unknown index %q; use flat or partitioned", l.Index)
	}
	if l.BloomBits < NoBloom || l.BloomBits > MaxBloomBits {
		return Errorf(CodeInvalid, "%d bloom bits is out of range; use at most %d", l.BloomBits, MaxBloomBits)
	}
	if l.BlockSize != 0 && (l.BlockSize < MinBlockSize || l.BlockSize > MaxBlockSize) {
		return Errorf(CodeInvalid, "block size %d is out of range; use %s to %s",
			l.BlockSize, humanize.IBytes(MinBlockSize), humanize.IBytes(MaxBlockSize))
	}
	if l.PageSize != 0 && (l.PageSize < MinPageSize || l.PageSize > MaxPageSize || bits.OnesCount(uint(l.PageSize)) != 1) {
		return Errorf(CodeInvalid, "page size %d is not a power of two from %s to %s, such as 4KiB",
			l.PageSize, humanize.IBytes(MinPageSize), humanize.IBytes(MaxPageSize))
	}
	return nil
}

// String lists the fields that are set, for people.
func (l Layout) String() string {
	var parts []string
	switch l.Compression {
	case "":
	case NoCompression:
		parts = append(parts, "uncompressed")
	default:
		parts = append(parts, string(l.Compression))
	}
	switch {
	case l.BloomBits == NoBloom:
		parts = append(parts, "no bloom filter")
	case l.BloomBits > 0:
		parts = append(parts, fmt.Sprintf("%d-bit bloom filter", l.BloomBits))
	}
	if l.BlockSize > 0 {
		parts = append(parts, humanize.IBytes(uint64(l.BlockSize))+" blocks")
	}
	if l.Index != "" {
		parts = append(parts, string(l.Index)+" index")
	}
	if l.PageSize > 0 {
		parts = append(parts, humanize.IBytes(uint64(l.PageSize))+" pages")
	}
	return strings.Join(parts, ", ")
}
