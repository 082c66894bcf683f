package pebbledir

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tamp/tamp/pkg/store"
)

// The framing that MANIFEST and WAL files share.
const (
	blockSize  = 32 << 10
	headerSize = 7 // checksum, length, type

	fullChunk  = 1
	firstChunk = 2
	lastChunk  = 4
)

// firstSequence is the sequence number of a new store's first write.
const firstSequence = 10

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// manifestState holds the counters that a MANIFEST has reached at its end.
type manifestState struct {
	oldestLog, nextFile, lastSequence uint64
	// torn is set when the last record is incomplete, as after a crash.
	torn bool
}

// CheckHistory fails if the MANIFEST has lost records, or if the logs do not
// continue where it ends. Pebble notices neither: it would take the store for an
// older one, and delete the newer tables as strays.
func (d Dir) CheckHistory(ctx context.Context, wal WAL) error {
	manifest, err := readManifestState(d.ManifestPath())
	if err != nil {
		return err
	}
	logs, err := unflushedLogs(manifest, cmp.Or(wal.Primary, d.Path), wal.Failover)
	if err != nil {
		return err
	}
	if manifest.torn && (len(logs) == 0 || logs[0].Number >= manifest.nextFile) {
		return damaged("%s is cut short", d.Manifest)
	}
	for _, log := range logs {
		content, err := ReadLog(ctx, log.Name, nil)
		switch {
		case err != nil:
			return err
		case content.firstSequence > max(manifest.lastSequence+1, firstSequence):
			return store.Errorf(store.CodeDamaged, "the log %q does not continue where %s ends: files are missing, or the log "+
				"is another store's; restore the store and its WAL from the same moment", log.Name, d.Manifest)
		case content.firstSequence > 0:
			return nil
		}
	}
	return nil
}

// unflushedLogs lists, in the order of their writes, the logs in dirs that Pebble
// would replay. Their names are whole paths. An empty dir is passed over.
func unflushedLogs(manifest manifestState, dirs ...string) ([]File, error) {
	var logs []File
	for _, dir := range dirs {
		if dir == "" {
			continue
		}
		files, err := listWithoutTableSizes(dir)
		if err != nil {
			return nil, err
		}
		for _, f := range files {
			if f.Kind == WALFile && f.Number >= manifest.oldestLog {
				f.Name = filepath.Join(dir, f.Name)
				logs = append(logs, f)
			}
		}
	}
	// After a failover, 000008.log goes on in 000008-001.log.
	segment := func(f File) string { return strings.TrimSuffix(filepath.Base(f.Name), ".log") }
	slices.SortFunc(logs, func(a, b File) int {
		return cmp.Or(cmp.Compare(a.Number, b.Number), cmp.Compare(segment(a), segment(b)))
	})
	return logs, nil
}

// readManifestState reads the counters of a MANIFEST.
func readManifestState(path string) (manifest manifestState, err error) {
	manifest.torn, err = eachRecord(path, func(record []byte) error {
		manifest.apply(record)
		return nil
	})
	if err == nil && manifest.nextFile == 0 {
		err = damaged("%s holds no record", filepath.Base(path))
	}
	return manifest, err
}

// eachRecord visits the records of a MANIFEST, each of which is valid only during its call.
// It fails for a corrupt record, and reports whether the last one is incomplete.
func eachRecord(path string, visit func(record []byte) error) (torn bool, err error) {
	f, err := os.Open(path)
	if err != nil {
		return false, err
	}
	defer f.Close() //nolint:errcheck // only read
	var record []byte
	for buffer := make([]byte, blockSize); ; {
		n, err := io.ReadFull(f, buffer)
		if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
			return false, err
		}
		block := buffer[:n]
		for len(block) >= headerSize {
			chunk, ok := checkedChunk(block, headerSize)
			if !ok {
				if end := headerSize + int(binary.LittleEndian.Uint16(block[4:])); n < blockSize && end > len(block) {
					break
				}
				return false, damaged("%s has a corrupt record", filepath.Base(path))
			}
			kind := block[headerSize-1]
			if kind == fullChunk || kind == firstChunk {
				record = record[:0]
			}
			record = append(record, chunk...)
			torn = kind != fullChunk && kind != lastChunk
			if !torn {
				if err := visit(record); err != nil {
					return false, err
				}
			}
			block = block[headerSize+len(chunk):]
		}
		if n < blockSize {
			return torn || len(block) > 0, nil
		}
	}
}

// apply reads the counters. In a version edit, only the backings of virtual tables come before any.
func (h *manifestState) apply(edit []byte) {
	for len(edit) > 0 {
		value, n := binary.Uvarint(edit[1:])
		if n <= 0 {
			return
		}
		tag := edit[0]
		edit = edit[1+n:]
		switch tag {
		case tagComparer:
			edit = edit[min(value, uint64(len(edit))):]
		case tagOldestLog:
			h.oldestLog = value
		case tagNextFile:
			h.nextFile = value
		case tagLastSequence:
			h.lastSequence = value
		case tagNewBacking:
			_, n := binary.Uvarint(edit) // This is its size.
			edit = edit[max(n, 0):]
		case tagPreviousLog, tagDeletedBacking:
		default:
			return
		}
	}
}

// checkedChunk returns the payload of the chunk that starts block, and whether its
// checksum matches.
func checkedChunk(block []byte, header int) ([]byte, bool) {
	end := header + int(binary.LittleEndian.Uint16(block[4:]))
	if end > len(block) {
		return nil, false
	}
	return block[header:end], Checksum(block[headerSize-1:end]) == binary.LittleEndian.Uint32(block)
}

// Checksum returns the masked CRC that Pebble uses in logs and tables.
func Checksum(data []byte) uint32 {
	sum := crc32.Checksum(data, castagnoli)
	return (sum>>15 | sum<<17) + 0xa282ead8
}

// OldestLog is the number of the oldest log whose writes may be in no table.
func (d Dir) OldestLog() (uint64, error) {
	past, err := readManifestState(d.ManifestPath())
	return past.oldestLog, err
}

// UnflushedLogs lists the paths of the logs that Pebble would replay.
func (d Dir) UnflushedLogs(wal WAL) ([]string, error) {
	past, err := readManifestState(d.ManifestPath())
	if err != nil {
		return nil, err
	}
	logs, err := unflushedLogs(past, cmp.Or(wal.Primary, d.Path), wal.Failover)
	paths := make([]string, len(logs))
	for i, log := range logs {
		paths[i] = log.Name
	}
	return paths, err
}
