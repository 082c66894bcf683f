package simulation

import (
	"cmp"
	"fmt"
	"math/bits"
	"reflect"
	"slices"
	"time"

	"github.com/tamp/tamp/internal/operation/fold"
	"github.com/tamp/tamp/internal/operation/plan"
	"github.com/tamp/tamp/pkg/messages"
)

// failf ends the current seed. It panics, and simulate recovers.
func failf(format string, args ...any) { panic(fmt.Sprintf(format, args...)) }

// oracle keeps its own account of an operation's events, against which the fold's is
// checked.
type oracle struct {
	// epoch is the highest coordinator epoch so far.
	epoch uint64
	// succeeded has bit i set if bucket i has succeeded. The result of bucket i reports 1<<i
	// bytes, so the record's sum of bytes must be the same number.
	succeeded int64
}

// check verifies a record that is about to be written. stored is the number of events that
// existed when its tracker folded.
func (op *operation) check(next fold.State, stored int, s *stats) {
	before := op.Record
	after := next.Record
	if before.State.Terminal() {
		failf("a terminal record was written again, want no write after the end")
	}
	if after.State.Terminal() && int(after.Fold.Sequence) < stored {
		failf("the operation ended at event %d, want all %d folded first", after.Fold.Sequence, stored)
	}
	current := map[messages.Grant]bool{}
	for _, entry := range op.events[before.Fold.Sequence:after.Fold.Sequence] {
		switch e := entry.Event; e.Kind {
		case messages.EventSuccess:
			op.oracle.succeeded |= 1 << e.Grant.Index
		case messages.EventClaim, messages.EventTakeover:
			op.oracle.epoch = max(op.oracle.epoch, e.Epoch)
			current[e.Grant] = current[e.Grant] || e.Epoch == op.oracle.epoch
		default:
		}
	}
	op.checkCounts(next)
	for i, job := range after.Jobs {
		op.checkNoConflict(job, after.Jobs[:i])
		if slices.ContainsFunc(before.Jobs, func(old messages.Job) bool { return old.Grant == job.Grant }) {
			continue
		}
		if !current[job.Grant] {
			failf("%+v was granted under a replaced planner, want a refusal", job.Grant)
		}
		if entry := op.Plan.Entries[job.Index]; entry.Executor != job.Executor {
			s.moved++
			if entry.Hosted == "" {
				failf("%+v is another executor's store, want only hosted buckets to move", job.Grant)
			}
		}
		for _, loss := range before.Fold.Losses {
			if loss.Index == job.Index && loss.Executor == "" && job.LeaderEpoch < loss.Fence {
				failf("%+v was granted under a lease that had ended, want a refusal", job.Grant)
			}
		}
	}
	if len(after.Jobs) > cmp.Or(after.Parallel, messages.MaxParallel) {
		failf("%d jobs run, want at most %d", len(after.Jobs), after.Parallel)
	}
	s.lostGrants += max(len(after.Fold.Losses)-len(before.Fold.Losses), 0)
	if after.State.Terminal() {
		s.ended[after.State]++
	}
}

// checkCounts verifies that the record's counts add up, and agree with the oracle.
func (op *operation) checkCounts(next fold.State) {
	r := next.Record
	c := next.Record.Buckets
	if c.Pending+c.Running+c.Succeeded+c.Failed+c.Cancelled != c.Total || min(c.Pending, c.Running, c.Failed, c.Cancelled) < 0 {
		failf("the counts are %+v, want them to add up to the total", c)
	}
	if want := op.oracle.succeeded; r.Bytes.Before != want || c.Succeeded != bits.OnesCount64(uint64(want)) {
		failf("the record has the successes %b and the counts %+v, want the successes %b", r.Bytes.Before, c, want)
	}
	for index, outcome := range next.Outcomes {
		if (outcome == plan.Succeeded) != (op.oracle.succeeded>>index&1 == 1) {
			failf("bucket %d has the outcome %d, want a success exactly if one was published", index, outcome)
		}
	}
	if r.State.Terminal() && (c.Pending+c.Running > 0 || (r.State == messages.Succeeded) != (c.Succeeded == c.Total)) {
		failf("the operation ended %s with %+v, want no bucket left, and success exactly if all succeeded", r.State, c)
	}
}

// checkNoConflict verifies that job shares no executor, bucket or replica group with the
// others.
func (op *operation) checkNoConflict(job messages.Job, others []messages.Job) {
	for _, other := range others {
		group := op.Plan.Entries[job.Index].Group
		if other.Executor == job.Executor || other.Index == job.Index || group != "" && group == op.Plan.Entries[other.Index].Group {
			failf("%+v and %+v are granted at once, want one job for each executor, bucket and group", job.Grant, other.Grant)
		}
	}
}

// checkRunning verifies that the jobs which really run do not conflict, and that only the
// active operation has not ended.
func (w *world) checkRunning() {
	var running []messages.Job
	for _, e := range w.executors {
		if j := e.claim; j != nil && j.op == w.active && !j.finishAt.IsZero() && e.holdsLease() {
			j.op.checkNoConflict(messages.Job{Grant: j.grant}, running)
			running = append(running, messages.Job{Grant: j.grant})
		}
	}
	for _, op := range w.operations {
		if op.Record.State.Terminal() == (op == w.active) {
			failf("operation %s is %s, want it to be the active one exactly until it ends", op.Record.ID, op.Record.State)
		}
	}
}

// checkUnchangedAfterEnd verifies that the events which came after the end do not change
// the record.
func (op *operation) checkUnchangedAfterEnd(now time.Time) {
	if next, notices := fold.Fold(op.State, fold.Input{Entries: op.events, Now: now, CaughtUp: true}); len(notices) > 0 || !reflect.DeepEqual(next, op.State) {
		failf("the terminal record %+v became %+v, want no change and no notice", op.Record, next.Record)
	}
}
