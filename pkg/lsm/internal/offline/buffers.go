package offline

import (
	"bufio"
	"io"
	"os"
	"sync"

	"github.com/tamp/tamp/internal/base/disk"
	"github.com/tamp/tamp/internal/format/pebbledir"
	"github.com/tamp/tamp/pkg/lsm/internal/compactor"
)

// Pebble makes a system call for each block that a compaction reads or writes,
// which is a quarter of its work. These sizes save most of that.
const (
	// readSize is held for each table that a compaction has open.
	readSize  = 64 << 10
	writeSize = 256 << 10
	// writebackSize is how much of a table is handed to the disk at once.
	writebackSize = 1 << 20
)

// writeBuffers holds the buffers of closed files, because a new one costs more than writing a small table.
var writeBuffers sync.Pool

// newWriteBuffer returns an empty buffer that writes to w.
func newWriteBuffer(w io.Writer) *bufio.Writer {
	buffer, reused := writeBuffers.Get().(*bufio.Writer)
	if !reused {
		return bufio.NewWriterSize(w, writeSize)
	}
	buffer.Reset(w)
	return buffer
}

// readAhead buffers the ascending reads of a file that does not change. It is not safe for
// concurrent use.
type readAhead struct {
	file   io.ReaderAt
	window []byte
	start  int64
}

func (r *readAhead) ReadAt(p []byte, offset int64) (int, error) {
	holds := func() bool { return offset >= r.start && offset-r.start <= int64(len(r.window)-len(p)) }
	if !holds() && len(p) <= readSize/2 {
		if r.window == nil {
			r.window = make([]byte, readSize)
		}
		n, _ := r.file.ReadAt(r.window[:readSize], offset) // an error that concerns p comes again below
		r.start = offset
		r.window = r.window[:n]
	}
	if !holds() {
		return r.file.ReadAt(p, offset)
	}
	return copy(p, r.window[offset-r.start:]), nil
}

// tableWriter writes a table or blob file, within the Disk's limits. Such a file is not
// part of the store until the MANIFEST names it.
type tableWriter struct {
	file      *os.File
	disk      *Disk
	kind      pebbledir.Kind
	writeback disk.Writeback
}

func (w *tableWriter) Write(p []byte) (int, error) {
	if err := w.disk.admit(len(p)); err != nil && compactor.MayRefuse(w.kind, len(p)) {
		return 0, err
	}
	n, err := w.file.Write(p)
	w.disk.written.Add(int64(n))
	w.writeback.Wrote(w.file.Fd(), n, writebackSize)
	return n, err
}
