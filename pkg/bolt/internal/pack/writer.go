package pack

import (
	"cmp"
	"context"
	"os"

	"github.com/tamp/tamp/internal/base/disk"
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

	// behind is the chunk before buffer. While it is being written, written is not
	// nil, and will give the outcome.
	behind  []byte
	written chan error
}

func newWriter(ctx context.Context, file *os.File, opts Options) *writer {
	size := cmp.Or(opts.Chunk, MaxChunk)
	return &writer{ctx: ctx, file: file, opts: opts, buffer: make([]byte, size), behind: make([]byte, size)}
}

func (w *writer) write(b []byte) {
	for {
		n := copy(w.buffer[w.filled:], b)
		w.filled += n
		b = b[n:]
		if len(b) == 0 || w.flush() != nil {
			return
		}
	}
}

func (w *writer) zero(length int64) {
	for {
		n := int(min(length, int64(len(w.buffer)-w.filled)))
		clear(w.buffer[w.filled : w.filled+n])
		w.filled += n
		length -= int64(n)
		if length == 0 || w.flush() != nil {
			return
		}
	}
}

func (w *writer) flush() error {
	if w.wait() != nil {
		return w.err
	}
	if w.err = w.opts.Pacer.Wait(w.ctx, w.filled); w.err != nil {
		return w.err
	}
	chunk, offset, written := w.buffer[:w.filled], w.offset, make(chan error, 1)
	w.buffer, w.behind, w.written = w.behind[:len(w.buffer)], chunk, written
	w.offset, w.filled = offset+int64(len(chunk)), 0
	write := func() {
		_, err := w.file.WriteAt(chunk, offset)
		disk.StartWriteback(w.file.Fd(), offset, int64(len(chunk)))
		written <- err
	}
	if w.opts.WriteBehind {
		go write()
		return nil
	}
	write()
	return w.wait()
}

// wait returns when no write is under way.
func (w *writer) wait() error {
	if w.written != nil {
		w.err, w.written = <-w.written, nil
		if w.err == nil && w.opts.OnWrite != nil {
			w.opts.OnWrite(int64(len(w.behind)))
		}
	}
	return w.err
}
