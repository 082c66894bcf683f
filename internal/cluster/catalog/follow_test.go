package catalog_test

import (
	"context"
	"errors"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/tamp/tamp/internal/cluster/catalog"
	"github.com/tamp/tamp/internal/jetstream/natstest"
)

// tooSlow makes a consumer, but does not say so in time.
type tooSlow struct{ jetstream.JetStream }

func (js tooSlow) CreateConsumer(ctx context.Context, stream string, config jetstream.ConsumerConfig) (jetstream.Consumer, error) {
	_, err := js.JetStream.CreateConsumer(ctx, stream, config)
	return nil, errors.Join(err, context.DeadlineExceeded)
}

func TestAFeedThatTimesOutLeavesNoConsumer(t *testing.T) {
	js, err := jetstream.New(natstest.Single(t).Connect(t))
	if err != nil {
		t.Fatal(err)
	}
	stream, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "S"})
	if err != nil {
		t.Fatal(err)
	}
	if err := (&catalog.Feed{Stream: "S"}).Follow(t.Context(), tooSlow{js}, nil); !errors.Is(err, catalog.ErrInterrupted) {
		t.Fatal(err)
	}
	natstest.Eventually(t, "no consumer", func() bool {
		info, err := stream.Info(t.Context())
		return err == nil && info.State.Consumers == 0
	})
}
