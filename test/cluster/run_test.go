package cluster

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
	"github.com/tamp/tamp/services/executor"
	"github.com/tamp/tamp/services/planner"
	"github.com/tamp/tamp/services/tracker"
)

func TestFailureStopsKeepGoingCarriesOnAndRetryDoesTheRest(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.startControlPlane()
		stores := fakeStores("orders", 5)
		var repaired atomic.Bool
		stores[1].job = func(context.Context, store.Request) error {
			if repaired.Load() {
				return nil
			}
			return store.Errorf(store.CodeLocked, "open elsewhere")
		}
		stores[3].job = func(context.Context, store.Request) error {
			if repaired.Load() {
				return nil
			}
			panic("a bad page")
		}
		r.executor(named("a"), stores...)

		first := r.wantEnd(r.start(everything), messages.Failed, messages.Counts{Total: 5, Succeeded: 1, Failed: 4})
		want := messages.BucketError{Bucket: "shop.orders:1", Executor: "a", Code: store.CodeLocked, Message: "open elsewhere"}
		if !slices.Equal(first.Errors, []messages.BucketError{want}) || stores[2].started.Load() != 0 {
			r.Fatalf("got the errors %+v and %d starts of a later bucket, want %+v and none", first.Errors, stores[2].started.Load(), want)
		}

		second := r.start(messages.CompactRequest{Retry: first.ID, KeepGoing: true})
		r.wantEnd(second, messages.Failed, messages.Counts{Total: 4, Succeeded: 2, Failed: 2})
		if failure := r.buckets(second)[2].Error; failure == nil || !strings.Contains(failure.Message, "a bad page") {
			r.Errorf("the panic became %+v, want an error with the panic's text", failure)
		}

		repaired.Store(true)
		third := r.wantSuccess(r.start(messages.CompactRequest{Retry: second}), 2)
		r.wantCompactedOnce(stores...)
		_, err := r.client.Compact(r.Context(), messages.CompactRequest{Retry: third.ID})
		r.wantRefusal(err, store.CodeInvalid)
	})
}

func TestCancelIsIdempotentAndTheTerminalRecordStays(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.startControlPlane()
		stores := fakeStores("orders", 4)
		stores[1].hold()
		r.executor(named("a"), stores...)
		id := r.start(everything)
		r.awaitStart(stores[1], 1)
		for range 2 {
			testutil.Value(r.client.Cancel(r.Context(), id))(r)
		}
		r.wantEnd(id, messages.Cancelled, messages.Counts{Total: 4, Succeeded: 1, Cancelled: 3})
		if states := r.buckets(id); states[0].State != messages.Succeeded || states[3].State != messages.Cancelled {
			r.Errorf("got %+v, want the first bucket succeeded and the fourth cancelled", states)
		}

		ops := testutil.Value(r.js.KeyValue(r.Context(), "TAMP_OPS"))(r)
		before := testutil.Value(ops.Get(r.Context(), "op."+string(id)))(r)
		testutil.Value(r.client.Cancel(r.Context(), id))(r)
		_, err := r.client.Resume(r.Context(), id)
		r.wantRefusal(err, store.CodeInvalid)
		r.publish(messages.Event{Kind: messages.EventSuccess, Operation: id, Grant: messages.Grant{Index: 2, Executor: "a"}, Result: &store.Result{}})
		r.sleep(1500 * time.Millisecond)
		if after := testutil.Value(ops.Get(r.Context(), "op."+string(id)))(r); after.Revision() != before.Revision() {
			r.Errorf("the terminal record changed to %s, want no change", after.Value())
		}
	})
}

func (r *rig) publish(event messages.Event) {
	r.Helper()
	msg := testutil.Value(messages.Encode(r.Context(), messages.EventSubject(event.Operation, event.Kind), event))(r)
	testutil.Value(r.js.PublishMsg(r.Context(), msg))(r)
}

func TestPauseFinishesTheRunningBucketAndStartsNoMore(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.startControlPlane()
		stores := fakeStores("orders", 3)
		release := stores[0].hold()
		r.executor(named("a"), stores...)
		id := r.start(everything)
		r.awaitStart(stores[0], 1)
		testutil.Value(r.client.Pause(r.Context(), id))(r)
		r.awaitRecord(id, "the pause", func(op messages.Operation) bool { return op.State == messages.Paused })
		release()
		r.awaitRecord(id, "a success", func(op messages.Operation) bool { return op.Buckets.Succeeded == 1 })
		r.sleep(2 * time.Second)
		if stores[1].started.Load() != 0 {
			r.Fatal("a bucket started during the pause, want none until the resume")
		}
		testutil.Value(r.client.Resume(r.Context(), id))(r)
		r.wantSuccess(id, 3)
	})
}

