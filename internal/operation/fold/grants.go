package fold

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/tamp/tamp/internal/operation/execmsg"
	"github.com/tamp/tamp/internal/operation/plan"
	"github.com/tamp/tamp/internal/operation/record"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

const (
	// maxLosses is how many lost grants fail a bucket, since the bucket may be what kills its
	// executor.
	maxLosses = 3
	// maxWaits is the most reasons for waiting that the record lists.
	maxWaits = 8
)

// claim grants or refuses an executor's claim, and adds the notice that says which.
func (f *folder) claim(e messages.Event) {
	if f.jobIndex(e.Grant) >= 0 || messages.ValidateExecutor(e.Grant.Executor) != nil {
		return // a repeat, or nobody to answer
	}
	if reason := f.refusal(e); reason != "" {
		f.notify(e.Grant, execmsg.Refused, reason)
		return
	}
	f.op.State = messages.Running
	f.op.Jobs = append(f.op.Jobs, messages.Job{Grant: e.Grant, Bucket: f.name(e.Grant.Index), Started: f.now})
	f.notify(e.Grant, execmsg.Granted, "")
}

// refusal returns why a claim cannot be granted, or "" if it can.
func (f *folder) refusal(e messages.Event) string {
	grant := e.Grant
	switch {
	case !f.isCurrentEpoch(e.Epoch):
		return "the planner that sent it has been replaced"
	case !f.mayRun(grant.Executor, grant.Index):
		return "the plan gives this executor no such bucket"
	case f.outcomes[grant.Index] != plan.Unfinished:
		return "the bucket has finished"
	case f.op.State == messages.Paused || f.op.State == messages.Stopping:
		return "the operation is " + string(f.op.State)
	case !f.now.Before(f.op.Deadline):
		return "the deadline has passed"
	case len(f.op.Jobs) >= cmp.Or(f.op.Parallel, messages.MaxParallel):
		return "enough buckets are running"
	}
	if i := f.lossIndex(grant.Index); i >= 0 && grant.LeaderEpoch < f.op.Fold.Losses[i].Fence &&
		cmp.Or(f.op.Fold.Losses[i].Executor, grant.Executor) == grant.Executor {
		return "the executor's lease has ended"
	}
	group := f.plan.Entries[grant.Index].Group
	for _, job := range f.op.Jobs {
		if job.Executor == grant.Executor {
			return "the executor has a bucket already"
		}
		if job.Index == grant.Index {
			return "the bucket is running on its former leader"
		}
		if group != "" && f.plan.Entries[job.Index].Group == group {
			return "another member of the replica group is running"
		}
	}
	return ""
}

// progress records a job's progress, and removes its executor's reason for waiting.
func (f *folder) progress(e messages.Event) {
	if i := f.jobIndex(e.Grant); i >= 0 && e.Progress != nil {
		f.op.Jobs[i].Progress = record.Progress(*e.Progress)
		f.setWait(messages.Wait{Executor: e.Grant.Executor})
	}
}

// giveUp ends a grant without a success. The event counts only if its grant is current, so that a
// replaced executor cannot fail a bucket that another may finish.
func (f *folder) giveUp(e messages.Event) {
	f.noteDowntime(e.Grant, e.Downtime)
	if !f.end(e.Grant) {
		return
	}
	switch {
	case e.Kind == messages.EventDeferral:
		f.setWait(messages.Wait{Executor: e.Grant.Executor, Bucket: f.name(e.Grant.Index), Reason: e.Reason})
	case e.Kind == messages.EventFailure && e.Error != nil:
		f.fail(e.Grant.Index, e.Grant.Executor, *e.Error, e.Downtime)
	case e.Kind == messages.EventFailure:
		f.fail(e.Grant.Index, e.Grant.Executor, messages.Error{Code: store.CodeInternal, Message: "the executor gave no reason"}, e.Downtime)
	}
}

