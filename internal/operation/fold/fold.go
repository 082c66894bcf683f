// Package fold applies events to an operation's record. To fold events is to compute the next
// record from the previous one and those events. This is the only place where claims are granted
// and operations end. It does no I/O: services/tracker/follow.go does that.
package fold

import (
	"slices"
	"time"

	"github.com/tamp/tamp/internal/operation/execmsg"
	"github.com/tamp/tamp/internal/operation/plan"
	"github.com/tamp/tamp/pkg/messages"
)

// State is an operation between two folds.
type State struct {
	Record   messages.Operation
	Plan     *plan.Plan
	Outcomes plan.Outcomes
}

// Entry is an event with its sequence in the stream. An event that could not be decoded has no
// kind, and only advances the record's sequence.
type Entry struct {
	Sequence uint64
	Event    messages.Event
}

// Input is what happened since the last fold.
type Input struct {
	Entries []Entry
	Now     time.Time
	// CaughtUp is set when no later event is known. Only then can the operation
	// end, so that a success that was published in time is always counted.
	CaughtUp bool
	// Grace is how long a stopping operation waits for its jobs.
	Grace time.Duration
}

// Fold returns the next state, and the notices to send once that state is stored. It does not
// modify prev.
func Fold(prev State, in Input) (State, []execmsg.Notice) {
	if prev.Record.State.Terminal() {
		return prev, nil
	}
	f := folder{op: clone(prev.Record), plan: prev.Plan, outcomes: slices.Clone(prev.Outcomes), now: in.Now}
	for _, entry := range in.Entries {
		if entry.Sequence <= f.op.Fold.Sequence {
			continue
		}
		f.op.Fold.Sequence = entry.Sequence
		if entry.Event.Operation == f.op.ID {
			f.apply(entry.Event)
		}
	}
	if in.CaughtUp {
		f.settle(in.Grace)
	}
	f.recount()
	return State{Record: f.op, Plan: f.plan, Outcomes: f.outcomes}, f.notices
}

// Due reports whether time alone would now change op.
func Due(op messages.Operation, now time.Time, grace time.Duration) bool {
	if op.State == messages.Stopping {
		return len(op.Jobs) == 0 || !now.Before(op.Fold.Since.Add(grace))
	}
	return !op.State.Terminal() && (!now.Before(op.Deadline) || finished(op) == op.Buckets.Total)
}

func finished(op messages.Operation) int { return op.Buckets.Succeeded + op.Buckets.Failed }

// clone returns a copy of op whose lists can be changed without changing op's.
func clone(op messages.Operation) messages.Operation {
	op.Errors = append([]messages.BucketError{}, op.Errors...)
	op.Jobs = slices.Clone(op.Jobs)
	op.Waits = slices.Clone(op.Waits)
	op.Recent = slices.Clone(op.Recent)
	op.Fold.Losses = slices.Clone(op.Fold.Losses)
	return op
}

// folder holds the state that one call of Fold is changing.
type folder struct {
	op       messages.Operation
	plan     *plan.Plan
	outcomes plan.Outcomes
	now      time.Time
	notices  []execmsg.Notice
}

// apply applies one event. It ignores the events of a planner that has been replaced.
func (f *folder) apply(e messages.Event) {
	switch e.Kind {
	case messages.EventClaim:
		f.claim(e)
	case messages.EventProgress:
		f.progress(e)
	case messages.EventSuccess:
		f.succeed(e)
	case messages.EventFailure, messages.EventDeferral, messages.EventRelease:
		f.giveUp(e)
	case messages.EventTakeover, messages.EventLoss, messages.EventAbsence,
		messages.EventCancel, messages.EventPause, messages.EventResume:
		if f.isCurrentEpoch(e.Epoch) {
			f.applyPlannerEvent(e)
		}
	}
}

// isCurrentEpoch raises the record's coordinator epoch to epoch, and reports whether epoch is the
// highest seen. This fences a replaced planner, and any executor that acts on its work.
func (f *folder) isCurrentEpoch(epoch uint64) bool {
	f.op.Fold.Epoch = max(f.op.Fold.Epoch, epoch)
	return epoch == f.op.Fold.Epoch
}

// applyPlannerEvent applies an event of the leading planner.
func (f *folder) applyPlannerEvent(e messages.Event) {
	switch e.Kind {
	case messages.EventLoss:
		f.lose(e)
	case messages.EventAbsence:
		f.absent(e)
	case messages.EventCancel:
		f.stop(messages.StopCancel)
	case messages.EventPause:
		f.pause()
	case messages.EventResume:
		f.resume()
	default: // a takeover only raises the epoch
	}
}

func (f *folder) notify(grant messages.Grant, verdict execmsg.Verdict, reason string) {
	f.notices = append(f.notices, execmsg.Notice{Operation: f.op.ID, Grant: grant, Verdict: verdict, Reason: reason})
}
