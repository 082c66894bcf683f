package cluster

import (
	"context"
	"slices"
	"testing"
	"time"

	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/jetstream/natstest"
	"github.com/tamp/tamp/internal/tablehost"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
	"github.com/tamp/tamp/services/executor"
	"github.com/tamp/tamp/services/planner"
	"github.com/tamp/tamp/services/tracker"
)

func TestADryRunEstimatesEveryStoreAndStartsNothing(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.startControlPlane()
		stores := fakeStores("orders", 4)
		stores[0].estimate = func(ctx context.Context, _ store.Request) (store.Estimate, error) {
			r.sleep(2500 * time.Millisecond) // This is longer than any one request.
			return store.Estimate{Before: 1000, Live: 100, Freed: 900, Scratch: 70, LowerBound: true}, ctx.Err()
		}
		r.executor(named("a"), stores[:3]...)
		r.executor(named("b"), stores[3]).stop()
		op := testutil.Value(r.client.DryRun(r.Context(), everything, nil))(r)
		want := messages.Bytes{Before: 1200, After: 180, Written: 60, Scratch: 70, LowerBound: true}
		if !op.DryRun || op.Bytes != want || op.Buckets != (messages.Counts{Total: 4, Succeeded: 3, Failed: 1}) || op.Errors[0].Executor != "b" {
			r.Fatalf("got %+v, want a dry run with the sums of 3 estimates, and one failure on b", op)
		}
		if results := r.buckets(op.ID); results[0].Estimate.Freed != 900 || results[3].Error.Code != store.CodeUnavailable {
			r.Errorf("got %+v, want 900 bytes freed in the first bucket, and the fourth unavailable", results)
		}
		for listed, err := range r.client.List(r.Context(), messages.Scope{}) {
			r.Errorf("the dry run left %+v, %v, want no stored operation", listed, err)
		}
		fleet := testutil.Value(r.client.Fleet(r.Context()))(r)
		if fleet.Measured != 3 || fleet.Silent != 1 || fleet.Reclaimable != 1020 || fleet.Top[0].Bucket != "shop.orders:0" || stores[1].started.Load() > 0 {
			r.Errorf("got %+v, want 3 stores measured, 1 silent, 1020 bytes reclaimable, shop.orders:0 on top and no job started", fleet)
		}
	})
}

func TestAJobTakesItsStoreFromAnEstimate(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.startControlPlane()
		s := fakeStores("orders", 1)[0]
		measuring := make(chan struct{})
		measured := make(chan struct{})
		s.estimate = func(ctx context.Context, _ store.Request) (store.Estimate, error) {
			close(measuring)
			defer close(measured)
			<-ctx.Done()
			return store.Estimate{}, ctx.Err()
		}
		s.job = func(context.Context, store.Request) error {
			select {
			case <-measured:
				return nil
			default:
				return store.CodeLocked
			}
		}
		r.executor(named("a"), s)
		dry := everything
		dry.DryRun = true
		id := r.start(dry)
		<-measuring
		r.wantSuccess(r.start(everything), 1)
		if op := testutil.Value(r.client.Cancel(r.Context(), id))(r); !op.State.Terminal() || op.Buckets.Succeeded > 0 {
			r.Errorf("got %+v, want an ended dry run without successes", op)
		}
	})
}

func TestAHostedTableIsEstimatedAndPictured(t *testing.T) {
	r := singleNodeRig(t)
	r.tableExecutor("a", tablehost.Config{})
	tb := r.table(1, "commit.interval=1h")
	for version := range 3 {
		tb.write(generation(3000, version)...)
		tb.commit()
	}
	tb.commit() // The commit drops the changelog's files.
	estimate := testutil.Value(r.client.DryRun(r.Context(), everything, nil))(r).Bytes
	if top := testutil.Value(r.client.Fleet(r.Context()))(r).Top; len(top) != 1 || top[0].Info.Levels[0].Tables != 3 {
		t.Errorf("got %+v, want one store with 3 tables in level 0", top)
	}
	freed := r.resultsOf(r.start(everything), 1)[0].Result.Freed()
	if ratio := float64(estimate.Before-estimate.After) / float64(freed); ratio < 0.85 || ratio > 1.15 {
		t.Errorf("%+v, and then %d were freed, want the estimate to be within 15%%", estimate, freed)
	}
}

// gauge returns the value of the series with the name and labels, or -1 if there is none.
func (r *rig) gauge(reader sdkmetric.Reader, name string, labels ...attribute.KeyValue) int64 {
	var all metricdata.ResourceMetrics
	r.check(reader.Collect(r.Context(), &all))
	for _, scope := range all.ScopeMetrics {
		for _, m := range scope.Metrics {
			gauge, _ := m.Data.(metricdata.Gauge[int64])
			for _, point := range gauge.DataPoints {
				if m.Name == name && !slices.ContainsFunc(labels, func(l attribute.KeyValue) bool { return !slices.Contains(point.Attributes.ToSlice(), l) }) {
					return point.Value
				}
			}
		}
	}
	return -1
}

func TestGaugesFollowStoresExecutorsAndOperations(t *testing.T) {
	t.Parallel()
	r := newRig(t, natstest.Single(t))
	reader := sdkmetric.NewManualReader()
	meters := sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))
	first := r.planner(planner.Config{MeterProvider: meters, SurveyEvery: 100 * time.Millisecond})
	r.tracker(tracker.Config{})
	stores := fakeStores("orders", 2)
	a := r.executor(executor.Config{Name: "a", MeterProvider: meters}, stores...)
	orders := attribute.String("table", "orders")
	up := attribute.String("executor", "a")
	natstest.Eventually(t, "the survey", func() bool { return r.gauge(reader, "tamp.reclaimable", orders) == 120 })
	first.stop()
	second := r.planner(planner.Config{})
	r.awaitPlanner()
	ended := r.wantSuccess(r.start(everything), 2).Ended
	r.check(a.Remove(r.Context(), stores[0].bucket))
	second.stop()
	r.planner(planner.Config{MeterProvider: meters})
	r.awaitPlanner()
	got := []int64{r.gauge(reader, "tamp.store", orders), r.gauge(reader, "tamp.reclaimable"), r.gauge(reader, "tamp.last_success.timestamp"), r.gauge(reader, "tamp.executor.up", up)}
	a.stop()
	if !slices.Equal(got, []int64{40, 0, ended.Unix(), 1}) || r.gauge(reader, "tamp.executor.up", up) != 0 {
		t.Errorf("got %v, want 40, 0, the time of the last success and 1, and the executor down after its stop", got)
	}
}
