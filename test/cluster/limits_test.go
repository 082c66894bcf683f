package cluster

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/jetstream/natstest"
	"github.com/tamp/tamp/internal/tablehost"
	"github.com/tamp/tamp/pkg/client"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
	"github.com/tamp/tamp/services/executor"
	"github.com/tamp/tamp/services/planner"
	"github.com/tamp/tamp/services/tracker"
	"github.com/tamp/tamp/streams"
)

// natsStarter is natstest.Single, Cluster or Leaf.
type natsStarter func(testing.TB, ...func(*server.Options)) *natstest.NATS

// rigWithLimits makes the test parallel, and starts one NATS node with limits, a planner
// and a tracker.
func rigWithLimits(t *testing.T, account, serverLimits string) *rig {
	t.Helper()
	t.Parallel()
	r := newRig(t, natstest.Single(t, natstest.Limited(t, "jetstream {"+account+"}", serverLimits)))
	r.startControlPlane()
	return r
}

func (r *rig) wantError(what string, err error, code store.Code, words string) {
	r.Helper()
	if !errors.Is(err, code) || !strings.Contains(err.Error(), words) {
		r.Errorf("%s gives %v, want an error of kind %s with %q", what, err, code, words)
	}
}

// wantServicesToExit runs each service, and wants it to end by itself with the error.
func (r *rig) wantServicesToExit(nc *nats.Conn, code store.Code, words string) {
	r.Helper()
	ctx, cancel := context.WithTimeout(r.Context(), time.Minute)
	defer cancel()
	r.wantError("the planner", planner.Run(ctx, nc, planner.Config{}), code, words)
	r.wantError("the tracker", tracker.Run(ctx, nc, tracker.Config{}), code, words)
	r.wantError("the executor", testutil.Value(executor.New(nc, named("a")))(r).Run(ctx), code, words)
}

func TestEverythingWorksWithinTightLimits(t *testing.T) {
	t.Parallel()
	const account = `jetstream {max_streams: 9, max_consumers: 8, max_ack_pending: 1, max_mem: 0
		max_bytes_required: true, max_file: 600MB, disk_max_stream_bytes: 32MB}`
	for name, start := range map[string]natsStarter{"one node": natstest.Single, "three nodes": natstest.Cluster, "leaf node": natstest.Leaf} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, start(t, natstest.Limited(t, account, "max_ack_pending: 1, max_request_batch: 2")))
			r.startControlPlane()
			r.executor(named("e"), fakeStores("t", 3)...)
			r.wantSuccess(r.start(everything), 3)
			r.tableExecutor("a", tablehost.Config{})
			table := r.table(2, "changelog-producer=lookup")
			table.write(generation(50, 1)...)
			table.wantScan()
			table.wantChangelog()
			log := testutil.Value(r.js.Stream(r.Context(), streams.Log(table.Definition().ID)))(r)
			if got := log.CachedInfo().Config.Replicas; got != len(r.nats.Nodes) {
				r.Errorf("the log has %d replicas, want %d", got, len(r.nats.Nodes))
			}
		})
	}
}

func TestServicesExitOnLimitsThatTheyCannotKeep(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		start   natsStarter
		account string
		code    store.Code
		words   string
	}{
		"streams":            {natstest.Single, "jetstream {max_streams: 5}", store.CodeUnsupported, "max_streams: tamp needs 7"},
		"streams, clustered": {natstest.Cluster, "jetstream {max_streams: 5}", store.CodeUnsupported, "max_streams: tamp needs 7"},
		"off":                {natstest.Single, "", store.CodeUnsupported, "JetStream is off"},
		"off, clustered":     {natstest.Cluster, "", store.CodeUnsupported, "JetStream is off"},
		"no files":           {natstest.Single, "jetstream {max_file: 0, max_mem: 1MB}", store.CodeUnsupported, "max_file"},
		"full":               {natstest.Single, "jetstream {max_file: 100}", store.CodeNoSpace, "max_file"},
		"reserved":           {natstest.Single, "jetstream {max_file: 3MB, max_bytes_required: true}", store.CodeUnsupported, "max_file"},
		"small streams": {
			natstest.Single, "jetstream {disk_max_stream_bytes: 1000, max_bytes_required: true}", store.CodeUnsupported, "disk_max_stream_bytes is 1000",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, c.start(t, natstest.Limited(t, c.account, "")))
			r.wantServicesToExit(r.nc, c.code, c.words)
		})
	}
}

func TestAnExecutorBeyondMaxConsumersExits(t *testing.T) {
	r := rigWithLimits(t, "max_consumers: 1", "")
	r.executor(named("first"), fakeStores("t", 1)...)
	r.wantSuccess(r.start(everything), 1)
	ctx, cancel := context.WithTimeout(r.Context(), time.Minute)
	defer cancel()
	r.wantError("the second executor", testutil.Value(executor.New(r.nc, named("second")))(r).Run(ctx), store.CodeUnsupported, "max_consumers")
}

