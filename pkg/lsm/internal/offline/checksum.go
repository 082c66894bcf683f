package offline

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"io"
	"slices"

	"github.com/tamp/tamp/internal/format/pebbledir"
	"github.com/tamp/tamp/pkg/lsm/internal/compactor"
)

// ChecksumsMatch checks a table's blocks against their CRCs in one pass. That is several
// times as fast as Pebble's check, which also decompresses them. A table with another kind
// of checksum fails too, so after false the caller must ask Pebble.
func ChecksumsMatch(file io.ReaderAt, blocks []compactor.Block) bool {
	const trailer, window = 5, 256 << 10 // the compression byte is checksummed too
	slices.SortFunc(blocks, func(a, b compactor.Block) int { return cmp.Compare(a.Offset, b.Offset) })
	var end int64
	for _, block := range blocks {
		end = max(end, block.Offset+block.Length+trailer)
	}
	reader := bufio.NewReaderSize(io.NewSectionReader(file, 0, end), int(min(end, window)))
	var offset int64
	for _, block := range blocks {
		if block.Length == 0 {
			continue
		}
		if _, err := reader.Discard(int(block.Offset - offset)); err != nil {
			return false
		}
		offset = block.Offset
		data, err := reader.Peek(int(min(block.Length, window)) + trailer)
		if err != nil || pebbledir.Checksum(data[:block.Length+1]) != binary.LittleEndian.Uint32(data[block.Length+1:]) {
			return false
		}
	}
	return true
}
