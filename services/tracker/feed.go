package tracker

import (
	"context"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/tamp/tamp/internal/jetstream/provision"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/streams"
)

// maxBatch is the most events in one fold.
const maxBatch = 512

// feed delivers an operation's events in order.
type feed struct {
	events chan jetstream.Msg
	stop   func()
}

func (t *tracker) openFeed(ctx context.Context, id messages.OperationID, after uint64) (*feed, error) {
	opening, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	// An ordered consumer would hide its failures, and retry past ctx's end.
	// This one is replaced by its reader, who checks for gaps.
	consumer, err := t.clusterState.JS.CreateConsumer(opening, streams.Events, jetstream.ConsumerConfig{
		FilterSubject:     messages.EventsOf(id),
		DeliverPolicy:     jetstream.DeliverByStartSequencePolicy,
		OptStartSeq:       after + 1,
		AckPolicy:         jetstream.AckNonePolicy,
		InactiveThreshold: 30 * time.Second,
		Replicas:          1,
		MemoryStorage:     true,
	})
	if err != nil {
		return nil, err
	}
	events, stopped := make(chan jetstream.Msg, maxBatch), make(chan struct{})
	consuming, err := consumer.Consume(func(msg jetstream.Msg) {
		select {
		case events <- msg:
		case <-stopped:
		}
	}, provision.PullAtMost(consumer, maxBatch))
	if err != nil {
		return nil, err
	}
	return &feed{events: events, stop: func() {
		close(stopped)
		consuming.Stop()
		// Not waited for: the server also removes a consumer that is idle.
		_ = t.clusterState.Conn().PublishRequest("$JS.API.CONSUMER.DELETE."+streams.Events+"."+consumer.CachedInfo().Name, t.clusterState.Conn().NewInbox(), nil)
	}}, nil
}
