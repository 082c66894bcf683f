package services_test

import (
	"context"
	"testing"
	"time"

	"github.com/tamp/tamp/internal/kv"
	"github.com/tamp/tamp/internal/lease"
	"github.com/tamp/tamp/internal/ledger"
	"github.com/tamp/tamp/internal/testnats"
	"github.com/tamp/tamp/internal/wire"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/services/executor"
	"github.com/tamp/tamp/services/planner"
	"github.com/tamp/tamp/services/tracker"
	"github.com/tamp/tamp/streams"
)

func (r *rig) book() *ledger.Ledger {
	r.check(streams.Apply(r.Context(), r.js, streams.Options{}))
	return must(ledger.Open(r.Context(), r.js))(r)
}

// resurrect leaves a lease as a crashed server can: with no expiry.
func (r *rig) resurrect(book *ledger.Ledger, key string, holder lease.Holder) {
	holder.Incarnation = "dead"
	must(book.Cluster.Commit(r.Context(), kv.Write{Key: key, Value: must(wire.Seal(1, holder))(r)}))(r)
}

func TestLeasesThatTheServerNeverExpiresRunOutAllTheSame(t *testing.T) {
	onBoth(t, func(r *rig) {
		book := r.book()
		for _, key := range []string{
			ledger.PlannerLease, ledger.ExecutorLease("a"), ledger.ExecutorLease("gone"), ledger.HostLease("gone"),
			ledger.ServiceLease(messages.Tracker, "gone"),
		} {
			r.resurrect(book, key, lease.Holder{TTL: 2 * time.Second})
		}
		start := time.Now()
		r.planner(planner.Config{Lease: shortLease})
		r.tracker(tracker.Config{})
		r.executor(executor.Config{Name: "a", Lease: shortLease}, fakes("orders", 1)...)
		if waited := time.Since(start); waited < 2*time.Second {
			r.Errorf("the executor took a lease of 2s after %v", waited)
		}
		r.awaitPlanner()
		testnats.Eventually(r.T, "only the living to be listed", func() bool {
			holders := must(book.Holders(r.Context(), []string{"a", "gone"}))(r)
			_, up := holders["a"]
			return up && len(holders) == 1 && len(must(book.Hosts(r.Context()))(r)) == 0 && len(must(book.Services(r.Context()))(r)) == 2
		})
		r.succeeds(r.start(everything), 1)
	})
}

func TestARenewedLeaseIsNeitherTakenNorReaped(t *testing.T) {
	onBoth(t, func(r *rig) {
		book, key := r.book(), ledger.ExecutorLease("a")
		held := must(lease.Acquire(r.Context(), book.Cluster, key, shortLease, func(lease.Holder) {}))(r)
		defer held.Release()
		ages := must(book.ReapLeases(r.Context(), nil))(r)
		ctx, cancel := context.WithTimeout(r.Context(), shortLease+time.Second)
		defer cancel()
		if rival, err := lease.Acquire(ctx, book.Cluster, key, shortLease, func(lease.Holder) {}); err == nil {
			rival.Release()
			r.Fatal("a live lease was taken over")
		}
		must(book.ReapLeases(r.Context(), ages))(r)
		if holder := must(book.Holders(r.Context(), []string{"a"}))(r)["a"]; holder.Epoch != held.Epoch() {
			r.Errorf("the lease of epoch %d became %+v", held.Epoch(), holder)
		}
	})
}

func TestAServiceTakesItsOwnKeyBackAtOnceUnderANewEpoch(t *testing.T) {
	onBoth(t, func(r *rig) {
		book := r.book()
		book.Cluster.Owner = "me"
		r.resurrect(book, ledger.PlannerLease, lease.Holder{Owner: "me", TTL: time.Hour, Epoch: 1})
		held := must(lease.Acquire(r.Context(), book.Cluster, ledger.PlannerLease, shortLease, func(lease.Holder) { r.Fatal("it waits for itself") }))(r)
		defer held.Release()
		if held.Epoch() <= 1 {
			r.Errorf("the epoch is still %d", held.Epoch())
		}
	})
}

func TestARequestThatAFrozenPlannerSwallowedGoesToItsSuccessor(t *testing.T) {
	onBoth(t, func(r *rig) {
		frozen := r.planner(planner.Config{Lease: shortLease})
		r.awaitPlanner()
		r.planner(planner.Config{})
		frozen.Freeze()
		// Less than the client's wait for one reply.
		ctx, cancel := context.WithTimeout(r.Context(), 9500*time.Millisecond)
		defer cancel()
		must(r.client.Status(ctx))(r)
	})
}
