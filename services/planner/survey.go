package planner

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tamp/tamp/internal/base/text"
	"github.com/tamp/tamp/internal/base/wait"
	"github.com/tamp/tamp/internal/cluster/service"
	"github.com/tamp/tamp/internal/operation/execmsg"
	"github.com/tamp/tamp/internal/operation/plan"
	"github.com/tamp/tamp/internal/operation/record"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

const maxErrors = 8

// survey estimates each bucket of a plan, for a dry run or for the planner itself.
type survey struct {
	plan   *plan.Plan
	done   chan struct{}
	cancel context.CancelFunc
	// abandoned cancels it.
	abandoned *time.Timer

	mu      sync.Mutex
	op      messages.Operation
	replies []execmsg.SurveyReply
}

func (l *leader) newSurvey(ctx context.Context, req messages.CompactRequest, only []plan.Entry) (*survey, error) {
	op, err := l.newOperation(ctx, req)
	if err != nil {
		return nil, err
	}
	p, err := l.buildPlan(ctx, &op, only)
	if err != nil {
		return nil, err
	}
	op.State = messages.Running
	return &survey{plan: p, op: op, replies: make([]execmsg.SurveyReply, len(p.Entries)), done: make(chan struct{})}, nil
}

// conduct asks each executor about its buckets, one after another.
func (l *leader) conduct(ctx context.Context, s *survey, op messages.Operation) {
	defer close(s.done)
	ctx, cancel := context.WithDeadline(ctx, op.Deadline)
	defer cancel()
	shares := map[string][]int{}
	for index, entry := range s.plan.Entries {
		shares[entry.Executor] = append(shares[entry.Executor], index)
	}
	var executors errgroup.Group
	executors.SetLimit(cmp.Or(op.Parallel, messages.MaxParallel))
	for executor, indexes := range shares {
		executors.Go(func() error {
			l.askAbout(ctx, s, op, executor, indexes)
			return nil
		})
	}
	_ = executors.Wait() // the errors are in the record
	s.end(errors.Is(ctx.Err(), context.DeadlineExceeded))
}

func (l *leader) askAbout(ctx context.Context, s *survey, op messages.Operation, executor string, indexes []int) {
	var silence error
	for _, index := range indexes {
		entry, reply := s.plan.Entries[index], execmsg.SurveyReply{}
		if silence == nil {
			reply, silence = l.ask(ctx, executor, execmsg.Survey{
				Bucket: entry.Bucket, Hosted: entry.Hosted, Mode: op.Mode, Layout: op.Layout, MinGarbage: op.MinGarbage,
			})
		}
		if ctx.Err() != nil {
			return
		}
		if silence != nil {
			reply.Error = messages.ErrorOf(silence)
		}
		s.note(index, reply)
	}
}

// ask repeats a survey until it has an answer, or the executor has been silent thrice.
func (l *leader) ask(ctx context.Context, executor string, question execmsg.Survey) (reply execmsg.SurveyReply, err error) {
	for silences := 0; reply == (execmsg.SurveyReply{}); {
		if reply, err = l.askOnce(ctx, executor, question); err == nil {
			silences = 0
		} else if silences++; silences == 3 || wait.Sleep(ctx, service.PollInterval/4) != nil {
			return reply, store.WithRemedy(store.Errorf(store.CodeUnavailable, "executor %s does not answer", executor),
				store.Remedy{Kind: store.RemedySeeStatus})
		}
	}
	return reply, nil
}

func (l *leader) askOnce(ctx context.Context, executor string, question execmsg.Survey) (execmsg.SurveyReply, error) {
	ctx, cancel := context.WithTimeout(ctx, 3*service.PollInterval)
	defer cancel()
	msg, err := messages.Encode(ctx, execmsg.SurveySubject(executor), question)
	if err == nil {
		msg, err = l.clusterState.Conn().RequestMsgWithContext(ctx, msg)
	}
	if err != nil {
		return execmsg.SurveyReply{}, err
	}
	return messages.Decode[execmsg.SurveyReply](msg.Data)
}

