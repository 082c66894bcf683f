package mergetree

import (
	"context"
	"time"

	"github.com/tamp/tamp/internal/base/ratelimit"
	"github.com/tamp/tamp/pkg/internal/progress"
	"github.com/tamp/tamp/pkg/lsm/mergetree/internal/levels"
	"github.com/tamp/tamp/pkg/lsm/mergetree/internal/table"
	"github.com/tamp/tamp/pkg/store"
)

var _ store.Store = (*Tree)(nil)

// Compact runs one of the three modes while reads and writes go on. Since only a
// commit frees space, it commits all writes so far, under the last identifier.
//
// Optimize is a full compaction. Reclaim is one too, if enough of what that would
// rewrite is garbage. Migrate rewrites each file of another layout where it is.
//
// A rate holds up no commit. It is lifted if the tree needs the job to end: for a full compaction, for a
// lookup that cannot run beside it, or once 128 MiB have been written beside it.
//
// OnProgress runs within the compaction, so it must not write to the tree or close it.
func (t *Tree) Compact(ctx context.Context, req store.Request) (result store.Result, err error) {
	if req, err = req.Normalize(); err != nil {
		return result, err
	}
	if t.options.WriteOnly {
		return result, errWriteOnly
	}
	if !t.compacting.CompareAndSwap(false, true) {
		return result, store.Errorf(store.CodeBusy, "the merge tree is being compacted already; try again when that has ended")
	}
	defer t.compacting.Store(false)
	start := time.Now()
	err = t.asJob(ctx, func(ctx context.Context) error {
		j := job{tree: t, req: req, meter: progress.New(req.OnProgress), pacer: ratelimit.New(req.Rate)}
		defer func() { result = j.result }()
		return j.run(ctx)
	})
	result.Duration = time.Since(start)
	return result, err
}

// asJob runs work with a context that Close cancels, and makes Close wait for work to
// return.
func (t *Tree) asJob(ctx context.Context, work func(context.Context) error) error {
	t.mu.RLock()
	open := t.openCtx.Err() == nil
	if open {
		t.jobs.Add(1)
	}
	t.mu.RUnlock()
	if !open {
		return errClosed
	}
	defer t.jobs.Done()
	ctx, cancel := t.whileOpen(ctx)
	defer cancel()
	err := work(ctx)
	if err != nil && t.openCtx.Err() != nil {
		return errClosed
	}
	return err
}

// job is one call of Compact.
type job struct {
	tree   *Tree
	req    store.Request
	meter  *progress.Meter
	pacer  *ratelimit.Pacer
	result store.Result
}

// run flushes and commits all writes so far, and then compacts or migrates. It fills in
// the sizes of the result even if that fails.
func (j *job) run(ctx context.Context) error {
	t := j.tree
	j.meter.Begin(store.PhaseFlush, 0)
	err := t.withWriteLock(ctx, func(ctx context.Context) error {
		if err := t.flush(ctx, true); err != nil {
			return err
		}
		if j.req.Mode == store.Migrate {
			t.mu.Lock()
			t.layout = table.Overlay(j.req.Layout, t.layout)
			t.mu.Unlock()
		}
		_, err := t.commit(t.snapshot.ID())
		j.result.Before = t.directory.tables.Held()
		return err
	})
	if err == nil && j.req.Mode == store.Migrate {
		err = j.migrate(ctx)
	} else if err == nil {
		err = j.compact(ctx)
	}
	if j.req.Rate > 0 && j.pacer.Lifted() {
		j.result.Notes = append(j.result.Notes, "the rate was lifted, because the tree needed the job to end")
	}
	t.mu.RLock()
	defer t.mu.RUnlock()
	j.result.After = t.directory.tables.Held()
	j.result.Pinned = max(j.result.After-t.current.size(), 0)
	return err
}

// work is what a job's task does with the version that it starts from.
type work func(from *version) (edit, error)

// perform runs work as the tree's background task, waits for it and commits its result. It
// gets the work from prepare, which is called with writeLock held and returns nil if there
// is nothing to do.
func (j *job) perform(ctx context.Context, prepare func() work) (ran bool, err error) {
	t := j.tree
	k := &task{forJob: true, full: j.req.Mode != store.Migrate}
	err = t.withWriteLock(ctx, func(ctx context.Context) error {
		if err := t.collect(ctx, true); err != nil {
			return err
		}
		if !j.pacer.Lifted() {
			return t.launchPaced(ctx, k, j.pacer, prepare)
		}
		if w := prepare(); w != nil {
			t.launchTask(k, w)
		}
		return nil
	})
	if k.done == nil {
		return false, err
	}
	<-k.done
	if k.err != nil {
		return true, k.err // The next flush collects the failed task.
	}
	return true, t.withWriteLock(ctx, func(ctx context.Context) error {
		if err := t.collect(ctx, false); err != nil {
			return err
		}
		_, err := t.commit(t.snapshot.ID())
		return err
	})
}

// compact merges all runs into the top level, unless decide finds too little to gain.
func (j *job) compact(ctx context.Context) error {
	t := j.tree
	_, err := j.perform(ctx, func() work {
		c := compaction{tree: t, spec: t.spec(t.current.Top), onRead: j.meter.Add}
		rules := t.jobRules()
		c.spec.Pacer = j.pacer
		c.expiredBefore = rules.ExpiredBefore
		return func(from *version) (edit, error) {
			plan := rules.Plan(from.Levels, rules.Full(from.Levels))
			if worth, err := j.decide(ctx, from, plan, rules); err != nil || !worth {
				return edit{}, err
			}
			j.meter.Begin(store.PhaseCompact, bytesToRead(plan))
			result, err := c.run(ctx, from, plan)
			if err == nil {
				result, err = j.accept(ctx, from, result, rules.ExpiredBefore)
			}
			if err == nil {
				t.mu.Lock()
				t.strategy.LastFull = c.spec.Created
				t.mu.Unlock()
			}
			return result, err
		}
	})
	return err
}

// jobRules returns the rules for Compact and Estimate. Unlike a background compaction,
// they rewrite every picked file that has a deletion vector.
func (t *Tree) jobRules() levels.Rules {
	rules := levels.RulesAt(&t.options, t.config.Now())
	rules.RewriteVectors = true
	return rules
}

// decide reports whether the plan should run, and records the reason in the result if not.
// It fails if the disk has no room for the plan.
func (j *job) decide(ctx context.Context, from *version, plan levels.Task, rules levels.Rules) (bool, error) {
	if len(plan.Steps) == 0 {
		j.result.Skipped = "it is one sorted run without garbage"
		return false, nil
	}
	free := j.tree.directory.free()
	if j.req.Mode == store.Optimize && j.req.MinGarbage == 0 && free >= 2*bytesToRead(plan) {
		return true, nil
	}
	estimate, err := j.tree.measure(ctx, from, plan, rules, j.meter)
	j.result.Skipped = skipReason(j.req, estimate)
	if err != nil || j.result.Skipped != "" {
		return false, err
	}
	if free < estimate.Scratch {
		return false, &store.NoSpaceError{Need: estimate.Scratch, Free: free}
	}
	return true, nil
}

// accept adds a task's new files to the bytes written. If the request asks for it, it
// first verifies the content, and releases the edit if that fails.
func (j *job) accept(ctx context.Context, from *version, result edit, expiredBefore int64) (edit, error) {
	if j.req.Verify {
		var err error
		if j.result.Digest, err = j.verify(ctx, from, &result, expiredBefore); err != nil {
			result.release()
			return edit{}, err
		}
	}
	for _, f := range result.written {
		j.result.Written += f.Size
	}
	return result, nil
}
