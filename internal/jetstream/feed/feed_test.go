package feed_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/jetstream/feed"
	"github.com/tamp/tamp/internal/jetstream/natstest"
)

// newStream starts a NATS server with an empty stream whose name and subject are "S".
func newStream(t *testing.T) (jetstream.JetStream, jetstream.Stream) {
	js := testutil.Value(jetstream.New(natstest.Single(t).Connect(t)))(t)
	return js, testutil.Value(js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "S"}))(t)
}

// afterCreate is a JetStream that passes each new consumer to a hook, and fails if the hook does.
type afterCreate struct {
	jetstream.JetStream
	hook func(jetstream.Consumer) error
}

func (js afterCreate) CreateConsumer(ctx context.Context, stream string, config jetstream.ConsumerConfig) (jetstream.Consumer, error) {
	consumer, err := js.JetStream.CreateConsumer(ctx, stream, config)
	if err != nil {
		return nil, err
	}
	return consumer, js.hook(consumer)
}

func TestAFeedThatTimesOutLeavesNoConsumer(t *testing.T) {
	js, stream := newStream(t)
	tooSlow := afterCreate{js, func(jetstream.Consumer) error { return context.DeadlineExceeded }}
	if err := (&feed.Feed{Stream: "S"}).Follow(t.Context(), tooSlow, nil); !errors.Is(err, feed.ErrInterrupted) {
		t.Fatalf("got %v, want ErrInterrupted", err)
	}
	natstest.Eventually(t, "no consumer", func() bool {
		info, err := stream.Info(t.Context())
		return err == nil && info.State.Consumers == 0
	})
}

func TestALostMessageInterruptsTheFeedAndIsReadNextTime(t *testing.T) {
	js, _ := newStream(t)
	for range 3 {
		testutil.Value(js.Publish(t.Context(), "S", nil))(t)
	}
	var visited []uint64
	errDone := errors.New("done")
	visit := func(_ jetstream.Msg, sequence uint64) error {
		visited = append(visited, sequence)
		if sequence == 3 {
			return errDone
		}
		return nil
	}
	losesFirst := afterCreate{js, func(consumer jetstream.Consumer) error {
		_, err := consumer.Next()
		return err
	}}
	f := feed.Feed{Stream: "S", IdleTimeout: time.Minute}
	if err := f.Follow(t.Context(), losesFirst, visit); !errors.Is(err, feed.ErrInterrupted) {
		t.Fatalf("got %v after visiting %v, want ErrInterrupted", err, visited)
	}
	err := f.Follow(t.Context(), js, visit)
	if want := []uint64{1, 2, 3}; !errors.Is(err, errDone) || !slices.Equal(visited, want) {
		t.Errorf("visited %v and got %v, want %v and the visitor's error", visited, err, want)
	}
}
