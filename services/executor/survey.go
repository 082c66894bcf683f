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
	// surveyPatience is how long a reply waits for its estimate.
	surveyPatience = time.Second
	// surveyLapse is how long an estimate goes on, or is kept, without being asked for.
	surveyLapse = 10 * time.Second
)

var errCompacting = store.Errorf(store.CodeBusy, "it is being compacted; estimate it afterwards")

// surveyor makes one estimate at a time, and none of the store that has a job: a closed
// store's lock would fail that job.
type surveyor struct {
	mu      sync.Mutex
	current *estimation
	working *subject
}

type estimation struct {
	survey execmsg.Survey
	cancel context.CancelCauseFunc
	lapse  *time.Timer
	done   chan struct{}
	reply  execmsg.SurveyReply
}

func (e *estimation) ended() bool {
	select {
	case <-e.done:
		return true
	default:
		return false
	}
}

// makeWay keeps estimates off a store until the returned function is called.
func (v *surveyor) makeWay(s subject) (resume func()) {
	v.mu.Lock()
	running := v.current
	v.working = &s
	v.mu.Unlock()
	if running != nil && s == (subject{running.survey.Bucket, running.survey.Hosted}) {
		running.cancel(errCompacting)
		<-running.done
		running.lapse.Stop() // its reply is out of date once the job has run
	}
	return func() {
		v.mu.Lock()
		defer v.mu.Unlock()
		v.working = nil
	}
}

// join gives the estimation to wait for, which may be another's.
func (v *surveyor) join(ctx context.Context, survey execmsg.Survey, estimate func(context.Context) (store.Estimate, error)) (*estimation, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.working != nil && *v.working == (subject{survey.Bucket, survey.Hosted}) {
		return nil, errCompacting
	}
	if e := v.current; e != nil && e.survey == survey && e.lapse.Stop() {
		e.lapse.Reset(surveyLapse)
		return e, nil
	} else if e != nil && !e.ended() {
		return e, nil
	}
	ctx, cancel := context.WithCancelCause(ctx)
	e := &estimation{survey: survey, cancel: cancel, done: make(chan struct{}), lapse: time.AfterFunc(surveyLapse, func() { cancel(nil) })}
	v.current = e
	go func() {
		defer close(e.done)
		defer cancel(nil)
		if result, err := estimate(ctx); err == nil {
			result.Refusal = record.Reason(result.Refusal)
			e.reply.Estimate = &result
		} else if errors.Is(context.Cause(ctx), errCompacting) {
			e.reply.Error = messages.ErrorOf(errCompacting)
		} else {
			e.reply.Error = record.Error(*messages.ErrorOf(err))
		}
	}()
	return e, nil
}

func (s *session) answerSurvey(msg *nats.Msg) {
	survey, err := messages.Decode[execmsg.Survey](msg.Data)
	if err != nil {
		return
	}
	ctx := messages.ExtractTrace(s.lease.Context(), msg.Header)
	reply := execmsg.SurveyReply{}
	if survey.Bucket == (Bucket{}) {
		reply.Fleet = s.figures.fleet()
	} else {
		reply = s.awaitEstimate(ctx, survey)
	}
	if answer, err := messages.Encode(ctx, msg.Reply, reply); err == nil {
		_ = msg.RespondMsg(answer) // the planner asks again
	}
}

func (s *session) awaitEstimate(ctx context.Context, survey execmsg.Survey) execmsg.SurveyReply {
	patience := time.NewTimer(surveyPatience)
	defer patience.Stop()
	for {
		e, err := s.surveyor.join(ctx, survey, func(ctx context.Context) (store.Estimate, error) { return s.estimate(ctx, survey) })
		if err != nil {
			return execmsg.SurveyReply{Error: messages.ErrorOf(err)}
		}
		select {
		case <-patience.C:
			return execmsg.SurveyReply{}
		case <-e.done:
		}
		if e.survey == survey {
			e.lapse.Stop() // so that the next survey measures anew
			return e.reply
		}
	}
}

func (s *session) estimate(ctx context.Context, survey execmsg.Survey) (estimate store.Estimate, err error) {
	which := subject{survey.Bucket, survey.Hosted}
	err = s.withStore(ctx, which, func(ctx context.Context, target store.Store, _ *loan) error {
		estimate, err = target.Estimate(ctx, store.Request{Mode: survey.Mode, Layout: survey.Layout, MinGarbage: survey.MinGarbage})
		if err != nil || survey.Mode == store.Migrate { // which looks for no garbage
			return err
		}
		m := messages.Measurement{Sizes: messages.Sizes{Size: estimate.Before, Reclaimable: estimate.Before - estimate.Live}, LowerBound: estimate.LowerBound}
		if inspector, ok := target.(store.Inspector); ok && s.figures.worthPicturing(m.Reclaimable) {
			if info, err := inspector.Inspect(ctx, false); err == nil {
				info.Notes, info.Levels, m.Info = nil, info.Levels[:min(len(info.Levels), 8)], &info
			}
		}
		s.figures.set(which, m)
		return nil
	})
	return estimate, err
}
