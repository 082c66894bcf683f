package shrink

import "github.com/tamp/tamp/pkg/bolt/internal/page"

// writer gathers the bytes of neighbouring pages into paced writes. Its first error
// sticks, and makes every later call do nothing.
type writer struct {
	*shrinker
	// offset is the place in the file of the buffer, whose first filled bytes are in use.
	offset int64
	filled int
	err    error
}

func (s *shrinker) newWriter() *writer {
	if s.buffer == nil {
		s.buffer = make([]byte, s.opts.Chunk)
	}
	return &writer{shrinker: s}
}

// seek makes the next bytes go to the start of a page.
func (w *writer) seek(id page.ID) {
	offset := int64(id) * w.pageSize
	if offset != w.offset+int64(w.filled) && w.flush() == nil {
		w.offset = offset
	}
}

func (w *writer) write(b []byte) {
	for w.err == nil {
		n := copy(w.buffer[w.filled:], b)
		w.filled += n
		b = b[n:]
		if len(b) == 0 || w.flush() != nil {
			return
		}
	}
}

func (w *writer) zero(length int64) {
	for w.err == nil {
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
	if w.err != nil || w.filled == 0 {
		return w.err
	}
	if w.err = w.opts.Pacer.Wait(w.ctx, w.filled); w.err != nil {
		return w.err
	}
	if w.err = w.checkSoleWriter(); w.err != nil {
		return w.err
	}
	if _, w.err = w.out.WriteAt(w.buffer[:w.filled], w.offset); w.err != nil {
		return w.err
	}
	if w.opts.OnWrite != nil {
		w.opts.OnWrite(int64(w.filled))
	}
	w.written += int64(w.filled)
	w.offset += int64(w.filled)
	w.filled = 0
	return nil
}
