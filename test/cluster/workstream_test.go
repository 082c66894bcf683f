package cluster

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/nats-io/nats-server/v2/server"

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
	before := testutil.Value(r.js.UpdateStream(r.Context(), config))(r).CachedInfo()
	r.loseQueuedWorkOnEveryNode()

	r.startControlPlane()
	stores := fakeStores("orders", 3)
	r.executor(named("a"), stores...)
	r.wantSuccess(r.start(everything), len(stores))
	r.wantCompactedOnce(stores...)
	after := testutil.Value(r.js.Stream(r.Context(), streams.Work))(r).CachedInfo()
	if !after.Created.After(before.Created) || after.Config.MaxBytes != config.MaxBytes || after.Config.Replicas != 3 {
		r.Errorf("the stream is from %v with %+v, want one from after %v with %+v", after.Created, after.Config, before.Created, config)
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

// loseQueuedWorkOnEveryNode leaves the work stream as a power cut of all nodes can: each node's raft
// snapshot counts a message that its files lack. A node takes that snapshot when it shuts down.
func (r *rig) loseQueuedWorkOnEveryNode() {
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
	for i := range r.nats.Nodes {
		r.nats.Restart(r.T, i)
	}
}
