package mergetree

import (
	"context"
	"slices"

	"github.com/tamp/tamp/internal/base/ratelimit"
	"github.com/tamp/tamp/internal/format/tableopts"
	"github.com/tamp/tamp/pkg/lsm/mergetree/internal/levels"
)

// A job with a rate can take hours, so it does not take the place of the tree's background task. That task
// goes on with the runs that are newer than the job's. If the tree cannot do without the job's runs, the
// job loses its rate.

// maxBesideJob is the size of the newer runs at which a paced job loses its rate. They are merged as
// one, which costs more as they grow.
const maxBesideJob = 128 << 20

// pacedJob is the task of a job that has a rate.
type pacedJob struct {
	*task
	pacer *ratelimit.Pacer
	// runs is how many of the oldest runs belong to the job.
	runs int
	// shares is set if the newer runs can be compacted meanwhile.
	shares bool
}

// launchPaced starts the work of a job with a rate, if prepare gives any. The caller holds writeLock,
// and no task is running.
func (t *Tree) launchPaced(ctx context.Context, k *task, pacer *ratelimit.Pacer, prepare func() work) error {
	// A lookup would mark rows in the job's files, and the other producer needs the top level.
	shares := !t.options.DeletionVectors && t.options.Producer != tableopts.FullCompaction
	if shares && t.options.LookupMode() {
		if err := t.freeLevel1(ctx); err != nil {
			return err
		}
		shares = t.current.Top > 1 && len(t.current.From(2)) == len(t.current.Runs)
	}
	if w := prepare(); w != nil {
		t.paced = &pacedJob{task: k, pacer: pacer, runs: len(t.current.Runs), shares: shares}
		t.launch(k, w)
	}
	return nil
}

// freeLevel1 does the lookups that are due, as the next commit would. It then moves runs down by a level
// if there is room, so that later lookups have level 1 for their result.
func (t *Tree) freeLevel1(ctx context.Context) error {
	if t.current.AwaitsLookup(&t.options) {
		t.compactInBackground(levels.RulesAt(&t.options, t.config.Now()), t.current.TakeUpTo(1), false)
		if err := t.collect(ctx, true); err != nil {
			return err
		}
	}
	runs := t.current.Runs
	gap := 0
	for gap < len(runs) && runs[gap].Level() == gap+1 {
		gap++
	}
	if gap == t.current.Top {
		return nil
	}
	var moves edit
	for _, f := range slices.Concat(runs[:gap]...) {
		moved := *f
		moved.Level++
		moves.removed = append(moves.removed, f.Name)
		moves.added = append(moves.added, &moved)
	}
	return t.install(&moves, nil)
}

// triggerBesideJob is trigger while a paced job runs.
func (t *Tree) triggerBesideJob(full bool) {
	o := &t.options
	job := t.paced
	newer := t.current.Runs[:len(t.current.Runs)-job.runs]
	lookups := t.current.AwaitsLookup(o)
	blocked := !job.shares && (lookups || t.current.FlushWaits(o))
	if full || blocked || slices.Concat(newer...).Size() > maxBesideJob {
		job.pacer.Lift()
	}
	if full || !job.shares || t.task != nil || !lookups && int64(len(newer)) < max(o.Trigger, 2) {
		return
	}
	pick := levels.Pick{Runs: len(newer)}
	if o.LookupMode() {
		pick.Output = 1
	}
	t.compactInBackground(levels.RulesAt(o, t.config.Now()), pick, false)
}

// awaitsJob reports whether the tree needs a paced job to end, which has therefore lost its rate.
func (t *Tree) awaitsJob() bool { return t.paced != nil && t.paced.pacer.Lifted() }

// triggerAfterJob is trigger. If that needs a paced job to end, it waits for the job and triggers again.
func (t *Tree) triggerAfterJob(ctx context.Context, full func() bool) error {
	if t.trigger(full()); !t.awaitsJob() {
		return nil
	}
	if err := t.collect(ctx, true); err != nil {
		return err
	}
	t.trigger(full())
	return nil
}