// lose ends a grant whose executor is gone. The bucket can be claimed again, unless this was its
// last allowed loss.
func (f *folder) lose(e messages.Event) {
	if !f.end(e.Grant) {
		return
	}
	f.notify(e.Grant, execmsg.Revoked, "the grant was declared lost")
	index := e.Grant.Index
	if f.outcomes[index] != plan.Unfinished || f.op.State == messages.Stopping {
		return
	}
	losses := &f.op.Fold.Losses
	if f.lossIndex(index) < 0 {
		// Forgetting the oldest only gives that bucket more tries.
		*losses = append((*losses)[max(len(*losses)+1-messages.MaxParallel, 0):], messages.Loss{Index: index})
	}
	loss := &(*losses)[f.lossIndex(index)]
	loss.Count++
	if f.plan.Entries[index].Hosted != "" && loss.Executor != e.Grant.Executor {
		loss.Executor = e.Grant.Executor
		loss.Fence = 0
	}
	loss.Fence = max(loss.Fence, e.Fence)
	if loss.Count >= maxLosses {
		f.fail(index, e.Grant.Executor, messages.Error{Code: store.CodeUnavailable, Message: fmt.Sprintf(
			"its executor was lost %d times while working on it; see that executor's log, then retry", loss.Count)}, 0)
	}
}

// absent applies the planner's report that an executor is down or stuck. It fails the buckets that
// the event lists. If there are none, it only records why the executor's work waits.
func (f *folder) absent(e messages.Event) {
	executor := e.Grant.Executor
	if messages.ValidateExecutor(executor) != nil || f.op.State == messages.Stopping {
		return
	}
	if len(e.Indexes) == 0 {
		f.setWait(messages.Wait{Executor: executor, Reason: e.Reason})
		return
	}
	f.setWait(messages.Wait{Executor: executor})
	for _, index := range e.Indexes {
		if f.mayRun(executor, index) && !slices.ContainsFunc(f.op.Jobs, func(job messages.Job) bool { return job.Index == index }) {
			f.fail(index, e.Grant.Executor, messages.Error{Code: store.CodeUnavailable, Message: e.Reason}, 0)
		}
	}
}

// end removes a grant, and reports whether it was current.
func (f *folder) end(grant messages.Grant) bool {
	i := f.jobIndex(grant)
	if i < 0 {
		return false
	}
	f.op.Jobs = slices.Delete(f.op.Jobs, i, i+1)
	f.setWait(messages.Wait{Executor: grant.Executor})
	return true
}

// setWait replaces an executor's reason for waiting. An empty reason removes the entry.
func (f *folder) setWait(w messages.Wait) {
	f.op.Waits = slices.DeleteFunc(f.op.Waits, func(old messages.Wait) bool { return old.Executor == w.Executor })
	if w.Reason != "" && len(f.op.Waits) < maxWaits {
		w.Reason = record.Reason(w.Reason)
		f.op.Waits = append(f.op.Waits, w)
		slices.SortFunc(f.op.Waits, func(a, b messages.Wait) int { return cmp.Compare(a.Executor, b.Executor) })
	}
}

// jobIndex returns the position of a grant in the record's jobs, or -1.
func (f *folder) jobIndex(grant messages.Grant) int {
	return slices.IndexFunc(f.op.Jobs, func(job messages.Job) bool { return job.Grant == grant })
}

// lossIndex returns the position of a bucket in the record's losses, or -1.
func (f *folder) lossIndex(index int) int {
	return slices.IndexFunc(f.op.Fold.Losses, func(loss messages.Loss) bool { return loss.Index == index })
}

// mayRun reports whether the plan lets an executor run the bucket at index. Any executor may run a
// hosted bucket.
func (f *folder) mayRun(executor string, index int) bool {
	return index >= 0 && index < len(f.plan.Entries) && (f.plan.Entries[index].Executor == executor || f.plan.Entries[index].Hosted != "")
}

func (f *folder) name(index int) string { return record.Bucket(f.plan.Entries[index].Bucket) }
