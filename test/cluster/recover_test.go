package cluster

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/jetstream/natstest"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
	"github.com/tamp/tamp/services/executor"
	"github.com/tamp/tamp/services/planner"
	"github.com/tamp/tamp/services/tracker"
	"github.com/tamp/tamp/streams"
)

func TestKillingEveryServiceLosesNoSuccess(t *testing.T) {
	onBoth(t, func(r *rig) {
		leader := r.planner(planner.Config{Lease: shortLease})
		activeTracker := r.tracker(tracker.Config{})
		r.awaitPlanner()
		stores := fakeStores("orders", 80) // With this many, older results move out of the record.
		release := stores[70].hold()
		a := r.executor(executor.Config{Name: "a", Lease: shortLease}, stores...)
		id := r.start(everything)
		r.awaitStart(stores[70], 1)
		leader.kill()
		activeTracker.kill()
		a.kill()

		release()
		r.planner(planner.Config{})
		r.tracker(tracker.Config{})
		r.tracker(tracker.Config{})
		r.executor(named("a"), stores...)
		r.wantSuccess(id, 80)
		r.wantCompactedOnce(stores...)
		if results := r.buckets(id); len(results) != 80 || slices.ContainsFunc(results, func(s messages.BucketStatus) bool { return s.Result == nil }) {
			r.Errorf("got %+v, want 80 buckets that each have a result", results)
		}
	})
}

func TestFrozenPlannerAndTrackerChangeNothingOnceReplaced(t *testing.T) {
	onBoth(t, func(r *rig) {
		oldPlanner := r.planner(planner.Config{Lease: shortLease})
		oldTracker := r.tracker(tracker.Config{})
		r.awaitPlanner()
		stores := fakeStores("orders", 6)
		first := stores[1].hold()
		second := stores[4].hold()
		r.executor(named("a"), stores...)
		id := r.start(everything)
		r.awaitStart(stores[1], 1)
		oldEpoch := testutil.Value(r.client.Get(r.Context(), id))(r).Fold.Epoch
		oldPlanner.Freeze()
		oldTracker.Freeze()
		// Only the frozen planner hears this, and only after the thaw.
		r.check(r.nc.PublishRequest(messages.SubjectCancel, r.nc.NewInbox(), []byte(`{"id":"`+id+`"}`)))
		r.check(r.nc.Flush())

		r.startControlPlane()
		first()
		r.awaitStart(stores[4], 1)
		oldPlanner.Heal()
		oldTracker.Heal()
		// The old planner might have been about to publish this when it froze.
		r.publish(messages.Event{Kind: messages.EventCancel, Operation: id, Epoch: oldEpoch})
		r.sleep(time.Second)
		second()
		r.wantSuccess(id, 6)
		r.wantCompactedOnce(stores...)
	})
}

func TestALongJobRunsOnceThroughDroppedConnections(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.startControlPlane()
		stores := fakeStores("orders", 2)
		release := stores[0].hold()
		a := r.executor(named("a"), stores...)
		id := r.start(everything)
		r.awaitStart(stores[0], 1)
		a.Cut()
		r.sleep(time.Second)
		a.Heal()
		ackWait := testutil.Value(r.js.Consumer(r.Context(), streams.Work, "a"))(r).CachedInfo().Config.AckWait
		r.sleep(5 * ackWait)

		// The same work is sent again, and the connection drops as the job ends.
		job := testutil.Value(r.client.Get(r.Context(), id))(r)
		repeat := messages.Work{Operation: id, Epoch: job.Fold.Epoch, LeaderEpoch: job.Jobs[0].LeaderEpoch, Bucket: stores[0].bucket, TimeLeft: time.Hour}
		testutil.Value(r.js.PublishMsg(r.Context(), testutil.Value(messages.Encode(r.Context(), messages.WorkSubject("a"), repeat))(r)))(r)
		a.Cut()
		release()
		r.sleep(time.Second)
		a.Heal()
		r.wantSuccess(id, 2)
		if n := stores[0].started.Load(); n != 1 {
			r.Errorf("the job started %d times, want once", n)
		}
	})
}

func TestAnExecutorWithoutItsLeaseStopsAndItsLateSuccessCounts(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.startControlPlane()
		stores := fakeStores("orders", 2)
		stores[0].job = func(ctx context.Context, _ store.Request) error {
			<-ctx.Done()
			return nil // The job finishes just as it is asked to stop.
		}
		a := r.executor(executor.Config{Name: "a", Lease: shortLease}, stores...)
		id := r.start(everything)
		r.awaitStart(stores[0], 1)
		a.Cut()
		r.awaitRecord(id, "the loss of the grant", func(op messages.Operation) bool { return len(op.Fold.Losses) == 1 })
		natstest.Eventually(r.T, "the job to be stopped", func() bool { return stores[0].finished.Load() == 1 })
		a.Heal()
		r.wantSuccess(id, 2)
		r.wantCompactedOnce(stores...)
	})
}

func TestThreeLostGrantsFailTheBucket(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.startControlPlane()
		stores := fakeStores("orders", 1)
		stores[0].hold()
		var id messages.OperationID
		for round := range int32(3) {
			a := r.executor(executor.Config{Name: "a", Lease: shortLease}, stores...)
			if round == 0 {
				id = r.start(everything)
			}
			r.awaitStart(stores[0], round+1)
			a.kill()
		}
		if op := r.wantEnd(id, messages.Failed, messages.Counts{Total: 1, Failed: 1}); !strings.Contains(op.Errors[0].Message, "lost 3 times") {
			r.Errorf("got %+v, want an error that says the job was lost 3 times", op.Errors)
		}
	})
}

