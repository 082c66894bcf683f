package pebbledir

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/cockroachdb/pebble/v2/batchrepr"
	"github.com/cockroachdb/pebble/v2/record"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/pkg/store"
)

func TestDamageInTheLastBytesOfABlockIsFound(t *testing.T) {
	path := filepath.Join(t.TempDir(), "000007.log")
	read := func(content []byte) (Log, error) {
		testutil.Must(t, os.WriteFile(path, content, 0o600))
		return ReadLog(t.Context(), path, nil)
	}
	for syncOffsets, header := range map[bool]int{false: numberedHeaderSize, true: syncHeaderSize} {
		// The first batch leaves this many bytes of its block, which hold padding or a short chunk.
		for left := headerSize; left <= syncHeaderSize; left++ {
			const firstBatchWithoutValue = batchHeaderSize + 6
			batches := batchesOf([]byte{kindSet, 9, 9, endOfBatch, kindSet, 1, 1}, blockSize-left-header-firstBatchWithoutValue)
			file, _ := logOf(t, batches, syncOffsets)
			if log, err := read(file.Bytes()); err != nil || log.Writes != 3 {
				t.Errorf("with %d bytes left, got %+v, %v; want 3 writes", left, log, err)
			}
			if _, err := read(spoilt(file.Bytes(), blockSize-left, 1)); store.CodeOf(err) != store.CodeDamaged {
				t.Errorf("with the last %d bytes spoilt, got %v, want the code damaged", left, err)
			}
			clear(file.Bytes()[blockSize-left : blockSize])
			if _, err := read(file.Bytes()); left >= header && store.CodeOf(err) != store.CodeDamaged {
				t.Errorf("with a chunk of %d bytes zeroed, got %v, want the code damaged", left, err)
			}
		}
	}
}

// FuzzLog has Pebble frame some batches as a log and as a MANIFEST. Both must give back what was
// written. After a cut they must give the start of that, and a spoilt byte must never lose records silently.
func FuzzLog(f *testing.F) {
	// Each of these bytes gives a write's kind, and the next two the lengths of its key and value.
	f.Add([]byte{kindSet, 3, 9, kindDelete, 1, 0, endOfBatch, kindRangeDelete, 1, 1}, uint16(0), false, uint16(5), byte(1))
	f.Add([]byte{kindMerge, 200, 200, endOfBatch, kindIngest, 1, 0, endOfBatch, kindLogData, 2, 0}, uint16(blockSize-50), true, uint16(60), byte(0x80))
	f.Add([]byte{kindExcise, 1, 1, endOfBatch, kindDeleteSized, 4, 1, kindRangeKeySet, 1, 9}, uint16(blockSize-41), false, uint16(900), byte(0xff))
	f.Add([]byte("\xff\xff\xff\xff\xff\xff\xe8\xe8"), uint16(blockSize-63), false, uint16(157), byte(0x94))
	path := filepath.Join(f.TempDir(), "000007.log")
	f.Fuzz(func(t *testing.T, script []byte, padding uint16, syncOffsets bool, fromEnd uint16, flip byte) {
		// The script is also tried as a file and as a batch, which nothing has checked.
		testutil.Must(t, os.WriteFile(path, script, 0o600))
		if log, _ := ReadLog(t.Context(), path, func(Write) {}); log.Used > int64(len(script)) {
			t.Fatalf("a log of %d bytes uses %d", len(script), log.Used)
		}
		eachWrite(script, func(Write) {})
		new(manifestState).apply(script)

		batches := batchesOf(script, int(padding))
		checkLog(t, path, batches, syncOffsets, int(fromEnd), flip)
		checkManifest(t, path, batches, int(fromEnd), flip)
	})
}

const endOfBatch = 0xff

// batchesOf returns the batches of a script. They follow one with a value of padding bytes, which
// moves them to any place in a block.
func batchesOf(script []byte, padding int) [][]byte {
	var batches [][]byte
	start := func() {
		batches = append(batches, append(binary.LittleEndian.AppendUint64(nil, uint64(firstSequence+len(batches))), 0, 0, 0, 0))
	}
	add := func(kind byte, keySize, valueSize int) {
		batch := batches[len(batches)-1]
		batch = appendField(append(batch, kind), bytes.Repeat([]byte{byte('a' + len(batch)%26)}, keySize))
		if !slices.Contains([]byte{kindDelete, kindSingleDelete, kindLogData, kindIngest}, kind) {
			batch = appendField(batch, bytes.Repeat([]byte{'v'}, valueSize))
		}
		binary.LittleEndian.PutUint32(batch[8:], binary.LittleEndian.Uint32(batch[8:])+1)
		batches[len(batches)-1] = batch
	}
	start()
	add(kindSet, 1, padding)
	start()
	for ; len(script) >= 3; script = script[1:] {
		switch script[0] {
		case endOfBatch:
			start()
		case kindDelete, kindSet, kindMerge, kindLogData, kindIngest, kindSingleDelete, kindRangeDelete,
			kindRangeKeyDelete, kindRangeKeyUnset, kindRangeKeySet, kindDeleteSized, kindExcise:
			add(script[0], int(script[1]), int(script[2]))
			script = script[2:]
		}
	}
	return batches
}

