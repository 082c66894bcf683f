package cluster

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/jetstream/natstest"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
	"github.com/tamp/tamp/services/executor"
	"github.com/tamp/tamp/services/planner"
	"github.com/tamp/tamp/services/tracker"
	"github.com/tamp/tamp/streams"
)

func TestOneTraceRunsFromTheRequestToTheLastFold(t *testing.T) {
	onBoth(t, func(r *rig) {
		spans := tracetest.NewSpanRecorder()
		tracing := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))
		first := r.planner(planner.Config{TracerProvider: tracing})
		activeTracker := r.tracker(tracker.Config{TracerProvider: tracing})
		r.awaitPlanner()
		stores := fakeStores("orders", 2)
		release := stores[0].hold()
		stores[1].job = func(_ context.Context, req store.Request) error {
			req.OnProgress(store.Progress{Phase: store.PhaseCompact})
			return nil
		}
		a := r.executor(executor.Config{Name: "a", TracerProvider: tracing}, stores...)
		traffic := make(chan *nats.Msg, 1024)
		for _, subject := range []string{messages.AllWork, messages.AllEvents, "$KV.TAMP_OPS.op.>"} {
			testutil.Value(r.nc.ChanSubscribe(subject, traffic))(r)
		}

		ctx, root := tracing.Tracer("test").Start(r.Context(), "caller")
		traceID := root.SpanContext().TraceID()
		id := testutil.Value(r.client.Compact(ctx, everything))(r).ID
		r.awaitStart(stores[0], 1)
		first.stop()
		r.planner(planner.Config{TracerProvider: tracing})
		release()
		if op := r.wantSuccess(id, 2); op.TraceID != traceID.String() {
			r.Errorf("the record has trace %s, want %s", op.TraceID, traceID)
		}
		activeTracker.stop()
		a.stop()

		seen := map[string]bool{}
		for _, span := range spans.Ended() {
			seen[span.Name()] = true
			if span.Name() != messages.SubjectStatus && span.SpanContext().TraceID() != traceID {
				r.Errorf("span %s is in another trace, want the request's trace", span.Name())
			}
		}
		for _, name := range []string{"tamp.api.compact", "tamp.plan", "tamp.dispatch", "tamp.execute", "tamp.phase.compact", "tamp.fold"} {
			if !seen[name] {
				r.Errorf("no span %s, want one", name)
			}
		}
		if len(traffic) < 8 {
			r.Errorf("only %d messages were seen, want at least 8", len(traffic))
		}
		for len(traffic) > 0 {
			if msg := <-traffic; !strings.Contains(msg.Header.Get("traceparent"), traceID.String()) {
				r.Errorf("%s carries %v, want the request's trace in traceparent", msg.Subject, msg.Header)
			}
		}
	})
}

func TestProgressIsCoalescedAndAHeartbeatIsNotProgress(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.startControlPlane()
		stores := fakeStores("orders", 2)
		stalled := store.Progress{Phase: store.PhaseCompact, Done: 100_000, Total: 200_000, Waiting: "level 0 is deep"}
		stores[0].job = func(ctx context.Context, req store.Request) error {
			for done := range stalled.Done {
				req.OnProgress(store.Progress{Phase: store.PhaseCompact, Done: done, Total: stalled.Total})
			}
			for ctx.Err() == nil {
				req.OnProgress(stalled)
				r.sleep(10 * time.Millisecond)
			}
			return ctx.Err()
		}
		r.executor(named("a"), stores...)
		id := r.start(everything)
		op := r.awaitRecord(id, "progress", func(op messages.Operation) bool { return len(op.Jobs) == 1 && op.Jobs[0].Progress == stalled })
		if job := op.Jobs[0]; job.Executor != "a" || job.Bucket != "shop.orders:0" || job.LeaderEpoch == 0 || op.ExpectedEnd.IsZero() {
			r.Errorf("got %+v, want a job on a for shop.orders:0 with an epoch, and an expected end", op)
		}
		r.sleep(3 * time.Second)
		events := testutil.Value(r.js.Stream(r.Context(), streams.Events))(r)
		subject := messages.EventSubject(id, messages.EventProgress)
		count := testutil.Value(events.Info(r.Context(), jetstream.WithSubjectFilter(subject)))(r).State.Subjects[subject]
		if later := testutil.Value(r.client.Get(r.Context(), id))(r); !later.Updated.Equal(op.Updated) || count > 3+uint64(op.Updated.Sub(op.Created).Seconds()) {
			r.Errorf("%d progress events; a job that stood still was updated from %v to %v, want at most one event a second and no update", count, op.Updated, later.Updated)
		}
	})
}

