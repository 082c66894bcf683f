package swap

import (
	"errors"
	"os"
	"time"
)

// Outgoing is a file that is being replaced while its owner has it open.
type Outgoing struct {
	// library is the owner's descriptor. held shares its lock, and outlasts it.
	library, held, readOnly *os.File
	invalidated             bool
}

// Outgoing takes hold of the old file while it still has its name.
func (s *Swap) Outgoing() (*Outgoing, error) {
	readOnly, err := os.Open(s.path)
	if err != nil {
		return nil, err
	}
	held, err := Duplicate(s.old, s.path)
	if err != nil {
		return nil, errors.Join(err, readOnly.Close())
	}
	return &Outgoing{library: s.old, held: held, readOnly: readOnly}, nil
}

// ForbidWrites makes the library's descriptor read-only. A caller that kept the
// library's DB then gets an error for a commit, instead of losing it.
func (o *Outgoing) ForbidWrites() error { return redirect(o.library, o.readOnly) }

// LockOut invalidates the file for whoever waits on its lock. No transaction may
// begin on it afterwards.
func (o *Outgoing) LockOut(pageSize int) error {
	err := invalidate(o.held, pageSize)
	o.invalidated = err == nil
	return err
}

// Release frees a invalidated file's space a little at a time, since freeing it at once
// stalls the owner's commits, and then lets go of it.
func (o *Outgoing) Release(pageSize int) error {
	const step = 8 << 20
	// bbolt would take an empty file for a new store.
	keep := 2*int64(pageSize) + step
	if info, err := o.held.Stat(); err == nil && o.invalidated {
		for size := info.Size() - step; size >= keep; size -= step {
			start := time.Now()
			// Without the sync, the file system would free it all in its next commit.
			if o.held.Truncate(size) != nil || o.held.Sync() != nil {
				break // closing frees the rest
			}
			time.Sleep(time.Since(start) / 2)
		}
	}
	return o.Close()
}

// Close lets go of the file as it is.
func (o *Outgoing) Close() error { return errors.Join(o.readOnly.Close(), o.held.Close()) }

// Renamed gives an open file the name that it is about to have.
func Renamed(f *os.File, name string) (*os.File, error) {
	renamed, err := Duplicate(f, name)
	_ = f.Close() // nothing was written through it
	return renamed, err
}
