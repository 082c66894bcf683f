package state

import (
	"errors"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/tamp/tamp/internal/jetstream/lease"
	"github.com/tamp/tamp/internal/jetstream/natstest"
	"github.com/tamp/tamp/pkg/store"
	"github.com/tamp/tamp/streams"
)

func TestAnExecutorOverTheLimitIsNotRegistered(t *testing.T) {
	f, ctx := fixture{T: t}, t.Context()
	js, err := jetstream.New(natstest.Single(t).Connect(t))
	f.check(err)
	f.check(streams.Apply(ctx, js, streams.Options{}))
	f.State, err = Open(ctx, js)
	f.check(err)
	f.check(js.DeleteStream(ctx, streams.Work))
	work, err := js.CreateStream(ctx, jetstream.StreamConfig{Name: streams.Work, MaxConsumers: 1})
	f.check(err)
	_, err = work.CreateConsumer(ctx, jetstream.ConsumerConfig{Durable: "a"})
	f.check(err)
	held, err := lease.Acquire(ctx, f.Cluster, ExecutorLease("a"), lease.DefaultTTL, func(lease.Holder) {})
	f.check(err)
	f.check(f.PutInventory(ctx, "a", held, nil))
	f.check(f.PutInventory(ctx, "a", held, nil))
	if err := f.PutInventory(ctx, "b", held, nil); !errors.Is(err, store.CodeInvalid) {
		t.Errorf("the second of one: %v", err)
	}
	held.Release()
	f.check(f.Forget(ctx, "a"))
	_, err = work.CreateConsumer(ctx, jetstream.ConsumerConfig{Durable: "b"})
	f.check(err)
	held, err = lease.Acquire(ctx, f.Cluster, ExecutorLease("b"), lease.DefaultTTL, func(lease.Holder) {})
	f.check(err)
	defer held.Release()
	f.check(f.PutInventory(ctx, "b", held, nil))
}
