package offline

import (
	"bufio"
	"errors"
	"io"
	"io/fs"
	"os"
)

// File is a file that a Disk has opened. It has the methods of Pebble's vfs.File, except
// that v2's Stat has another result type.
type File struct {
	file *os.File
	disk *Disk
	// data is set for table and blob files, which are counted and paced.
	data     bool
	manifest bool
	discard  bool

	reader io.ReaderAt
	// writer is set for a new data file, and buffer too if its writes are buffered.
	writer *tableWriter
	buffer *bufio.Writer
}

// Read reads from the file. On a read-only Disk it fails after a cancel, which stops the replay of a
// long log. It never fails a replay that Pebble would flush.
func (f *File) Read(p []byte) (int, error) {
	if err := f.disk.ctx.Err(); err != nil && f.disk.readOnly {
		return 0, err
	}
	return f.file.Read(p)
}

// ReadAt reads from the file. On a read-only Disk it fails after a cancel, which stops a
// scan even among tombstones that an iterator passes without returning. It never fails the
// reads of a compaction, because Pebble's handling of write errors is better tested.
func (f *File) ReadAt(p []byte, offset int64) (int, error) {
	if f.data {
		if err := f.disk.ctx.Err(); err != nil && f.disk.readOnly {
			return 0, err
		}
		f.disk.read.Add(int64(len(p)))
	}
	return f.reader.ReadAt(p, offset)
}

func (f *File) Write(p []byte) (n int, err error) {
	if f.buffer != nil {
		return f.buffer.Write(p)
	}
	if f.writer != nil {
		return f.writer.Write(p)
	}
	err = f.disk.change(func() (err error) {
		if f.manifest {
			f.disk.uncommitted = nil
		}
		n, err = f.file.Write(p)
		return err
	})
	return n, err
}

// WriteAt always fails. Only Pebble's cache of remote storage uses it.
func (f *File) WriteAt([]byte, int64) (int, error) { return 0, errReadOnly }

// Sync makes the file durable.
func (f *File) Sync() error {
	if f.discard {
		return nil
	}
	if err := f.flush(); err != nil {
		return err
	}
	return f.file.Sync()
}

func (f *File) flush() error {
	if f.buffer == nil {
		return nil
	}
	return f.buffer.Flush()
}

// SyncData does the same as Sync.
func (f *File) SyncData() error { return f.Sync() }

// SyncTo does nothing, and reports that it made nothing durable.
func (*File) SyncTo(int64) (fullSync bool, err error) { return false, nil }

// Preallocate does nothing, because the disk may have no space to spare.
func (*File) Preallocate(_, _ int64) error { return nil }

// Prefetch does nothing, since it is only a hint.
func (*File) Prefetch(_, _ int64) error { return nil }

// Stat describes the file.
func (f *File) Stat() (fs.FileInfo, error) { return f.file.Stat() }

// Fd returns the file's descriptor.
func (f *File) Fd() uintptr { return f.file.Fd() }

// Close closes the file.
func (f *File) Close() error {
	err := errors.Join(f.flush(), f.file.Close())
	if f.buffer != nil {
		writeBuffers.Put(f.buffer)
		f.buffer = nil
	}
	return err
}

// NoLock stands in for Pebble's lock, since tamp already holds the real one.
type NoLock struct{}

// Close does nothing.
func (NoLock) Close() error { return nil }
