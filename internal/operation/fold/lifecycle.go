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
		f.op.State = messages.Paused
		f.op.Fold.Since = f.now
	}
}

// resume continues a paused operation, and adds the pause to PausedFor.
func (f *folder) resume() {
	if f.op.State == messages.Paused {
		f.op.Fold.PausedFor += messages.Duration(max(f.now.Sub(f.op.Fold.Since), 0))
		f.op.State = messages.Running
		f.op.Fold.Since = time.Time{}
	}
}

// stop moves the operation to Stopping and revokes its grants. If the operation is already
// stopping, it keeps its first reason.
func (f *folder) stop(reason messages.StopReason) {
	if f.op.State == messages.Stopping {
		return
	}
	f.op.State = messages.Stopping
	f.op.StopReason = reason
	f.op.Fold.Since = f.now
	for _, job := range f.op.Jobs {
		f.notify(job.Grant, execmsg.Revoked, "the operation is stopping")
	}
}

// settle stops an operation whose buckets have all finished or whose deadline has passed. It ends a
// stopping operation once its jobs have ended or the grace period is over.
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
	op.Errors = append(op.Errors, messages.BucketError{
		Code:    failure.Code,
		Message: failure.Message,
		Remedy:  failure.Remedy,
	})
	op.StopReason = messages.StopFailure
	return end(op, now)
}

// end returns the record its final state, and counts the unfinished buckets as failed or cancelled.
func end(op messages.Operation, now time.Time) messages.Operation {
	counts := &op.Buckets
	remainder := counts.Total - finished(op)
	counts.Pending = 0
	counts.Running = 0
	switch {
	case counts.Succeeded == counts.Total:
		op.State = messages.Succeeded
		op.StopReason = ""
	case op.StopReason == messages.StopCancel:
		op.State = messages.Cancelled
		counts.Cancelled = remainder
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
	op.Updated = now
	op.Ended = now
	op.ExpectedEnd = time.Time{}
	op.Jobs = nil
	op.Waits = nil
	op.Fold.Losses = nil
	op.Fold.Since = time.Time{}
	return op
}

// recount updates the numbers of running and pending buckets, and the expected end.
func (f *folder) recount() {
	op := &f.op
	if op.State.Terminal() {
		return
	}
	op.Updated = f.now
	op.ExpectedEnd = time.Time{}
	op.Buckets.Running = 0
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
