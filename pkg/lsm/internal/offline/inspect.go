package offline

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/tamp/tamp/internal/format/pebbledir"
	"github.com/tamp/tamp/pkg/lsm/internal/compactor"
	"github.com/tamp/tamp/pkg/store"
)

// smallStore is the size up to which Inspect always scans, because that is quick.
const smallStore = 32 << 20

// Inspect describes the store, and changes nothing. Unless exact is set, a
// Pebble store that is in use or not understood is described from its directory
// alone, with the reason in the notes.
func (c *Store) Inspect(ctx context.Context, exact bool) (store.Info, error) {
	info, err := describeDirectory(c.path)
	if err != nil {
		return store.Info{}, err
	}
	err = c.readClosed(ctx, func(s *storeHandle) error { return s.inspectTables(ctx, exact, &info) })
	if !exact && (errors.Is(err, store.CodeLocked) || errors.Is(err, store.CodeUnsupported)) {
		info.InUse = errors.Is(err, store.CodeLocked)
		return unmeasured(info, err), nil
	}
	if err != nil {
		return store.Info{}, err
	}
	return info, nil
}

// describeDirectory returns what the names, the sizes and the OPTIONS file show of a store.
func describeDirectory(path string) (store.Info, error) {
	dir, err := pebbledir.Identify(path)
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
	info.Other, err = dir.OtherSize(wal.Dirs())
	return info, err
}

// unmeasured marks a description as lacking its levels and garbage, for the given cause.
func unmeasured(info store.Info, cause error) store.Info {
	info.Unmeasured = true
	info.Notes = append(info.Notes, "levels and garbage are unknown: "+cause.Error())
	return info
}

// inspectTables adds the levels, their layouts and the garbage to info.
func (s *storeHandle) inspectTables(ctx context.Context, exact bool, info *store.Info) error {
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
			info.Notes = append(info.Notes, "this is a lower bound, because overwritten versions are not counted; a sample or an exact inspection finds them")
		}
		if err := s.discountLinks(ctx, db, found, info); err != nil {
			return err
		}
		s.describeLevels(found.tables, info)
		return nil
	})
}

// describeLevels adds the levels and their layouts to info. The layouts are those of the
// tables whose properties have been read.
func (s *storeHandle) describeLevels(tables []compactor.Table, info *store.Info) {
	described := compactor.Select(tables, compactor.Table.Described)
	for level := range compactor.Levels {
		if all := compactor.OnLevel(tables, level); len(all) > 0 {
			layout := compactor.LayoutOf(compactor.OnLevel(described, level))
			layout.BlockSize = optionsLayout(s.dir.Options, level).BlockSize
			info.Levels = append(info.Levels, store.Level{Level: level, Tables: len(all), Size: compactor.Size(all), Layout: layout})
		}
	}
	if len(info.Levels) > 0 {
		largest := slices.MaxFunc(info.Levels, func(a, b store.Level) int { return cmp.Compare(a.Size, b.Size) })
		info.Layout = compactor.LayoutOf(described)
		info.Layout.BlockSize = largest.Layout.BlockSize
	}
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
