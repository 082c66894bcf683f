package offline

import (
	"context"
	"fmt"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tamp/tamp/internal/disk"
	"github.com/tamp/tamp/internal/pace"
	"github.com/tamp/tamp/internal/pebbledir"
	"github.com/tamp/tamp/pkg/lsm/internal/engine"
	"github.com/tamp/tamp/pkg/store"
)

// compaction is one call of Compact.
type compaction struct {
	*session
	req      store.Request
	progress *progress

	// These are set by prepare.
	found   survey
	planner engine.Planner
	plan    decision
	result  store.Result
}

// Compact rewrites the store. Whatever it refuses, it refuses before its first
// write.
func (c *Store) Compact(ctx context.Context, req store.Request) (store.Result, error) {
	start := time.Now()
	req, err := normalize(req)
	if err != nil {
		return store.Result{}, err
	}
	if !c.compacting.CompareAndSwap(false, true) {
		return store.Result{}, store.Errorf(store.CodeBusy, "the store is already being compacted; wait for that to end")
	}
	defer c.compacting.Store(false)
	s, err := begin(ctx, c.driver, c.path, true)
	if err != nil {
		return store.Result{}, err
	}
	defer s.end()

	job := &compaction{session: s, req: req, progress: startProgress(req.OnProgress)}
	defer job.progress.end()
	job.result.Before, job.result.After = s.size, s.size
	if err := s.read(ctx, func(db DB, d *Disk) error { return job.prepare(ctx, db, d) }); err != nil {
		return store.Result{}, err
	}
	job.result.Skipped = job.plan.skipped
	if job.plan.writes() {
		if err := job.write(ctx); err != nil {
			return store.Result{}, err
		}
		if err := job.verify(ctx); err != nil {
			return store.Result{}, err
		}
	}
	job.result.Duration = time.Since(start)
	return job.result, nil
}

// prepare decides, and looks for damage, while the store is still read-only.
func (c *compaction) prepare(ctx context.Context, db DB, d *Disk) (err error) {
	if c.found, err = c.survey(db, d); err != nil {
		return err
	}
	free, err := disk.Free(c.dir.Path)
	if err != nil {
		return err
	}
	room := free + c.found.obsolete - c.found.reserve() - c.found.unflushed
	c.planner = engine.Planner{Compare: db.Compare, Mode: c.req.Mode, Room: max(room, 0)}
	dead := garbage{bytes: engine.EvidentGarbage(c.found.tables)}
	c.plan = decide(c.req, c.planner, c.size, c.found, dead)

	size := engine.Size(c.found.tables)
	scan := c.needsScan(dead, free)
	total := size
	if scan {
		total *= 2
	}
	c.progress.begin(store.PhaseScan, total, d)
	if scan {
		content, err := engine.Scan(ctx, db, c.req.Verify)
		if err != nil {
			return err
		}
		c.result.Digest = content.Digest
		dead = garbage{bytes: content.GarbageBeside(c.found.tables, c.found.unflushed), exact: true}
		c.plan = decide(c.req, c.planner, c.size, c.found, dead)
	}
	if c.plan.need > free {
		return &store.NoSpaceError{Need: c.plan.need, Free: free}
	}
	if c.plan.writes() {
		if err := c.checkBlocks(ctx, db); err != nil {
			return err
		}
	}
	c.progress.reach(total)
	return nil
}

// needsScan reports whether the tables' properties leave the decision open.
func (c *compaction) needsScan(evident garbage, free int64) bool {
	if c.req.Verify || c.req.MinGarbage > 0 {
		return true
	}
	if c.plan.skipped != "" {
		return false
	}
	// Only a scan checks the blocks of blob files.
	hasBlobs := slices.ContainsFunc(c.files, func(f pebbledir.File) bool { return f.Kind == pebbledir.BlobFile })
	worthIt := float64(evident.bytes) >= store.WorthRewriting*float64(evident.bytes+c.plan.written)
	return hasBlobs || c.plan.need > free || c.req.Mode == store.Reclaim && !worthIt
}

// checkBlocks reads every table that the job may rewrite, dead blocks included.
func (c *compaction) checkBlocks(ctx context.Context, db DB) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(min(runtime.GOMAXPROCS(0), maxConcurrency))
	checked := map[uint64]bool{}
	for _, t := range c.found.work(c.planner) {
		if checked[t.File] {
			continue
		}
		checked[t.File] = true
		name := fmt.Sprintf("%06d.sst", t.File)
		group.Go(func() (err error) {
			defer func() {
				if cause := recover(); cause != nil {
					err = fmt.Errorf("table %s: %v", name, cause)
				}
			}()
			if err := ctx.Err(); err != nil {
				return err
			}
			if err := db.CheckTable(filepath.Join(c.dir.Path, name)); err != nil {
				return fmt.Errorf("table %s: %w", name, err)
			}
			return nil
		})
	}
	return group.Wait()
}

// write opens the store for writing, which flushes its logs, and runs the steps.
func (c *compaction) write(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := c.claim(ctx); err != nil {
		return err
	}
	d := c.newDisk(ctx, false)
	d.pacer, d.reserve = pace.New(c.req.Rate), c.found.reserve()/2
	config := ownersConfig(c.dir, c.wal, c.found.tables)
	config.Disk = d
	cramped := c.planner.Cramped(c.found.work(c.planner))
	if cramped {
		config.cramp(c.size, c.planner.Room)
	}
	c.progress.begin(store.PhaseFlush, 0, d)
	var notes []string
	err := c.open(config, func(db DB) (err error) {
		if c.plan.skipped != "" {
			return nil
		}
		job := engine.Job{
			DB: db, Planner: c.planner, Cramped: cramped, Reserve: c.found.reserve(),
			Force: func(tables []engine.Table) (engine.Span, error) { return force(db, d, tables) },
			Free:  func() (int64, error) { return disk.Free(c.dir.Path) },
			OnStep: func(done, total int64) {
				c.progress.begin(store.PhaseCompact, total, d)
				c.progress.reach(done)
			},
		}
		notes, err = job.Run(ctx)
		return err
	})
	if err != nil {
		return err
	}
	c.result.Notes, c.result.Written = notes, d.written.Load()
	if c.plan.tidy {
		c.result.Notes = append(c.result.Notes, "obsolete files were removed")
	}
	if len(c.wal.Dirs()) > 0 && c.found.unflushed > 0 {
		c.result.Notes = append(c.result.Notes, "the logs in the separate WAL directory stay until the owner next opens the store")
	}
	c.result.After, err = c.dir.Size(c.wal.Dirs())
	return err
}

// verify reads the store back from its files, as its owner will.
func (c *compaction) verify(ctx context.Context) error {
	if !c.req.Verify {
		return nil
	}
	return c.read(ctx, func(db DB, d *Disk) error {
		c.progress.begin(store.PhaseVerify, c.result.After, d)
		content, err := engine.Scan(ctx, db, true)
		if err != nil {
			return err
		}
		if content.Digest != c.result.Digest {
			return store.Errorf(store.CodeMismatch, "the content's digest was %s and is now %s; "+
				"do not use the store, and restore it from a backup", c.result.Digest, content.Digest)
		}
		c.progress.reach(c.result.After)
		return nil
	})
}
