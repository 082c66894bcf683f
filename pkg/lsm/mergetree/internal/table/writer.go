package table

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tamp/tamp/internal/base/ratelimit"
	"github.com/tamp/tamp/internal/format/document"
	"github.com/tamp/tamp/internal/format/scalar"
	"github.com/tamp/tamp/pkg/lsm/mergetree/internal/levels"
	"github.com/tamp/tamp/pkg/lsm/mergetree/internal/merge"
	"github.com/tamp/tamp/pkg/store"
)

// Spec says how files are written.
type Spec struct {
	Layout store.Layout
	Level  int
	// RollAt is the size at which a file ends, and the next begins.
	RollAt              int64
	Changelog, Numbered bool
	TimeField           string
	TimeUnit            scalar.TimeUnit
	Created             time.Time
	Pacer               *ratelimit.Pacer
}

// Written is a finished and synced file, with the only reference to it.
type Written struct {
	*levels.File
	Table *Table
}

// Writer writes records to a series of files.
type Writer struct {
	ctx  context.Context
	dir  *Dir
	spec Spec
	done []Written

	// These are the open file, if raw is not nil.
	raw     sstable.RawWriter
	out     writable
	file    *levels.File
	scratch []byte
}

// NewWriter creates no file until it is given a record.
func (d *Dir) NewWriter(ctx context.Context, spec Spec) *Writer {
	return &Writer{ctx: ctx, dir: d, spec: spec}
}

var compressions = map[store.Compression]*sstable.CompressionProfile{
	store.NoCompression: sstable.NoCompression, store.Snappy: sstable.SnappyCompression,
	store.Zstd: sstable.ZstdCompression, store.MinLZ: sstable.MinLZCompression,
}

// formatOf returns the sstable format in which files of a layout are written.
func formatOf(layout store.Layout) sstable.TableFormat {
	if layout.Compression == store.MinLZ { // which older formats silently turn into Snappy
		return sstable.TableFormatPebblev6
	}
	return sstable.TableFormatPebblev2
}

func (s Spec) options() sstable.WriterOptions {
	o := sstable.WriterOptions{
		TableFormat: formatOf(s.Layout), KeySchema: &keySchema, DisableValueBlocks: true,
		Compression: compressions[s.Layout.Compression], BlockSize: s.Layout.BlockSize,
	}
	if s.Layout.Index == store.FlatIndex {
		o.IndexBlockSize = math.MaxInt32
	}
	if s.Layout.BloomBits > 0 && !s.Changelog {
		o.FilterPolicy = bloom.FilterPolicy(s.Layout.BloomBits)
	}
	return o
}

// begin creates the next file, under a random name.
func (w *Writer) begin(first *merge.Record) error {
	suffix := "data"
	if w.spec.Changelog {
		suffix = "changelog"
	}
	name := fmt.Sprintf("%s%016x.%s.sst", w.dir.prefix, rand.Uint64(), suffix)
	file, err := w.dir.fs.Create(w.dir.fs.PathJoin(w.dir.path, name), vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	// Writing back as it goes leaves little for the last sync.
	file = vfs.NewSyncingFile(file, vfs.SyncingFileOptions{BytesPerSync: 2 << 20})
	w.out = writable{ctx: w.ctx, pacer: w.spec.Pacer, file: file, buffer: w.out.buffer}
	w.raw = sstable.NewRawWriter(&w.out, w.spec.options())
	w.file = &levels.File{
		Name: name, Level: w.spec.Level, Layout: w.spec.Layout, Created: w.spec.Created.UnixMilli(), Numbered: w.spec.Numbered,
		MinKey: bytes.Clone(first.Key), MinSequence: math.MaxUint64, MinTime: levels.NoTime,
	}
	return nil
}

// Add appends a record. Outside a changelog, keys must ascend.
func (w *Writer) Add(r *merge.Record) error {
	if w.raw == nil {
		if err := w.begin(r); err != nil {
			return err
		}
	}
	f := w.file
	key := r.Key
	value := r.Value
	if w.spec.Changelog {
		w.scratch = append(binary.BigEndian.AppendUint32(w.scratch[:0], uint32(f.Rows)), key...)
		key = w.scratch
	} else if w.spec.Numbered {
		w.scratch = append(binary.BigEndian.AppendUint32(w.scratch[:0], uint32(f.Rows)), value...)
		value = w.scratch
	}
	tag := pebble.SeqNum(r.Sequence<<2 | uint64(r.Kind))
	if err := w.raw.Add(pebble.MakeInternalKey(key, tag, pebble.InternalKeyKindSet), value, false); err != nil {
		return err
	}
	f.Rows++
	f.MaxKey = append(f.MaxKey[:0], r.Key...)
	f.MinSequence = min(f.MinSequence, r.Sequence)
	f.MaxSequence = max(f.MaxSequence, r.Sequence)
	if r.Kind.Retracts() {
		f.DeleteRows++
	}
	if w.spec.TimeField != "" {
		if seconds, err := document.Field(r.Value, w.spec.TimeField).Seconds(w.spec.TimeUnit); err == nil {
			f.MinTime = min(f.MinTime, seconds)
		}
	}
	if w.out.stopped.Load() || w.out.size.Load() >= w.spec.RollAt || f.Rows == math.MaxUint32 {
		return w.end()
	}
	return nil
}

// end finishes the open file, if any, and adds it to done. It does so after an error too,
// so that Discard deletes the file.
func (w *Writer) end() error {
	if w.raw == nil {
		return nil
	}
	err := w.raw.Close()
	w.raw = nil
	w.file.Size = w.out.size.Load()
	w.file.Checksum = w.out.checksum
	w.done = append(w.done, Written{w.file, w.dir.Adopt(w.file.Name, w.file.Size)})
	if err = cmp.Or(w.out.err, err); err != nil {
		return fmt.Errorf("write %s: %w", w.dir.fs.PathJoin(w.dir.path, w.file.Name), err)
	}
	return nil
}

// Finish hands over the files. After an error, call Discard.
func (w *Writer) Finish() ([]Written, error) {
	if err := w.end(); err != nil {
		return nil, err
	}
	done := w.done
	w.done = nil
	return done, nil
}

// Discard deletes the files that Finish has not handed over.
func (w *Writer) Discard() {
	w.out.stopped.Store(true)
	_ = w.end()
	Release(w.done)
	w.done = nil
}

// Release releases each of the files.
func Release(files []Written) {
	for _, f := range files {
		f.Table.Release()
	}
}
