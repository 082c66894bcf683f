package bolt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/tamp/tamp/internal/base/disk"
	"github.com/tamp/tamp/pkg/bolt/internal/compare"
	"github.com/tamp/tamp/pkg/bolt/internal/pack"
	"github.com/tamp/tamp/pkg/bolt/internal/page"
	"github.com/tamp/tamp/pkg/bolt/internal/swap"
	"github.com/tamp/tamp/pkg/internal/progress"
	"github.com/tamp/tamp/pkg/store"
)

const (
	// remapAttempts is how often a compaction starts over for a writer that has outgrown
	// the map. A small map doubles each time, so it can take several.
	remapAttempts = 4
	// syncEvery keeps the copy's unwritten bytes few. The owner's own syncs can
	// have to wait for them.
	syncEvery = 2 << 20
	// ownerReserve is the free disk that a compaction leaves to the owner's commits.
	ownerReserve = 1 << 20
)

// Compact replaces the file with a dense copy while it is in use, or leaves it
// alone and says why in Result.Skipped. It copies one state, catches up with the
// writes made since, compares the two files, and swaps them.
//
// Readers never wait, and writers only as DefaultPause and WithPause describe, unless WithShrinkInPlace
// applies. After any failure the store goes on serving. Do not call it inside a write transaction.
func (db *DB) Compact(ctx context.Context, req store.Request) (result store.Result, err error) {
	start := time.Now()
	if req, err = req.Normalize(); err != nil {
		return result, err
	}
	ctx, interrupt := context.WithCancelCause(ctx)
	defer interrupt(nil)
	if err := db.takeTurn(interrupt); err != nil {
		return result, err
	}
	defer db.endTurn()
	stopWatching := context.AfterFunc(db.closing, func() { interrupt(errClosed) })
	defer stopWatching()
	if db.blocking {
		result, err = db.compactBlocking(ctx, req, "this system cannot replace an open file")
	} else {
		result, err = db.compactUntilDense(ctx, req)
	}
	// A job that has written its copy has replaced the file, whatever else went wrong.
	if db.shrinksAfter(req, err) && result.Written == 0 {
		result, err = db.compactBlocking(ctx, req, "no copy could replace the file while it served")
	}
	result.Duration = time.Since(start)
	return result, err
}

// compactUntilDense compacts the file, and does so once more if much was deleted
// during the copy, as by a retention job that was still running.
func (db *DB) compactUntilDense(ctx context.Context, req store.Request) (store.Result, error) {
	first, err := db.compactOnline(ctx, req)
	freeBytes := int64(db.current.Load().raw.Stats().FreeAlloc)
	if err != nil || first.Skipped != "" || req.Mode == store.Migrate || freeBytes < max((first.After-first.Pinned)/2, 1<<20) {
		return first, err
	}
	req.Mode, req.MinGarbage = store.Reclaim, 0
	second, err := db.compactOnline(ctx, req)
	if err != nil {
		second.Notes = []string{"much was deleted during the copy, and a second pass failed: " + err.Error()}
	}
	first.After, first.Pinned = cmp.Or(second.After, first.After-first.Pinned)+first.Pinned, first.Pinned+second.Pinned
	first.Written, first.Pause = first.Written+second.Written, max(first.Pause, second.Pause)
	first.Digest, first.Notes = cmp.Or(second.Digest, first.Digest), slices.Compact(append(first.Notes, second.Notes...))
	return first, nil
}

// takeTurn makes the caller the one job that may replace the file, or fails at once.
func (db *DB) takeTurn(interrupt context.CancelCauseFunc) error {
	db.mu.Lock()
	defer db.mu.Unlock()
	if err := db.checkWritable(); err != nil {
		return err
	}
	select {
	case db.turn <- struct{}{}:
		db.interrupt = interrupt
		return nil
	default:
		return errBusy
	}
}

func (db *DB) checkWritable() error {
	switch {
	case db.closing.Err() != nil:
		return errClosed
	case db.options.ReadOnly:
		return store.Errorf(store.CodeInvalid, "the database is open read-only; open it for writing to replace its file")
	}
	return nil
}

func (db *DB) endTurn() {
	db.mu.Lock()
	defer db.mu.Unlock()
	db.interrupt = nil
	<-db.turn
}

