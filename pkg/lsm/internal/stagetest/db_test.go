package stagetest

import (
	"context"
	"fmt"
	"io"
	"path/filepath"

	v1 "github.com/cockroachdb/pebble"
	v2 "github.com/cockroachdb/pebble/v2"

	"github.com/tamp/tamp/pkg/lsm"
	"github.com/tamp/tamp/pkg/lsm/lsmv1"
	"github.com/tamp/tamp/pkg/store"
)

// These are the first formats that allow each kind of write.
const (
	formatSetWithDelete = 4
	formatRangeKeys     = 8
	formatSizedDeletes  = 15
	formatExcise        = 16
	formatBlobs         = 24
)

// owner describes a program that keeps a store with an upstream Pebble.
type owner struct {
	// Root holds the store's directory, and that of the logs if they are apart.
	Root                            string
	Library, Format                 int
	Zstd, Filters, LogsApart, Blobs bool
	// Compacts turns automatic compactions on.
	Compacts             bool
	TableSize, BlockSize int
	// ManifestSize is the size at which the owner starts a new MANIFEST. Zero means the default.
	ManifestSize int64

	// These change the options of an owner that runs in the test's own process.
	tuneV1 func(*v1.Options)
	tuneV2 func(*v2.Options)
}

// owners are the oldest and the newest format of each library.
var owners = []owner{{Library: 1, Format: 1}, {Library: 1, Format: 16}, {Library: 2, Format: 13}, {Library: 2, Format: 24}}

const (
	memTableSize  = 64 << 10
	baseLevelSize = 8 << 10
)

func (o owner) name() string { return fmt.Sprintf("v%d-format%d", o.Library, o.Format) }
func (o owner) dir() string  { return filepath.Join(o.Root, "store") }

func (o owner) logDir() string {
	if !o.LogsApart {
		return ""
	}
	return filepath.Join(o.Root, "logs")
}

// tablePath is where the owner writes a table before it ingests it.
func (o owner) tablePath() string { return filepath.Join(o.Root, "to-ingest") }

func (o owner) open() (db, error) {
	if o.Library == 1 {
		return openV1(o)
	}
	return openV2(o)
}

// apply applies the staged work with the library that fits the owner's format.
func (o owner) apply(ctx context.Context) (store.Staging, error) {
	if o.Format < 13 {
		return lsmv1.Closed(o.dir()).Apply(ctx, false)
	}
	return lsm.Closed(o.dir()).Apply(ctx, false)
}

// db is an open store of either library.
type db interface {
	write(write) error
	// ingest writes a table and ingests it. It first excises the span, unless that is nil.
	ingest(writes []write, excise *span) error
	compact(span) error
	snapshot() io.Closer
	// firstIn returns the first point key in the span, or nil.
	firstIn(span) ([]byte, error)
	// list checks the levels, and returns a line for each key and each range key.
	list() ([]string, error)
	Flush() error
	Close() error
}

// span holds the keys from start up to end.
type span struct{ start, end []byte }

var allKeys = span{[]byte{0}, []byte{0xff}}

type writeKind int

const (
	set writeKind = iota
	merge
	plainDelete
	sizedDelete
	singleDelete
	rangeDelete
	rangeKeySet
	rangeKeyUnset
	rangeKeyDelete
)

// write is one write. A sized delete takes its size from the value.
type write struct {
	kind                    writeKind
	key, end, suffix, value []byte
}

// writer is what the databases of both libraries have in common. O is their type of options.
type writer[O any] interface {
	Set(key, value []byte, o O) error
	Merge(key, value []byte, o O) error
	Delete(key []byte, o O) error
	DeleteSized(key []byte, size uint32, o O) error
	SingleDelete(key []byte, o O) error
	DeleteRange(start, end []byte, o O) error
	RangeKeySet(start, end, suffix, value []byte, o O) error
	RangeKeyUnset(start, end, suffix []byte, o O) error
	RangeKeyDelete(start, end []byte, o O) error
}

func writeTo[O any](to writer[O], w write, o O) error {
	switch w.kind {
	case set:
		return to.Set(w.key, w.value, o)
	case merge:
		return to.Merge(w.key, w.value, o)
	case plainDelete:
		return to.Delete(w.key, o)
	case sizedDelete:
		return to.DeleteSized(w.key, uint32(len(w.value)), o)
	case singleDelete:
		return to.SingleDelete(w.key, o)
	case rangeDelete:
		return to.DeleteRange(w.key, w.end, o)
	case rangeKeySet:
		return to.RangeKeySet(w.key, w.end, w.suffix, w.value, o)
	case rangeKeyUnset:
		return to.RangeKeyUnset(w.key, w.end, w.suffix, o)
	default:
		return to.RangeKeyDelete(w.key, w.end, o)
	}
}

// tableWriter is what the table writers of both libraries have in common.
type tableWriter interface {
	Set(key, value []byte) error
	Merge(key, value []byte) error
	Delete(key []byte) error
	DeleteRange(start, end []byte) error
	RangeKeySet(start, end, suffix, value []byte) error
	Close() error
}

// writeTable writes a table to ingest, and closes it.
func writeTable(to tableWriter, writes []write) (err error) {
	for _, w := range writes {
		switch w.kind {
		case set:
			err = to.Set(w.key, w.value)
		case merge:
			err = to.Merge(w.key, w.value)
		case plainDelete:
			err = to.Delete(w.key)
		case rangeDelete:
			err = to.DeleteRange(w.key, w.end)
		default:
			err = to.RangeKeySet(w.key, w.end, w.suffix, w.value)
		}
		if err != nil {
			return err
		}
	}
	return to.Close()
}

// iterator is what the iterators of both libraries have in common. R is their type of a range key.
type iterator[R any] interface {
	First() bool
	Next() bool
	Key() []byte
	Value() []byte
	HasPointAndRange() (bool, bool)
	RangeKeyChanged() bool
	RangeBounds() ([]byte, []byte)
	RangeKeys() []R
}

// listAll lists what an iterator gives. It also looks each key up, since only that uses the filters.
func listAll[R any](iter iterator[R], get func([]byte) ([]byte, io.Closer, error)) (lines []string, err error) {
	for valid := iter.First(); valid; valid = iter.Next() {
		hasPoint, hasRange := iter.HasPointAndRange()
		if hasRange && iter.RangeKeyChanged() {
			start, end := iter.RangeBounds()
			lines = append(lines, fmt.Sprintf("%s to %s: %v", start, end, iter.RangeKeys()))
		}
		if !hasPoint {
			continue
		}
		value, closer, err := get(iter.Key())
		if err != nil {
			return nil, fmt.Errorf("looking up %s, which a scan gives: %w", iter.Key(), err)
		}
		lines = append(lines, fmt.Sprintf("%s: %x by a scan, %x by a lookup", iter.Key(), iter.Value(), value))
		if err := closer.Close(); err != nil {
			return nil, err
		}
	}
	return lines, nil
}

// quiet is a logger that drops all but fatal messages.
type quiet struct{}

func (quiet) Infof(string, ...any)              {}
func (quiet) Errorf(string, ...any)             {}
func (quiet) Fatalf(format string, args ...any) { panic(fmt.Sprintf(format, args...)) }
