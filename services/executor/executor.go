package executor

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/tamp/tamp/internal/cluster/service"
	"github.com/tamp/tamp/internal/cluster/state"
	"github.com/tamp/tamp/internal/jetstream/lease"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
	"github.com/tamp/tamp/streams"
)

// Bucket names one of an executor's stores.
type Bucket = messages.Bucket

// Config configures an executor. Only Name is required.
type Config struct {
	// Name is unique in the cluster and stays the same across restarts. An
	// executor waits while another holds its name.
	Name string
	// Lease is how long the executor works on without reaching NATS, and how
	// long a dead one keeps its name. The default is 15 seconds; less than that
	// may not outlast a NATS election.
	Lease time.Duration
	// AddWithin is how long after the start of Run a bucket whose store is missing
	// waits for Add, before it fails. The default is 30 seconds.
	AddWithin time.Duration

	// Hosted returns the store of a bucket of a hosted table. `tamp serve` sets it; leave it nil.
	Hosted func(messages.TableID, Bucket) store.Store

	// Streams says how the cluster's streams are stored. Whichever service starts first creates
	// them.
	Streams streams.Options
	// Logger receives the executor's log. If it is nil, nothing is logged.
	Logger *slog.Logger
	// TracerProvider records the executor's spans. If it is nil, OpenTelemetry's global provider
	// does.
	TracerProvider trace.TracerProvider
	// MeterProvider receives the executor's metrics. If it is nil, there are none.
	MeterProvider metric.MeterProvider
}

// Executor compacts the stores that are added to it, when a planner sends it work. It is safe for
// concurrent use.
type Executor struct {
	svc    *service.Service
	name   string
	ttl    time.Duration
	stores *registry
	hosted func(messages.TableID, Bucket) store.Store

	// recall is the function given to RecallMembers. It is set to nil once it has been called.
	recall func(members []Bucket)

	estimator     estimator
	measurements  measurements
	meterProvider metric.MeterProvider
	jobMetrics    *jobMetrics

	addWithin time.Duration
	runSince  time.Time

	started atomic.Bool
	// drainCtx is cancelled by Drain.
	drainCtx context.Context
	drain    context.CancelFunc
	stopped  chan struct{}
	failure  error // why it stopped, once stopped is closed
}

// New returns an executor without stores. The connection need not be up yet.
func New(nc *nats.Conn, cfg Config) (*Executor, error) {
	ttl, err := lease.TTL(cfg.Lease)
	if err := errors.Join(messages.ValidateExecutor(cfg.Name), err); err != nil {
		return nil, err
	}
	if cfg.AddWithin < 0 {
		return nil, store.Errorf(store.CodeInvalid, "AddWithin is %v; it cannot be negative", cfg.AddWithin)
	}
	svc, err := service.New(messages.Executor, nc, cfg.Streams, cfg.Logger, cfg.TracerProvider)
	if err != nil {
		return nil, err
	}
	svc.Log = svc.Log.With("executor", cfg.Name)
	e := &Executor{
		svc:     svc,
		name:    cfg.Name,
		ttl:     ttl,
		stores:  newRegistry(),
		hosted:  cfg.Hosted,
		stopped: make(chan struct{}),
	}
	e.meterProvider = cfg.MeterProvider
	e.measurements.has = e.has
	e.measurements.all = map[storeID]messages.Measurement{}
	if e.jobMetrics, err = newJobMetrics(cfg.MeterProvider, cfg.Name); err != nil {
		return nil, err
	}
	e.addWithin = cmp.Or(cfg.AddWithin, 30*time.Second)
	e.drainCtx, e.drain = context.WithCancel(context.Background())
	return e, nil
}

// Add makes a store part of future operations, before or during Run. The caller
// keeps it open until Remove or Run has returned.
func (e *Executor) Add(bucket Bucket, s store.Store, opts ...Option) error {
	if s == nil {
		return store.Errorf(store.CodeInvalid, "bucket %s has no store", bucket)
	}
	reg := &registration{bucket: bucket, store: s}
	errs := []error{bucket.Validate()}
	for _, opt := range opts {
		errs = append(errs, opt(reg))
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	return e.stores.add(reg)
}

// Remove takes a store out of future operations, cancels any job on it, and
// waits until that has really ended. Once it returns nil, the store can be
// closed. If ctx ends first, the store is still in use: call Remove again.
//
// At shutdown, end Run instead. The stores then stay in the cluster's plans,
// and the other members of their replica groups wait for their return.
func (e *Executor) Remove(ctx context.Context, bucket Bucket) error {
	return e.stores.remove(ctx, bucket)
}

// Run serves until ctx ends or Drain has taken effect, and then returns nil. When ctx ends, Run
// cancels the running job and waits for the store's Compact to return. It keeps trying through NATS
// outages, and returns an error only if trying again cannot help. Run can be called only once.
func (e *Executor) Run(ctx context.Context) error {
	if e.started.Swap(true) {
		return store.Errorf(store.CodeInvalid, "the executor has already run; make a new one")
	}
	e.runSince = time.Now()
	defer close(e.stopped)
	defer e.stores.closeAndWait()
	if e.meterProvider != nil {
		gauges, err := e.measurements.observe(e.meterProvider.Meter(meterName), e.name)
		e.failure = err
		if err != nil {
			return err
		}
		defer gauges.Unregister() //nolint:errcheck // it cannot fail
	}
	acceptCtx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(e.drainCtx, cancel)()
	e.failure = e.svc.Run(acceptCtx, func(clusterState *state.State) error { return e.serve(ctx, acceptCtx, clusterState) })
	return e.failure
}

// Drain makes the executor take no more work, so that Run returns when the
// running job has finished. It does not wait.
func (e *Executor) Drain() { e.drain() }

// WaitReady blocks until the cluster has the executor's present list of stores, so that a new
// operation includes them. It returns an error if ctx ends or Run returns first.
func (e *Executor) WaitReady(ctx context.Context) error {
	select {
	case <-e.stores.published():
		return nil
	case <-e.stopped:
		if e.failure != nil {
			return e.failure
		}
		return store.Errorf(store.CodeClosed, "the executor has stopped")
	case <-ctx.Done():
		return ctx.Err()
	}
}
