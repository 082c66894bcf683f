package offline

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"sync/atomic"

	"github.com/tamp/tamp/internal/format/pebbledir"
	"github.com/tamp/tamp/pkg/lsm/internal/compactor"
	"github.com/tamp/tamp/pkg/store"
)

// Store is a closed Pebble store. It is open only for the length of a call.
type Store struct {
	driver Driver
	path   string
	// output is where the compacted store is written, or empty for in its own directory.
	output     string
	compacting atomic.Bool
	// Observe, which only tests set, sees each change that an apply has made, and can fail it.
	Observe func(Change) error
}

// New returns the store at path. It does no I/O.
func New(driver Driver, path string) *Store { return &Store{driver: driver, path: path} }

// inAnyFormat returns the same store for work that opens no database, and so needs no driver.
func (c *Store) inAnyFormat() *Store {
	return &Store{driver: Driver{Accept: func(pebbledir.Dir) error { return nil }}, path: c.path, output: c.output}
}

// Check makes every quick refusal that Compact would, and changes nothing.
func (c *Store) Check(ctx context.Context) error {
	return c.readClosed(ctx, func(s *storeHandle) error { return c.check(ctx, s, nil) })
}

// Preflight makes the refusals of req that would stand once a running owner has
// stopped, and changes nothing.
func (c *Store) Preflight(ctx context.Context, req store.Request) error {
	req, err := req.Normalize()
	if err != nil {
		return err
	}
	err = c.readClosed(ctx, func(s *storeHandle) error { return c.check(ctx, s, &req) })
	if !errors.Is(err, store.CodeLocked) {
		return err
	}
	s, err := c.openHandle(ctx, toReadInUse)
	if err == nil {
		err = c.check(ctx, s, &req)
	}
	// Files come and go under the owner, which can look like damage.
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, store.CodeDamaged) || store.CodeOf(err) == store.CodeInternal {
		return nil
	}
	return err
}

// check opens the store read-only, and returns the error with which a job would be refused.
// If req is not nil it also plans that job, to see whether it fits on the disk.
func (c *Store) check(ctx context.Context, s *storeHandle, req *store.Request) error {
	if req != nil {
		if err := s.applyTargetLayout(*req); err != nil {
			return err
		}
	}
	err := s.read(ctx, func(db DB, d *Disk) error {
		found, err := s.takeInventory(db, d)
		if err != nil || req == nil {
			return err
		}
		if req.Mode == store.Migrate {
			if _, err := targetOf(db.Shape(), req.Layout); err != nil {
				return err
			}
		}
		free, err := s.free()
		// With room for all of the store twice over, there is no need to read any of it.
		if err == nil && free < found.reserve()+2*(found.flushRoom+s.size) {
			_, err = s.decideWithin(ctx, db, *req, found, free)
		}
		return err
	})
	// That tamp does not understand the store comes first, since no access would help.
	if errors.Is(err, store.CodeUnsupported) {
		return err
	}
	return cmp.Or(s.refusal(), c.nameFullDisk(err))
}

// Estimate predicts what Compact would do, or why it would be refused. It changes
// nothing.
func (c *Store) Estimate(ctx context.Context, req store.Request) (store.Estimate, error) {
	req, err := req.Normalize()
	if err != nil {
		return store.Estimate{}, err
	}
	var estimate store.Estimate
	err = c.readClosed(ctx, func(s *storeHandle) error {
		if err := s.applyTargetLayout(req); err != nil {
			return err
		}
		return s.read(ctx, func(db DB, d *Disk) error {
			found, err := s.takeInventory(db, d)
			if err != nil {
				return err
			}
			plan, err := s.decide(ctx, db, req, found, compactor.ScanFully)
			if err != nil {
				return err
			}
			estimate, err = c.estimateOf(s, plan, found)
			return err
		})
	})
	if err != nil {
		return store.Estimate{}, err
	}
	return estimate, nil
}

// estimateOf returns the figures of a decision, and the reason why it would be refused.
func (c *Store) estimateOf(s *storeHandle, plan decision, found inventory) (store.Estimate, error) {
	free, err := s.free()
	estimate := store.Estimate{
		Before: s.size, Live: max(s.size-plan.Garbage-found.obsolete, 0),
		Freed: plan.freed, Written: plan.written, Scratch: plan.need, FreeDisk: free, Linked: plan.Linked,
	}
	switch {
	case s.refusal() != nil:
		estimate.SetRefusal(s.refusal())
	case plan.need > free:
		estimate.SetRefusal(c.nameFullDisk(plan.noSpace(free)))
	}
	// Pebble does not remove the logs in the store's directory if it keeps its own elsewhere.
	if plan.writes() && s.output == nil && s.wal.Primary == "" {
		estimate.Note = preallocationNote("would free", preallocated(s.files))
	}
	return estimate, err
}
