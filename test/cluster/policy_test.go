package cluster

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/jetstream/natstest"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
	"github.com/tamp/tamp/services/planner"
	"github.com/tamp/tamp/services/tracker"
)

func (r *rig) awaitPolicy(what string, holds func(messages.PolicyStatus) bool) (found messages.PolicyStatus) {
	r.Helper()
	natstest.Eventually(r.T, what, func() bool {
		for p, err := range r.client.Policies(r.Context()) {
			found = p
			return err == nil && holds(p)
		}
		return false
	})
	return found
}

func TestEachRunOfAPolicyFiresOnceWhoeverLeads(t *testing.T) {
	onBoth(t, func(r *rig) {
		first := r.planner(planner.Config{Lease: shortLease})
		r.tracker(tracker.Config{})
		r.awaitPlanner()
		r.executor(named("a"), fakeStores("orders", 1)...)
		_, err := r.client.SetPolicy(r.Context(), messages.Policy{Name: "typo", Cron: "@daily", CompactRequest: messages.CompactRequest{Scope: messages.Scope{Database: "shpo"}}})
		r.wantRefusal(err, store.CodeNotFound)
		testutil.Value(r.client.SetPolicy(r.Context(), messages.Policy{Name: "often *", Cron: "@every 2s", CompactRequest: everything}))(r)
		r.awaitPolicy("a success", func(p messages.PolicyStatus) bool { return !p.LastSuccess.IsZero() })
		first.Freeze()
		r.sleep(2 * shortLease)
		r.planner(planner.Config{})
		missed := r.awaitPolicy("missed runs", func(p messages.PolicyStatus) bool { return p.Missed > 0 })
		first.Heal()
		p := r.awaitPolicy("another success", func(p messages.PolicyStatus) bool { return p.LastSuccess.After(missed.Due) })
		r.check(r.client.DeletePolicy(r.Context(), p.Name))
		r.wantRefusal(r.client.DeletePolicy(r.Context(), p.Name), store.CodeNotFound)

		// Every time of the schedule has one operation, or is reported as missed.
		started := map[messages.OperationID]bool{}
		for i, run := range p.Runs {
			started[run.Operation] = true
			if i > 0 && p.Runs[i-1].Due.Sub(run.Due) != 2*time.Second || (run.Operation == "") == (run.Missed == "") {
				r.Fatalf("got %+v, want runs 2s apart, each with either an operation or a reason for missing it", p.Runs)
			}
		}
		for op, err := range r.client.List(r.Context(), messages.Scope{}) {
			r.check(err)
			if op.Policy != p.Name || !started[op.ID] && op.Created.Before(p.Due) && op.Created.After(p.Runs[len(p.Runs)-1].Due.Add(2*time.Second)) {
				r.Errorf("%+v is not among %+v, want it to be one of the policy's runs", op, p.Runs)
			}
		}
	})
}

func TestAPolicyWaitsForTheSlotAndStopsWithItsWindow(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.startControlPlane()
		s := fakeStores("orders", 1)[0]
		s.hold()
		r.executor(named("a"), s)
		manual := r.start(everything)
		const window = 4 * time.Second
		testutil.Value(r.client.SetPolicy(r.Context(), messages.Policy{Name: "p", Cron: "@every 5s", Window: messages.Duration(window), CompactRequest: everything}))(r)
		p := r.awaitPolicy("a missed run and a waiting one", func(p messages.PolicyStatus) bool { return p.Missed > 0 && p.Waiting != "" })
		if !strings.Contains(p.Runs[0].Missed, fmt.Sprint(manual)) {
			r.Errorf("got %+v, want a missed run that names the manual operation", p)
		}
		testutil.Value(r.client.Cancel(r.Context(), manual))(r)
		run := r.awaitPolicy("a run", func(p messages.PolicyStatus) bool { return p.Runs[0].Operation != "" }).Runs[0]
		op := r.wantEnd(run.Operation, messages.Failed, messages.Counts{Total: 1, Failed: 1})
		if op.StopReason != messages.StopDeadline || op.Deadline.Sub(run.Due.Add(window)).Abs() > time.Second {
			r.Errorf("the run due at %v gave %+v, want it to stop at the end of its window", run.Due, op)
		}
	})
}

