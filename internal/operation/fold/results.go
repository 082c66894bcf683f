package fold

import (
	"slices"
	"time"

	"github.com/tamp/tamp/internal/operation/plan"
	"github.com/tamp/tamp/internal/operation/record"
	"github.com/tamp/tamp/pkg/messages"
)

// maxErrors is how many failures the record lists; the results hold them all.
const maxErrors = 8

// succeed counts a bucket's first success, even if its grant is no longer current, because the work
// was really done. The success replaces an earlier failure of the bucket.
func (f *folder) succeed(e messages.Event) {
	index := e.Grant.Index
	if e.Result == nil || !f.mayRun(e.Grant.Executor, index) {
		return
	}
	f.end(e.Grant)
	f.noteDowntime(e.Grant, e.Result.Downtime)
	switch f.outcomes[index] {
	case plan.Succeeded:
		return
	case plan.Failed:
		f.op.Buckets.Failed--
		name := f.name(index)
		f.op.Errors = slices.DeleteFunc(f.op.Errors, func(old messages.BucketError) bool {
			return old.Bucket == name && f.mayRun(old.Executor, index)
		})
	case plan.Unfinished:
	}
	f.op.Buckets.Succeeded++
	f.op.Bytes.Before += e.Result.Before
	f.op.Bytes.After += e.Result.After
	f.op.Bytes.Written += e.Result.Written
	f.op.Bytes.Pinned += e.Result.Pinned
	f.finish(messages.BucketStatus{
		Index:    index,
		Executor: e.Grant.Executor,
		State:    messages.Succeeded,
		Result:   record.Result(*e.Result),
	})
}

// noteDowntime records a job's downtime, even if its grant is no longer current, because the
// service was really stopped.
func (f *folder) noteDowntime(grant messages.Grant, downtime time.Duration) {
	if f.mayRun(grant.Executor, grant.Index) {
		f.op.LongestDowntime = max(f.op.LongestDowntime, downtime)
	}
}

// fail counts the failure of an unfinished bucket, and stops the operation unless KeepGoing is set.
func (f *folder) fail(index int, executor string, cause messages.Error, downtime time.Duration) {
	if f.outcomes[index] != plan.Unfinished {
		return
	}
	f.op.Buckets.Failed++
	result := f.finish(messages.BucketStatus{
		Index:    index,
		Executor: executor,
		State:    messages.Failed,
		Error:    record.Error(cause),
		Downtime: downtime,
	})
	if len(f.op.Errors) < maxErrors {
		f.op.Errors = append(f.op.Errors, messages.BucketError{
			Bucket:   result.Bucket,
			Executor: result.Executor,
			Code:     result.Error.Code,
			Message:  result.Error.Message,
			Remedy:   result.Error.Remedy,
		})
	}
	if !f.op.KeepGoing {
		f.stop(messages.StopFailure)
	}
}

// finish adds a bucket's result to the record, and returns it with the bucket's name filled in.
func (f *folder) finish(result messages.BucketStatus) messages.BucketStatus {
	result.Bucket = f.name(result.Index)
	f.outcomes.Note(result)
	f.op.Recent = append(f.op.Recent, result)
	if i := f.lossIndex(result.Index); i >= 0 {
		f.op.Fold.Losses = slices.Delete(f.op.Fold.Losses, i, i+1)
	}
	return result
}
