package tracker

import (
	"context"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/tamp/tamp/internal/jetstream/feed"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/streams"
)

// maxBatch is the most events in one fold.
const maxBatch = 512

// eventFeed delivers an operation's events in order, on a channel so that the follower can
// wait for its ticker too. If the feed breaks, the channel is closed.
type eventFeed struct {
	events chan jetstream.Msg
	stop   func()
}

// openFeed starts to deliver the events of operation id that follow the stream sequence after.
func (t *tracker) openFeed(ctx context.Context, id messages.OperationID, after uint64) (*eventFeed, error) {
	source := feed.Feed{
		Stream:            streams.Events,
		Subject:           messages.EventsOf(id),
		Next:              after + 1,
		Prefetch:          maxBatch,
		OpenTimeout:       2 * time.Second,
		InactiveThreshold: 30 * time.Second,
		// These two are long, because the follower checks a quiet feed against the stream itself.
		IdleTimeout: time.Hour,
		Heartbeat:   10 * time.Second,
	}
	consumer, err := source.Open(ctx, t.clusterState.JS)
	if err != nil {
		return nil, err
	}
	readCtx, cancel := context.WithCancel(ctx)
	events := make(chan jetstream.Msg, maxBatch)
	deliver := func(msg jetstream.Msg, _ uint64) error {
		select {
		case events <- msg:
			return nil
		case <-readCtx.Done():
			return readCtx.Err()
		}
	}
	var reader sync.WaitGroup
	reader.Go(func() {
		defer consumer.Close(readCtx)
		// Whatever has ended the read, the remedy is a new feed.
		_ = consumer.Read(readCtx, deliver)
		close(events)
	})
	return &eventFeed{events: events, stop: func() {
		cancel()
		reader.Wait()
	}}, nil
}
