// Package feed reads a JetStream stream in order, and notices when a message goes missing
// on its way.
//
// The client library's ordered consumer would hide its failures and retry past the end of
// a context. A feed stops at the first gap or failure instead, and its caller opens it again.
package feed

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

const (
	pullExpiry    = 20 * time.Second
	deleteTimeout = 250 * time.Millisecond
)

// ErrInterrupted wraps every failure that comes from NATS, such as a gap or a missed
// heartbeat. Reading the Feed again goes on without a gap or a repeat, unless messages
// have been deleted from the stream.
var ErrInterrupted = errors.New("the feed was interrupted")

// Feed is a position in some subjects of a stream. It is not safe for concurrent use.
type Feed struct {
	Stream string
	// Set either Subject or Subjects to filter the stream. They differ for permissions:
	// only Subject becomes part of the subject of the request that creates the consumer.
	Subject  string
	Subjects []string
	// Next is the lowest stream sequence that has not been visited.
	Next uint64
	// IdleTimeout is how long to wait for a message before suspecting that one was lost.
	// It is required.
	IdleTimeout time.Duration
	// OpenTimeout bounds the creation of a consumer. The default is 3 seconds.
	OpenTimeout time.Duration
	// InactiveThreshold is how long the server keeps an abandoned consumer. The default
	// is a minute.
	InactiveThreshold time.Duration
	// Heartbeat is how often the server shows that an idle consumer still exists. The
	// default is 1.5 seconds, and the maximum is 10.
	Heartbeat time.Duration
	// Prefetch is how many messages are requested ahead. The default is 4.
	Prefetch int
	// OpenSlots, if set, limits how many of the feeds that share it create a consumer at once.
	OpenSlots *semaphore.Weighted
}

// Visitor handles one message, which has the given sequence in its stream.
type Visitor func(msg jetstream.Msg, sequence uint64) error

// Follow opens a consumer, reads it as Consumer.Read does, and closes it.
func (f *Feed) Follow(ctx context.Context, js jetstream.JetStream, visit Visitor) error {
	consumer, err := f.Open(ctx, js)
	if err != nil {
		return errors.Join(ErrInterrupted, provision.Explain(err))
	}
	defer consumer.Close(ctx)
	return consumer.Read(ctx, visit)
}

// Consumer is the server's consumer for one pass over a Feed. Read it once, and close it.
type Consumer struct {
	feed     *Feed
	js       jetstream.JetStream
	name     string
	consumer jetstream.Consumer
}

// Open creates a consumer that starts at f.Next.
func (f *Feed) Open(ctx context.Context, js jetstream.JetStream) (*Consumer, error) {
	c := &Consumer{feed: f, js: js, name: rand.Text()}
	if err := c.create(ctx); err != nil {
		// A server that was too slow to answer still creates the consumer.
		c.Close(ctx)
		return nil, err
	}
	return c, nil
}

// create asks the server for the consumer, once one of the feed's OpenSlots is free.
func (c *Consumer) create(ctx context.Context) (err error) {
	f := c.feed
	if f.OpenSlots != nil {
		if err := f.OpenSlots.Acquire(ctx, 1); err != nil {
			return err
		}
		defer f.OpenSlots.Release(1)
	}
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(f.OpenTimeout, 3*time.Second))
	defer cancel()
	c.consumer, err = c.js.CreateConsumer(ctx, f.Stream, jetstream.ConsumerConfig{
		Name:              c.name,
		FilterSubject:     f.Subject,
		FilterSubjects:    f.Subjects,
		DeliverPolicy:     jetstream.DeliverByStartSequencePolicy,
		OptStartSeq:       max(f.Next, 1),
		AckPolicy:         jetstream.AckNonePolicy,
		MemoryStorage:     true,
		Replicas:          1,
		InactiveThreshold: cmp.Or(f.InactiveThreshold, time.Minute),
	})
	return err
}

// Read visits the messages in order, and advances the feed's Next past each one that visit
// accepts. It returns nil after IdleTimeout without a message. Otherwise it returns the
// error of visit or of ctx, or ErrInterrupted.
func (c *Consumer) Read(ctx context.Context, visit Visitor) error {
	f := c.feed
	msgs, err := c.consumer.Messages(
		provision.PullAtMost(c.consumer, cmp.Or(f.Prefetch, 4)),
		jetstream.PullExpiry(pullExpiry),
		jetstream.PullHeartbeat(cmp.Or(f.Heartbeat, 1500*time.Millisecond)))
	if err != nil {
		return errors.Join(ErrInterrupted, err)
	}
	defer msgs.Stop()
	defer context.AfterFunc(ctx, msgs.Stop)()
	for delivered := uint64(1); ; delivered++ {
		msg, err := msgs.Next(jetstream.NextMaxWait(f.IdleTimeout))
		if ctx.Err() != nil || errors.Is(err, nats.ErrTimeout) {
			return ctx.Err()
		}
		if err != nil {
			return errors.Join(ErrInterrupted, err)
		}
		// The server numbers its deliveries, so a number that is skipped shows a lost message.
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

// Close deletes the consumer, even if ctx has ended. It waits only briefly, because the
// server also removes a consumer that is inactive.
func (c *Consumer) Close(ctx context.Context) {
	deleteCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), deleteTimeout)
	defer cancel()
	_ = c.js.DeleteConsumer(deleteCtx, c.feed.Stream, c.name)
}
