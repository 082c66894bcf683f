package term

import (
	"fmt"
	"strings"
	"time"

	"github.com/tamp/tamp/pkg/messages"
)

// elapsed returns how long an operation took, or has taken so far.
func elapsed(op messages.Operation) time.Duration {
	if op.Ended.IsZero() {
		return time.Since(op.Created)
	}
	return op.Ended.Sub(op.Created)
}

// stateOf returns an operation's state, with the reason for a stop where the state does not
// say it.
func stateOf(op messages.Operation) string {
	switch {
	case op.StopReason == messages.StopDeadline:
		return string(op.State) + ", out of time"
	case op.State == messages.Stopping && op.StopReason != "":
		return "stopping after a " + string(op.StopReason)
	}
	return string(op.State)
}

// FlagsOf gives the flags of a request that differ from the defaults.
func FlagsOf(req messages.CompactRequest) string {
	var flags []string
	add := func(set bool, flag string) {
		if set {
			flags = append(flags, flag)
		}
	}
	add(req.Retry != "", "--retry "+string(req.Retry))
	add(req.Executor != "", "--executor "+req.Executor)
	add(req.Parallel != 0, fmt.Sprint("--parallel ", req.Parallel))
	add(req.Rate != 0, "--rate "+strings.ReplaceAll(Size(req.Rate), " ", ""))
	add(req.MinGarbage != 0, fmt.Sprintf("--min-garbage %.4g%%", 100*req.MinGarbage))
	add(time.Duration(req.Timeout) != messages.DefaultTimeout, "--timeout "+exactDuration(time.Duration(req.Timeout)))
	add(req.Verify, "--verify")
	add(req.KeepGoing, "--keep-going")
	return strings.Join(flags, " ")
}

// LeftOut describes the stores that a retry could not include.
func LeftOut(op messages.Operation) string {
	return Count(op.LeftOut, "store") + " of forgotten executors or dropped tables"
}

// Operation prints the record of one operation.
func (p *Printer) Operation(op messages.Operation) {
	if p.JSON {
		PrintJSON(p, p.AdvisedOperation(op))
		return
	}
	out := p.Stdout
	out.Say("operation %s", op.ID)
	out.field("state", "%s", stateOf(op))
	out.field("work", "%s %s", op.Mode, op.Scope)
	if flags := FlagsOf(op.CompactRequest); flags != "" {
		out.field("flags", "%s", flags)
	}
	if op.Policy != "" {
		out.field("policy", "%s", op.Policy)
	}
	if op.DryRun {
		out.field("dry run", "the sizes are estimates, and nothing was changed")
	}
	if op.LeftOut > 0 {
		out.field("left out", "%s", LeftOut(op))
	}
	if layout := op.Layout.String(); layout != "" {
		out.field("layout", "%s", layout)
	}
	out.field("created", "%s", Timestamp(op.Created))
	if op.State.Terminal() {
		out.field("took", "%s", Duration(elapsed(op)))
	} else {
		out.field("deadline", "%s", Timestamp(op.Deadline))
		if left := time.Until(op.ExpectedEnd); left > 0 {
			out.field("time left", "about %s", Duration(left))
		}
	}
	n := op.Buckets
	out.field("buckets", "%d: %d pending, %d running, %d succeeded, %d failed, %d cancelled",
		n.Total, n.Pending, n.Running, n.Succeeded, n.Failed, n.Cancelled)
	if b := op.Bytes; b.After > b.Before {
		out.field("grew", "by %s from %s, writing %s", Size(b.After-b.Before), Size(b.Before), Size(b.Written))
	} else {
		out.field("freed", "%s of %s, writing %s", SizeOf(b.Before-b.After, b.Before), Size(b.Before), Size(b.Written))
	}
	if op.Bytes.Pinned > 0 {
		out.field("pinned", "%s", Size(op.Bytes.Pinned))
	}
	if op.LongestDowntime > 0 {
		out.field("downtime", "%s at the longest", Duration(op.LongestDowntime))
	}
	for _, job := range op.Jobs {
		out.field("running", "%s (leader epoch %d): %s", ClusterNames(job.Bucket, job.Executor), job.LeaderEpoch, meter{now: job.Progress}.describe())
	}
	for _, wait := range op.Waits {
		out.field("waiting", "%s: %s", ClusterNames(wait.Bucket, wait.Executor), wait.Reason)
	}
	for _, e := range op.Errors {
		out.field("error", "%s", strings.TrimPrefix(fmt.Sprintf("%s: %s: %s", ClusterNames(e.Bucket, e.Executor), e.Code, p.Advise(e.Message, e.Remedy)), ": "))
	}
	if op.State.Terminal() && op.State != messages.Succeeded {
		out.field("retry", "%s", p.RetryHint(op))
	}
	out.field("trace", "%s", op.TraceID)
}

// Operations prints a list of operations, one to a row.
func (p *Printer) Operations(ops []messages.Operation) {
	if p.JSON {
		for i := range ops {
			ops[i] = p.AdvisedOperation(ops[i])
		}
		PrintJSON(p, ops)
		return
	}
	if len(ops) == 0 {
		p.Stderr.Say("No operations.")
		return
	}
	rows := [][]Cell{{Left("ID"), Left("STATE"), Left("MODE"), Left("SCOPE"), Right("DONE"), Right("FREED"), Left("CREATED"), Right("TIME")}}
	for _, op := range ops {
		rows = append(rows, []Cell{
			Left(string(op.ID)), Left(string(op.State)).in(stateStyle(op.State)), Left(string(op.Mode)), Left(op.Scope.String()),
			Right(fmt.Sprintf("%d/%d", op.Buckets.Succeeded, op.Buckets.Total)), Right(Size(op.Bytes.Before - op.Bytes.After)),
			Left(Timestamp(op.Created)), Right(Duration(elapsed(op))),
		})
	}
	p.Stdout.Table(rows)
}

// OperationReply prints the reply to a request about an operation, or returns the request's
// error.
func (p *Printer) OperationReply(op messages.Operation, err error) error {
	if err == nil {
		p.Operation(op)
		p.WarnIfNoTracker(op.NoTracker)
	}
	return err
}

// WarnIfNoTracker warns that no operation moves while no tracker is up.
func (p *Printer) WarnIfNoTracker(noTracker bool) {
	if noTracker {
		p.Stderr.Say("warning: no tracker is up, so no bucket starts, and a pause, resume or cancel waits; start one with `tamp serve tracker`")
	}
}

// RetryHint returns the command that compacts what op left undone. After a timeout it doubles
// the time, because a retry would otherwise inherit one that has proved too short.
func (p *Printer) RetryHint(op messages.Operation) string {
	hint := p.Hint("compact --retry", op.ID)
	if op.StopReason == messages.StopDeadline {
		hint += " --timeout " + exactDuration(min(2*time.Duration(op.Timeout), messages.MaxTimeout))
	}
	return hint
}
