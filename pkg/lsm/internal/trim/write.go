package trim

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"hash/crc32"
	"os"
	"strconv"

	"github.com/cockroachdb/pebble/v2/bloom"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/sstable/block"

	"github.com/tamp/tamp/internal/base/disk"
	"github.com/tamp/tamp/internal/base/ratelimit"
	"github.com/tamp/tamp/internal/format/pebbledir"
	"github.com/tamp/tamp/pkg/lsm/internal/compactor"
	"github.com/tamp/tamp/pkg/lsm/internal/sst"
	"github.com/tamp/tamp/pkg/lsm/internal/staged"
)

// writeSize is how much of a table is written, and handed to the disk, at once. Larger pieces
// would delay the owner's syncs.
const writeSize = 256 << 10

var errOverBudget = errors.New("the replacement does not fit the budget")

// writerOptions returns the options for a table's replacement. It gets the original's format,
// compression, checksum and filter, and the block sizes of the owner's options for its level.
func writerOptions(original *sst.Table, options pebbledir.Options) (sstable.WriterOptions, error) {
	properties, err := original.Properties()
	if err != nil {
		return sstable.WriterOptions{}, err
	}
	format, err := original.TableFormat()
	if err != nil {
		return sstable.WriterOptions{}, err
	}
	setting := func(name string) int {
		value, _ := options.Level(original.Entry.Level, name)
		n, _ := strconv.Atoi(value) // Pebble has a default for 0.
		return n
	}
	o := sstable.WriterOptions{
		TableFormat: format, MergerName: properties.MergerName, Checksum: original.BlockReader().ChecksumType(),
		Compression: block.CompressionProfileByName(properties.CompressionName),
		BlockSize:   setting("block_size"), BlockSizeThreshold: setting("block_size_threshold"),
		BlockRestartInterval: setting("block_restart_interval"), IndexBlockSize: setting("index_block_size"),
	}
	if o.Compression == nil {
		return o, unsupported("it has the compression %q, which tamp does not know", properties.CompressionName)
	}
	if properties.FilterSize > 0 {
		var described compactor.Table
		sst.Describe(&described, &properties)
		o.FilterPolicy = bloom.FilterPolicy(compactor.BloomBits([]compactor.Table{described}, 0))
	}
	return o, nil
}

// tableWriter is the sink that writes a replacement.
type tableWriter struct {
	raw  sstable.RawWriter
	file *outputFile
}

func newTableWriter(file *outputFile, options sstable.WriterOptions) *tableWriter {
	return &tableWriter{raw: sstable.NewRawWriter(file, options), file: file}
}

func (w *tableWriter) point(key sstable.InternalKey, value []byte) error {
	return w.raw.Add(key, value, false)
}

func (w *tableWriter) rangeDelete(span sstable.Span) error { return w.raw.EncodeSpan(span) }
func (w *tableWriter) rangeKey(span sstable.Span) error    { return w.raw.EncodeSpan(span) }

// finish ends the table, syncs it and describes it.
func (w *tableWriter) finish() (*staged.File, error) {
	if err := errors.Join(w.raw.Close(), w.file.err); err != nil {
		return nil, err
	}
	meta, err := w.raw.Metadata()
	if err != nil {
		return nil, err
	}
	file := &staged.File{Size: w.file.size, Checksum: w.file.checksum}
	if meta.HasPointKeys {
		file.Points = widen(file.Points, meta.SmallestPoint, meta.LargestPoint)
	}
	if meta.HasRangeDelKeys {
		file.Points = widen(file.Points, meta.SmallestRangeDel, meta.LargestRangeDel)
	}
	if meta.HasRangeKeys {
		file.RangeKeys = widen(nil, meta.SmallestRangeKey, meta.LargestRangeKey)
	}
	return file, nil
}

// widen returns the smallest bounds that hold the two keys and bounds, which may be nil.
func widen(bounds *pebbledir.Bounds, smallest, largest sstable.InternalKey) *pebbledir.Bounds {
	keyOf := func(k sstable.InternalKey) pebbledir.Key {
		return pebbledir.Key{User: bytes.Clone(k.UserKey), Trailer: uint64(k.Trailer)}
	}
	wide := pebbledir.Bounds{Smallest: keyOf(smallest), Largest: keyOf(largest)}
	if bounds != nil {
		wide = wide.Join(*bounds)
	}
	return &wide
}

// outputFile is a staged file as Pebble's writer sees it. It keeps to the rate and the budget.
//
// It reports no error to the writer, which can panic at one. The first is kept in err, and
// ends the scan through fail.
type outputFile struct {
	ctx    context.Context
	fail   context.CancelCauseFunc
	file   *os.File
	buffer *bufio.Writer
	pacer  *ratelimit.Pacer
	limit  int64

	writeback disk.Writeback
	size      int64
	checksum  uint32
	err       error
}

// pacedWriter writes an outputFile's buffer to its file.
type pacedWriter struct{ *outputFile }

func (w pacedWriter) Write(p []byte) (int, error) {
	if err := w.pacer.Wait(w.ctx, len(p)); err != nil {
		return 0, err
	}
	n, err := w.file.Write(p)
	w.writeback.Wrote(w.file.Fd(), n, writeSize)
	return n, err
}

// record keeps the first error.
func (f *outputFile) record(err error) {
	if err != nil && f.err == nil {
		f.err = err
		f.fail(err)
	}
}

// Write implements objstorage.Writable.
func (f *outputFile) Write(p []byte) error {
	f.size += int64(len(p))
	f.checksum = crc32.Update(f.checksum, staged.Castagnoli, p)
	if f.size > f.limit {
		f.record(errOverBudget)
	}
	if f.err == nil {
		_, err := f.buffer.Write(p)
		f.record(err)
	}
	return nil
}

// Finish implements objstorage.Writable.
func (f *outputFile) Finish() error {
	if f.err == nil {
		f.record(cmp.Or(f.buffer.Flush(), f.file.Sync()))
	}
	return nil
}

// Abort implements objstorage.Writable. The caller removes the file.
func (f *outputFile) Abort() { f.record(errors.New("the table was abandoned")) }
