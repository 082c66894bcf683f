package cluster

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/goleak"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/jetstream/natstest"
	"github.com/tamp/tamp/pkg/client"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
	"github.com/tamp/tamp/services/executor"
	"github.com/tamp/tamp/services/planner"
	"github.com/tamp/tamp/services/tracker"
)

// shortLease is for a service that a test cuts off.
const shortLease = 3 * time.Second

var everything = messages.CompactRequest{Scope: messages.Scope{Cluster: true}}

func TestMain(m *testing.M) {
	// These tests mostly wait for leases and polls, so more run than there are cores.
	_ = flag.Set("test.parallel", "8")
	// A NATS server that shuts down while it creates a stream can leave that stream's goroutines behind.
	goleak.VerifyTestMain(m,
		goleak.IgnoreAnyFunction("github.com/nats-io/nats-server/v2/server/ats.Register.func1"),
		goleak.IgnoreTopFunction("github.com/nats-io/nats-server/v2/server.(*fileStore).flushStreamStateLoop"))
}

// rig is a cluster under test.
type rig struct {
	*testing.T
	nats   *natstest.NATS
	nc     *nats.Conn
	js     jetstream.JetStream
	client *client.Client
	log    *slog.Logger
	// login is given to every connection.
	login []nats.Option
}

// onBoth runs a test on one NATS node and on three, with no service started.
func onBoth(t *testing.T, test func(*rig)) {
	t.Helper()
	natstest.Both(t, func(t *testing.T, n *natstest.NATS) { test(newRig(t, n)) })
}

// singleNodeRig makes the test parallel, and starts one NATS node with a planner and a
// tracker.
func singleNodeRig(t *testing.T) *rig {
	t.Helper()
	t.Parallel()
	r := newRig(t, natstest.Single(t))
	r.startControlPlane()
	return r
}

func newRig(t *testing.T, n *natstest.NATS, login ...nats.Option) *rig {
	r := &rig{T: t, nats: n, login: login, nc: n.Connect(t, login...), log: slog.New(slog.NewTextHandler(t.Output(), nil))}
	r.js = testutil.Value(jetstream.New(r.nc))(r)
	r.client = testutil.Value(client.New(r.nc))(r)
	return r
}

func (r *rig) check(err error) {
	r.Helper()
	if err != nil {
		r.Fatalf("want no error, got: %v", err)
	}
}

// wantRefusal ends the test unless err is a planner's refusal with the code, and returns
// the refusal.
func (r *rig) wantRefusal(err error, code store.Code) messages.Error {
	r.Helper()
	refusal, ok := errors.AsType[*messages.Error](err)
	if !ok || refusal.Code != code {
		r.Fatalf("got error %v, want a refusal with code %s", err, code)
	}
	return *refusal
}

// process is a running service on a network link of its own.
type process struct {
	*natstest.Link
	nc     *nats.Conn
	cancel context.CancelFunc
	done   chan struct{}
}

// spawn runs a service until the test ends. prepare builds it on a new connection, and
// returns its run function.
func (r *rig) spawn(prepare func(*nats.Conn) func(context.Context) error) *process {
	p := &process{Link: natstest.NewLink(), done: make(chan struct{})}
	p.nc = r.nats.Connect(r.T, append([]nats.Option{p.Option()}, r.login...)...)
	run := prepare(p.nc)
	var ctx context.Context
	ctx, p.cancel = context.WithCancel(context.Background())
	go func() {
		defer close(p.done)
		if err := run(ctx); err != nil && !p.nc.IsClosed() {
			r.Errorf("a service ended with %v, want no error", err)
		}
	}()
	r.Cleanup(func() {
		p.Heal()
		p.stop()
	})
	return p
}

func (p *process) stop() {
	p.cancel()
	<-p.done
}

// kill ends the service as a crash would, without letting it send anything more.
func (p *process) kill() {
	p.Cut()
	p.nc.Close()
	p.stop()
}

func (r *rig) planner(cfg planner.Config) *process {
	cfg.Logger = r.log
	return r.spawn(func(nc *nats.Conn) func(context.Context) error {
		return func(ctx context.Context) error { return planner.Run(ctx, nc, cfg) }
	})
}

func (r *rig) tracker(cfg tracker.Config) *process {
	cfg.Logger = r.log
	return r.spawn(func(nc *nats.Conn) func(context.Context) error {
		return func(ctx context.Context) error { return tracker.Run(ctx, nc, cfg) }
	})
}

// startControlPlane starts a planner and a tracker with their defaults.
func (r *rig) startControlPlane() {
	r.planner(planner.Config{})
	r.tracker(tracker.Config{})
	r.awaitPlanner()
}

func (r *rig) awaitPlanner() {
	r.Helper()
	natstest.Eventually(r.T, "a planner", func() bool {
		_, err := r.client.Status(r.Context())
		return err == nil
	})
}

type executorProcess struct {
	*process
	*executor.Executor
}

// executor starts an executor, and waits until its stores can be planned.
func (r *rig) executor(cfg executor.Config, stores ...*fakeStore) executorProcess {
	r.Helper()
	cfg.Logger = r.log
	var h executorProcess
	h.process = r.spawn(func(nc *nats.Conn) func(context.Context) error {
		h.Executor = testutil.Value(executor.New(nc, cfg))(r)
		for _, s := range stores {
			r.check(h.Add(s.bucket, s, s.options...))
		}
		return h.Run
	})
	r.check(h.WaitReady(r.Context()))
	return h
}

func named(name string) executor.Config { return executor.Config{Name: name} }

func (r *rig) start(req messages.CompactRequest) messages.OperationID {
	r.Helper()
	return testutil.Value(r.client.Compact(r.Context(), req))(r).ID
}