func TestLargeStateFitsTheSmallestMaxPayload(t *testing.T) {
	t.Parallel()
	r := newRig(t, natstest.Single(t, func(o *server.Options) { o.MaxPayload = 64 << 10 }))
	r.startControlPlane()
	stores := fakeStores("orders", 300)
	for _, s := range stores {
		s.bucket.Name = strings.Repeat(`"`, 2000) + s.bucket.Name
		s.job = func(context.Context, store.Request) error { return errors.New(strings.Repeat("\x00", 1<<17)) }
	}
	r.executor(named("a"), stores...)
	id := r.start(messages.CompactRequest{Scope: everything.Scope, KeepGoing: true})
	r.wantEnd(id, messages.Failed, messages.Counts{Total: 300, Failed: 300})
	results := r.buckets(id)
	if len(results) != 300 || results[299].Bucket != stores[299].bucket.String() || results[299].Error == nil {
		t.Errorf("got %d results, want 300, of which the last is the last store and has an error", len(results))
	}
}

func TestEndedOperationsExpireWithAllThatIsTheirs(t *testing.T) {
	onBoth(t, func(r *rig) {
		keeper := r.planner(planner.Config{})
		r.tracker(tracker.Config{})
		r.awaitPlanner()
		r.executor(named("a"), fakeStores("orders", 40)...)
		id := r.wantSuccess(r.start(everything), 40).ID
		keeper.stop()
		r.planner(planner.Config{Retention: time.Second})
		natstest.Eventually(r.T, "the record to expire", func() bool {
			_, err := r.client.Get(r.Context(), id)
			return errors.Is(err, store.CodeNotFound)
		})
		// What remains is the epoch, the freed slot, and the inventory's two messages.
		for name, want := range map[string]uint64{"KV_" + streams.Ops: 2, streams.Events: 0, "OBJ_" + streams.Objects: 2} {
			if got := testutil.Value(r.js.Stream(r.Context(), name))(r).CachedInfo().State.Msgs; got != want {
				r.Errorf("%s holds %d messages, want %d", name, got, want)
			}
		}
	})
}

func TestStatusShowsWhoLeads(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.planner(planner.Config{})
		r.startControlPlane()
		var services []messages.ServiceStatus
		natstest.Eventually(r.T, "three services", func() bool {
			services = testutil.Value(r.client.Status(r.Context()))(r).Services
			return len(services) == 3
		})
		leaders := slices.DeleteFunc(services, func(s messages.ServiceStatus) bool { return s.Epoch == 0 })
		if len(leaders) != 1 || leaders[0].Role != messages.Planner {
			r.Errorf("the leaders are %+v, want one planner", leaders)
		}
	})
}

// logBuffer is a log that a test can read while services write to it.
type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (j *logBuffer) Write(line []byte) (int, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.text.Write(line)
}

func (j *logBuffer) await(t *testing.T, phrase string) {
	t.Helper()
	natstest.Eventually(t, "the log to say "+phrase, func() bool {
		j.mu.Lock()
		defer j.mu.Unlock()
		return strings.Contains(j.text.String(), phrase)
	})
}
