// Package executor is the service that owns stores and compacts them, one
// bucket at a time. Embed one in the process that has the stores open:
//
//	exec, err := executor.New(nc, executor.Config{Name: "node-1"})
//	err = exec.Add(executor.Bucket{Database: "shop", Table: "orders", Name: "0"}, shard)
//	go exec.Run(ctx)
//
// Neither New, Add nor Remove talks to NATS, so an outage never blocks the owner.
//
// Importing any tamp package raises DataDog/zstd, which breaks zstd in a cgo build
// of Pebble v1. The cure is in docs/pebble.md, under "zstd with Pebble v1 and cgo".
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

// Config configures an executor. Only Name is needed.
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

	// Hosted gives the buckets of hosted tables. `tamp serve` sets it; leave it nil.
	Hosted func(messages.TableID, Bucket) store.Store

	// Streams say how the cluster's state is stored, which any service may be first to create.
	Streams streams.Options
	// Logger is silent if nil.
	Logger *slog.Logger
	// TracerProvider is OpenTelemetry's global provider if nil.
	TracerProvider trace.TracerProvider
	// MeterProvider takes the metrics. There are none if it is nil.
	MeterProvider metric.MeterProvider
}

// Executor is safe for concurrent use.
type Executor struct {
	svc    *service.Service
	name   string
	ttl    time.Duration
	stores *registry
	hosted func(messages.TableID, Bucket) store.Store

	// recall is nil once it has been called.
	recall func(members []Bucket)

	surveyor surveyor
	figures  figures
	metering metric.MeterProvider
	counts   *counts

	addWithin time.Duration
	runSince  time.Time

	started  atomic.Bool
	draining context.Context
	drain    context.CancelFunc
	stopped  chan struct{}
	failure  error // why it stopped, once stopped is closed
}

// New makes an executor without stores. The connection need not be up yet.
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
	e := &Executor{svc: svc, name: cfg.Name, ttl: ttl, stores: newRegistry(), hosted: cfg.Hosted, stopped: make(chan struct{})}
	e.metering, e.figures.has, e.figures.all = cfg.MeterProvider, e.has, map[subject]messages.Measurement{}
	if e.counts, err = newCounts(cfg.MeterProvider, cfg.Name); err != nil {
		return nil, err
	}
	e.addWithin = cmp.Or(cfg.AddWithin, 30*time.Second)
	e.draining, e.drain = context.WithCancel(context.Background())
	return e, nil
}

// Add makes a store part of future operations, before or during Run. The caller
// keeps it open until Remove or Run has returned.
func (e *Executor) Add(bucket Bucket, s store.Store, opts ...Option) error {
	if s == nil {
		return store.Errorf(store.CodeInvalid, "bucket %s has no store", bucket)
	}
	h := &holding{bucket: bucket, store: s}
	errs := []error{bucket.Validate()}
	for _, opt := range opts {
		errs = append(errs, opt(h))
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	return e.stores.add(h)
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

// Run serves until ctx ends or Drain has taken effect, and then returns nil.
// The end of ctx cancels the running job; Run waits for the engine to stop.
// It rides out NATS outages, and returns an error only if trying again cannot
// help. An executor runs once.
func (e *Executor) Run(ctx context.Context) error {
	if e.started.Swap(true) {
		return store.Errorf(store.CodeInvalid, "the executor has already run; make a new one")
	}
	e.runSince = time.Now()
	defer close(e.stopped)
	defer e.stores.quiesce()
	if e.metering != nil {
		gauges, err := e.figures.observe(e.metering.Meter(meterName), e.name)
		if e.failure = err; err != nil {
			return err
		}
		defer gauges.Unregister() //nolint:errcheck // it cannot fail
	}
	taking, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(e.draining, cancel)()
	e.failure = e.svc.Run(taking, func(clusterState *state.State) error { return e.serve(ctx, taking, clusterState) })
	return e.failure
}

// Drain makes the executor take no more work, so that Run returns when the
// running job has finished. It does not wait.
func (e *Executor) Drain() { e.drain() }

// WaitReady waits until operations will see the stores as they are now.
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
