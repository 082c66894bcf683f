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

// maxErrors is how many failures a survey's record lists.
const maxErrors = 8

// survey estimates each bucket of a plan, for a dry run or for the planner itself.
type survey struct {
	plan   *plan.Plan
	done   chan struct{}
	cancel context.CancelFunc
	// idleTimer cancels a dry run that nobody has asked for within dryRunIdleTimeout.
	idleTimer *time.Timer

	mu      sync.Mutex
	op      messages.Operation
	replies []execmsg.SurveyReply
}

// newSurvey plans a survey, and does not start it.
func (l *leader) newSurvey(ctx context.Context, req messages.CompactRequest, retryEntries []plan.Entry) (*survey, error) {
	op, err := l.newOperation(ctx, req)
	if err != nil {
		return nil, err
	}
	p, err := l.buildPlan(ctx, &op, retryEntries)
	if err != nil {
		return nil, err
	}
	op.State = messages.Running
	return &survey{plan: p, op: op, replies: make([]execmsg.SurveyReply, len(p.Entries)), done: make(chan struct{})}, nil
}

// runSurvey asks the executors to estimate the buckets of s, and returns when s has ended. The
// executors work in parallel, and each is asked about one bucket at a time.
func (l *leader) runSurvey(ctx context.Context, s *survey, op messages.Operation) {
	defer close(s.done)
	ctx, cancel := context.WithDeadline(ctx, op.Deadline)
	defer cancel()
	indexesByExecutor := map[string][]int{}
	for index, entry := range s.plan.Entries {
		indexesByExecutor[entry.Executor] = append(indexesByExecutor[entry.Executor], index)
	}
	var executors errgroup.Group
	executors.SetLimit(cmp.Or(op.Parallel, messages.MaxParallel))
	for executor, indexes := range indexesByExecutor {
		executors.Go(func() error {
			l.askAbout(ctx, s, op, executor, indexes)
			return nil
		})
	}
	_ = executors.Wait() // the errors are in the record
	s.end(errors.Is(ctx.Err(), context.DeadlineExceeded))
}

// askAbout asks one executor for the estimates of its buckets. Once the executor has stopped
// answering, its remaining buckets fail without being asked for.
func (l *leader) askAbout(ctx context.Context, s *survey, op messages.Operation, executor string, indexes []int) {
	var askErr error
	for _, index := range indexes {
		entry := s.plan.Entries[index]
		reply := execmsg.SurveyReply{}
		if askErr == nil {
			reply, askErr = l.ask(ctx, executor, execmsg.Survey{
				Bucket: entry.Bucket, Hosted: entry.Hosted, Mode: op.Mode, Layout: op.Layout, MinGarbage: op.MinGarbage,
			})
		}
		if ctx.Err() != nil {
			return
		}
		if askErr != nil {
			reply.Error = messages.ErrorOf(askErr)
		}
		s.addReply(index, reply)
	}
}

// ask repeats a question until the executor has finished the estimate, or has failed to answer
// three times in a row.
func (l *leader) ask(ctx context.Context, executor string, question execmsg.Survey) (reply execmsg.SurveyReply, err error) {
	for unanswered := 0; reply == (execmsg.SurveyReply{}); {
		if reply, err = l.askOnce(ctx, executor, question); err == nil {
			unanswered = 0
			continue
		}
		unanswered++
		if unanswered == 3 || wait.Sleep(ctx, service.PollInterval/4) != nil {
			return reply, store.WithRemedy(store.Errorf(store.CodeUnavailable, "executor %s does not answer", executor),
				store.Remedy{Kind: store.RemedySeeStatus})
		}
	}
	return reply, nil
}

// askOnce sends one question to an executor, which handles it in answerSurvey, in
// services/executor/survey.go.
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

// addReply adds one bucket's estimate or error to the survey's record.
func (s *survey) addReply(index int, reply execmsg.SurveyReply) {
	s.mu.Lock()
	defer s.mu.Unlock()
	op := &s.op
	entry := s.plan.Entries[index]
	s.replies[index] = reply
	op.Updated = time.Now().UTC()
	op.Buckets.Pending--
	if e := reply.Estimate; e != nil {
		op.Buckets.Succeeded++
		op.Bytes.Before += e.Before
		op.Bytes.After += e.Before - e.Freed
		op.Bytes.Written += e.Written
		op.Bytes.Scratch = max(op.Bytes.Scratch, e.Scratch)
		op.Bytes.LowerBound = op.Bytes.LowerBound || e.LowerBound
		return
	}
	op.Buckets.Failed++
	if reply.Error != nil && len(op.Errors) < maxErrors {
		op.Errors = append(op.Errors, messages.BucketError{
			Bucket:   record.Bucket(entry.Bucket),
			Executor: entry.Executor,
			Code:     reply.Error.Code,
			Message:  record.Reason(reply.Error.Message),
			Remedy:   record.Remedy(reply.Error.Remedy),
		})
	}
}

// end returns the survey's record its final state. The buckets that are still pending count as failed
// if the deadline has passed, and as cancelled otherwise.
func (s *survey) end(pastDeadline bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	op := &s.op
	counts := &s.op.Buckets
	op.Ended = time.Now().UTC()
	switch {
	case counts.Pending > 0 && pastDeadline:
		op.State = messages.Failed
		op.StopReason = messages.StopDeadline
		counts.Failed += counts.Pending
	case counts.Pending > 0:
		op.State = messages.Cancelled
		op.StopReason = messages.StopCancel
		counts.Cancelled = counts.Pending
	case counts.Failed > 0:
		op.State = messages.Failed
	default:
		op.State = messages.Succeeded
	}
	counts.Pending = 0
}

// status returns the state of the bucket at index, with its estimate or error.
func (s *survey) status(index int) messages.BucketStatus {
	s.mu.Lock()
	defer s.mu.Unlock()
	entry := s.plan.Entries[index]
	reply := s.replies[index]
	status := messages.BucketStatus{
		Index:    index,
		Bucket:   text.Printable(entry.Bucket.String()),
		Executor: entry.Executor,
		Estimate: reply.Estimate,
		Error:    reply.Error,
	}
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

// surveyPeriodically surveys the whole cluster every Config.SurveyEvery, which keeps the executors'
// measurements up to date.
func (l *leader) surveyPeriodically(ctx context.Context) {
	everything, _ := messages.CompactRequest{Scope: messages.Scope{Cluster: true}}.Normalize()
	for delay := min(l.cfg.SurveyEvery, 10*time.Second); l.cfg.SurveyEvery > 0 && wait.Sleep(ctx, delay) == nil; delay = l.cfg.SurveyEvery {
		if _, err := l.surveyToEnd(ctx, everything); !errors.Is(err, store.CodeNotFound) {
			l.failures.Note(ctx, "cannot measure the stores", err)
		}
	}
}

// surveyToEnd runs a survey for the planner itself, and returns its final record. The survey is not
// kept among the dry runs, so it is not refused when they are full, and it does not displace a
// result that someone has yet to read.
func (l *leader) surveyToEnd(ctx context.Context, req messages.CompactRequest) (messages.Operation, error) {
	ctx = service.Traced(ctx)
	req.DryRun = true
	s, err := l.newSurvey(ctx, req, nil)
	if err != nil {
		return messages.Operation{}, err
	}
	l.runSurvey(ctx, s, s.op)
	if s.op.StopReason == messages.StopDeadline {
		return s.op, store.Errorf(store.CodeDeadline, "the stores could not all be measured within the timeout of %v", time.Duration(req.Timeout))
	}
	return s.op, ctx.Err()
}
