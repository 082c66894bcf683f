package cluster

import (
	"context"
	"testing"
	"time"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/cluster/state"
	"github.com/tamp/tamp/internal/format/codec"
	"github.com/tamp/tamp/internal/jetstream/kv"
	"github.com/tamp/tamp/internal/jetstream/lease"
	"github.com/tamp/tamp/internal/jetstream/natstest"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/services/executor"
	"github.com/tamp/tamp/services/planner"
	"github.com/tamp/tamp/services/tracker"
	"github.com/tamp/tamp/streams"
)

func (r *rig) clusterState() *state.State {
	r.check(streams.Apply(r.Context(), r.js, streams.Options{}))
	return testutil.Value(state.Open(r.Context(), r.js))(r)
}

// putLeaseWithoutExpiry stores a lease that never expires, as a NATS server can after a
// crash.
func (r *rig) putLeaseWithoutExpiry(clusterState *state.State, key string, holder lease.Holder) {
	holder.Incarnation = "dead"
	testutil.Value(clusterState.Cluster.Commit(r.Context(), kv.Write{Key: key, Value: testutil.Value(codec.Seal(1, holder))(r)}))(r)
}

func TestLeasesThatTheServerNeverExpiresRunOutAllTheSame(t *testing.T) {
	onBoth(t, func(r *rig) {
		clusterState := r.clusterState()
		for _, key := range []string{
			state.PlannerLease, state.ExecutorLease("a"), state.ExecutorLease("gone"), state.HostLease("gone"),
			state.ServiceLease(messages.Tracker, "gone"),
		} {
			r.putLeaseWithoutExpiry(clusterState, key, lease.Holder{TTL: 2 * time.Second})
		}
		start := time.Now()
		r.planner(planner.Config{Lease: shortLease})
		r.tracker(tracker.Config{})
		r.executor(executor.Config{Name: "a", Lease: shortLease}, fakeStores("orders", 1)...)
		if waited := time.Since(start); waited < 2*time.Second {
			r.Errorf("the executor took a lease of 2s after %v, want it to wait for the expiry", waited)
		}
		r.awaitPlanner()
		natstest.Eventually(r.T, "only the living to be listed", func() bool {
			holders := testutil.Value(clusterState.Holders(r.Context(), []string{"a", "gone"}))(r)
			_, up := holders["a"]
			return up && len(holders) == 1 && len(testutil.Value(clusterState.Hosts(r.Context()))(r)) == 0 && len(testutil.Value(clusterState.Services(r.Context()))(r)) == 2
		})
		r.wantSuccess(r.start(everything), 1)
	})
}

func TestARenewedLeaseIsNeitherTakenNorReaped(t *testing.T) {
	onBoth(t, func(r *rig) {
		clusterState := r.clusterState()
		key := state.ExecutorLease("a")
		held := testutil.Value(lease.Acquire(r.Context(), clusterState.Cluster, key, shortLease, func(lease.Holder) {}))(r)
		defer held.Release()
		ages := testutil.Value(clusterState.ReapLeases(r.Context(), nil))(r)
		ctx, cancel := context.WithTimeout(r.Context(), shortLease+time.Second)
		defer cancel()
		if rival, err := lease.Acquire(ctx, clusterState.Cluster, key, shortLease, func(lease.Holder) {}); err == nil {
			rival.Release()
			r.Fatal("a live lease was taken over, want it to stay with its holder")
		}
		testutil.Value(clusterState.ReapLeases(r.Context(), ages))(r)
		if holder := testutil.Value(clusterState.Holders(r.Context(), []string{"a"}))(r)["a"]; holder.Epoch != held.Epoch() {
			r.Errorf("the lease of epoch %d became %+v, want the same epoch", held.Epoch(), holder)
		}
	})
}

func TestAServiceTakesItsOwnKeyBackAtOnceUnderANewEpoch(t *testing.T) {
	onBoth(t, func(r *rig) {
		clusterState := r.clusterState()
		clusterState.Cluster.Owner = "me"
		r.putLeaseWithoutExpiry(clusterState, state.PlannerLease, lease.Holder{Owner: "me", TTL: time.Hour, Epoch: 1})
		held := testutil.Value(lease.Acquire(r.Context(), clusterState.Cluster, state.PlannerLease, shortLease, func(lease.Holder) { r.Fatal("the owner waits for its own lease, want it to take the lease at once") }))(r)
		defer held.Release()
		if held.Epoch() <= 1 {
			r.Errorf("the epoch is still %d, want a higher one", held.Epoch())
		}
	})
}

func TestARequestThatAFrozenPlannerSwallowedGoesToItsSuccessor(t *testing.T) {
	onBoth(t, func(r *rig) {
		frozen := r.planner(planner.Config{Lease: shortLease})
		r.awaitPlanner()
		r.planner(planner.Config{})
		frozen.Freeze()
		// This is less than the client's wait for one reply.
		ctx, cancel := context.WithTimeout(r.Context(), 9500*time.Millisecond)
		defer cancel()
		testutil.Value(r.client.Status(ctx))(r)
	})
}
