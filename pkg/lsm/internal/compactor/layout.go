package compactor

import (
	"cmp"
	"slices"
	"strings"

	"github.com/tamp/tamp/pkg/store"
)

// usualBloomBits is the number of bits per key that nearly every owner chooses. It is
// assumed where the tables fit several settings or have no filter.
const usualBloomBits = 10

// CompressionNamed translates Pebble's name of an algorithm or a profile.
func CompressionNamed(name string) store.Compression {
	if name == "NoCompression" {
		return store.NoCompression
	}
	return store.Compression(strings.ToLower(name))
}

// ForeignCollectors reads a table's list of property collectors, and leaves out
// Pebble's own.
func ForeignCollectors(list string) []string {
	names := strings.FieldsFunc(list, func(r rune) bool { return r == '[' || r == ']' || r == ',' })
	return slices.DeleteFunc(names, func(name string) bool { return name == "obsolete-key" })
}

// BloomBits infers the bits per key of a level's filters, which Pebble records nowhere. It
// goes by the level's own tables, or by all tables if none of those has a filter.
func BloomBits(tables []Table, level int) int {
	filtered := Select(tables, func(t Table) bool { return t.FilterSize > 0 && t.Entries > 0 })
	if len(filtered) == 0 {
		return usualBloomBits
	}
	// Versions of one key share a filter entry, so tables without any come first.
	byKeys := func(a, b Table) int {
		return cmp.Or(cmp.Compare(min(b.Pinned, 1), min(a.Pinned, 1)), cmp.Compare(a.Entries, b.Entries))
	}
	bits := bloomBitsOf(slices.MaxFunc(filtered, byKeys), usualBloomBits)
	if own := OnLevel(filtered, level); len(own) > 0 {
		return bloomBitsOf(slices.MaxFunc(own, byKeys), bits)
	}
	return bits
}

// bloomBitsOf returns the bits per key that best explain the size of the table's filter. A
// small filter is rounded up so far that several settings fit, and then the one nearest to
// likely is returned.
func bloomBitsOf(t Table, likely int) int {
	miss := func(bits int) int64 {
		const lineBytes, trailer = 64, 5
		size := func(keys int64) int64 { return ((keys*int64(bits)+lineBytes*8-1)/(lineBytes*8)|1)*lineBytes + trailer }
		return max(size(max(t.Entries-t.Pinned, 1))-t.FilterSize, t.FilterSize-size(t.Entries), 0)
	}
	distance := func(bits int) int { return max(bits-likely, likely-bits) }
	best := likely
	for bits := 1; bits <= store.MaxBloomBits; bits++ {
		if cmp.Or(cmp.Compare(miss(bits), miss(best)), cmp.Compare(distance(bits), distance(best))) < 0 {
			best = bits
		}
	}
	return best
}

// LayoutOf returns the layout that most of the bytes in tables have. It leaves out the
// block size, which tables do not record.
func LayoutOf(tables []Table) store.Layout {
	sizes := map[store.Layout]int64{}
	var most store.Layout
	for _, t := range tables {
		layout := store.Layout{Compression: t.Compression, BloomBits: store.NoBloom, Index: store.FlatIndex}
		if t.FilterSize > 0 {
			layout.BloomBits = bloomBitsOf(t, usualBloomBits)
		}
		if t.Partitioned {
			layout.Index = store.PartitionedIndex
		}
		sizes[layout] += t.Size
		if sizes[layout] > sizes[most] {
			most = layout
		}
	}
	return most
}

// NewLevelLayout derives a level's layout from its options. threshold is Pebble's
// BlockSizeThreshold, and sizeClasses says whether blocks are fitted to an allocator's
// size classes.
func NewLevelLayout(compression string, bloomBits, blockSize, indexBlockSize, threshold int, sizeClasses bool) LevelLayout {
	layout := LevelLayout{
		Compression: CompressionNamed(compression), BloomBits: bloomBits,
		BlockSize: blockSize, IndexBlockSize: indexBlockSize, FullBlock: blockSize * min(threshold, 100) / 100,
	}
	if sizeClasses {
		layout.FullBlock = min(layout.FullBlock, blockSize/2)
		layout.Oversize = blockSize
	}
	return layout
}