// Estimate says what Compact would do if nothing more were written. It reads the
// whole file, and changes nothing.
func (db *DB) Estimate(ctx context.Context, req store.Request) (estimate store.Estimate, err error) {
	if req, err = req.Normalize(); err != nil {
		return estimate, err
	}
	s, err := db.startAccess(ctx, true)
	if err != nil {
		return estimate, err
	}
	defer s.leave()
	j := onlineJob{fileAccess: s, req: req, meter: progress.NewThrottled(func(store.Progress) {})}
	defer j.unpin()
	if err := j.scan(); err != nil {
		return estimate, s.explain(err)
	}
	var m method
	m.free, err = disk.Free(filepath.Dir(db.path))
	refusal := cmp.Or(db.checkWritable(), db.checkReplaceable(s.g))
	if need := scratchFor(j.sizes.packed) + ownerReserve; refusal == nil && m.free < need && skipReason(req, j.sizes) == "" {
		refusal = &store.NoSpaceError{Need: need, Free: m.free}
	}
	if db.shrinksAfter(req, refusal) {
		m.whyInPlace, refusal = refusal.Error(), nil
	}
	return estimateOf(req, j.sizes, m, ownerReserve, refusal), err
}

// shrinksAfter reports whether the file is to be shrunk in place after its copy has been
// refused with err.
func (db *DB) shrinksAfter(req store.Request, err error) bool {
	_, noRename := errors.AsType[*swap.NoRenameError](err)
	return db.mayShrink && req.Mode != store.Migrate && (noRename || store.CodeOf(err) == store.CodeNoSpace)
}

// onlineJob is one compaction of an open file.
type onlineJob struct {
	*fileAccess
	req    store.Request
	meter  *progress.Meter
	result store.Result

	// These are the state that is copied, and what its copy will be.
	tree    *page.Tree
	plan    pack.Plan
	sizes   sizes
	copy    follower
	commits *commitLog
}

func (db *DB) compactOnline(ctx context.Context, req store.Request) (result store.Result, err error) {
	for range remapAttempts {
		result, err = db.compactOnce(ctx, req)
		if !errors.Is(err, errRemap) {
			break
		}
	}
	return result, err
}

func (db *DB) compactOnce(ctx context.Context, req store.Request) (store.Result, error) {
	s, err := db.startAccess(ctx, true)
	if err != nil {
		return store.Result{}, err
	}
	j := &onlineJob{fileAccess: s, req: req, meter: progress.NewThrottled(req.OnProgress)}
	old, err := func() (*retirement, error) {
		defer s.leave()
		defer j.unpin()
		defer s.g.commits.Store(nil)
		old, err := j.run()
		err = s.explain(err)
		if errors.Is(err, context.DeadlineExceeded) && j.meter.Current().Waiting != "" {
			err = fmt.Errorf("%w: %s", err, j.meter.Current().Waiting)
		}
		if info, errSize := s.g.file.Stat(); err != nil && old == nil && errSize == nil {
			j.result.After = info.Size() // it may have grown under the pin
		}
		return old, err
	}()
	if old != nil {
		freed, errOld := old.wait()
		err = errors.Join(err, errOld)
		if !freed {
			j.result.Pinned = j.sizes.length
			j.result.After += j.result.Pinned
			j.result.Notes = append(j.result.Notes, "a reader still has the old file, whose space is freed when that transaction ends")
		}
	}
	return j.result, err
}

func (j *onlineJob) unpin() {
	if j.tree != nil {
		_ = j.tree.Close() // a map that was only read
	}
	j.copy.at.release()
}

// scan pins the newest state, checks its pages, and plans its copy.
func (j *onlineJob) scan() (err error) {
	if j.copy.at, err = j.begin(false); err != nil {
		return err
	}
	info, err := j.g.file.Stat()
	if err != nil {
		return err
	}
	if j.tree, err = j.copy.at.mapped(!j.db.options.NoFreelistSync); err != nil {
		return err
	}
	j.meter.Begin(store.PhaseScan, j.tree.Size())
	j.plan, err = pack.Measure(j.ctx, j.tree, targetPageSize(j.req), func(u page.Usage) { j.meter.Add(u.Length) })
	j.meter.Finish()
	j.sizes = sizesOf(j.tree.Meta, info, j.plan)
	return err
}

