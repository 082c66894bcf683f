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

// listEvery is the least time between two uploads of the list of stores.
const listEvery = 200 * time.Millisecond

// session is an executor under one lease.
type session struct {
	*Executor
	clusterState *state.State
	lease        *lease.Lease
	// alive is Run's context, which outlasts the lease.
	alive    context.Context
	notices  chan *nats.Msg
	failures service.Failures

	claims uint64
	// busyGroup is the replica group of the running job.
	busyGroup atomic.Pointer[string]
}

// serve runs one session. Taking ends with alive, or earlier in a drain.
func (e *Executor) serve(alive, taking context.Context, clusterState *state.State) error {
	// A drain ends the wait for the lease, but not the lease itself.
	holding, release := context.WithCancel(alive)
	defer release()
	keep := context.AfterFunc(taking, release)
	held, err := lease.Acquire(holding, clusterState.Cluster, state.ExecutorLease(e.name), e.ttl, func(other lease.Holder) {
		e.svc.Log.WarnContext(alive, "waiting while another process holds this executor's name; one that died frees it within its lease",
			"host", other.Host, "since", other.Started)
	})
	keep()
	if err != nil {
		return err
	}
	defer held.Release()
	s := &session{Executor: e, clusterState: clusterState, lease: held, alive: alive, notices: make(chan *nats.Msg, 64), failures: service.Failures{Log: e.svc.Log}}
	if err := s.recallMembers(held.Context()); err != nil {
		return err
	}

	notices, err := clusterState.Conn().ChanSubscribe(execmsg.NoticeSubject(e.name), s.notices)
	if err != nil {
		return err
	}
	defer service.Unsubscribe(notices)
	for subject, answer := range map[string]nats.MsgHandler{execmsg.ProbeSubject(e.name): s.answerProbe, execmsg.SurveySubject(e.name): s.answerSurvey} {
		sub, err := clusterState.Conn().Subscribe(subject, sideBySide(answer))
		if err != nil {
			return err
		}
		defer service.Unsubscribe(sub)
	}

	var listing sync.WaitGroup
	defer listing.Wait()
	ctx, cancel := context.WithCancel(held.Context())
	defer cancel()
	defer context.AfterFunc(taking, cancel)()
	listing.Go(func() { s.keepListed(ctx) })

	e.svc.Log.InfoContext(ctx, "serving", "leader_epoch", held.Epoch())
	for ctx.Err() == nil {
		err := s.takeWork(ctx)
		if provision.TooManyConsumers(err) {
			return err
		}
		s.failures.Note(ctx, "cannot take work; trying again", err)
		_ = wait.Sleep(ctx, service.PollInterval/4) // the loop tests ctx
	}
	return context.Cause(ctx)
}

// sideBySide keeps slow answers from outlasting the patience of everyone behind them.
// Beyond its limit it stays silent.
func sideBySide(answer nats.MsgHandler) nats.MsgHandler {
	var answering errgroup.Group
	answering.SetLimit(messages.MaxParallel)
	return func(msg *nats.Msg) {
		answering.TryGo(func() error {
			answer(msg)
			return nil
		})
	}
}

func (s *session) keepListed(ctx context.Context) {
	for s.stores.changed.Set(); ; {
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
		_ = wait.Sleep(ctx, listEvery) // the select tests ctx
	}
}

// takeWork handles one message after another, until ctx ends or the queue fails.
func (s *session) takeWork(ctx context.Context) error {
	opening, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	consumer, err := s.clusterState.JS.CreateOrUpdateConsumer(opening, streams.Work, jetstream.ConsumerConfig{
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
		// Acknowledged at once, since work is only a hint: the grant and the
		// lease hold the job, however long it takes, and a repeat is refused.
		_ = msg.Ack()
		if work.LeaderEpoch == s.lease.Epoch() {
			s.handle(messages.ExtractTrace(ctx, msg.Headers()), work)
		}
	}
	return nil
}