// awaitRecord watches an operation until holds accepts its record, and checks the counts
// of every record on the way.
func (r *rig) awaitRecord(id messages.OperationID, what string, holds func(messages.Operation) bool) messages.Operation {
	r.Helper()
	ctx, cancel := context.WithTimeout(r.Context(), 2*time.Minute)
	defer cancel()
	var last messages.Operation
	for op, err := range r.client.Watch(ctx, id) {
		if err != nil {
			r.Fatalf("waiting for %s: %v; last record %+v", what, err, last)
		}
		if c := op.Buckets; c.Pending+c.Running+c.Succeeded+c.Failed+c.Cancelled != c.Total || min(c.Pending, c.Running, c.Failed) < 0 {
			r.Fatalf("the counts are %+v, want them to add up to the total", c)
		}
		last = op
		if holds(op) {
			return op
		}
	}
	r.Fatalf("the operation ended as %+v, want %s first", last, what)
	return last
}

// wantEnd waits for an operation to end, and checks its state, counts and bytes.
func (r *rig) wantEnd(id messages.OperationID, state messages.State, counts messages.Counts) messages.Operation {
	r.Helper()
	op := r.awaitRecord(id, "its end", func(op messages.Operation) bool { return op.State.Terminal() })
	if op.State != state || op.Buckets != counts {
		r.Fatalf("ended %s with %+v, want %s with %+v; errors %+v", op.State, op.Buckets, state, counts, op.Errors)
	}
	if want := int64(counts.Succeeded); op.Bytes != (messages.Bytes{Before: 100 * want, After: 40 * want, Written: 30 * want}) {
		r.Fatalf("%d successes add up to %+v, want 100 bytes before, 40 after and 30 written for each", want, op.Bytes)
	}
	return op
}

// wantSuccess waits for an operation in which all total buckets must succeed.
func (r *rig) wantSuccess(id messages.OperationID, total int) messages.Operation {
	r.Helper()
	return r.wantEnd(id, messages.Succeeded, messages.Counts{Total: total, Succeeded: total})
}

func (r *rig) buckets(id messages.OperationID) []messages.BucketStatus {
	r.Helper()
	var all []messages.BucketStatus
	for status, err := range r.client.Buckets(r.Context(), id) {
		r.check(err)
		all = append(all, status)
	}
	return all
}

func (r *rig) wantCompactedOnce(stores ...*fakeStore) {
	r.Helper()
	for _, s := range stores {
		if n := s.finished.Load(); n != 1 {
			r.Errorf("%s was compacted %d times, want once", s.bucket, n)
		}
	}
}

// sleep lets time pass, to show that something does not happen.
func (r *rig) sleep(d time.Duration) { <-time.After(d) }

// fakeStore is a store whose job a test scripts.
type fakeStore struct {
	bucket   executor.Bucket
	options  []executor.Option
	job      func(context.Context, store.Request) error
	estimate func(context.Context, store.Request) (store.Estimate, error)

	started, finished atomic.Int32
}

// fakeStores returns n stores, as the buckets 0 to n-1 of a table of the database shop.
func fakeStores(table string, n int) []*fakeStore {
	stores := make([]*fakeStore, n)
	for i := range stores {
		stores[i] = &fakeStore{bucket: executor.Bucket{Database: "shop", Table: table, Name: fmt.Sprint(i)}}
	}
	return stores
}

func (s *fakeStore) Compact(ctx context.Context, req store.Request) (store.Result, error) {
	s.started.Add(1)
	if s.job != nil {
		if err := s.job(ctx, req); err != nil {
			return store.Result{}, err
		}
	}
	s.finished.Add(1)
	return store.Result{Before: 100, After: 40, Written: 30}, nil
}

func (s *fakeStore) Estimate(ctx context.Context, req store.Request) (store.Estimate, error) {
	if s.estimate != nil {
		return s.estimate(ctx, req)
	}
	return store.Estimate{Before: 100, Live: 40, Freed: 60, Written: 30}, nil
}

// hold keeps the store's jobs running until release, or until they are cancelled.
func (s *fakeStore) hold() (release func()) {
	gate := make(chan struct{})
	s.job = func(ctx context.Context, _ store.Request) error {
		select {
		case <-gate:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return sync.OnceFunc(func() { close(gate) })
}

// holdIgnoringCancel keeps the store's jobs running until release, even if they are
// cancelled.
func (s *fakeStore) holdIgnoringCancel() (release func()) {
	gate := make(chan struct{})
	s.job = func(context.Context, store.Request) error {
		<-gate
		return nil
	}
	return sync.OnceFunc(func() { close(gate) })
}

func (r *rig) awaitStart(s *fakeStore, times int32) {
	r.Helper()
	natstest.Eventually(r.T, s.bucket.String()+" to start", func() bool { return s.started.Load() >= times })
}

// overlap measures how many jobs run at once, and in which order they start.
type overlap struct {
	mu        sync.Mutex
	now, most int
	order     []*fakeStore
}

// watch wraps the jobs of the stores, so that o records them.
func (o *overlap) watch(stores ...*fakeStore) {
	for _, s := range stores {
		inner := s.job
		s.job = func(ctx context.Context, req store.Request) error {
			o.mu.Lock()
			o.now++
			o.most = max(o.most, o.now)
			o.order = append(o.order, s)
			o.mu.Unlock()
			defer func() {
				o.mu.Lock()
				defer o.mu.Unlock()
				o.now--
			}()
			if inner != nil {
				return inner(ctx, req)
			}
			<-time.After(20 * time.Millisecond) // This is long enough for a second job to overlap.
			return nil
		}
	}
}