func TestAHostThatIsDownStaysInThePlanUntilForgotten(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.planner(planner.Config{AbsentAfter: time.Second})
		r.tracker(tracker.Config{})
		r.awaitPlanner()
		r.executor(named("up"), fakeStores("orders", 2)...)
		r.executor(named("down"), fakeStores("orders", 1500)...).stop()

		status := testutil.Value(r.client.Status(r.Context()))(r)
		if e := status.Executors; len(e) != 2 || e[0].Up || e[0].Stores != 1500 || !e[1].Up || e[1].Tables[0].Table != "orders" {
			r.Errorf("got %+v, want a stopped executor with 1500 stores, and a live one with the table orders", e)
		}
		id := r.start(messages.CompactRequest{Scope: everything.Scope, KeepGoing: true})
		op := r.wantEnd(id, messages.Failed, messages.Counts{Total: 1502, Succeeded: 2, Failed: 1500})
		if len(op.Errors) > 10 || op.Errors[0].Code != store.CodeUnavailable || op.Errors[0].Executor != "down" {
			r.Errorf("got %+v, want at most 10 errors, the first saying that the executor down is unavailable", op.Errors)
		}
		r.check(r.client.Forget(r.Context(), "down"))
		r.wantSuccess(r.start(everything), 2)
	})
}

func TestNothingSticksOnGarbage(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.planner(planner.Config{})
		r.awaitPlanner()
		r.executor(named("a"), fakeStores("orders", 2)...)
		testutil.Value(r.js.Publish(r.Context(), messages.WorkSubject("a"), []byte{0xc1}))(r)
		work := testutil.Value(r.js.Stream(r.Context(), streams.Work))(r)
		natstest.Eventually(r.T, "undecodable work to be dropped", func() bool { return testutil.Value(work.Info(r.Context()))(r).State.Msgs == 0 })

		id := r.start(everything)
		testutil.Value(r.js.Publish(r.Context(), messages.EventSubject(id, messages.EventSuccess), []byte{0xdb, 0xff, 0xff, 0xff, 0xff}))(r)
		r.publish(messages.Event{Kind: messages.EventSuccess, Operation: id, Grant: messages.Grant{Index: 99, Executor: "a"}, Result: &store.Result{}})
		activeTracker := r.tracker(tracker.Config{})
		r.wantSuccess(id, 2)

		activeTracker.stop()
		id = r.start(everything)
		testutil.Value(testutil.Value(r.js.ObjectStore(r.Context(), streams.Objects))(r).PutString(r.Context(), "plan."+string(id), "not the plan"))(r)
		r.tracker(tracker.Config{})
		if op := r.wantEnd(id, messages.Failed, messages.Counts{Total: 2, Failed: 2}); op.Errors[0].Code != store.CodeDamaged {
			r.Errorf("got %+v, want the code damaged", op.Errors)
		}
		r.wantSuccess(r.start(everything), 2)
	})
}

func TestAnOperationOutlivesRestartsOfNATS(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.startControlPlane()
		stores := fakeStores("orders", 2*len(r.nats.Nodes)+1)
		var releases []func()
		for node := range r.nats.Nodes {
			releases = append(releases, stores[2*node+1].hold())
		}
		r.executor(named("a"), stores...)
		id := r.start(everything)
		for node, release := range releases {
			r.awaitStart(stores[2*node+1], 1)
			r.nats.Stop(node)
			release()
			if len(releases) > 1 {
				r.awaitStart(stores[2*node+2], 1) // Two nodes are enough to go on.
			}
			r.nats.Restart(r.T, node)
			natstest.Eventually(r.T, "the node to catch up", func() bool {
				return r.nats.Nodes[node].Healthz(&server.HealthzOptions{}).Status == "ok"
			})
		}
		r.wantSuccess(id, len(stores))
		r.wantCompactedOnce(stores...)
	})
}

func TestLostWorkAndALostQueueAreMadeUpFor(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.startControlPlane()
		stores := fakeStores("orders", 3)
		release := stores[1].hold()
		a := r.executor(named("a"), stores...)
		a.Cut()
		id := r.start(everything)
		work := testutil.Value(r.js.Stream(r.Context(), streams.Work))(r)
		natstest.Eventually(r.T, "the work to be queued", func() bool { return testutil.Value(work.Info(r.Context()))(r).State.Msgs == 1 })
		r.check(work.Purge(r.Context()))
		a.Heal()
		r.awaitStart(stores[1], 1)
		r.check(r.js.DeleteConsumer(r.Context(), streams.Work, "a"))
		release()
		r.wantSuccess(id, 3)
		r.wantCompactedOnce(stores...)
	})
}

func TestAPartitionedPlannerStepsDown(t *testing.T) {
	onBoth(t, func(r *rig) {
		old := r.planner(planner.Config{Lease: shortLease})
		r.tracker(tracker.Config{})
		r.awaitPlanner()
		stores := fakeStores("orders", 3)
		first := stores[0].hold()
		second := stores[1].hold()
		r.executor(named("a"), stores...)
		id := r.start(everything)
		r.awaitStart(stores[0], 1)
		old.Cut()
		successor := r.planner(planner.Config{})
		first()
		r.awaitStart(stores[1], 1)
		old.Heal()
		// It can lead again, under a new epoch.
		successor.stop()
		second()
		if op := r.wantSuccess(id, 3); op.Fold.Epoch < 3 {
			r.Errorf("the last epoch is %d, want at least 3", op.Fold.Epoch)
		}
		r.wantCompactedOnce(stores...)
	})
}
