package bolt

import (
	"context"

	"github.com/tamp/tamp/pkg/bolt/internal/swap"
)

// At is the store at path, which calls do before one step of its swap.
func At(path string, step swap.Step, do func() error) *ClosedStore {
	s := Closed(path)
	s.hook = func(now swap.Step) error {
		if now != step {
			return nil
		}
		return do()
	}
	return s
}

// Before calls do before each step of a swap.
func Before(do func(swap.Step) error) Option {
	return func(db *DB) error { db.hook = do; return nil }
}

// Blocking makes the database behave as on a system that cannot swap online,
// which also leaves its map as small as the options ask.
func Blocking() Option {
	return func(db *DB) error { db.blocking = true; return nil }
}

// Unblock undoes Blocking, and so leaves an online database with a small map.
func (db *DB) Unblock() { db.blocking = false }

// WhileClosed runs work as a blocking compaction does.
func (db *DB) WhileClosed(work func() error) error { return db.whileClosed(context.Background(), work) }