// pebblesReading returns the writes that Pebble's own reader finds in batches, and their counts.
func pebblesReading(t *testing.T, batches [][]byte) (writes []string, log Log) {
	for _, batch := range batches {
		reader := batchrepr.Read(batch)
		for first := true; len(reader) > 0; first = false {
			kind, key, value, _, err := reader.Next()
			testutil.Must(t, err)
			log.Writes++
			write := Write{Key: key, ValueLen: len(value)}
			switch name := kind.String(); name {
			case "LOGDATA":
				continue
			case "INGESTSST":
				log.MayIngest = log.MayIngest || first
				continue
			case "RANGEDEL", "EXCISE":
				log.MayIngest = log.MayIngest || first && name == "EXCISE"
				write = Write{Key: key, End: value}
			case "DEL", "SINGLEDEL", "DELSIZED":
				write.Tombstone = true
			default:
				write.KeepsOlder = name != "SET"
			}
			writes = append(writes, describeWrite(write))
		}
	}
	return writes, log
}

func describeWrite(w Write) string {
	return fmt.Sprintf("%q %q %d %t %t", w.Key, w.End, w.ValueLen, w.Tombstone, w.KeepsOlder)
}

// spoilt returns a copy of a file in which one byte is changed.
func spoilt(file []byte, at int, flip byte) []byte {
	file = bytes.Clone(file)
	file[at] ^= max(flip, 1)
	return file
}

// logOf returns the log number 7 as Pebble writes it, and the offset at which each batch ends.
func logOf(t *testing.T, batches [][]byte, syncOffsets bool) (file *bytes.Buffer, ends []int) {
	file = new(bytes.Buffer)
	writer := record.NewLogWriter(file, 7, record.LogWriterConfig{WriteWALSyncOffsets: func() bool { return syncOffsets }})
	for _, batch := range batches {
		ends = append(ends, int(testutil.Value(writer.WriteRecord(batch))(t)))
	}
	testutil.Must(t, writer.Close())
	return file, ends
}

func checkLog(t *testing.T, path string, batches [][]byte, syncOffsets bool, fromEnd int, flip byte) {
	file, ends := logOf(t, batches, syncOffsets)
	read := func(content []byte) (writes []string, log Log, err error) {
		testutil.Must(t, os.WriteFile(path, content, 0o600))
		log, err = ReadLog(t.Context(), path, func(w Write) { writes = append(writes, describeWrite(w)) })
		if counted, _ := ReadLog(t.Context(), path, nil); counted != log {
			t.Fatalf("got %+v without a visitor, and %+v with one", counted, log)
		}
		return writes, log, err
	}
	want, wantLog := pebblesReading(t, batches)
	got, log, err := read(file.Bytes())
	if err != nil || !slices.Equal(got, want) || log.Writes != wantLog.Writes || log.MayIngest != wantLog.MayIngest || log.firstSequence != firstSequence {
		t.Fatalf("got %.80q, %+v, %v; want %.80q, %+v", got, log, err, want, wantLog)
	}

	at := file.Len() - 1 - fromEnd%file.Len()
	whole, _ := slices.BinarySearch(ends, at+1)
	before, _ := pebblesReading(t, batches[:whole])
	got, _, err = read(file.Bytes()[:at])
	if err != nil || len(got) < len(before) || len(got) > len(want) || !slices.Equal(got, want[:len(got)]) {
		t.Fatalf("cut at %d, the log gives %d writes and %v; want the first %d", at, len(got), err, len(before))
	}
	// Only damage to the last batch can pass for the end of the log.
	got, _, err = read(spoilt(file.Bytes(), at, flip))
	endsEarly := whole == len(batches)-1 && slices.Equal(got, before)
	if store.CodeOf(err) != store.CodeDamaged && (err != nil || !endsEarly && !slices.Equal(got, want)) {
		t.Fatalf("spoilt at %d, the log gives %d of its %d writes and %v; want it called damaged", at, len(got), len(want), err)
	}
}

func checkManifest(t *testing.T, path string, records [][]byte, fromEnd int, flip byte) {
	var file bytes.Buffer
	writer := record.NewWriter(&file)
	var ends []int
	for _, each := range records {
		ends = append(ends, int(testutil.Value(writer.WriteRecord(each))(t)))
	}
	testutil.Must(t, writer.Close())
	// read returns how many records it has found, each of which must be the one that was written.
	read := func(content []byte) (count int, torn bool, err error) {
		testutil.Must(t, os.WriteFile(path, content, 0o600))
		torn, err = eachRecord(path, func(got []byte) error {
			if !bytes.Equal(got, records[count]) {
				t.Fatalf("record %d is %.80q, want %.80q", count, got, records[count])
			}
			count++
			return nil
		})
		return count, torn, err
	}
	if count, torn, err := read(file.Bytes()); count != len(records) || torn || err != nil {
		t.Fatalf("got %d records, torn: %t, %v; want %d", count, torn, err, len(records))
	}

	at := file.Len() - 1 - fromEnd%file.Len()
	whole, _ := slices.BinarySearch(ends, at+1)
	// The padding at the end of a block is part of no record.
	inRecord := at > 0 && (whole == 0 || at-ends[whole-1] >= headerSize)
	if count, torn, err := read(file.Bytes()[:at]); count != whole || inRecord && !torn || err != nil {
		t.Fatalf("cut at %d, got %d records, torn: %t, %v; want %d", at, count, torn, err, whole)
	}
	// A spoilt length looks like a cut. CheckHistory tells the two apart by the logs.
	count, torn, err := read(spoilt(file.Bytes(), at, flip))
	if store.CodeOf(err) != store.CodeDamaged && (err != nil || count < len(records) && !torn) {
		t.Fatalf("spoilt at %d, got %d of %d records, torn: %t, %v; want it called damaged or torn", at, count, len(records), torn, err)
	}
}
