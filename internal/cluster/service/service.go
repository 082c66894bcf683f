// Package service is what the planner, the tracker and the executor have in
// common: applying the streams, and starting over after a failure.
package service

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/trace"

	"github.com/tamp/tamp/internal/base/wait"
	"github.com/tamp/tamp/internal/cluster/state"
	"github.com/tamp/tamp/internal/jetstream/lease"
	"github.com/tamp/tamp/internal/jetstream/provision"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
	"github.com/tamp/tamp/streams"
)

// PollInterval is how often a service reads the operation record and the leases
// again, in case a notification was lost.
const PollInterval = time.Second

// setUpTimeout bounds applying and opening the streams.
const setUpTimeout = 15 * time.Second

// Service is one running service's connection, log and tracer.
type Service struct {
	// ID distinguishes the service from others of its role.
	ID     string
	Log    *slog.Logger
	Tracer trace.Tracer

	role    messages.Role
	js      jetstream.JetStream
	streams streams.Options
}

// New returns a service, and does no I/O. If log is nil, nothing is logged. If tracing is nil,
// OpenTelemetry's global provider is used.
func New(role messages.Role, nc *nats.Conn, opts streams.Options, log *slog.Logger, tracing trace.TracerProvider) (*Service, error) {
	if nc == nil {
		return nil, store.Errorf(store.CodeInvalid, "the %s needs a NATS connection", role)
	}
	if err := opts.Validate(); err != nil {
		return nil, err
	}
	js, err := jetstream.New(nc)
	if err != nil {
		return nil, err
	}
	if log == nil {
		log = slog.New(slog.DiscardHandler)
	}
	if tracing == nil {
		tracing = otel.GetTracerProvider()
	}
	return &Service{
		ID:     strings.ToLower(rand.Text()[:10]),
		Log:    log.With("service", role),
		Tracer: tracing.Tracer("github.com/tamp/tamp/services/" + string(role)),
		role:   role, js: js, streams: opts,
	}, nil
}

// Run applies the streams and calls session, and does both again whenever session returns, until
// ctx ends. It returns an error only if trying again cannot help.
func (s *Service) Run(ctx context.Context, session func(*state.State) error) error {
	failures := Failures{Log: s.Log}
	started := time.Now()
	for ctx.Err() == nil {
		if s.js.Conn().IsClosed() {
			return store.Errorf(store.CodeUnavailable, "the NATS connection is closed; connect with nats.MaxReconnects(-1) to ride out outages")
		}
		clusterState, err := s.open(ctx)
		if errors.Is(err, store.CodeInvalid) || errors.Is(err, store.CodeUnsupported) {
			return err
		}
		if err == nil {
			err = session(clusterState)
		}
		// An account limit is fatal only at the start. One that is reached later may clear, as
		// tables are trimmed and records expire.
		atLimit := provision.AccountFull(err) || provision.TooManyConsumers(err)
		if atLimit && time.Since(started) < setUpTimeout {
			return provision.Explain(err)
		}
		failures.Note(ctx, "starting over", err)
		_ = wait.Sleep(ctx, PollInterval/4) // The loop checks ctx.
	}
	return nil
}

// open applies the streams and opens the cluster's state.
func (s *Service) open(ctx context.Context) (*state.State, error) {
	ctx, cancel := context.WithTimeout(ctx, setUpTimeout)
	defer cancel()
	if err := streams.Apply(ctx, s.js, s.streams); err != nil {
		return nil, err
	}
	clusterState, err := state.Open(ctx, s.js)
	if err == nil {
		clusterState.Cluster.Owner = s.ID // its sessions never overlap
	}
	return clusterState, err
}

// Present runs work under a lease that lists the service as up. It cancels work's context if NATS
// stays out of reach for about ttl.
func (s *Service) Present(ctx context.Context, clusterState *state.State, ttl time.Duration, work func(context.Context) error) error {
	held, err := lease.Acquire(ctx, clusterState.Cluster, state.ServiceLease(s.role, s.ID), ttl, func(lease.Holder) {})
	if err != nil {
		return err
	}
	defer held.Release()
	return work(held.Context())
}

// Failures logs errors that recur, without flooding the log.
type Failures struct {
	Log *slog.Logger

	mu     sync.Mutex
	last   string
	lastAt time.Time
}

// Note logs err with the message consequence. It logs nothing if err is nil, if ctx has ended, or
// if it logged the same error last, within a minute.
func (f *Failures) Note(ctx context.Context, consequence string, err error) {
	if err == nil || ctx.Err() != nil {
		return
	}
	err = provision.Explain(err)
	f.mu.Lock()
	defer f.mu.Unlock()
	if err.Error() != f.last || time.Since(f.lastAt) > time.Minute {
		f.last = err.Error()
		f.lastAt = time.Now()
		f.Log.WarnContext(ctx, consequence, "error", err)
	}
}

// Unsubscribe ends a subscription whose connection may be closed already.
func Unsubscribe(sub *nats.Subscription) { _ = sub.Unsubscribe() }

// EmbeddedServerName is the name of the NATS server inside the tamp binary.
const EmbeddedServerName = "tamp-embedded"

// DiskFailureSubject is where the embedded NATS server answers with a messages.Error while it
// cannot store anything. At other times its answer is empty.
const DiskFailureSubject = "tamp.server.disk-failure"
