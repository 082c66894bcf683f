package executor

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/tamp/tamp/internal/base/text"
	"github.com/tamp/tamp/internal/base/wait"
	"github.com/tamp/tamp/internal/cluster/service"
	"github.com/tamp/tamp/internal/cluster/state"
	"github.com/tamp/tamp/internal/jetstream/lease"
	"github.com/tamp/tamp/internal/jetstream/provision"
	"github.com/tamp/tamp/internal/operation/execmsg"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/streams"
)

// uploadInterval is the least time between two uploads of the list of stores.
const uploadInterval = 200 * time.Millisecond

// session is one period in which an executor holds its lease.
type session struct {
	*Executor
	clusterState *state.State
	lease        *lease.Lease
	// runCtx is Run's context, which outlasts the lease.
	runCtx   context.Context
	notices  chan *nats.Msg
	failures service.Failures

	claims uint64
	// busyGroup is the replica group of the running job.
	busyGroup atomic.Pointer[string]
}

// serve takes the executor's lease and handles work until the lease is lost. runCtx is cancelled
// when Run's caller stops it. acceptCtx is also cancelled by Drain, which stops new work and lets
// the running job finish.
func (e *Executor) serve(runCtx, acceptCtx context.Context, clusterState *state.State) error {
	// A drain ends the wait for the lease, but not the lease itself.
	leaseCtx, release := context.WithCancel(runCtx)
	defer release()
	stopReleasing := context.AfterFunc(acceptCtx, release)
	held, err := lease.Acquire(leaseCtx, clusterState.Cluster, state.ExecutorLease(e.name), e.ttl, func(other lease.Holder) {
		e.svc.Log.WarnContext(runCtx, "waiting while another process holds this executor's name; one that died frees it within its lease",
			"host", other.Host, "since", other.Started)
	})
	stopReleasing()
	if err != nil {
		return err
	}
	defer held.Release()
	s := &session{
		Executor:     e,
		clusterState: clusterState,
		lease:        held,
		runCtx:       runCtx,
		notices:      make(chan *nats.Msg, 64),
		failures:     service.Failures{Log: e.svc.Log},
	}
	if err := s.recallMembers(held.Context()); err != nil {
		return err
	}

	notices, err := clusterState.Conn().ChanSubscribe(execmsg.NoticeSubject(e.name), s.notices)
	if err != nil {
		return err
	}
	defer service.Unsubscribe(notices)
	for subject, answer := range map[string]nats.MsgHandler{execmsg.ProbeSubject(e.name): s.answerProbe, execmsg.SurveySubject(e.name): s.answerSurvey} {
		sub, err := clusterState.Conn().Subscribe(subject, concurrently(answer))
		if err != nil {
			return err
		}
		defer service.Unsubscribe(sub)
	}

	var uploader sync.WaitGroup
	defer uploader.Wait()
	ctx, cancel := context.WithCancel(held.Context())
	defer cancel()
	defer context.AfterFunc(acceptCtx, cancel)()
	uploader.Go(func() { s.uploadInventory(ctx) })

	e.svc.Log.InfoContext(ctx, "serving", "leader_epoch", held.Epoch())
	for ctx.Err() == nil {
		err := s.takeWork(ctx)
		if provision.TooManyConsumers(err) {
			return err
		}
		s.failures.Note(ctx, "cannot take work; trying again", err)
		_ = wait.Sleep(ctx, service.PollInterval/4) // The loop checks ctx.
	}
	return context.Cause(ctx)
}

// concurrently returns a handler that runs answer in a goroutine for each message, so that one slow
// answer does not make the requests behind it time out. While messages.MaxParallel answers are
// running, further messages get no reply.
func concurrently(answer nats.MsgHandler) nats.MsgHandler {
	var handlers errgroup.Group
	handlers.SetLimit(messages.MaxParallel)
	return func(msg *nats.Msg) {
		handlers.TryGo(func() error {
			answer(msg)
			return nil
		})
	}
}

// uploadInventory stores the list of stores in the cluster at the start of a session and after each
// change, until ctx ends. The planner builds its plans from these lists.
func (s *session) uploadInventory(ctx context.Context) {
	s.stores.changed.Set()
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.stores.changed:
		}
		stores, stored := s.stores.list(s.name)
		if err := s.clusterState.PutInventory(ctx, s.name, s.lease, stores); err != nil {
			s.failures.Note(ctx, "cannot register the stores; trying again", err)
			s.stores.changed.Set()
		} else {
			stored()
			s.svc.Log.InfoContext(ctx, "registered", "stores", len(stores))
		}
		_ = wait.Sleep(ctx, uploadInterval) // The select checks ctx.
	}
}

// takeWork handles one work message after another, until ctx ends or the consumer fails. The
// messages come from send, in services/planner/dispatch.go.
func (s *session) takeWork(ctx context.Context) error {
	openCtx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	consumer, err := s.clusterState.JS.CreateOrUpdateConsumer(openCtx, streams.Work, jetstream.ConsumerConfig{
		Durable:       text.Token(s.name),
		FilterSubject: messages.WorkSubject(s.name),
		AckPolicy:     jetstream.AckExplicitPolicy,
		AckWait:       time.Second,
	})
	if err != nil {
		return err
	}
	queue, err := consumer.Messages(jetstream.PullMaxMessages(1), jetstream.PullExpiry(5*time.Second), jetstream.PullHeartbeat(time.Second))
	if err != nil {
		return err
	}
	defer queue.Stop()
	for ctx.Err() == nil {
		msg, err := queue.Next(jetstream.NextContext(ctx))
		if err != nil {
			return err
		}
		work, err := messages.Decode[messages.Work](msg.Data())
		if err != nil {
			s.svc.Log.WarnContext(ctx, "dropping undecodable work", "error", err)
			_ = msg.Term() // or it comes again, and is dropped again
			continue
		}
		// The message is acknowledged at once, because the job does not depend on it. The grant and
		// the lease keep the job for however long it takes, and a repeated claim is refused.
		_ = msg.Ack()
		if work.LeaderEpoch == s.lease.Epoch() {
			s.handle(messages.ExtractTrace(ctx, msg.Headers()), work)
		}
	}
	return nil
}