// run does the whole job. If the copy has replaced the file, it returns the old file's
// retirement, whatever the error.
func (j *onlineJob) run() (_ *retirement, err error) {
	if err := j.db.prepareToReplace(j.g); err != nil {
		return nil, err
	}
	if j.commits, err = j.watchCommits(); err != nil {
		return nil, err
	}
	if err := j.scan(); err != nil {
		return nil, err
	}
	j.result.Before, j.result.After = j.sizes.length, j.sizes.length
	j.result.Skipped = skipReason(j.req, j.sizes)
	if j.result.Skipped != "" {
		if j.req.Verify {
			j.meter.Begin(store.PhaseVerify, j.plan.Content)
			j.result.Digest, err = compare.Digest(j.ctx, j.copy.at.tx, j.meter.Add)
		}
		return nil, err
	}
	free, err := disk.Free(filepath.Dir(j.db.path))
	if need := scratchFor(j.sizes.packed) + ownerReserve; err == nil && free < need {
		err = &store.NoSpaceError{Need: need, Free: free}
	}
	if err != nil {
		return nil, err
	}
	j.watchGrowth(j.sizes.length)

	next, err := j.db.beginIncoming(j.g)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, next.close()) }()
	if err := j.prepare(next); err != nil {
		return nil, err
	}
	old, err := j.handOver(next)
	if old != nil {
		info, errSize := next.Copy.Stat()
		err = errors.Join(err, errSize)
		if errSize == nil {
			j.result.After, j.result.Written = info.Size(), j.sizes.packed+next.g.statsAtSwap.TxStats.GetPageAlloc()
		}
	}
	return old, err
}

// prepare makes a checked copy that is only a little behind.
func (j *onlineJob) prepare(next *incoming) error {
	hook := j.db.hook
	if err := hook.Do(swap.StepCopy, func() error { return j.write(next) }); err != nil {
		return fmt.Errorf("write the copy: %w", err)
	}
	if err := next.open(j.ctx); err != nil {
		return fmt.Errorf("open the copy: %w", asMismatch(err))
	}
	j.copy.raw, j.copy.file, j.copy.dirty = next.g.raw, next.Copy, true
	if err := j.catchUp(); err != nil {
		return err
	}
	// After the first catch-up, which is by far the largest, so that it is checked too.
	err := hook.Do(swap.StepCompare, func() (err error) {
		tx, err := next.g.raw.Begin(false)
		if err != nil {
			return err
		}
		defer tx.Rollback() //nolint:errcheck // it is open and unmanaged
		j.result.Digest, err = compareFiles(j.ctx, j.copy.at.tx, tx, j.req.Verify, j.plan.Content, j.meter)
		return err
	})
	if err != nil {
		return fmt.Errorf("check the copy: %w", err)
	}
	if err := next.Sync(); err != nil {
		return fmt.Errorf("sync the copy: %w", err)
	}
	return nil
}

// write copies the pinned state into the new file.
func (j *onlineJob) write(next *incoming) error {
	var unsynced int64
	opts := copyOptions(j.req, j.plan, func(n int64) {
		j.meter.Add(n)
		j.needRoom(j.meter.Current().Total - j.meter.Current().Done)
		unsynced += n
		if unsynced >= syncEvery {
			// The system reports a failed write once, so no later sync would.
			unsynced = 0
			if j.ctx.Err() == nil {
				if err := next.Copy.Sync(); err != nil {
					j.stop(fmt.Errorf("sync the copy: %w", err))
				}
			}
		}
	})
	j.meter.Begin(store.PhaseCompact, j.plan.Meta.Size())
	_, err := pack.Copy(j.ctx, next.Copy, j.tree, opts)
	return errors.Join(err, j.ctx.Err(), j.tree.Close())
}

// catchUp brings the copy to the owner's newest state, and makes it durable.
func (j *onlineJob) catchUp() error {
	newest, err := j.begin(false)
	if err != nil {
		return err
	}
	err = j.db.hook.Do(swap.StepCatchUp, func() error {
		if err := j.copy.advance(j.ctx, newest); err != nil {
			return err
		}
		return j.copy.sync()
	})
	if j.copy.at != newest {
		newest.release()
	}
	if err != nil {
		return fmt.Errorf("catch up with the newest writes: %w", err)
	}
	return nil
}
