package auto

import (
	"context"
	"slices"

	"github.com/tamp/tamp/pkg/store"
)

var (
	// errCancelRequested is the cause with which DELETE cancels a compaction.
	errCancelRequested = store.Errorf(store.CodeCancelled, "a DELETE request cancelled the compaction")
	errNotActive       = store.Errorf(store.CodeUnavailable, "this store's triggers are not running; the program must call Run before the handler can compact")
)

// handlerJob is a compaction that the handler started. It runs in its own goroutine under
// Run's context, so that it outlives the HTTP request but not Run.
type handlerJob struct {
	job    *job
	cancel context.CancelCauseFunc
	// done is closed once result and err are set.
	done   chan struct{}
	result store.Result
	err    error
}

// startHandlerJob starts a compaction in the background, and asks the veto first unless
// force is set. It returns either the job, or a decline, or an error.
func (s *Store) startHandlerJob(ctx context.Context, force bool) (*handlerJob, Decision, error) {
	s.mu.Lock()
	decision, err := s.checkHandlerJobLocked()
	s.mu.Unlock()
	if err == nil && !decision.Declined() && !force {
		decision = s.askVeto(ctx, TriggerRequest)
	}
	if err != nil || decision.Declined() {
		return nil, decision, err
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	// Run may have ended, or another compaction begun, while the veto was asked.
	decision, err = s.checkHandlerJobLocked()
	if err != nil || decision.Declined() {
		return nil, decision, err
	}
	jobCtx, cancel := context.WithCancelCause(s.runCtx)
	previous := s.handlerJob
	started := &handlerJob{job: s.addJobLocked(TriggerRequest), cancel: cancel, done: make(chan struct{})}
	s.handlerJob = started
	go func() {
		defer close(started.done)
		defer cancel(nil)
		if previous != nil {
			// The previous job may still be writing its log, and Run waits only for the latest.
			<-previous.done
		}
		started.result, started.err = s.compact(jobCtx, started.job, s.request)
	}()
	return started, Decision{}, nil
}

// checkHandlerJobLocked fails if Run is not running, and declines if a compaction is.
func (s *Store) checkHandlerJobLocked() (Decision, error) {
	if !s.activeLocked() {
		return Decision{}, errNotActive
	}
	if len(s.jobs) > 0 {
		return decline(ReasonBusy, "a compaction is running; try again when it has ended"), nil
	}
	return Decision{}, nil
}

// cancelHandlerJob cancels the handler's compaction. It returns false if none is running.
func (s *Store) cancelHandlerJob() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.handlerJob == nil || !slices.Contains(s.jobs, s.handlerJob.job) {
		return false
	}
	s.handlerJob.cancel(errCancelRequested)
	return true
}
