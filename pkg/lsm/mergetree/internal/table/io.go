package table

import (
	"context"
	"errors"
	"hash/crc32"
	"io"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2/objstorage"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tamp/tamp/internal/base/ratelimit"
)

// ioSize is how much is written, or read ahead for a compaction, at once.
const ioSize = 128 << 10

// Castagnoli is the polynomial of a file's checksum.
var Castagnoli = crc32.MakeTable(crc32.Castagnoli)

// readable adapts a file to the interface that Pebble's sstable reader needs.
type readable struct {
	file vfs.File
	size int64
}

func (r *readable) ReadAt(_ context.Context, p []byte, offset int64) error {
	if n, err := r.file.ReadAt(p, offset); n < len(p) {
		return errors.Join(err, io.ErrUnexpectedEOF)
	}
	return nil
}

func (r *readable) Close() error { return r.file.Close() }
func (r *readable) Size() int64  { return r.size }

func (r *readable) NewReadHandle(objstorage.ReadBeforeSize) objstorage.ReadHandle {
	return &readHandle{readable: r}
}

// readHandle reads ahead once it is set up for a compaction.
type readHandle struct {
	*readable
	ahead []byte
	start int64
}

func (h *readHandle) SetupForCompaction() { h.ahead = make([]byte, 0, min(ioSize, h.size)) }

func (h *readHandle) ReadAt(ctx context.Context, p []byte, offset int64) error {
	end := offset + int64(len(p))
	if len(p) > cap(h.ahead) || end > h.size {
		return h.readable.ReadAt(ctx, p, offset)
	}
	if offset < h.start || end > h.start+int64(len(h.ahead)) {
		h.start = offset
		h.ahead = h.ahead[:min(int64(cap(h.ahead)), h.size-offset)]
		if err := h.readable.ReadAt(ctx, h.ahead, offset); err != nil {
			h.ahead = h.ahead[:0]
			return err
		}
	}
	copy(p, h.ahead[offset-h.start:])
	return nil
}

func (*readHandle) Close() error                                 { return nil }
func (*readHandle) RecordCacheHit(context.Context, int64, int64) {}

// writable buffers, paces and checksums one file. It keeps its first error to itself
// until the end, because Pebble's writer may panic on one.
type writable struct {
	ctx   context.Context
	pacer *ratelimit.Pacer
	file  vfs.File

	// Pebble's columnar writer calls Write from a goroutine of its own, so until that
	// writer is closed, only size and stopped may be used from outside.
	size atomic.Int64
	// stopped is set after an error, and when the file is no longer wanted.
	stopped atomic.Bool

	buffer   []byte
	checksum uint32
	err      error
}

func (w *writable) Write(p []byte) error {
	w.size.Add(int64(len(p)))
	for len(p) > 0 {
		n := min(len(p), ioSize-len(w.buffer))
		w.buffer = append(w.buffer, p[:n]...)
		p = p[n:]
		if len(w.buffer) == ioSize {
			w.flush()
		}
	}
	return nil
}

// flush writes the buffer to the file, or drops it if the file has been stopped.
func (w *writable) flush() {
	data := w.buffer
	w.buffer = data[:0]
	if w.stopped.Load() {
		return
	}
	w.err = w.pacer.Wait(w.ctx, len(data))
	if w.err == nil {
		w.checksum = crc32.Update(w.checksum, Castagnoli, data)
		_, w.err = w.file.Write(data)
	}
	if w.err != nil {
		w.stopped.Store(true)
	}
}

func (w *writable) Finish() error {
	w.flush()
	if !w.stopped.Load() {
		w.err = w.file.Sync()
	}
	w.Abort()
	return nil
}

func (w *writable) Abort() {
	if err := w.file.Close(); w.err == nil {
		w.err = err
	}
}
