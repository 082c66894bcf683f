package offline

import (
	"bytes"
	"context"
	"fmt"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tamp/tamp/internal/base/ratelimit"
	"github.com/tamp/tamp/internal/format/pebbledir"
	"github.com/tamp/tamp/pkg/internal/progress"
	"github.com/tamp/tamp/pkg/lsm/internal/compactor"
	"github.com/tamp/tamp/pkg/store"
)

// compaction holds the state of one call of Compact.
type compaction struct {
	*storeHandle
	req   store.Request
	meter *progress.Poller

	// These are set by prepare.
	found     inventory
	room      int64 // the disk space that steps may fill
	plan      decision
	baseLevel int
	result    store.Result
}

// Compact rewrites the store. It makes every refusal before its first write.
func (c *Store) Compact(ctx context.Context, req store.Request) (store.Result, error) {
	start := time.Now()
	req, err := req.Normalize()
	if err != nil {
		return store.Result{}, err
	}
	if !c.compacting.CompareAndSwap(false, true) {
		return store.Result{}, store.Errorf(store.CodeBusy, "the store is already being compacted; wait for that to end")
	}
	defer c.compacting.Store(false)
	// The checks read the logs before the size of the scan is known, which is slow for a long log.
	progress.New(req.OnProgress).Begin(store.PhaseScan, 0)
	compact := c.compactInPlace
	if c.output != "" {
		compact = c.compactToOutput
	}
	result, err := compact(ctx, req)
	if err != nil {
		return store.Result{}, c.nameFullDisk(err)
	}
	result.Duration = time.Since(start)
	return result, nil
}

// compactInPlace is Compact for a store that stays in its own directory.
func (c *Store) compactInPlace(ctx context.Context, req store.Request) (store.Result, error) {
	s, err := c.openHandle(ctx, toCompact)
	if err != nil {
		return store.Result{}, err
	}
	defer s.end()
	if err := s.applyTargetLayout(req); err != nil {
		return store.Result{}, err
	}
	folder := s.lockStaged()
	defer folder.Unlock()
	job := newCompaction(s, req)
	defer job.meter.Stop()
	if err := s.read(ctx, func(db DB, d *Disk) error { return job.prepare(ctx, db, d) }); err != nil {
		return store.Result{}, err
	}
	job.result.Skipped = job.plan.skipped
	if !job.plan.writes() {
		return job.result, nil
	}
	ownerNote, err := s.ownerNote()
	if err != nil {
		return store.Result{}, err
	}
	if err := ctx.Err(); err != nil {
		return store.Result{}, err
	}
	stagedNote, err := s.removeStaged(folder)
	if err != nil {
		return store.Result{}, err
	}
	if err := job.write(ctx); err != nil {
		return store.Result{}, err
	}
	job.addNote(stagedNote)
	job.addNote(ownerNote)
	if err := job.measureAfter(); err != nil {
		return store.Result{}, err
	}
	return job.result, job.verify(ctx)
}

// newCompaction starts the job's meter, which the caller must stop.
func newCompaction(s *storeHandle, req store.Request) *compaction {
	return &compaction{storeHandle: s, req: req, meter: progress.StartPoller(req.OnProgress), result: store.Result{Before: s.size, After: s.size}}
}

// prepare plans the job and looks for damage, while the store is still open read-only.
func (c *compaction) prepare(ctx context.Context, db DB, d *Disk) (err error) {
	if c.found, err = c.takeInventory(db, d); err != nil {
		return err
	}
	free, err := c.free()
	if err != nil {
		return err
	}

	c.baseLevel = db.Shape().BaseLevel(c.found.tables)
	size := compactor.Size(c.found.tables)
	// Only a scan checks the blocks of blob files.
	hasBlobs := slices.ContainsFunc(c.files, func(f pebbledir.File) bool { return f.Kind == pebbledir.BlobFile })
	if c.req.Verify || hasBlobs {
		size *= 2
	}
	c.meter.BeginPolling(store.PhaseScan, size, d.read.Load, size)
	if c.plan, err = c.decideWithin(ctx, db, c.req, c.found, free); err != nil {
		return err
	}
	c.room = max(free-c.plan.kept, 0)
	if c.req.Verify || hasBlobs && c.plan.writes() {
		content, err := compactor.Scan(ctx, db, c.req.Verify)
		if err != nil {
			return err
		}
		c.result.Digest = content.Digest
	}
	if c.plan.skipped == "" {
		if err := c.checkBlocks(ctx, db); err != nil {
			return err
		}
	}
	c.meter.Reach(size)
	return nil
}

