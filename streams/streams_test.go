package streams

import (
	"errors"
	"strings"
	"sync"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/jetstream/natstest"
	"github.com/tamp/tamp/pkg/store"
)

func connect(t *testing.T, n *natstest.NATS) jetstream.JetStream {
	t.Helper()
	js, err := jetstream.New(n.Connect(t))
	testutil.Must(t, err)
	return js
}

func configOf(t *testing.T, js jetstream.JetStream, name string) jetstream.StreamConfig {
	t.Helper()
	stream, err := js.Stream(t.Context(), name)
	testutil.Must(t, err)
	return stream.CachedInfo().Config
}

func TestServicesThatStartTogetherAgreeAndNeverLowerReplicas(t *testing.T) {
	natstest.Both(t, func(t *testing.T, n *natstest.NATS) {
		var services sync.WaitGroup
		for range 6 {
			js := connect(t, n)
			services.Go(func() {
				if err := Apply(t.Context(), js, Options{}); err != nil {
					t.Error(err)
				}
			})
		}
		services.Wait()
		js := connect(t, n)
		testutil.Must(t, Apply(t.Context(), js, Options{Replicas: 1}))
		for _, want := range declared() {
			if got := configOf(t, js, want.Name); got.Replicas != len(n.Nodes) || got.Storage != jetstream.FileStorage {
				t.Errorf("%s has %d replicas on %s, want %d on files", want.Name, got.Replicas, got.Storage, len(n.Nodes))
			}
		}
	})
}

func TestReplicasAreRaisedOnlyOnRequest(t *testing.T) {
	t.Parallel()
	js := connect(t, natstest.Cluster(t))
	for _, c := range []struct{ ask, want int }{{1, 1}, {0, 1}, {3, 3}} {
		testutil.Must(t, Apply(t.Context(), js, Options{Replicas: c.ask}))
		if got := configOf(t, js, Events).Replicas; got != c.want {
			t.Errorf("after asking for %d: %d replicas, want %d", c.ask, got, c.want)
		}
	}
}

func TestSettingsThatAKVToolUndoesAreRestored(t *testing.T) {
	t.Parallel()
	js := connect(t, natstest.Single(t))
	testutil.Must(t, Apply(t.Context(), js, Options{}))
	testutil.Value(js.CreateOrUpdateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: Ops, Description: "mine"}))(t)
	if configOf(t, js, "KV_"+Ops).AllowAtomicPublish {
		t.Fatal("the client library kept atomic batches on, and this test needs it to turn them off")
	}
	testutil.Must(t, Apply(t.Context(), js, Options{}))
	if got := configOf(t, js, "KV_"+Ops); !got.AllowAtomicPublish || got.AllowDirect || got.Description != "mine" {
		t.Errorf("got %+v, want atomic batches on, direct reads off, and the description kept", got)
	}
}

func TestUnfitServersAreRefused(t *testing.T) {
	t.Parallel()
	err := Apply(t.Context(), connect(t, natstest.Single(t)), Options{Replicas: 3})
	if !errors.Is(err, store.CodeInvalid) || !strings.Contains(err.Error(), "need a NATS cluster") {
		t.Errorf("three replicas on one server gave %v, want a final error that asks for a cluster", err)
	}
	err = Apply(t.Context(), connect(t, natstest.Single(t, func(o *server.Options) { o.MaxPayload = 8 << 10 })), Options{})
	if !errors.Is(err, store.CodeUnsupported) || !strings.Contains(err.Error(), "max_payload") {
		t.Errorf("a small max_payload gave %v, want a final error that names it", err)
	}
}

func TestAWriteOfOneKeyCannotEraseItsBucket(t *testing.T) {
	js := connect(t, natstest.Single(t))
	testutil.Must(t, Apply(t.Context(), js, Options{}))
	for _, kvBucket := range []string{Ops, Cluster, Tables} {
		msg := &nats.Msg{Subject: "$KV." + kvBucket + ".key", Header: nats.Header{jetstream.MsgRollup: {jetstream.MsgRollupAll}}}
		if _, err := js.PublishMsg(t.Context(), msg); err == nil || !strings.Contains(err.Error(), "rollup not permitted") {
			t.Errorf("a rollup in %s gave %v, want it not permitted", kvBucket, err)
		}
	}
}
