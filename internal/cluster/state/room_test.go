package state

import (
	"errors"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/jetstream/lease"
	"github.com/tamp/tamp/internal/jetstream/natstest"
	"github.com/tamp/tamp/pkg/store"
	"github.com/tamp/tamp/streams"
)

func TestAnExecutorOverTheLimitIsNotRegistered(t *testing.T) {
	f := fixture{T: t}
	ctx := t.Context()
	js, err := jetstream.New(natstest.Single(t).Connect(t))
	testutil.Must(f, err)
	testutil.Must(f, streams.Apply(ctx, js, streams.Options{}))
	f.State, err = Open(ctx, js)
	testutil.Must(f, err)
	testutil.Must(f, js.DeleteStream(ctx, streams.Work))
	work, err := js.CreateStream(ctx, jetstream.StreamConfig{Name: streams.Work, MaxConsumers: 1})
	testutil.Must(f, err)
	_, err = work.CreateConsumer(ctx, jetstream.ConsumerConfig{Durable: "a"})
	testutil.Must(f, err)
	held, err := lease.Acquire(ctx, f.Cluster, ExecutorLease("a"), lease.DefaultTTL, func(lease.Holder) {})
	testutil.Must(f, err)
	testutil.Must(f, f.PutInventory(ctx, "a", held, nil))
	testutil.Must(f, f.PutInventory(ctx, "a", held, nil))
	if err := f.PutInventory(ctx, "b", held, nil); !errors.Is(err, store.CodeInvalid) {
		t.Errorf("a second executor under a limit of one gave %v, want %s", err, store.CodeInvalid)
	}
	held.Release()
	testutil.Must(f, f.Forget(ctx, "a"))
	_, err = work.CreateConsumer(ctx, jetstream.ConsumerConfig{Durable: "b"})
	testutil.Must(f, err)
	held, err = lease.Acquire(ctx, f.Cluster, ExecutorLease("b"), lease.DefaultTTL, func(lease.Holder) {})
	testutil.Must(f, err)
	defer held.Release()
	testutil.Must(f, f.PutInventory(ctx, "b", held, nil))
}