func TestParallelAndCanary(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.startControlPlane()
		stores := fakeStores("orders", 12)
		var jobs overlap
		jobs.watch(stores...)
		for i, name := range []string{"a", "b", "c", "d"} {
			r.executor(named(name), stores[3*i:3*i+3]...)
		}
		r.wantSuccess(r.start(messages.CompactRequest{Scope: everything.Scope, Executor: "b"}), 3)
		if !slices.Equal(jobs.order, stores[3:6]) || jobs.most != 1 {
			r.Errorf("the canary ran %d buckets, %d at once, want its three buckets one at a time", len(jobs.order), jobs.most)
		}
		r.wantSuccess(r.start(messages.CompactRequest{Scope: everything.Scope, Parallel: 2}), 12)
		if jobs.most > 2 {
			r.Errorf("%d buckets ran at once, want at most 2", jobs.most)
		}
	})
}

func TestDeadlineFailsTheOperationWithoutAPlanner(t *testing.T) {
	onBoth(t, func(r *rig) {
		leader := r.planner(planner.Config{})
		r.awaitPlanner()
		stores := fakeStores("orders", 2)
		stores[0].hold()
		r.executor(named("a"), stores...)
		id := r.start(messages.CompactRequest{Scope: everything.Scope, Timeout: messages.Duration(2 * time.Second)})
		leader.stop()
		r.tracker(tracker.Config{})
		op := r.wantEnd(id, messages.Failed, messages.Counts{Total: 2, Failed: 2})
		if op.StopReason != messages.StopDeadline || op.Errors[0].Code != store.CodeDeadline || op.Ended.Before(op.Deadline) {
			r.Errorf("got %+v, want a stop at the deadline with the code deadline", op)
		}
	})
}

func TestAnEngineThatWillNotReturnKeepsItsSlotAndGroup(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.planner(planner.Config{})
		r.tracker(tracker.Config{Grace: 500 * time.Millisecond})
		r.awaitPlanner()
		stuck := fakeStores("a", 1)[0]
		other := fakeStores("b", 1)[0]
		peer := fakeStores("b", 1)[0]
		stuck.options = []executor.Option{executor.AsReplica(executor.Replica{Group: "g"})}
		peer.options = stuck.options
		release := stuck.holdIgnoringCancel()
		defer release()
		r.executor(named("a"), stuck, other)
		r.executor(named("b"), peer)

		first := r.start(messages.CompactRequest{Scope: stuck.bucket.Scope()})
		r.awaitStart(stuck, 1)
		testutil.Value(r.client.Cancel(r.Context(), first))(r)
		r.wantEnd(first, messages.Cancelled, messages.Counts{Total: 1, Cancelled: 1})

		second := r.start(messages.CompactRequest{Scope: other.bucket.Scope()})
		r.awaitWaitReason(second, "still being compacted")
		if other.started.Load()+peer.started.Load() != 0 {
			r.Fatal("a bucket started beside the stuck one, want the others to wait")
		}
		release()
		r.wantSuccess(second, 2)
		r.wantEnd(first, messages.Cancelled, messages.Counts{Total: 1, Cancelled: 1})
	})
}

func (r *rig) awaitWaitReason(id messages.OperationID, reason string) {
	r.Helper()
	r.awaitRecord(id, "a wait because of: "+reason, func(op messages.Operation) bool {
		return slices.ContainsFunc(op.Waits, func(w messages.Wait) bool { return strings.Contains(w.Reason, reason) })
	})
}

func TestDrainFinishesTheRunningBucketAndLeavesTheRest(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.startControlPlane()
		stores := fakeStores("orders", 3)
		release := stores[0].hold()
		a := r.executor(named("a"), stores...)
		id := r.start(everything)
		r.awaitStart(stores[0], 1)
		a.Drain()
		release()
		<-a.done
		if stores[0].finished.Load() != 1 || stores[1].started.Load() != 0 {
			r.Fatalf("the drain ended with %d finishes of the running bucket and %d starts of the next, want 1 and 0", stores[0].finished.Load(), stores[1].started.Load())
		}
		r.awaitWaitReason(id, "down")
		r.executor(named("a"), stores...)
		r.wantSuccess(id, 3)
		r.wantCompactedOnce(stores...)
	})
}