func TestAnOldServerIsRefusedByServicesAndClients(t *testing.T) {
	r := singleNodeRig(t)
	r.table(1, "")
	nc := testutil.Value(nats.Connect(r.nats.AsVersion(t, "2.12.0")))(r)
	defer nc.Close()
	r.wantServicesToExit(nc, store.CodeUnsupported, "2.12.1")
	old := testutil.Value(client.New(nc))(r)
	_, err := old.Status(r.Context())
	r.wantError("a request", err, store.CodeUnsupported, "2.12.1")
	_, err = old.Table(r.Context(), orders)
	r.wantError("opening a table", err, store.CodeUnsupported, "2.12.1")
}

func TestATableThatALimitForbidsIsRefusedAndLeavesNothing(t *testing.T) {
	t.Parallel()
	for words, limits := range map[string][2]string{
		"duplicate_window":   {"", `duplicate_window: "60s"`},
		"max_streams":        {"max_streams: 8", ""},
		"max_consumers is 3": {"max_consumers: 3", ""},
	} {
		t.Run(words, func(t *testing.T) {
			r := rigWithLimits(t, limits[0], limits[1])
			for range 2 {
				_, err := r.client.CreateTable(r.Context(), messages.CreateTableRequest{TableName: orders, Buckets: 4})
				r.wantError("creating a table", err, store.CodeUnsupported, words)
			}
			_, err := r.client.DescribeTable(r.Context(), orders)
			r.wantRefusal(err, store.CodeNotFound)
			if got := testutil.Value(r.js.AccountInfo(r.Context()))(r).Streams; got != 7 {
				r.Errorf("the account has %d streams, want 7", got)
			}
			r.executor(named("e"), fakeStores("t", 2)...)
			r.wantSuccess(r.start(everything), 2)
		})
	}
}

func TestAPartitionBeyondMaxConsumersIsRefused(t *testing.T) {
	r := rigWithLimits(t, "max_consumers: 4", "")
	table := r.table(2, "")
	table.write(messages.Row{Partition: "second", Key: "k", Value: []byte("1")})
	_, err := table.Write(r.Context(), messages.Row{Partition: "third", Key: "k", Value: []byte("1")})
	r.wantError("a third partition", err, store.CodeUnsupported, "max_consumers is 4, and the table needs 6")
}

func TestByteLimitsDropNoAcknowledgedRow(t *testing.T) {
	t.Parallel()
	const account = "jetstream {max_bytes_required: true, max_file: 96MB}"
	for name, start := range map[string]natsStarter{"one node": natstest.Single, "three nodes": natstest.Cluster} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, start(t, natstest.Limited(t, account, "")))
			r.startControlPlane()
			table := r.table(1, "changelog-producer=lookup commit.interval=100ms")
			large := func(i int) messages.Row { return upsert(fmt.Sprint(i), `"`+strings.Repeat("x", 200_000)+`"`) }
			id := table.Definition().ID
			fitting := int(testutil.Value(r.js.Stream(r.Context(), streams.Log(id)))(r).CachedInfo().Config.MaxBytes / 201_000)
			for i := range fitting {
				table.write(large(i))
			}
			// Nobody trims the log yet, so it takes no more.
			shortCtx, cancel := context.WithTimeout(r.Context(), 300*time.Millisecond)
			defer cancel()
			if n, err := table.Write(shortCtx, large(fitting)); n != 0 || err == nil {
				r.Fatalf("a full log acknowledged %d rows with the error %v, want none", n, err)
			}
			r.tableExecutor("a", r.snapshotStore().config())
			table.write(large(fitting))
			table.wantScan()

			// The rows are now more than the changelog holds. They wait until it has room.
			natstest.Eventually(t, "the full changelog to be reported", func() bool {
				return strings.Contains(table.describe()[0].Problem, "maximum bytes")
			})
			config := testutil.Value(r.js.Stream(r.Context(), streams.Changelog(id)))(r).CachedInfo().Config
			config.MaxBytes *= 3
			testutil.Value(r.js.UpdateStream(r.Context(), config))(r)
			natstest.Eventually(t, "the changelog to catch up", func() bool { return table.describe()[0].Problem == "" })
			table.wantChangelog()
		})
	}
}

func TestAChangelogReaderBeyondMaxConsumersIsToldSo(t *testing.T) {
	r := rigWithLimits(t, "max_consumers: 1", "")
	r.tableExecutor("a", tablehost.Config{})
	table := r.table(1, "")
	table.write(upsert("k", 1))
	table.commit()
	testutil.Value(r.js.CreateConsumer(r.Context(), streams.Changelog(table.Definition().ID), jetstream.ConsumerConfig{Durable: "other"}))(r)
	err := firstError(table.Changelog(r.Context(), client.ChangelogOptions{FromStart: true}))
	r.wantError("a second reader", err, store.CodeUnsupported, "max_consumers")
}
