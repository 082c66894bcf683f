package catalog

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/semaphore"

	"github.com/tamp/tamp/internal/jetstream/provision"
)

// Feed is some subjects of a stream, from a sequence on.
type Feed struct {
	Stream   string
	Subjects []string
	// Next is the lowest sequence that has not been visited.
	Next uint64
	// Idle is how long to wait for a message before suspecting that one was lost.
	Idle time.Duration
	// Heartbeat is how often an idle consumer shows that it is there; 1.5 s by default.
	Heartbeat time.Duration
	// Turns, if set, is shared by feeds, and has a token for each that is making its consumer.
	Turns *semaphore.Weighted
}

// ErrInterrupted wraps whatever ends a Follow from NATS's side. Calling it again goes
// on without a gap or a repeat, unless messages have been deleted.
var ErrInterrupted = errors.New("the feed was interrupted")

// Follow visits the messages in order. It gives nil after Idle without one.
func (f *Feed) Follow(ctx context.Context, js jetstream.JetStream, visit func(msg jetstream.Msg, sequence uint64) error) error {
	name := rand.Text()
	// Also if open fails: a server that was too slow to answer still makes the consumer.
	defer func() {
		closing, cancel := context.WithTimeout(context.WithoutCancel(ctx), 250*time.Millisecond)
		defer cancel()
		_ = js.DeleteConsumer(closing, f.Stream, name) // or it expires
	}()
	consumer, err := f.open(ctx, js, name)
	if err != nil {
		return errors.Join(ErrInterrupted, provision.Explain(err))
	}
	heartbeat := cmp.Or(f.Heartbeat, 1500*time.Millisecond)
	msgs, err := consumer.Messages(provision.PullAtMost(consumer, 4), jetstream.PullExpiry(20*time.Second), jetstream.PullHeartbeat(heartbeat))
	if err != nil {
		return errors.Join(ErrInterrupted, err)
	}
	defer msgs.Stop()
	defer context.AfterFunc(ctx, msgs.Stop)()
	for delivered := uint64(1); ; delivered++ {
		msg, err := msgs.Next(jetstream.NextMaxWait(f.Idle))
		if ctx.Err() != nil || errors.Is(err, nats.ErrTimeout) {
			return ctx.Err()
		}
		if err != nil {
			return errors.Join(ErrInterrupted, err)
		}
		meta, err := msg.Metadata()
		if err != nil || meta.Sequence.Consumer != delivered || meta.Sequence.Stream < f.Next {
			return errors.Join(ErrInterrupted, err)
		}
		if err := visit(msg, meta.Sequence.Stream); err != nil {
			return err
		}
		f.Next = meta.Sequence.Stream + 1
	}
}

func (f *Feed) open(ctx context.Context, js jetstream.JetStream, name string) (jetstream.Consumer, error) {
	if f.Turns != nil {
		if err := f.Turns.Acquire(ctx, 1); err != nil {
			return nil, err
		}
		defer f.Turns.Release(1)
	}
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	return js.CreateConsumer(ctx, f.Stream, jetstream.ConsumerConfig{
		Name: name, FilterSubjects: f.Subjects, DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: max(f.Next, 1),
		AckPolicy: jetstream.AckNonePolicy, MemoryStorage: true, Replicas: 1, InactiveThreshold: time.Minute,
	})
}