func TestRemoveWaitsForTheEngineAndNotForNATS(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.startControlPlane()
		stores := fakeStores("orders", 2)
		cancelled := make(chan struct{})
		unwind := make(chan struct{})
		stores[0].job = func(ctx context.Context, _ store.Request) error {
			<-ctx.Done()
			close(cancelled)
			<-unwind
			return ctx.Err()
		}
		a := r.executor(named("a"), stores...)
		id := r.start(messages.CompactRequest{Scope: everything.Scope, KeepGoing: true})
		r.awaitStart(stores[0], 1)

		a.Cut()
		shortCtx, cancel := context.WithTimeout(r.Context(), 50*time.Millisecond)
		defer cancel()
		if err := a.Remove(shortCtx, stores[0].bucket); !errors.Is(err, context.DeadlineExceeded) {
			r.Errorf("Remove returned %v while the engine was running, want it to wait until its deadline", err)
		}
		<-cancelled
		close(unwind)
		r.check(a.Remove(r.Context(), stores[0].bucket))
		a.Heal()

		if op := r.wantEnd(id, messages.Failed, messages.Counts{Total: 2, Succeeded: 1, Failed: 1}); op.Errors[0].Code != store.CodeClosed {
			r.Errorf("got %+v, want the code closed", op.Errors)
		}
		r.check(a.WaitReady(r.Context()))
		r.wantSuccess(r.start(everything), 1)
	})
}

func TestABusyStoreIsTriedAgainWhileOthersGoOn(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.startControlPlane()
		stores := fakeStores("orders", 2)
		stores[0].job = func(context.Context, store.Request) error {
			if stores[1].finished.Load() == 0 {
				return store.Errorf(store.CodeBusy, "its own trigger is compacting it")
			}
			return nil
		}
		r.executor(named("a"), stores...)
		r.wantSuccess(r.start(everything), 2)
		r.wantCompactedOnce(stores...)
	})
}

func TestReplicasGoOneAtATimeLeaderLastAndOnlyWhenAllAreWell(t *testing.T) {
	onBoth(t, func(r *rig) {
		first := r.planner(planner.Config{})
		r.tracker(tracker.Config{})
		r.awaitPlanner()
		var sick atomic.Bool
		sick.Store(true)
		members := fakeStores("raft", 3)
		for i, member := range members {
			member.options = []executor.Option{executor.AsReplica(executor.Replica{
				Group: "g",
				Leads: func() bool { return i == 0 },
				Health: func(context.Context) error {
					if i == 0 && sick.Load() {
						return errors.New("lagging")
					}
					return nil
				},
			})}
		}
		release := members[1].hold()
		var jobs overlap
		jobs.watch(members...)
		r.executor(named("a"), members[0])
		r.executor(named("b"), members[1])
		c := r.executor(named("c"), members[2])

		id := r.start(messages.CompactRequest{Scope: everything.Scope, KeepGoing: true})
		r.awaitWaitReason(id, "on a is unhealthy: lagging")
		c.stop()
		sick.Store(false)
		r.awaitWaitReason(id, "on c is down")
		if started := members[0].started.Load() + members[1].started.Load() + members[2].started.Load(); started != 0 {
			r.Fatal("a member started while its group was unhealthy, want all members to wait")
		}

		r.executor(named("c"), members[2])
		r.awaitStart(members[1], 1)
		first.stop()
		r.planner(planner.Config{})
		r.sleep(2 * time.Second)
		release()
		r.wantSuccess(id, 3)
		if jobs.most != 1 || len(jobs.order) != 3 || jobs.order[2] != members[0] {
			r.Errorf("%d at once, in the order %v, want three members one at a time, and the first member last", jobs.most, jobs.order)
		}
	})
}

func TestLeadersOfDifferentGroupsDoNotBlockEachOther(t *testing.T) {
	r := singleNodeRig(t)
	var jobs [2]overlap
	var leaders [2]*fakeStore
	for host, name := range []string{"a", "b"} {
		stores := fakeStores("raft", 2)
		for group, s := range stores {
			s.options = []executor.Option{executor.AsReplica(executor.Replica{Group: s.bucket.Name, Leads: func() bool { return group == host }})}
			jobs[group].watch(s)
		}
		leaders[host] = stores[host]
		r.executor(named(name), stores...)
	}
	r.wantSuccess(r.start(everything), 4)
	for group := range jobs {
		if jobs[group].most != 1 || jobs[group].order[1] != leaders[group] {
			t.Errorf("group %d ran %d at once in the order %v, want one at a time and the leader last", group, jobs[group].most, jobs[group].order)
		}
	}
}