// checkBlocks verifies the checksums of every table that the job will rewrite, including
// the blocks that hold only garbage.
func (c *compaction) checkBlocks(ctx context.Context, db DB) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(min(runtime.GOMAXPROCS(0), maxConcurrency))
	checked := map[uint64]bool{}
	for _, t := range c.plan.Tables {
		if checked[t.File] {
			continue
		}
		checked[t.File] = true
		name := pebbledir.TableName(t.File)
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
	if err := c.createLock(ctx); err != nil {
		return err
	}
	if err := c.release(c.found.obsoleteFiles); err != nil {
		return fmt.Errorf("delete the obsolete files: %w", err)
	}
	d := c.newDisk(ctx, false)
	d.pacer = ratelimit.New(c.req.Rate)
	d.reserve = c.found.reserve() / 2
	job := compactor.Job{Plan: c.plan.Plan, Meter: c.meter, Rate: c.req.Rate, Paced: true, Guarded: true}
	config := c.ownersConfig(c.found.tables)
	config.Disk = d
	bottom := compactor.Size(compactor.OnLevel(c.found.tables, compactor.Bottom))
	partial := c.plan.Bytes < bottom/2 && (c.found.unflushed > 0 || c.plan.HasWideTable(bytes.Compare))
	switch {
	// One wide table can draw the whole store into a step.
	case bottom > 0 && compactor.WithMargin(compactor.Size(c.plan.Tables)+c.found.unflushed) > c.room:
		config.fitIntoRoom(c.size, c.room)
		job.MaxDraw = max(c.room/4, 1)
	case bottom > 0 && c.baseLevel == compactor.Bottom && (c.req.Rate > 0 || partial):
		config.addIntermediateLevel(bottom)
	case c.baseLevel == compactor.Bottom-1 && partial:
		config.narrowTables()
	}
	c.meter.Begin(store.PhaseFlush, 0)
	var notes []string
	err := c.open(config, func(db DB) (err error) {
		if c.plan.skipped != "" {
			return nil
		}
		// Under a rate, time goes by the bytes written; otherwise by those read.
		if c.req.Rate > 0 {
			c.meter.BeginPolling(store.PhaseCompact, c.plan.Bytes, d.written.Load, c.plan.written)
		} else {
			c.meter.BeginPolling(store.PhaseCompact, c.plan.Bytes, d.read.Load, c.plan.Bytes)
		}
		job.DB = db
		job.Runner = stepRunner{db: db, disk: d, reserve: c.found.reserve()}
		if notes, err = job.Run(ctx); err == nil {
			c.meter.Reach(c.plan.Bytes)
		}
		return err
	})
	if err != nil {
		c.releaseAfterFailure(ctx, d)
		return err
	}
	c.result.Notes = notes
	c.result.Written = d.written.Load()
	if c.req.Mode == store.Migrate && c.req.Layout != (store.Layout{PageSize: c.req.Layout.PageSize}) {
		c.result.Notes = append(c.result.Notes, "give the owner the same layout, or its new tables will have the old one")
	}
	if c.plan.removesObsolete && c.output == nil {
		c.result.Notes = append(c.result.Notes, "obsolete files were removed")
	}
	if len(c.wal.Dirs()) > 0 && c.found.unflushed > 0 {
		c.result.Notes = append(c.result.Notes, "the logs in the separate WAL directory stay until the owner next opens the store")
	}
	return nil
}

// measureAfter sets the result's final size. That includes the replaced files which links
// keep on the disk.
func (c *compaction) measureAfter() error {
	size, err := c.dir.Size(c.wal.Dirs())
	if err != nil {
		return err
	}
	files, err := pebbledir.List(c.dir.Path)
	if err != nil {
		return err
	}
	c.result.Linked = pebbledir.RemovedButLinked(c.files, files)
	c.result.After = size + c.result.Linked
	if c.result.Linked > 0 {
		c.result.Notes = append(c.result.Notes, compactor.LinkedNote(c.result.Linked))
	}
	c.addNote(preallocationNote("freed", preallocated(c.files)-preallocated(files)))
	return nil
}

// verify opens the store again, as its owner will, and compares its digest with the one
// from before the job. It does nothing unless the request asks for it.
func (c *compaction) verify(ctx context.Context) error {
	if !c.req.Verify {
		return nil
	}
	return c.read(ctx, func(db DB, d *Disk) error {
		size := c.result.After - c.result.Linked
		c.meter.BeginPolling(store.PhaseVerify, size, d.read.Load, size)
		content, err := compactor.Scan(ctx, db, true)
		if err != nil {
			return err
		}
		if content.Digest != c.result.Digest {
			return store.Errorf(store.CodeMismatch, "the content's digest was %s and is now %s; "+
				"do not use the store, and restore it from a backup", c.result.Digest, content.Digest)
		}
		c.meter.Reach(size)
		return nil
	})
}
