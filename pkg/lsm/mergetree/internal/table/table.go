// Package table keeps a merge tree's records in Pebble sstables.
//
// Every record is a SET whose sequence number is the record's, times four, plus its
// kind. In a numbered file, each value starts with the row's position. In a changelog
// file each key does, so that rows keep their order and a key can repeat.
package table

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/sstable/colblk"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tamp/tamp/pkg/store"
)

// positionSize is that of a row's position, which is big-endian.
const positionSize = 4

var (
	keySchema = colblk.DefaultKeySchema(sstable.DefaultComparer, 16)
	validName = regexp.MustCompile(`^[0-9A-Za-z_-]{0,64}[0-9a-f]{16}\.(data|changelog)\.sst$`)
)

// ValidName is true of the names that a Dir gives to files.
func ValidName(name string) bool { return validName.MatchString(name) }

// Dir is the directory of one tree.
type Dir struct {
	fs     vfs.FS
	path   string
	prefix string
	// readerOptions has the tree's share of the block cache.
	readerOptions sstable.ReaderOptions
	// filterLimit keeps out of reads the filters that the cache could not keep.
	filterLimit sstable.FilterBlockSizeLimit

	mu sync.Mutex
	// held is the size of the files that anything still holds.
	held atomic.Int64
}

// NewDir names its new files with prefix. It must be closed after its last table.
func NewDir(fs vfs.FS, path, prefix string, cache *pebble.Cache) *Dir {
	d := &Dir{fs: fs, path: path, prefix: prefix, filterLimit: sstable.FilterBlockSizeLimit(min(cache.MaxSize()/16, 1<<30))}
	filter := bloom.FilterPolicy(1)
	d.readerOptions = sstable.ReaderOptions{
		KeySchemas: sstable.MakeKeySchemas(&keySchema),
		Filters:    map[string]sstable.FilterPolicy{filter.Name(): filter},
	}
	d.readerOptions.CacheOpts.CacheHandle = cache.NewHandle()
	return d
}

// Close releases the tree's share of the block cache.
func (d *Dir) Close() { d.readerOptions.CacheOpts.CacheHandle.Close() }

// Held is the summed size of the tables that have not been released.
func (d *Dir) Held() int64 { return d.held.Load() }

// Table is an sstable file that is deleted when its last reference is released.
type Table struct {
	dir     *Dir
	name    string
	size    int64
	options sstable.ReaderOptions
	refs    atomic.Int64
	keep    atomic.Bool

	openMu sync.Mutex
	reader atomic.Pointer[sstable.Reader]
}

// Adopt returns a Table for an existing file, with one reference.
func (d *Dir) Adopt(name string, size int64) *Table {
	t := &Table{dir: d, name: name, size: size}
	d.mu.Lock()
	d.readerOptions.CacheOpts.FileNum++
	t.options = d.readerOptions
	d.mu.Unlock()
	d.held.Add(size)
	return t.Hold()
}

// Hold adds a reference. Another reference must be held throughout the call.
func (t *Table) Hold() *Table {
	t.refs.Add(1)
	return t
}

// Keep prevents the file from being deleted when its last reference is released.
func (t *Table) Keep() { t.keep.Store(true) }

// Release drops a reference. The last one closes the file, and deletes it unless Keep was
// called.
func (t *Table) Release() {
	if t.refs.Add(-1) > 0 {
		return
	}
	if reader := t.reader.Load(); reader != nil {
		_ = reader.Close() // it was only read
		t.options.CacheOpts.CacheHandle.EvictFile(t.options.CacheOpts.FileNum)
	}
	if !t.keep.Load() {
		_ = t.dir.fs.Remove(t.path()) // If this fails, the next Open of the tree removes the file.
	}
	t.dir.held.Add(-t.size)
}

func (t *Table) path() string { return t.dir.fs.PathJoin(t.dir.path, t.name) }

// Open gives the file's bytes.
func (t *Table) Open() (vfs.File, error) {
	file, err := t.dir.fs.Open(t.path())
	return file, t.wrapError(err)
}

// open returns the file's shared sstable reader, which it creates on first use.
func (t *Table) open() (*sstable.Reader, error) {
	if reader := t.reader.Load(); reader != nil {
		return reader, nil
	}
	t.openMu.Lock()
	defer t.openMu.Unlock()
	if reader := t.reader.Load(); reader != nil {
		return reader, nil
	}
	file, err := t.Open()
	if err != nil {
		return nil, err
	}
	reader, err := newReader(&readable{file: file, size: t.size}, t.options)
	if err != nil {
		return nil, t.wrapError(errors.Join(err, file.Close()))
	}
	t.reader.Store(reader)
	return reader, nil
}

// newReader is sstable.NewReader, but reports a panic as a damaged file.
func newReader(file *readable, options sstable.ReaderOptions) (_ *sstable.Reader, err error) {
	defer func() {
		if p := recover(); p != nil { // as for a key schema that it does not know
			err = store.Errorf(store.CodeDamaged, "%v", p)
		}
	}()
	return sstable.NewReader(context.Background(), file, options)
}

// wrapError adds the file's path to err, and gives corruption and a missing file
// CodeDamaged.
func (t *Table) wrapError(err error) error {
	if pebble.IsCorruptionError(err) || errors.Is(err, fs.ErrNotExist) {
		return t.damaged(err)
	}
	if err != nil {
		return fmt.Errorf("read %s: %w", t.path(), err)
	}
	return nil
}

func (t *Table) damaged(cause error) error {
	return store.Errorf(store.CodeDamaged, "table file %s is damaged or missing; restore it from a copy: %w", t.path(), cause)
}

// Overlay fills what layout leaves unset from base, and then from the defaults.
func Overlay(layout, base store.Layout) store.Layout {
	return store.Layout{
		Compression: cmp.Or(layout.Compression, base.Compression, store.Snappy),
		BloomBits:   cmp.Or(layout.BloomBits, base.BloomBits, 10),
		BlockSize:   cmp.Or(layout.BlockSize, base.BlockSize, 4<<10),
		Index:       cmp.Or(layout.Index, base.Index, store.PartitionedIndex),
	}
}

// Size is the file's length.
func (t *Table) Size() int64 { return t.size }
