package cli

import (
	"fmt"
	"strings"
	"time"

	"github.com/tamp/tamp/pkg/messages"
)

func elapsed(op messages.Operation) time.Duration {
	if op.Ended.IsZero() {
		return time.Since(op.Created)
	}
	return op.Ended.Sub(op.Created)
}

// stateOf adds why an operation stopped, where the state does not say it.
func stateOf(op messages.Operation) string {
	switch {
	case op.StopReason == messages.StopDeadline:
		return string(op.State) + ", out of time"
	case op.State == messages.Stopping && op.StopReason != "":
		return "stopping after a " + string(op.StopReason)
	}
	return string(op.State)
}

// flagsOf gives the flags of a request that differ from the defaults.
func flagsOf(req messages.CompactRequest) string {
	var flags []string
	add := func(set bool, flag string) {
		if set {
			flags = append(flags, flag)
		}
	}
	add(req.Retry != "", "--retry "+string(req.Retry))
	add(req.Executor != "", "--executor "+req.Executor)
	add(req.Parallel != 0, fmt.Sprint("--parallel ", req.Parallel))
	add(req.Rate != 0, "--rate "+strings.ReplaceAll(size(req.Rate), " ", ""))
	add(req.MinGarbage != 0, fmt.Sprintf("--min-garbage %.4g%%", 100*req.MinGarbage))
	add(time.Duration(req.Timeout) != messages.DefaultTimeout, fmt.Sprint("--timeout ", time.Duration(req.Timeout)))
	add(req.Verify, "--verify")
	add(req.KeepGoing, "--keep-going")
	return strings.Join(flags, " ")
}

func leftOut(op messages.Operation) string {
	return count(op.LeftOut, "store") + " of forgotten executors or dropped tables"
}

func (a *app) printOperation(op messages.Operation) {
	if a.json {
		printJSON(a, a.advisedOperation(op))
		return
	}
	out := a.stdout
	out.say("operation %s", op.ID)
	out.field("state", "%s", stateOf(op))
	out.field("work", "%s %s", op.Mode, op.Scope)
	if flags := flagsOf(op.CompactRequest); flags != "" {
		out.field("flags", "%s", flags)
	}
	if op.Policy != "" {
		out.field("policy", "%s", op.Policy)
	}
	if op.DryRun {
		out.field("dry run", "the sizes are estimates, and nothing was changed")
	}
	if op.LeftOut > 0 {
		out.field("left out", "%s", leftOut(op))
	}
	if layout := op.Layout.String(); layout != "" {
		out.field("layout", "%s", layout)
	}
	out.field("created", "%s", moment(op.Created))
	if op.State.Terminal() {
		out.field("took", "%s", span(elapsed(op)))
	} else {
		out.field("deadline", "%s", moment(op.Deadline))
		if left := time.Until(op.ExpectedEnd); left > 0 {
			out.field("time left", "about %s", span(left))
		}
	}
	n := op.Buckets
	out.field("buckets", "%d: %d pending, %d running, %d succeeded, %d failed, %d cancelled",
		n.Total, n.Pending, n.Running, n.Succeeded, n.Failed, n.Cancelled)
	out.field("freed", "%s of %s, writing %s", sizeOf(op.Bytes.Before-op.Bytes.After, op.Bytes.Before), size(op.Bytes.Before), size(op.Bytes.Written))
	if op.Bytes.Pinned > 0 {
		out.field("pinned", "%s", size(op.Bytes.Pinned))
	}
	if op.LongestDowntime > 0 {
		out.field("downtime", "%s at the longest", span(op.LongestDowntime))
	}
	for _, job := range op.Jobs {
		out.field("running", "%s (leader epoch %d): %s", clusterNames(job.Bucket, job.Executor), job.LeaderEpoch, meter{now: job.Progress}.describe())
	}
	for _, wait := range op.Waits {
		out.field("waiting", "%s: %s", clusterNames(wait.Bucket, wait.Executor), wait.Reason)
	}
	for _, e := range op.Errors {
		out.field("error", "%s", strings.TrimPrefix(fmt.Sprintf("%s: %s: %s", clusterNames(e.Bucket, e.Executor), e.Code, a.advise(e.Message, e.Remedy)), ": "))
	}
	if op.State.Terminal() && op.State != messages.Succeeded {
		out.field("retry", "%s", a.retryHint(op))
	}
	out.field("trace", "%s", op.TraceID)
}

func (a *app) printList(ops []messages.Operation) {
	if a.json {
		for i := range ops {
			ops[i] = a.advisedOperation(ops[i])
		}
		printJSON(a, ops)
		return
	}
	if len(ops) == 0 {
		a.stderr.say("No operations.")
		return
	}
	rows := [][]cell{{word("ID"), word("STATE"), word("MODE"), word("SCOPE"), figure("DONE"), figure("FREED"), word("CREATED"), figure("TIME")}}
	for _, op := range ops {
		rows = append(rows, []cell{
			word(string(op.ID)), word(string(op.State)).in(stateStyle(op.State)), word(string(op.Mode)), word(op.Scope.String()),
			figure(fmt.Sprintf("%d/%d", op.Buckets.Succeeded, op.Buckets.Total)), figure(size(op.Bytes.Before - op.Bytes.After)),
			word(moment(op.Created)), figure(span(elapsed(op))),
		})
	}
	a.stdout.table(rows)
}
