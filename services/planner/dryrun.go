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
	// maxSurveys bounds the dry runs that people ask for and, apart from them, those of policies.
	maxSurveys = 4
	// keepSurveys is how long a dry run's results can be read.
	keepSurveys = 10 * time.Minute
	// abandonAfter is how long one goes on with nobody asking for it.
	abandonAfter = time.Minute
)

// surveys are the dry runs. They are no operations, and live only in this planner's memory.
type surveys struct {
	// term ends them all.
	term context.Context

	mu  sync.Mutex
	all []*survey
}

func (s *survey) record() messages.Operation {
	s.abandoned.Reset(abandonAfter)
	s.mu.Lock()
	defer s.mu.Unlock()
	op := s.op
	op.Errors = slices.Clone(op.Errors)
	return op
}

func (all *surveys) find(matches func(messages.Operation) bool) *survey {
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, s := range all.all {
		s.mu.Lock()
		found := matches(s.op)
		if s.mu.Unlock(); found {
			return s
		}
	}
	return nil
}

func (all *surveys) byID(id messages.OperationID) *survey {
	return all.find(func(op messages.Operation) bool { return op.ID == id })
}

// wait returns when all have ended, as they do with the term.
func (all *surveys) wait() {
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, s := range all.all {
		<-s.done
	}
}

// expire forgets the old ones and, if room is wanted, the oldest that has ended.
func (all *surveys) expire(room int) {
	all.mu.Lock()
	defer all.mu.Unlock()
	surplus := len(all.all) + room - maxSurveys
	all.all = slices.DeleteFunc(all.all, func(s *survey) bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		gone := s.op.State.Terminal() && (surplus > 0 || time.Since(s.op.Ended) > keepSurveys)
		if gone {
			surplus--
		}
		return gone
	})
}

func (all *surveys) add(s *survey) error {
	all.expire(1)
	all.mu.Lock()
	defer all.mu.Unlock()
	if len(all.all) >= maxSurveys {
		return store.Errorf(store.CodeBusy, "%d dry runs are under way; try again when one has ended", maxSurveys)
	}
	all.all = append(all.all, s)
	return nil
}

// dryRun answers with the whole estimate if that is quick, and else with a record to ask for again.
func (l *leader) dryRun(ctx context.Context, req messages.CompactRequest, only []plan.Entry) (messages.Operation, error) {
	s, err := l.startSurvey(ctx, req, only)
	if err != nil {
		return messages.Operation{}, err
	}
	select {
	case <-s.done:
	case <-time.After(foldPatience):
	}
	return s.record(), nil
}

func (l *leader) startSurvey(ctx context.Context, req messages.CompactRequest, only []plan.Entry) (*survey, error) {
	req.DryRun = true
	if s := l.surveys.find(func(op messages.Operation) bool { return op.CompactRequest == req && !op.State.Terminal() }); s != nil {
		return s, nil
	}
	s, err := l.newSurvey(ctx, req, only)
	if err != nil {
		return nil, err
	}
	op := s.op
	ctx, s.cancel = context.WithCancel(service.ResumeTrace(l.surveys.term, op))
	s.abandoned = time.AfterFunc(abandonAfter, s.cancel)
	if err = l.surveys.add(s); err != nil {
		s.cancel()
		return nil, err
	}
	go func() {
		defer s.cancel()
		l.conduct(ctx, s, op)
	}()
	return s, nil
}

func (l *leader) stopDryRun(op messages.Operation, kind messages.EventKind) (messages.Operation, error) {
	s := l.surveys.byID(op.ID)
	if kind != messages.EventCancel || s == nil {
		return op, store.Errorf(store.CodeInvalid, "%s is a dry run, which can only be cancelled", op.ID)
	}
	s.cancel()
	<-s.done
	return s.record(), nil
}
