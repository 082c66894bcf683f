package executor

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/tamp/tamp/internal/operation/execmsg"
	"github.com/tamp/tamp/internal/operation/record"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

const (
	// estimateReplyTimeout is how long a reply waits for its estimate.
	estimateReplyTimeout = time.Second
	// estimateIdleTimeout is how long an estimate goes on, or is kept, without being asked for.
	estimateIdleTimeout = 10 * time.Second
)

var errCompacting = store.Errorf(store.CodeBusy, "it is being compacted; estimate it afterwards")

// estimator runs one estimate at a time. It runs none on the store that has a job, because the job
// changes the files that the estimate would read.
type estimator struct {
	mu         sync.Mutex
	current    *estimation
	compacting *storeID
}

// estimation is one running or finished estimate.
type estimation struct {
	survey    execmsg.Survey
	cancel    context.CancelCauseFunc
	idleTimer *time.Timer
	done      chan struct{}
	reply     execmsg.SurveyReply
}

func (e *estimation) ended() bool {
	select {
	case <-e.done:
		return true
	default:
		return false
	}
}

// exclude cancels any estimate of a store, and refuses new ones until resume is called.
func (est *estimator) exclude(s storeID) (resume func()) {
	est.mu.Lock()
	running := est.current
	est.compacting = &s
	est.mu.Unlock()
	if running != nil && s == (storeID{running.survey.Bucket, running.survey.Hosted}) {
		running.cancel(errCompacting)
		<-running.done
		running.idleTimer.Stop() // its reply is out of date once the job has run
	}
	return func() {
		est.mu.Lock()
		defer est.mu.Unlock()
		est.compacting = nil
	}
}

// join returns the estimation to wait for, and starts one for survey if none is running. The
// estimation may belong to another survey, in which case the caller waits and calls join again.
func (est *estimator) join(ctx context.Context, survey execmsg.Survey, estimate func(context.Context) (store.Estimate, error)) (*estimation, error) {
	est.mu.Lock()
	defer est.mu.Unlock()
	if est.compacting != nil && *est.compacting == (storeID{survey.Bucket, survey.Hosted}) {
		return nil, errCompacting
	}
	if e := est.current; e != nil && e.survey == survey && e.idleTimer.Stop() {
		e.idleTimer.Reset(estimateIdleTimeout)
		return e, nil
	} else if e != nil && !e.ended() {
		return e, nil
	}
	ctx, cancel := context.WithCancelCause(ctx)
	e := &estimation{
		survey:    survey,
		cancel:    cancel,
		done:      make(chan struct{}),
		idleTimer: time.AfterFunc(estimateIdleTimeout, func() { cancel(nil) }),
	}
	est.current = e
	go func() {
		defer close(e.done)
		defer cancel(nil)
		if result, err := estimate(ctx); err == nil {
			result.Refusal = record.Reason(result.Refusal)
			result.Note = record.Reason(result.Note)
			e.reply.Estimate = &result
		} else if errors.Is(context.Cause(ctx), errCompacting) {
			e.reply.Error = messages.ErrorOf(errCompacting)
		} else {
			e.reply.Error = record.Error(*messages.ErrorOf(err))
		}
	}()
	return e, nil
}

// answerSurvey replies to a question from askOnce, in services/planner/survey.go.
func (s *session) answerSurvey(msg *nats.Msg) {
	survey, err := messages.Decode[execmsg.Survey](msg.Data)
	if err != nil {
		return
	}
	ctx := messages.ExtractTrace(s.lease.Context(), msg.Header)
	reply := execmsg.SurveyReply{}
	if survey.Bucket == (Bucket{}) {
		reply.Fleet = s.measurements.fleet()
	} else {
		reply = s.awaitEstimate(ctx, survey)
	}
	if answer, err := messages.Encode(ctx, msg.Reply, reply); err == nil {
		_ = msg.RespondMsg(answer) // the planner asks again
	}
}

// awaitEstimate returns the estimate for survey, or an empty reply if it is not ready within
// estimateReplyTimeout.
func (s *session) awaitEstimate(ctx context.Context, survey execmsg.Survey) execmsg.SurveyReply {
	timeout := time.NewTimer(estimateReplyTimeout)
	defer timeout.Stop()
	for {
		e, err := s.estimator.join(ctx, survey, func(ctx context.Context) (store.Estimate, error) { return s.estimate(ctx, survey) })
		if err != nil {
			return execmsg.SurveyReply{Error: messages.ErrorOf(err)}
		}
		select {
		case <-timeout.C:
			return execmsg.SurveyReply{}
		case <-e.done:
		}
		if e.survey == survey {
			e.idleTimer.Stop() // so that the next survey measures anew
			return e.reply
		}
	}
}

// estimate asks a store what a job would do, and keeps the result as the store's measurement.
func (s *session) estimate(ctx context.Context, survey execmsg.Survey) (estimate store.Estimate, err error) {
	id := storeID{survey.Bucket, survey.Hosted}
	err = s.withStore(ctx, id, func(ctx context.Context, target store.Store, _ *storeRef) error {
		estimate, err = target.Estimate(ctx, store.Request{
			Mode:       survey.Mode,
			Layout:     survey.Layout,
			MinGarbage: survey.MinGarbage,
		})
		if err != nil || survey.Mode == store.Migrate { // A migration does not measure garbage.
			return err
		}
		m := messages.Measurement{
			Sizes:      messages.Sizes{Size: estimate.Before, Reclaimable: estimate.Before - estimate.Live},
			LowerBound: estimate.LowerBound,
			InUse:      estimate.InUse,
		}
		if inspector, ok := target.(store.Inspector); ok && s.measurements.wouldKeepInfo(m.Reclaimable) {
			if info, err := inspector.Inspect(ctx, false); err == nil {
				info.Notes = nil
				info.Staged = nil
				info.Levels = info.Levels[:min(len(info.Levels), 8)]
				info.Members = info.Members[:min(len(info.Members), 8)]
				m.Info = &info
			}
		}
		s.measurements.set(id, m)
		return nil
	})
	return estimate, err
}
