package streams

import (
	"errors"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/jetstream/natstest"
	"github.com/tamp/tamp/pkg/store"
)

func TestALoneLeafNodeGetsOneReplica(t *testing.T) {
	t.Parallel()
	js := connect(t, natstest.Leaf(t))
	if js.Conn().ConnectedClusterName() == "" {
		t.Fatal("the leaf node has no cluster name, and this test needs one")
	}
	refuseThree := func(when string) {
		err := Apply(t.Context(), js, Options{Replicas: 3})
		if !errors.Is(err, store.CodeInvalid) || !strings.Contains(err.Error(), "need a NATS cluster") {
			t.Errorf("three replicas %s give %v, want a final error that asks for a cluster", when, err)
		}
	}
	refuseThree("of new streams")
	testutil.Must(t, Apply(t.Context(), js, Options{}))
	refuseThree("of existing streams")
	for _, want := range declared() {
		if got := configOf(t, js, want.Name).Replicas; got != 1 {
			t.Errorf("%s has %d replicas, want 1", want.Name, got)
		}
	}
}

func TestRequiredByteLimitsAreSharesOfTheAccount(t *testing.T) {
	t.Parallel()
	for limits, want := range map[string][2]int64{
		"":                            {128 << 20, 1 << 30},
		"max_file: 256MB":             {8 << 20, 64 << 20},
		"max_file: 16MB":              {1 << 20, 4 << 20},
		"disk_max_stream_bytes: 10MB": {10 << 20, 10 << 20},
	} {
		js := connect(t, natstest.Single(t, natstest.Limited(t, "jetstream {max_bytes_required: true\n"+limits+"}", "")))
		if err := Apply(t.Context(), js, Options{}); err != nil {
			t.Fatalf("%q: %v", limits, err)
		}
		if got := [2]int64{configOf(t, js, "KV_"+Ops).MaxBytes, configOf(t, js, "OBJ_"+Snapshots).MaxBytes}; got != want {
			t.Errorf("%q: the records and the snapshots get %d bytes, want %d", limits, got, want)
		}
	}
}

func TestExistingStreamsKeepTheirLimitsAndNeverDiscardOldRecords(t *testing.T) {
	t.Parallel()
	js := connect(t, natstest.Single(t))
	before := map[string]jetstream.StreamConfig{}
	for _, stream := range declared() {
		config := stream.StreamConfig
		config.MaxBytes = 5 << 20
		if config.Name == Events {
			config.Duplicates = 2 * time.Minute // The first release set this.
		}
		testutil.Value(js.CreateStream(t.Context(), config))(t)
		before[config.Name] = configOf(t, js, config.Name)
	}
	edited := before["KV_"+Tables]
	edited.Discard = jetstream.DiscardOld
	testutil.Value(js.UpdateStream(t.Context(), edited))(t)
	testutil.Must(t, Apply(t.Context(), js, Options{}))
	for name, want := range before {
		if got := configOf(t, js, name); !reflect.DeepEqual(got, want) {
			t.Errorf("%s is %+v, want %+v", name, got, want)
		}
	}
}
