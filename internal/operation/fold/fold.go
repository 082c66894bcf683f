// Package fold decides what events do to an operation. It is the one place
// where claims are granted and operations end, and it does no I/O.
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

// Entry is an event at its place in the stream. An undecodable one has no
// kind, and only moves the record's sequence on.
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

// Fold gives the next state, and the notices to send once that is stored. It
// leaves prev as it is.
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

func clone(op messages.Operation) messages.Operation {
	op.Errors = append([]messages.BucketError{}, op.Errors...)
	op.Jobs, op.Waits, op.Recent = slices.Clone(op.Jobs), slices.Clone(op.Waits), slices.Clone(op.Recent)
	op.Fold.Losses = slices.Clone(op.Fold.Losses)
	return op
}

type folder struct {
	op       messages.Operation
	plan     *plan.Plan
	outcomes plan.Outcomes
	now      time.Time
	notices  []execmsg.Notice
}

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
		if f.current(e.Epoch) {
			f.obey(e)
		}
	}
}

// current fences a replaced planner, and whoever acts on its word.
func (f *folder) current(epoch uint64) bool {
	f.op.Fold.Epoch = max(f.op.Fold.Epoch, epoch)
	return epoch == f.op.Fold.Epoch
}

func (f *folder) obey(e messages.Event) {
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
