package pebbledir

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"path/filepath"

	"github.com/tamp/tamp/pkg/store"
)

// WAL chunks of these types add the log's number to their header, and then the
// synced offset.
const (
	firstNumberedChunk = 5
	firstSyncChunk     = 9
	lastSyncChunk      = 12

	numberedHeaderSize = headerSize + 4
	syncHeaderSize     = numberedHeaderSize + 8
)

// Log is what a WAL file holds.
type Log struct {
	// Used is the bytes of its writes. Pebble recycles logs, so the file may be far
	// longer, with an older log's bytes.
	Used int64
	// Writes is their number.
	Writes int64
	// MayIngest is set when a write may refer to a table that the MANIFEST does not name.
	MayIngest bool

	firstSequence uint64
}

// ReadLog reads a WAL file, and passes each write to visit, which may be nil. It fails if
// intact writes follow a corrupt one. Pebble would take the corruption for the end of the
// log, and then delete the writes behind it.
func ReadLog(ctx context.Context, path string, visit func(Write)) (Log, error) {
	f, err := os.Open(path)
	if err != nil {
		return Log{}, err
	}
	defer f.Close() //nolint:errcheck // only read
	number := uint32(Classify(filepath.Base(path)).Number)
	var log Log
	var record []byte
	var tag [4]byte
	ended := false
	// lastHeader is the size of the latest chunk's header, which is the same throughout a log.
	lastHeader := numberedHeaderSize
	for buffer := make([]byte, blockSize); ; {
		if err := ctx.Err(); err != nil {
			return Log{}, err
		}
		n, err := io.ReadFull(f, buffer)
		if n == 0 && errors.Is(err, io.EOF) {
			return log, nil
		} else if err != nil && !errors.Is(err, io.ErrUnexpectedEOF) {
			return Log{}, err
		}
		for block := buffer[:n]; len(block) >= headerSize; {
			batch, size := logChunk(block, number, !ended)
			switch {
			case size == 0:
				ended = ended || !isPadding(block, lastHeader)
				// Any later chunk of this log has its number after the header.
				next := bytes.Index(block[min(headerSize+1, len(block)):], binary.LittleEndian.AppendUint32(tag[:0], number))
				block = block[next+1:]
				if next < 0 {
					block = nil
				}
				continue
			case ended:
				return Log{}, store.Errorf(store.CodeDamaged, "the log %q is damaged: writes follow a corrupt record; "+
					"after a power loss start the owner once, and otherwise restore the store from a backup", path)
			case log.Used == 0 && len(batch) >= 8:
				log.firstSequence = binary.LittleEndian.Uint64(batch)
			}
			// Each family of chunk types counts full, first, middle, last.
			part := (block[headerSize-1]-1)%lastChunk + 1
			if part == fullChunk || part == firstChunk {
				record = record[:0]
			}
			if len(record) <= batchHeaderSize {
				log.countBatch(append(record, batch[:min(len(batch), batchHeaderSize+1)]...))
			}
			if visit == nil {
				record = append(record, batch[:min(len(batch), max(batchHeaderSize+1-len(record), 0))]...)
			} else {
				record = append(record, batch...)
				if part == fullChunk || part == lastChunk {
					eachWrite(record, visit)
				}
			}
			log.Used += int64(size)
			lastHeader = size - len(batch)
			block = block[size:]
		}
	}
}

// isPadding reports whether the rest of a block is the zeros that Pebble writes where no header fits.
// Anything else that is no chunk ends the log for Pebble, or makes it drop a batch.
func isPadding(rest []byte, header int) bool {
	return len(rest) < header && bytes.Count(rest, []byte{0}) == len(rest)
}

// countBatch counts a batch, once start holds its header and the kind of its first write.
func (l *Log) countBatch(start []byte) {
	if len(start) > batchHeaderSize {
		l.Writes += int64(binary.LittleEndian.Uint32(start[8:]))
		// An ingestion is a batch of its own.
		l.MayIngest = l.MayIngest || start[batchHeaderSize] == kindIngest || start[batchHeaderSize] == kindExcise
	}
}

// logChunk reads the chunk of the given log that starts block; size is 0 if there
// is none. A chunk without a number counts only in an unbroken sequence.
func logChunk(block []byte, number uint32, inSequence bool) (payload []byte, size int) {
	header := headerSize
	switch kind := block[headerSize-1]; {
	case kind < firstNumberedChunk && inSequence:
	case kind < firstNumberedChunk, kind > lastSyncChunk, len(block) < numberedHeaderSize, binary.LittleEndian.Uint32(block[headerSize:]) != number:
		return nil, 0
	case kind < firstSyncChunk:
		header = numberedHeaderSize
	default:
		header = syncHeaderSize
	}
	payload, ok := checkedChunk(block, header)
	if !ok {
		return nil, 0
	}
	return payload, header + len(payload)
}
