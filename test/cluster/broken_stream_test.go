package cluster

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/jetstream/natstest"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/streams"
)

func TestAWorkStreamThatCanElectNoLeaderIsReplaced(t *testing.T) {
	t.Parallel()
	r := newRig(t, natstest.Cluster(t, func(o *server.Options) { o.SyncAlways = true }))
	r.check(streams.Apply(r.Context(), r.js, streams.Options{}))
	config := testutil.Value(r.js.Stream(r.Context(), streams.Work))(r).CachedInfo().Config
	config.MaxBytes = 5 << 20
	testutil.Value(r.js.UpdateStream(r.Context(), config))(r)
	r.stopNATSAndLoseQueuedWork()

	// Two nodes cannot hold a new stream of three replicas, so the old stream must stay, and services
	// must still start. The wait is longer than the planner takes to replace a stream.
	r.nats.Restart(r.T, 0)
	r.nats.Restart(r.T, 1)
	r.startControlPlane()
	r.sleep(30 * time.Second)
	if _, err := r.js.Stream(r.Context(), streams.Work); errors.Is(err, jetstream.ErrStreamNotFound) {
		r.Fatal("the work stream was deleted while a node was down, want it kept")
	}
	stores := fakeStores("orders", 3)
	r.executor(named("a"), stores...)

	r.nats.Restart(r.T, 2)
	r.wantSuccess(r.start(everything), len(stores))
	r.wantCompactedOnce(stores...)
	after := testutil.Value(r.js.Stream(r.Context(), streams.Work))(r).CachedInfo().Config
	if after.MaxBytes != config.MaxBytes || after.Replicas != 3 {
		r.Errorf("the stream has the configuration %+v, want %+v", after, config)
	}
}

func TestADeletedWorkStreamIsCreatedAgain(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.startControlPlane()
		stores := fakeStores("orders", 3)
		release := stores[1].hold()
		r.executor(named("a"), stores...)
		id := r.start(everything)
		r.awaitStart(stores[1], 1)
		r.check(r.js.DeleteStream(r.Context(), streams.Work))
		release()
		r.wantSuccess(id, len(stores))
		r.wantCompactedOnce(stores...)
	})
}

// stopNATSAndLoseQueuedWork leaves the work stream as a power cut of all nodes can: each node's raft
// snapshot counts a message that its files lack. A node takes that snapshot when it shuts down.
func (r *rig) stopNATSAndLoseQueuedWork() {
	r.Helper()
	testutil.Value(r.js.Publish(r.Context(), messages.WorkSubject("gone"), nil))(r)
	for _, node := range r.nats.Nodes {
		natstest.Eventually(r.T, "the node to store the work", func() bool {
			return testutil.Value(node.Jsz(nil))(r).Messages == 1
		})
	}
	for i, node := range r.nats.Nodes {
		files := filepath.Join(node.StoreDir(), server.DEFAULT_GLOBAL_ACCOUNT, "streams", streams.Work, "msgs")
		r.nats.Stop(i)
		r.check(os.RemoveAll(files))
	}
}
