package bolt

import (
	"context"
	"errors"
	"fmt"

	"github.com/tamp/tamp/pkg/bolt/internal/page"
	"github.com/tamp/tamp/pkg/bolt/internal/swap"
	"github.com/tamp/tamp/pkg/store"
)

// incoming is the file that is to replace an open one.
type incoming struct {
	*swap.Swap
	db     *DB
	old, g *generation
	// installed is set once the store's name leads to it.
	installed bool
}

// checkReplaceable makes the refusals that need no scan, and changes nothing.
func (db *DB) checkReplaceable(g *generation) error {
	if !swap.Names(db.path, g.file) {
		return store.Errorf(store.CodeUnsupported, "the open file is no longer at %s; close the database and open it where it is now", db.path)
	}
	return swap.CheckReplaceable(db.path, g.file)
}

// prepareToReplace makes those refusals, and removes a killed run's copy.
func (db *DB) prepareToReplace(g *generation) error {
	if err := db.checkReplaceable(g); err != nil {
		return err
	}
	return swap.RemoveLeftover(db.path)
}

func (db *DB) beginIncoming(old *generation) (*incoming, error) {
	replacement, err := swap.Begin(db.path, old.file, db.hook)
	return &incoming{Swap: replacement, db: db, old: old}, err
}

// open checks every page of the file, and then gives it to the library, which
// locks it. Its commits sync nothing until it is installed.
func (in *incoming) open(ctx context.Context) error {
	return in.db.hook.Do(swap.StepOpen, func() (err error) {
		if err := in.check(ctx); err != nil {
			return err
		}
		g, err := in.db.openGeneration(in.Copy.Name(), 0, true)
		if err != nil {
			return err
		}
		in.g = g
		if !swap.Names(in.Copy.Name(), g.file) {
			return store.Errorf(store.CodeInvalid, "the options' OpenFile opens another file than it is asked for")
		}
		// Only a sync of growth would lock the new pages in memory.
		g.raw.NoSync, g.raw.NoGrowSync, g.raw.AllocSize = true, !g.raw.Mlock, 0
		return nil
	})
}

func (in *incoming) check(ctx context.Context) error {
	info, err := in.Copy.Stat()
	if err != nil {
		return err
	}
	meta, err := page.ReadMeta(in.Copy, info.Size())
	if err != nil {
		return err
	}
	tree, err := page.Map(in.Copy, meta)
	if err != nil {
		return err
	}
	used, err := tree.Walk(ctx, page.Discard{}, nil)
	if err == nil {
		err = tree.CheckFreelist(used)
	}
	return errors.Join(err, tree.Close())
}

// install makes the synced file the store. The caller holds the old file's writer
// lock. A retirement means that it happened, whatever the error: once the rename
// is made, a write to the old file would be lost.
func (in *incoming) install() (*retirement, error) {
	db, pageSize := in.db, in.old.raw.Info().PageSize
	outgoing, err := in.Outgoing()
	if err != nil {
		return nil, err
	}
	if err := in.Rename(); err != nil {
		return nil, errors.Join(err, outgoing.Close())
	}
	in.installed = true
	if err = in.SyncDir(); err != nil {
		db.unsynced.Store(true)
		err = fmt.Errorf("the file was replaced and is in use, and each write first tries again to sync its directory: %w", err)
	}
	in.g.statsAtSwap = in.g.raw.Stats()
	db.mu.Lock()
	db.retired = append(db.retired, in.old)
	db.current.Store(in.g)
	db.mu.Unlock()
	err = errors.Join(err, outgoing.ForbidWrites())
	return db.retire(in.old, outgoing, pageSize), err
}

// close removes the file, unless it has become the store.
func (in *incoming) close() error {
	if in.g != nil && !in.installed {
		_ = in.g.raw.Close() // it is unwanted
	}
	return in.Close()
}
