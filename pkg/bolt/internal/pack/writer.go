package pack

import (
	"cmp"
	"context"
	"os"
)

// writer fills a file from its start, in paced chunks. Its first error sticks.
type writer struct {
	ctx    context.Context
	file   *os.File
	opts   Options
	buffer []byte
	filled int
	offset int64
	err    error
}

func newWriter(ctx context.Context, file *os.File, opts Options) *writer {
	return &writer{ctx: ctx, file: file, opts: opts, buffer: make([]byte, cmp.Or(opts.Chunk, MaxChunk))}
}

func (w *writer) write(b []byte) {
	for {
		n := copy(w.buffer[w.filled:], b)
		w.filled += n
		if b = b[n:]; len(b) == 0 || w.flush() != nil {
			return
		}
	}
}

func (w *writer) zero(length int64) {
	for {
		n := int(min(length, int64(len(w.buffer)-w.filled)))
		clear(w.buffer[w.filled : w.filled+n])
		w.filled += n
		if length -= int64(n); length == 0 || w.flush() != nil {
			return
		}
	}
}

func (w *writer) flush() error {
	if w.err != nil {
		return w.err
	}
	if w.err = w.opts.Pacer.Wait(w.ctx, w.filled); w.err != nil {
		return w.err
	}
	if _, w.err = w.file.WriteAt(w.buffer[:w.filled], w.offset); w.err != nil {
		return w.err
	}
	n := int64(w.filled)
	startWriteback(w.file, w.offset, n)
	w.offset, w.filled = w.offset+n, 0
	if w.opts.OnWrite != nil {
		w.opts.OnWrite(n)
	}
	return nil
}