func TestAThresholdPolicyRunsOnlyWhenThereIsGarbage(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.startControlPlane()
		var garbage, measured atomic.Int64
		s := fakeStores("orders", 1)[0]
		s.estimate = func(_ context.Context, req store.Request) (store.Estimate, error) {
			defer measured.Add(1)
			if n := garbage.Load(); float64(n) >= 100*req.MinGarbage {
				return store.Estimate{Before: 100, Freed: n}, nil
			}
			return store.Estimate{Before: 100}, nil
		}
		s.job = func(context.Context, store.Request) error {
			garbage.Store(0)
			return nil
		}
		r.executor(named("a"), s)
		p := messages.Policy{Name: "p", Every: messages.Duration(time.Second), CompactRequest: everything}
		p.MinGarbage = 0.4
		testutil.Value(r.client.SetPolicy(r.Context(), p))(r)
		for want, share := range []int64{39, 40} {
			garbage.Store(share)
			from := measured.Load()
			r.awaitPolicy("three measurements", func(messages.PolicyStatus) bool { return measured.Load() >= from+3 })
			if got := s.finished.Load(); int(got) != want {
				r.Fatalf("%d compactions at %d%%, want %d", got, share, want)
			}
		}
	})
}

func TestManyThresholdPoliciesAllMeasureAndLeaveDryRunsAlone(t *testing.T) {
	r := singleNodeRig(t)
	const policies = 6
	var measured sync.Map
	proceed := make(chan struct{})
	s := fakeStores("orders", 1)[0]
	s.estimate = func(ctx context.Context, req store.Request) (store.Estimate, error) {
		measured.Store(req.MinGarbage, true)
		if req.MinGarbage > 0 {
			select {
			case <-proceed:
			case <-ctx.Done():
			}
		}
		return store.Estimate{Before: 100}, nil
	}
	r.executor(named("a"), s)
	dry := testutil.Value(r.client.DryRun(r.Context(), everything, nil))(r)
	for i := range policies {
		p := messages.Policy{Name: fmt.Sprint(i), CompactRequest: everything}
		p.MinGarbage = float64(i+1) / 10
		testutil.Value(r.client.SetPolicy(r.Context(), p))(r)
	}
	r.sleep(time.Second) // This makes all of them due at once.
	close(proceed)
	for p, err := range r.client.Policies(r.Context()) {
		r.check(err)
		natstest.Eventually(t, "the measurement of policy "+p.Name, func() bool {
			_, done := measured.Load(p.MinGarbage)
			return done
		})
	}
	testutil.Value(r.client.Get(r.Context(), dry.ID))(r)
}

func TestAThresholdPolicySaysThatItRanOutOfTime(t *testing.T) {
	r := singleNodeRig(t)
	s := fakeStores("orders", 1)[0]
	s.estimate = func(ctx context.Context, _ store.Request) (store.Estimate, error) {
		<-ctx.Done()
		return store.Estimate{}, ctx.Err()
	}
	r.executor(named("a"), s)
	p := messages.Policy{Name: "p", CompactRequest: everything}
	p.MinGarbage = 0.4
	p.Timeout = messages.Duration(time.Second)
	testutil.Value(r.client.SetPolicy(r.Context(), p))(r)
	r.awaitPolicy("the reason", func(p messages.PolicyStatus) bool { return strings.Contains(p.Waiting, "timeout") })
}

func TestAThresholdPolicyThatCannotMeasureMissesRuns(t *testing.T) {
	t.Parallel()
	r := newRig(t, natstest.Single(t))
	s := fakeStores("orders", 1)[0]
	r.startControlPlane()
	s.estimate = func(context.Context, store.Request) (store.Estimate, error) {
		return store.Estimate{}, store.CodeLocked
	}
	r.executor(named("a"), s)
	p := messages.Policy{Name: "p", CompactRequest: everything}
	p.MinGarbage = 0.4
	testutil.Value(r.client.SetPolicy(r.Context(), p))(r)
	if got := r.awaitPolicy("a missed run", func(p messages.PolicyStatus) bool { return p.Missed > 0 }); !strings.Contains(got.Runs[0].Missed, "locked") {
		t.Errorf("got %+v, want a run that was missed because the store is locked", got)
	}
}
