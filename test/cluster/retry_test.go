package cluster

import (
	"strings"
	"testing"
	"time"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
	"github.com/tamp/tamp/services/executor"
	"github.com/tamp/tamp/services/planner"
	"github.com/tamp/tamp/services/tracker"
)

func TestARetryFailsMissingStoresAndCountsThoseOfForgottenExecutors(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.startControlPlane()
		stores := fakeStores("orders", 2)
		release := stores[0].hold()
		a := r.executor(executor.Config{Name: "a", AddWithin: time.Nanosecond}, stores...)
		r.executor(named("gone"), fakeStores("users", 3)...).stop()
		first := r.start(messages.CompactRequest{Scope: everything.Scope, Verify: true, Rate: 1e6})
		r.awaitStart(stores[0], 1)
		testutil.Value(r.client.Cancel(r.Context(), first))(r)
		r.wantEnd(first, messages.Cancelled, messages.Counts{Total: 5, Cancelled: 5})

		release()
		r.check(a.Remove(r.Context(), stores[1].bucket))
		r.check(a.WaitReady(r.Context()))
		r.check(r.client.Forget(r.Context(), "gone"))
		id := r.start(messages.CompactRequest{Retry: first, NoInherit: true})
		op := r.wantEnd(id, messages.Failed, messages.Counts{Total: 2, Succeeded: 1, Failed: 1})
		if op.LeftOut != 3 || op.Errors[0].Bucket != "shop.orders:1" || op.Errors[0].Code != store.CodeNotFound {
			r.Errorf("left out %d, with errors %+v, want 3 left out and shop.orders:1 not found", op.LeftOut, op.Errors)
		}
		if op.Verify || op.Rate != 0 {
			r.Errorf("the retry inherited %+v, want neither verification nor a rate", op.CompactRequest)
		}
		_, err := r.client.Compact(r.Context(), messages.CompactRequest{Retry: first, Executor: "gone"})
		if refusal := r.wantRefusal(err, store.CodeNotFound); !strings.Contains(refusal.Message, "(3 in all)") {
			r.Errorf("got %q, want it to count 3 in all", refusal.Message)
		}
	})
}

func TestARestartedExecutorWaitsForItsOwnerToAddTheStore(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.startControlPlane()
		late := fakeStores("orders", 1)[0]
		r.executor(named("a"), late).stop()
		id := r.start(everything)
		restarted := r.executor(named("a"))
		r.awaitWaitReason(id, "to add this store")
		r.check(restarted.Add(late.bucket, late))
		r.wantSuccess(id, 1)
	})
}

func TestAStuckExecutorSaysSoAndLetsTheOthersGo(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.planner(planner.Config{})
		r.tracker(tracker.Config{Grace: 200 * time.Millisecond})
		r.awaitPlanner()
		stuck := fakeStores("a", 1)[0]
		release := stuck.holdIgnoringCancel()
		defer release()
		r.executor(named("a"), stuck)
		first := r.start(everything)
		r.awaitStart(stuck, 1)
		testutil.Value(r.client.Cancel(r.Context(), first))(r)
		r.wantEnd(first, messages.Cancelled, messages.Counts{Total: 1, Cancelled: 1})

		r.executor(named("b"), fakeStores("b", 3)...)
		second := r.start(messages.CompactRequest{Scope: everything.Scope, Parallel: 1})
		r.awaitWaitReason(second, "an earlier job")
		r.awaitRecord(second, "the others", func(op messages.Operation) bool { return op.Buckets.Succeeded == 3 })
		release()
		r.wantSuccess(second, 4)
	})
}

func TestForgettingAnExecutorReleasesTheRunningOperation(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.startControlPlane()
		r.executor(named("gone"), fakeStores("orders", 2)...).stop()
		r.executor(named("up"), fakeStores("users", 1)...)
		id := r.start(messages.CompactRequest{Scope: everything.Scope, KeepGoing: true})
		r.awaitWaitReason(id, "is down")
		r.check(r.client.Forget(r.Context(), "gone"))
		op := r.wantEnd(id, messages.Failed, messages.Counts{Total: 3, Succeeded: 1, Failed: 2})
		if !strings.Contains(op.Errors[0].Message, "was forgotten") {
			r.Errorf("got %+v, want an error that says the executor was forgotten", op.Errors)
		}
	})
}

func TestRepliesSayWhenNoTrackerIsUp(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.planner(planner.Config{})
		r.awaitPlanner()
		r.executor(named("a"), fakeStores("orders", 1)...).stop()
		id := r.start(everything)
		says := func(want bool) {
			r.Helper()
			paused := testutil.Value(r.client.Pause(r.Context(), id))(r)
			got := testutil.Value(r.client.Get(r.Context(), id))(r)
			status := testutil.Value(r.client.Status(r.Context()))(r)
			if paused.NoTracker != want || got.NoTracker != want || status.NoTracker != want {
				r.Errorf("pause says %v, get %v and status %v; want %v", paused.NoTracker, got.NoTracker, status.NoTracker, want)
			}
		}
		says(true)
		r.tracker(tracker.Config{})
		r.awaitRecord(id, "the pause", func(op messages.Operation) bool { return op.State == messages.Paused })
		says(false)

		_, err := r.client.Compact(r.Context(), messages.CompactRequest{Scope: everything.Scope, Verify: true})
		if advice := r.wantRefusal(err, store.CodeBusy).Remedy; advice.Kind != store.RemedyResumeOrCancel {
			r.Errorf("a paused operation gives %q, want the remedy to resume or cancel", advice)
		}
	})
}
