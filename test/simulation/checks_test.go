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

func failf(format string, args ...any) { panic(fmt.Sprintf(format, args...)) }

// judge keeps its own account of an operation's events, apart from the fold's.
type judge struct {
	// epoch is the highest coordinator epoch so far.
	epoch uint64
	// succeeded has a bit for each bucket, as the bytes of its result do.
	succeeded int64
}

// check is given each record that is written, and how many events its tracker knew of.
func (op *operation) check(next fold.State, known int, s *stats) {
	before, after := op.Record, next.Record
	if before.State.Terminal() {
		failf("a terminal record was written again")
	}
	if after.State.Terminal() && int(after.Fold.Sequence) < known {
		failf("it ended at event %d of %d", after.Fold.Sequence, known)
	}
	current := map[messages.Grant]bool{}
	for _, entry := range op.events[before.Fold.Sequence:after.Fold.Sequence] {
		switch e := entry.Event; e.Kind {
		case messages.EventSuccess:
			op.judge.succeeded |= 1 << e.Grant.Index
		case messages.EventClaim, messages.EventTakeover:
			op.judge.epoch = max(op.judge.epoch, e.Epoch)
			current[e.Grant] = current[e.Grant] || e.Epoch == op.judge.epoch
		default:
		}
	}
	op.checkCounts(next)
	for i, job := range after.Jobs {
		op.checkBeside(job, after.Jobs[:i])
		if slices.ContainsFunc(before.Jobs, func(old messages.Job) bool { return old.Grant == job.Grant }) {
			continue
		}
		if !current[job.Grant] {
			failf("%+v was granted under a replaced planner", job.Grant)
		}
		if entry := op.Plan.Entries[job.Index]; entry.Executor != job.Executor {
			s.moved++
			if entry.Hosted == "" {
				failf("%+v is another executor's store", job.Grant)
			}
		}
		for _, loss := range before.Fold.Losses {
			if loss.Index == job.Index && loss.Executor == "" && job.LeaderEpoch < loss.Fence {
				failf("%+v was granted under a lease that had ended", job.Grant)
			}
		}
	}
	if len(after.Jobs) > cmp.Or(after.Parallel, messages.MaxParallel) {
		failf("%d jobs run, and %d may", len(after.Jobs), after.Parallel)
	}
	s.lostGrants += max(len(after.Fold.Losses)-len(before.Fold.Losses), 0)
	if after.State.Terminal() {
		s.ended[after.State]++
	}
}

func (op *operation) checkCounts(next fold.State) {
	r, c := next.Record, next.Record.Buckets
	if c.Pending+c.Running+c.Succeeded+c.Failed+c.Cancelled != c.Total || min(c.Pending, c.Running, c.Failed, c.Cancelled) < 0 {
		failf("the counts do not sum: %+v", c)
	}
	if want := op.judge.succeeded; r.Bytes.Before != want || c.Succeeded != bits.OnesCount64(uint64(want)) {
		failf("buckets %b have succeeded, and the record has %b and %+v", want, r.Bytes.Before, c)
	}
	for index, outcome := range next.Outcomes {
		if (outcome == plan.Succeeded) != (op.judge.succeeded>>index&1 == 1) {
			failf("bucket %d has the outcome %d", index, outcome)
		}
	}
	if r.State.Terminal() && (c.Pending+c.Running > 0 || (r.State == messages.Succeeded) != (c.Succeeded == c.Total)) {
		failf("it ended %s with %+v", r.State, c)
	}
}

func (op *operation) checkBeside(job messages.Job, others []messages.Job) {
	for _, other := range others {
		group := op.Plan.Entries[job.Index].Group
		if other.Executor == job.Executor || other.Index == job.Index || group != "" && group == op.Plan.Entries[other.Index].Group {
			failf("%+v and %+v are granted at once", job.Grant, other.Grant)
		}
	}
}

// checkRunning looks at the engines themselves, and at the slot.
func (w *world) checkRunning() {
	var running []messages.Job
	for _, e := range w.executors {
		if j := e.claim; j != nil && j.op == w.active && !j.ends.IsZero() && e.held() {
			j.op.checkBeside(messages.Job{Grant: j.grant}, running)
			running = append(running, messages.Job{Grant: j.grant})
		}
	}
	for _, op := range w.operations {
		if op.Record.State.Terminal() == (op == w.active) {
			failf("operation %s is %s, and the slot disagrees", op.Record.ID, op.Record.State)
		}
	}
}

// checkFixed folds whatever came after the end.
func (op *operation) checkFixed(now time.Time) {
	if next, notices := fold.Fold(op.State, fold.Input{Entries: op.events, Now: now, CaughtUp: true}); len(notices) > 0 || !reflect.DeepEqual(next, op.State) {
		failf("the terminal record %+v became %+v", op.Record, next.Record)
	}
}
