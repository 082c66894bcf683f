package offline

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"slices"
	"sync/atomic"

	"github.com/tamp/tamp/internal/format/pebbledir"
	"github.com/tamp/tamp/pkg/lsm/internal/compactor"
	"github.com/tamp/tamp/pkg/store"
)

// smallStore is the size up to which Inspect always scans, because that is quick.
const smallStore = 32 << 20

// Store is a closed Pebble store. It is open only for the length of a call.
type Store struct {
	driver Driver
	path   string
	// output is where the compacted store is written, or empty for in its own directory.
	output     string
	compacting atomic.Bool
}

// New returns the store at path. It does no I/O.
func New(driver Driver, path string) *Store { return &Store{driver: driver, path: path} }

// Check makes every quick refusal that Compact would, and changes nothing.
func (c *Store) Check(ctx context.Context) error { return c.check(ctx, toRead, nil) }

// Preflight makes the refusals of req that would stand once a running owner has
// stopped, and changes nothing.
func (c *Store) Preflight(ctx context.Context, req store.Request) error {
	req, err := req.Normalize()
	if err != nil {
		return err
	}
	if err := c.check(ctx, toRead, &req); !errors.Is(err, store.CodeLocked) {
		return err
	}
	// Files come and go under the owner, which can look like damage.
	err = c.check(ctx, toReadUnlocked, &req)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, store.CodeDamaged) || store.CodeOf(err) == store.CodeInternal {
		return nil
	}
	return err
}

// check opens the store read-only, and returns the error with which a job would be refused.
// If req is not nil it also plans that job, to see whether it fits on the disk.
func (c *Store) check(ctx context.Context, purpose purpose, req *store.Request) error {
	s, err := c.openHandle(ctx, purpose)
	if err != nil {
		return err
	}
	defer s.end()
	if req != nil {
		if err := s.applyTargetLayout(*req); err != nil {
			return err
		}
	}
	err = s.read(ctx, func(db DB, d *Disk) error {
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
	s, err := c.openHandle(ctx, toRead)
	if err != nil {
		return store.Estimate{}, err
	}
	defer s.end()
	if err := s.applyTargetLayout(req); err != nil {
		return store.Estimate{}, err
	}
	var estimate store.Estimate
	err = s.read(ctx, func(db DB, d *Disk) error {
		found, err := s.takeInventory(db, d)
		if err != nil {
			return err
		}
		plan, err := s.decide(ctx, db, req, found, compactor.ScanFully)
		free, errFree := s.free()
		estimate = store.Estimate{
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
		return errors.Join(err, errFree)
	})
	if err != nil {
		return store.Estimate{}, err
	}
	return estimate, nil
}

// Inspect describes the store, and changes nothing. Unless exact is set, a
// Pebble store that is in use or not understood is described from its directory
// alone, with the reason in the notes.
func (c *Store) Inspect(ctx context.Context, exact bool) (store.Info, error) {
	dir, err := pebbledir.Identify(c.path)
	if err != nil {
		return store.Info{}, err
	}
	info := store.Info{Engine: store.Pebble, Format: dir.Format, Layout: optionsLayout(dir.Options, compactor.Bottom)}
	wal, err := dir.FindWAL()
	if err != nil {
		info.Notes = append(info.Notes, "no separate WAL directory is counted, and a compaction would be refused: "+err.Error())
	}
	if info.Size, err = dir.Size(wal.Dirs()); err != nil {
		return store.Info{}, err
	}
	if info.Other, err = dir.OtherSize(wal.Dirs()); err != nil {
		return store.Info{}, err
	}
	err = c.inspectTables(ctx, exact, &info)
	if !exact && (errors.Is(err, store.CodeLocked) || errors.Is(err, store.CodeUnsupported)) {
		info.Notes = append(info.Notes, "levels and garbage are unknown: "+err.Error())
		err = nil
	}
	if err != nil {
		return store.Info{}, err
	}
	return info, nil
}

// inspectTables adds the levels, their layouts and the garbage to info.
func (c *Store) inspectTables(ctx context.Context, exact bool, info *store.Info) error {
	s, err := c.openHandle(ctx, toRead)
	if err != nil {
		return err
	}
	defer s.end()
	return s.read(ctx, func(db DB, d *Disk) error {
		found, err := s.takeInventory(db, d)
		if err != nil {
			return err
		}
		dead, err := measure(ctx, db, found, exact)
		if err != nil {
			return err
		}
		info.Reclaimable = min(dead.bytes+found.obsolete, info.Size)
		info.Exact = dead.exact
		if !dead.exact {
			info.Notes = append(info.Notes, "overwritten versions are not counted; an exact inspection finds them")
		}
		if err := s.discountLinks(ctx, db, found, info); err != nil {
			return err
		}
		for level := range compactor.Levels {
			if tables := compactor.OnLevel(found.tables, level); len(tables) > 0 {
				layout := compactor.LayoutOf(tables)
				layout.BlockSize = optionsLayout(s.dir.Options, level).BlockSize
				info.Levels = append(info.Levels, store.Level{Level: level, Tables: len(tables), Size: compactor.Size(tables), Layout: layout})
			}
		}
		if len(info.Levels) > 0 {
			largest := slices.MaxFunc(info.Levels, func(a, b store.Level) int { return cmp.Compare(a.Size, b.Size) })
			info.Layout = compactor.LayoutOf(found.tables)
			info.Layout.BlockSize = largest.Layout.BlockSize
		}
		return nil
	})
}

// discountLinks subtracts from the reclaimable bytes what links would keep on the disk
// after a rewrite.
func (s *storeHandle) discountLinks(ctx context.Context, db DB, found inventory, info *store.Info) error {
	if !slices.ContainsFunc(found.tables, func(t compactor.Table) bool { return t.Linked }) {
		return nil
	}
	effort := compactor.PropertiesOnly
	if info.Exact {
		effort = compactor.ScanUntilDecided
	}
	plan, err := s.decide(ctx, db, store.Request{Mode: store.Reclaim}, found, effort)
	if plan.Linked > 0 {
		info.Reclaimable = max(info.Reclaimable-plan.Linked, found.obsolete)
		info.Notes = append(info.Notes, "after a rewrite, "+compactor.LinkedNote(plan.Linked))
	}
	return err
}

// garbage is the size of the dead data in tables and unflushed logs.
type garbage struct {
	bytes int64
	// exact is set when a scan found it; otherwise there may be much more.
	exact bool
}

// measure finds the garbage, by a scan if asked or if the store is small.
func measure(ctx context.Context, db DB, found inventory, exact bool) (garbage, error) {
	if exact || compactor.Size(found.tables) <= smallStore {
		content, err := compactor.Scan(ctx, db, false)
		return garbage{bytes: content.GarbageBeside(found.tables, found.unflushed), exact: true}, err
	}
	dead := garbage{bytes: compactor.EvidentGarbage(found.tables)}
	if found.unflushed == 0 && !slices.ContainsFunc(found.tables, func(t compactor.Table) bool { return t.RangeDeletes > 0 }) {
		return dead, nil
	}
	covered, err := compactor.DeadTables(ctx, db, found.tables)
	return garbage{bytes: max(dead.bytes, covered)}, err
}
