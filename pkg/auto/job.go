package auto

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tamp/tamp/pkg/store"
)

// job is one call of the wrapped store's Compact.
type job struct {
	trigger Trigger
	started time.Time
	// progress is guarded by Store.mu.
	progress store.Progress
}

// addJobLocked counts a compaction as running. The caller must pass the job to compact.
func (s *Store) addJobLocked(trigger Trigger) *job {
	j := &job{trigger: trigger, started: time.Now()}
	s.jobs = append(s.jobs, j)
	return j
}

// compact runs the compaction j, and reports how it ended.
func (s *Store) compact(ctx context.Context, j *job, req store.Request) (store.Result, error) {
	onProgress := req.OnProgress
	req.OnProgress = func(progress store.Progress) {
		s.mu.Lock()
		j.progress = progress
		s.mu.Unlock()
		if onProgress != nil {
			onProgress(progress)
		}
	}
	s.report.started(ctx, j.trigger)
	start := time.Now()
	result, err := s.inner.Compact(ctx, req)
	err = explainCancel(ctx, err)
	s.endJob(j, result, err)
	s.report.ended(ctx, j.trigger, time.Since(start), result, err)
	return result, err
}

// endJob counts j as ended, and keeps its outcome for State.
func (s *Store) endJob(j *job, result store.Result, err error) {
	last := &LastCompaction{Trigger: j.trigger, Started: j.started, Ended: time.Now()}
	if err == nil {
		last.Result = cloneResult(&result)
	} else {
		last.Error = err.Error()
		last.Code = store.CodeOf(err)
	}
	busy := errors.Is(err, store.CodeBusy)

	s.mu.Lock()
	defer s.mu.Unlock()
	s.jobs = slices.DeleteFunc(s.jobs, func(other *job) bool { return other == j })
	// A call that was refused at once starts no cool-down, because it cost the store nothing.
	if !busy && !errors.Is(err, store.CodeInvalid) {
		s.lastEnded = last.Ended
	}
	// A call that merely met another job does not replace the last real outcome.
	if !busy || len(s.jobs) == 0 {
		s.lastCompaction = last
	}
}

// explainCancel adds the cause to err if this package cancelled the compaction.
func explainCancel(ctx context.Context, err error) error {
	cause := context.Cause(ctx)
	ours := errors.Is(cause, errWindowClosed) || errors.Is(cause, errCancelRequested)
	if !ours || store.CodeOf(err) != store.CodeCancelled || errors.Is(err, cause) {
		return err
	}
	return fmt.Errorf("%w: %w", err, cause)
}
