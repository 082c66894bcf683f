package compactor

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/cockroachdb/datadriven"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/format/pebbledir"
	"github.com/tamp/tamp/pkg/store"
)

// In the model a key has four digits, a set takes 100 bytes and a delete 12, and nothing
// is compressed. A table of 1000 sets therefore takes 100 kB.
const (
	modelValueSize = 88
	modelBlockSize = 4096
)

// modelDB is a database whose tables a test places by hand, which Pebble does not allow.
// It has only the methods that planning calls.
type modelDB struct {
	DB
	// tables are in the order of their writes. files[i] holds the writes of tables[i].
	tables []Table
	files  []modelFile
	// log holds the writes that are in no table.
	log []pebbledir.Write
}

func modelKey(n int) []byte { return fmt.Appendf(nil, "%04d", n) }

func rawSize(w pebbledir.Write) int64 { return int64(len(w.Key) + TrailerSize + w.ValueLen) }

// add parses one line of the define command, which TestPlanner describes.
func (db *modelDB) add(t *testing.T, line string) {
	place, args, err := datadriven.ParseLine(line)
	testutil.Must(t, err)
	d := datadriven.TestData{Pos: line, CmdArgs: args}
	kind := args[0].Key
	var first, last int
	d.ScanArgs(t, kind, &first, &last)
	every := 1
	d.MaybeScanArgs(t, "every", &every)

	var file modelFile
	for n := first; n <= last && kind != "delete-range"; n += every {
		write := pebbledir.Write{Key: modelKey(n), Tombstone: kind == "delete"}
		if !write.Tombstone {
			write.ValueLen = modelValueSize
		}
		file.points = append(file.points, write)
	}
	if place == "log" {
		db.log = append(db.log, file.points...)
		return
	}

	number := uint64(len(db.tables) + 1)
	table := Table{
		ID: number, File: number, OldestSeq: 10 * number, NewestSeq: 10 * number,
		Span:        Span{Start: modelKey(first), End: modelKey(last)},
		Compression: store.Snappy,
		Linked:      d.HasArg("linked"),
		Open:        func() (TableFile, error) { return file, nil },
	}
	testutil.Value(fmt.Sscanf(place, "L%d", &table.Level))(t)
	if d.HasArg("zstd") {
		table.Compression = store.Zstd
	}
	if kind == "delete-range" {
		file.rangeDeletes = []pebbledir.Write{{Key: table.Start, End: table.End}}
		table.RangeDeletes = 1
		table.EndExcluded = true
		table.RawSize = 16
	}
	for _, write := range file.points {
		table.Entries++
		table.RawSize += rawSize(write)
		table.ValueSize += int64(write.ValueLen)
		if write.Tombstone {
			table.Tombstones++
			table.TombstoneSize += rawSize(write)
		}
	}
	// Pinned keys stand for old versions that a snapshot made Pebble keep in the table.
	d.MaybeScanArgs(t, "pinned", &table.Pinned)
	table.PinnedSize = table.Pinned * 100
	table.Entries += table.Pinned
	table.RawSize += table.PinnedSize
	table.Size = table.RawSize
	table.DataBlocks = table.RawSize/modelBlockSize + 1
	db.tables = append(db.tables, table)
	db.files = append(db.files, file)
}

func (*modelDB) Compare(a, b []byte) int { return bytes.Compare(a, b) }

func (*modelDB) Shape() Shape {
	shape := Shape{Slots: 2, BaseSize: 64 << 20}
	for level := range Levels {
		shape.TableSizes[level] = 10_000
		shape.Layouts[level] = NewLevelLayout("Snappy", store.NoBloom, modelBlockSize, modelBlockSize, 90, false)
	}
	return shape
}

// modelEntry is a key as an iterator meets it.
type modelEntry struct {
	newest pebbledir.Write
	// size is that of all its versions.
	size int64
}

func (db *modelDB) NewIterator(bool) (Iterator, error) {
	entries := map[string]modelEntry{}
	for _, file := range slices.Concat(db.files, []modelFile{{points: db.log}}) {
		for _, span := range file.rangeDeletes {
			// As in Pebble, an iterator never meets the keys under a range delete.
			maps.DeleteFunc(entries, func(key string, _ modelEntry) bool { return key >= string(span.Key) && key < string(span.End) })
		}
		for _, write := range file.points {
			entries[string(write.Key)] = modelEntry{write, entries[string(write.Key)].size + rawSize(write)}
		}
	}
	byKey := func(a, b modelEntry) int { return cmp.Compare(string(a.newest.Key), string(b.newest.Key)) }
	return &modelIterator{ahead: slices.SortedFunc(maps.Values(entries), byKey)}, nil
}

// modelIterator makes one pass over the live keys.
type modelIterator struct {
	Iterator
	ahead   []modelEntry
	current pebbledir.Write
	passed  int64
}

func (i *modelIterator) SetBounds(lower, upper []byte) {
	i.ahead = slices.DeleteFunc(i.ahead, func(e modelEntry) bool {
		return bytes.Compare(e.newest.Key, lower) < 0 || upper != nil && bytes.Compare(e.newest.Key, upper) >= 0
	})
}

func (i *modelIterator) Next() bool {
	for len(i.ahead) > 0 {
		i.current = i.ahead[0].newest
		i.passed += i.ahead[0].size
		i.ahead = i.ahead[1:]
		if !i.current.Tombstone {
			return true
		}
	}
	return false
}

func (i *modelIterator) First() bool   { return i.Next() }
func (i *modelIterator) Key() []byte   { return i.current.Key }
func (i *modelIterator) ValueLen() int { return i.current.ValueLen }
func (i *modelIterator) Passed() int64 { return i.passed }
func (*modelIterator) Close() error    { return nil }

// modelFile holds the writes of one table.
type modelFile struct {
	TableFile
	points, rangeDeletes []pebbledir.Write
}

func (f modelFile) EachPoint(visit func(pebbledir.Write) bool) error {
	for _, write := range f.points {
		if !visit(write) {
			break
		}
	}
	return nil
}

func (f modelFile) EachRangeDelete(visit func(pebbledir.Write)) error {
	for _, write := range f.rangeDeletes {
		visit(write)
	}
	return nil
}

func (modelFile) Blocks() ([]Block, error) { return nil, nil }
func (modelFile) Close() error             { return nil }
