package online

import (
	"context"
	"errors"
	"fmt"

	"github.com/tamp/tamp/internal/format/pebbledir"
	"github.com/tamp/tamp/pkg/internal/progress"
	"github.com/tamp/tamp/pkg/lsm/internal/compactor"
	"github.com/tamp/tamp/pkg/store"
)

// compaction holds the state of one call of Compact.
type compaction struct {
	*Shard
	req    store.Request
	meter  *progress.Poller
	result store.Result
}

// run flushes, plans, compacts, and fills in the result. openCtx is cancelled when the
// database's Close begins.
func (c *compaction) run(ctx, openCtx context.Context) (err error) {
	// These come before the flush, so that a refusal changes nothing.
	if _, err := c.goal(c.req); err != nil {
		return err
	}
	before, err := measure(c.db)
	if err != nil {
		return err
	}
	c.result.Before = before.size
	runner := newStepRunner(openCtx, c.db, c.req.Rate)
	if c.db.Stats().Unflushed {
		c.meter.Begin(store.PhaseFlush, 0)
		if err := runner.flush(ctx); err != nil {
			return err
		}
	}
	input, _, err := c.planInput(c.req)
	if err != nil {
		return err
	}
	size := compactor.Size(input.Tables)
	c.meter.Begin(store.PhaseScan, size)
	input.OnCell = c.meter.Reach
	plan, err := input.Plan(ctx)
	if err != nil {
		return err
	}
	c.meter.Reach(size)
	c.result.Skipped = plan.Skipped(c.req, before.size, 0)

	if err := c.verified(ctx, func() error { return c.rewrite(ctx, runner, plan) }); err != nil {
		return err
	}
	after, pinned, err := measureSettled(ctx, c.db)
	c.result.After = after.size
	c.result.Pinned = min(pinned+plan.Pinned+c.result.Pinned, after.size)
	if err != nil {
		return err
	}
	c.result.Linked = pebbledir.RemovedButLinked(before.files, after.files)
	c.result.After += c.result.Linked
	if c.result.Linked > 0 {
		c.note(compactor.LinkedNote(c.result.Linked))
	}
	stats := c.db.Stats()
	if stats.Logs > max(after.size/4, 16<<20) {
		c.note(fmt.Sprintf("%s of the size is logs, which Pebble keeps for reuse while the store is open", compactor.Bytes(stats.Logs)))
	}
	switch {
	case stats.HasBlobs && c.req.Mode == store.Migrate:
		c.note("skipped the blob files, which keep their compression: only a closed store's can be rewritten")
	case stats.BlobGarbage > 0:
		c.note(fmt.Sprintf("skipped about %s of garbage in blob files: only a closed store's can be rewritten", compactor.Bytes(stats.BlobGarbage)))
	}
	return nil
}

func (c *compaction) note(text string) { c.result.Notes = append(c.result.Notes, text) }

// rewrite runs the plan. If the job is skipped, it only adds notes on what could not be
// done.
func (c *compaction) rewrite(ctx context.Context, runner *stepRunner, plan compactor.Plan) error {
	if c.result.Skipped != "" {
		switch {
		case plan.Mismatched > 0:
			c.note(plan.UnmigratedNote(plan.Mismatched))
		case plan.Unreachable > 0 && plan.NoForce != "":
			c.note(plan.UnreclaimedNote(plan.Unreachable))
		}
		return nil
	}
	ctx, detach := runner.attach(ctx, c.gates)
	defer detach()
	c.meter.BeginPolling(store.PhaseCompact, plan.Bytes, runner.progress(), plan.Written())
	job := compactor.Job{DB: c.db, Runner: runner, Plan: plan, Meter: c.meter, Rate: c.req.Rate, Paced: runner.gate != nil}
	notes, err := job.Run(ctx)
	if err != nil {
		return err
	}
	c.meter.Reach(plan.Bytes)
	c.result.Notes = notes
	c.result.Written = runner.compacted()
	if plan.Snapshot != 0 {
		c.result.Pinned, err = c.keptForSnapshots(plan)
	}
	return err
}

// keptForSnapshots returns the size of the garbage that the job's new tables had to keep
// for open snapshots.
func (c *compaction) keptForSnapshots(plan compactor.Plan) (int64, error) {
	tables, err := c.db.Tables()
	var newest uint64
	for _, t := range plan.Tables {
		newest = max(newest, t.ID)
	}
	var pinned float64
	for _, t := range tables {
		if t.ID > newest && t.RawSize > 0 {
			pinned += float64(t.Size) * min(float64(t.PinnedSize)/float64(t.RawSize), 1)
		}
	}
	return int64(pinned), err
}

// verified calls rewrite. If the request asks for verification, it compares the digests of
// one snapshot before and after. The owner's writes in between are newer than the snapshot
// and do not change it, except for an Excise.
func (c *compaction) verified(ctx context.Context, rewrite func() error) (err error) {
	if !c.req.Verify {
		return rewrite()
	}
	content, release := c.db.Snapshot()
	defer func() { err = errors.Join(err, release()) }()
	digest := func() (string, error) {
		c.meter.Begin(store.PhaseVerify, 0)
		found, err := compactor.Scan(ctx, content, true)
		return found.Digest, err
	}
	if c.result.Digest, err = digest(); err != nil {
		return err
	}
	if err := rewrite(); err != nil || c.result.Skipped != "" {
		return err
	}
	after, err := digest()
	if err == nil && after != c.result.Digest {
		err = store.Errorf(store.CodeMismatch, "a snapshot's digest was %s and is now %s. An Excise by the owner meanwhile has that "+
			"effect; if there was none, check the store against a replica or a backup", c.result.Digest, after)
	}
	return err
}
