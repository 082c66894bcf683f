package fold

import (
	"fmt"
	"time"

	"github.com/tamp/tamp/internal/operation/execmsg"
	"github.com/tamp/tamp/internal/operation/plan"
	"github.com/tamp/tamp/internal/operation/record"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

// pause lets the running jobs finish and starts no more.
func (f *folder) pause() {
	if f.op.State == messages.Pending || f.op.State == messages.Running {
		f.op.State, f.op.Fold.Since = messages.Paused, f.now
	}
}

func (f *folder) resume() {
	if f.op.State == messages.Paused {
		f.op.Fold.PausedFor += messages.Duration(max(f.now.Sub(f.op.Fold.Since), 0))
		f.op.State, f.op.Fold.Since = messages.Running, time.Time{}
	}
}

// stop keeps the first reason that it is given.
func (f *folder) stop(reason messages.StopReason) {
	if f.op.State == messages.Stopping {
		return
	}
	f.op.State, f.op.StopReason, f.op.Fold.Since = messages.Stopping, reason, f.now
	for _, job := range f.op.Jobs {
		f.notify(job.Grant, execmsg.Revoked, "the operation is stopping")
	}
}

func (f *folder) settle(grace time.Duration) {
	switch {
	case finished(f.op) == f.op.Buckets.Total:
		f.stop("")
	case !f.now.Before(f.op.Deadline):
		f.stop(messages.StopDeadline)
	}
	if f.op.State == messages.Stopping && Due(f.op, f.now, grace) {
		f.op = end(f.op, f.now)
	}
}

// Abandon fails an operation that cannot go on, such as one whose plan is
// unreadable. What it had counted stays counted.
func Abandon(op messages.Operation, cause error, now time.Time) messages.Operation {
	op = clone(op)
	failure := record.Error(*messages.ErrorOf(cause))
	op.Errors = append(op.Errors, messages.BucketError{Code: failure.Code, Message: failure.Message, Remedy: failure.Remedy})
	op.StopReason = messages.StopFailure
	return end(op, now)
}

// end counts the remainder and makes the record terminal.
func end(op messages.Operation, now time.Time) messages.Operation {
	counts := &op.Buckets
	remainder := counts.Total - finished(op)
	counts.Pending, counts.Running = 0, 0
	switch {
	case counts.Succeeded == counts.Total:
		op.State, op.StopReason = messages.Succeeded, ""
	case op.StopReason == messages.StopCancel:
		op.State, counts.Cancelled = messages.Cancelled, remainder
	default:
		op.State = messages.Failed
		counts.Failed += remainder
	}
	if op.StopReason == messages.StopDeadline {
		message := fmt.Sprintf("the timeout of %v passed with %d of %d buckets unfinished", time.Duration(op.Timeout), remainder, counts.Total)
		if op.Policy != "" {
			message = fmt.Sprintf("the window or timeout of policy %s ended with %d of %d buckets unfinished", op.Policy, remainder, counts.Total)
		}
		if len(op.Waits) > 0 {
			message += fmt.Sprintf("; executor %s was waiting: %s", op.Waits[0].Executor, op.Waits[0].Reason)
		}
		op.Errors = append(op.Errors, messages.BucketError{Code: store.CodeDeadline, Message: record.Reason(message)})
	}
	if op.State == messages.Failed && len(op.Errors) == 0 {
		op.Errors = append(op.Errors, messages.BucketError{
			Code:    store.CodeUnavailable,
			Message: "a bucket that was given up for lost succeeded after all, but others did not",
			Remedy:  store.Remedy{Kind: store.RemedyRetry, Subject: string(op.ID)},
		})
	}
	op.Updated, op.Ended, op.ExpectedEnd = now, now, time.Time{}
	op.Jobs, op.Waits, op.Fold.Losses, op.Fold.Since = nil, nil, nil, time.Time{}
	return op
}

// recount derives the figures that follow from the rest.
func (f *folder) recount() {
	op := &f.op
	if op.State.Terminal() {
		return
	}
	op.Updated, op.ExpectedEnd, op.Buckets.Running = f.now, time.Time{}, 0
	done := float64(finished(*op))
	for _, job := range op.Jobs {
		if f.outcomes[job.Index] != plan.Unfinished {
			continue
		}
		op.Buckets.Running++
		// Only the rewrite counts, since it takes most of a job's time.
		switch p := job.Progress; {
		case p.Phase == store.PhaseCompact && p.Total > 0:
			done += min(max(float64(p.Done)/float64(p.Total), 0), 1)
		case p.Phase == store.PhaseSnapshot:
			done++
		}
	}
	op.Buckets.Pending = op.Buckets.Total - finished(*op) - op.Buckets.Running
	if op.State == messages.Running && done > 0 {
		worked := max(f.now.Sub(op.Created)-time.Duration(op.Fold.PausedFor), 0)
		left := float64(worked) * (float64(op.Buckets.Total) - done) / done
		op.ExpectedEnd = f.now.Add(time.Duration(min(left, float64(messages.MaxTimeout)))).Round(time.Second)
	}
}
