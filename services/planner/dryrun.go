package planner

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/tamp/tamp/internal/cluster/service"
	"github.com/tamp/tamp/internal/operation/plan"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

const (
	// maxSurveys is the most dry runs that are kept for users. The same limit applies separately to
	// the surveys that policies run at once.
	maxSurveys = 4
	// dryRunRetention is how long a dry run's results can be read after it has ended.
	dryRunRetention = 10 * time.Minute
	// dryRunIdleTimeout is how long a dry run goes on while nobody asks for it.
	dryRunIdleTimeout = time.Minute
)

// dryRuns holds the surveys that users have asked for. A dry run is not a stored operation: it
// exists only in this planner's memory.
type dryRuns struct {
	// termCtx ends with the planner's term, and cancels every dry run.
	termCtx context.Context

	mu      sync.Mutex
	surveys []*survey
}

// record returns a copy of the dry run's record, and restarts its idle timer.
func (s *survey) record() messages.Operation {
	s.idleTimer.Reset(dryRunIdleTimeout)
	s.mu.Lock()
	defer s.mu.Unlock()
	op := s.op
	op.Errors = slices.Clone(op.Errors)
	return op
}

// find returns the first dry run whose record matches, or nil.
func (d *dryRuns) find(matches func(messages.Operation) bool) *survey {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, s := range d.surveys {
		s.mu.Lock()
		found := matches(s.op)
		s.mu.Unlock()
		if found {
			return s
		}
	}
	return nil
}

func (d *dryRuns) byID(id messages.OperationID) *survey {
	return d.find(func(op messages.Operation) bool { return op.ID == id })
}

// wait blocks until every dry run has ended, as each does when the term ends.
func (d *dryRuns) wait() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, s := range d.surveys {
		<-s.done
	}
}

// expire removes the dry runs that ended more than dryRunRetention ago. It also removes the oldest
// ended ones until there is space for room more.
func (d *dryRuns) expire(room int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	surplus := len(d.surveys) + room - maxSurveys
	d.surveys = slices.DeleteFunc(d.surveys, func(s *survey) bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		gone := s.op.State.Terminal() && (surplus > 0 || time.Since(s.op.Ended) > dryRunRetention)
		if gone {
			surplus--
		}
		return gone
	})
}

// add keeps a new dry run. It fails with CodeBusy if maxSurveys are still running.
func (d *dryRuns) add(s *survey) error {
	d.expire(1)
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.surveys) >= maxSurveys {
		return store.Errorf(store.CodeBusy, "%d dry runs are under way; try again when one has ended", maxSurveys)
	}
	d.surveys = append(d.surveys, s)
	return nil
}

// dryRun starts a dry run and returns its record. The record has the whole estimate if that takes
// less than replyTimeout. Otherwise the caller asks for it again by its ID.
func (l *leader) dryRun(ctx context.Context, req messages.CompactRequest, retryEntries []plan.Entry) (messages.Operation, error) {
	s, err := l.startSurvey(ctx, req, retryEntries)
	if err != nil {
		return messages.Operation{}, err
	}
	select {
	case <-s.done:
	case <-time.After(replyTimeout):
	}
	return s.record(), nil
}

// startSurvey starts a dry run in the background, or returns a running one with the same request.
func (l *leader) startSurvey(ctx context.Context, req messages.CompactRequest, retryEntries []plan.Entry) (*survey, error) {
	req.DryRun = true
	if s := l.dryRuns.find(func(op messages.Operation) bool { return op.CompactRequest == req && !op.State.Terminal() }); s != nil {
		return s, nil
	}
	s, err := l.newSurvey(ctx, req, retryEntries)
	if err != nil {
		return nil, err
	}
	op := s.op
	ctx, s.cancel = context.WithCancel(service.ResumeTrace(l.dryRuns.termCtx, op))
	s.idleTimer = time.AfterFunc(dryRunIdleTimeout, s.cancel)
	if err = l.dryRuns.add(s); err != nil {
		s.cancel()
		return nil, err
	}
	go func() {
		defer s.cancel()
		l.runSurvey(ctx, s, op)
	}()
	return s, nil
}

// stopDryRun cancels a dry run and waits for its end. A dry run cannot be paused or resumed.
func (l *leader) stopDryRun(op messages.Operation, kind messages.EventKind) (messages.Operation, error) {
	s := l.dryRuns.byID(op.ID)
	if kind != messages.EventCancel || s == nil {
		return op, store.Errorf(store.CodeInvalid, "%s is a dry run, which can only be cancelled", op.ID)
	}
	s.cancel()
	<-s.done
	return s.record(), nil
}