func (s *survey) note(index int, reply execmsg.SurveyReply) {
	s.mu.Lock()
	defer s.mu.Unlock()
	op, entry := &s.op, s.plan.Entries[index]
	s.replies[index], op.Updated = reply, time.Now().UTC()
	op.Buckets.Pending--
	if e := reply.Estimate; e != nil {
		op.Buckets.Succeeded++
		op.Bytes.Before, op.Bytes.After, op.Bytes.Written = op.Bytes.Before+e.Before, op.Bytes.After+e.Before-e.Freed, op.Bytes.Written+e.Written
		op.Bytes.Scratch, op.Bytes.LowerBound = max(op.Bytes.Scratch, e.Scratch), op.Bytes.LowerBound || e.LowerBound
		return
	}
	if op.Buckets.Failed++; reply.Error != nil && len(op.Errors) < maxErrors {
		op.Errors = append(op.Errors, messages.BucketError{
			Bucket: record.Bucket(entry.Bucket), Executor: entry.Executor, Code: reply.Error.Code, Message: record.Reason(reply.Error.Message),
			Remedy: record.Remedy(reply.Error.Remedy),
		})
	}
}

func (s *survey) end(late bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	op, counts := &s.op, &s.op.Buckets
	switch op.Ended = time.Now().UTC(); {
	case counts.Pending > 0 && late:
		op.State, op.StopReason, counts.Failed = messages.Failed, messages.StopDeadline, counts.Failed+counts.Pending
	case counts.Pending > 0:
		op.State, op.StopReason, counts.Cancelled = messages.Cancelled, messages.StopCancel, counts.Pending
	case counts.Failed > 0:
		op.State = messages.Failed
	default:
		op.State = messages.Succeeded
	}
	counts.Pending = 0
}

func (s *survey) status(index int) messages.BucketStatus {
	s.mu.Lock()
	defer s.mu.Unlock()
	entry, reply := s.plan.Entries[index], s.replies[index]
	status := messages.BucketStatus{Index: index, Bucket: text.Printable(entry.Bucket.String()), Executor: entry.Executor, Estimate: reply.Estimate, Error: reply.Error}
	switch {
	case reply.Estimate != nil:
		status.State = messages.Succeeded
	case reply.Error != nil:
		status.State = messages.Failed
	case s.op.State.Terminal():
		status.State = s.op.State
	default:
		status.State = messages.Pending
	}
	return status
}

// surveyPeriodically keeps the executors' figures fresh.
func (l *leader) surveyPeriodically(ctx context.Context) {
	everything, _ := messages.CompactRequest{Scope: messages.Scope{Cluster: true}}.Normalize()
	for delay := min(l.cfg.SurveyEvery, 10*time.Second); l.cfg.SurveyEvery > 0 && wait.Sleep(ctx, delay) == nil; delay = l.cfg.SurveyEvery {
		if _, err := l.surveyToEnd(ctx, everything); !errors.Is(err, store.CodeNotFound) {
			l.failures.Note(ctx, "cannot measure the stores", err)
		}
	}
}

// surveyToEnd is a dry run of the planner's own. It is not among the surveys, so it neither
// finds them full nor pushes out a result that someone has yet to read.
func (l *leader) surveyToEnd(ctx context.Context, req messages.CompactRequest) (messages.Operation, error) {
	ctx, req.DryRun = service.Traced(ctx), true
	s, err := l.newSurvey(ctx, req, nil)
	if err != nil {
		return messages.Operation{}, err
	}
	if l.conduct(ctx, s, s.op); s.op.StopReason == messages.StopDeadline {
		return s.op, store.Errorf(store.CodeDeadline, "the stores could not all be measured within the timeout of %v", time.Duration(req.Timeout))
	}
	return s.op, ctx.Err()
}
