// Package node runs tamp's services in this process: the planner, the tracker, an executor
// with its stores and table host, and the HTTP endpoints. `tamp serve` uses it for a member
// of a cluster, and `tamp compact PATH` for a private cluster that ends with the command.
package node

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/tamp/tamp/internal/app/telemetry"
	"github.com/tamp/tamp/internal/tablehost"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/services/executor"
	"github.com/tamp/tamp/services/planner"
	"github.com/tamp/tamp/services/tracker"
	"github.com/tamp/tamp/streams"
)

// Config is what a node needs from the program that runs it.
type Config struct {
	Log *slog.Logger
	// Tracing and Metering give each service its OpenTelemetry providers.
	Tracing  telemetry.Tracing
	Metering *telemetry.Metering
	// Dial opens the named service's connection to NATS. The node closes it.
	Dial    func(name string) (*nats.Conn, error)
	Streams streams.Options
	// Lease is how long the services' leases last. Zero means the default.
	Lease time.Duration
	// DiskFailure, if set, returns why the NATS server of this process cannot store anything.
	DiskFailure func() error
}

// Node is the services of this process. When one of them returns, all stop.
type Node struct {
	// ctx ends when the services are stopping.
	ctx    context.Context
	cancel context.CancelCauseFunc
	log    *slog.Logger
	config Config
	// tables is nil unless the node hosts tables.
	tables  *tablehost.Host
	conns   []*nats.Conn
	running sync.WaitGroup

	readiness readiness
}

// New returns a node that runs no service yet. The services that it is given run until
// ctx ends or Stop is called.
func New(ctx context.Context, config Config) *Node {
	ctx, cancel := context.WithCancelCause(ctx)
	return &Node{ctx: ctx, cancel: cancel, log: config.Log, config: config, readiness: readiness{diskFailure: config.DiskFailure}}
}

// Context returns a context that ends when the services are stopping.
func (n *Node) Context() context.Context { return n.ctx }

// Fail stops the services, with err as the reason.
func (n *Node) Fail(err error) { n.cancel(err) }

// connect opens a connection for the named service, which Stop closes.
func (n *Node) connect(name string) (*nats.Conn, error) {
	nc, err := n.config.Dial(name)
	if err == nil {
		n.conns = append(n.conns, nc)
	}
	return nc, err
}

// start runs a service in a goroutine, and stops the node when the service returns.
func (n *Node) start(role messages.Role, run func(context.Context) error) {
	n.running.Go(func() {
		if err := run(n.ctx); err != nil {
			n.cancel(fmt.Errorf("%s: %w", role, err))
		}
		n.cancel(nil)
	})
}

// startPlanner starts the planner, after filling in the node's part of config.
func (n *Node) startPlanner(config planner.Config) error {
	const name = string(messages.Planner)
	nc, err := n.connect(name)
	if err != nil {
		return err
	}
	config.Lease = n.config.Lease
	config.Streams = n.config.Streams
	config.Logger = n.log
	config.TracerProvider = n.config.Tracing.Provider(name)
	config.MeterProvider = n.config.Metering.Provider(n.ctx, name)
	n.readiness.add(messages.Planner, nc, "")
	n.start(messages.Planner, func(ctx context.Context) error { return planner.Run(ctx, nc, config) })
	return nil
}

// startTracker starts the tracker.
func (n *Node) startTracker() error {
	const name = string(messages.Tracker)
	nc, err := n.connect(name)
	if err != nil {
		return err
	}
	config := tracker.Config{Streams: n.config.Streams, Logger: n.log, TracerProvider: n.config.Tracing.Provider(name)}
	n.readiness.add(messages.Tracker, nc, "")
	n.start(messages.Tracker, func(ctx context.Context) error { return tracker.Run(ctx, nc, config) })
	return nil
}

// newExecutor returns an executor that is not running yet, so that it can be given its stores
// first.
func (n *Node) newExecutor(id string) (*executor.Executor, error) {
	const name = string(messages.Executor)
	nc, err := n.connect(name)
	if err != nil {
		return nil, err
	}
	config := executor.Config{Name: id, Lease: n.config.Lease, Streams: n.config.Streams, Logger: n.log, TracerProvider: n.config.Tracing.Provider(name)}
	config.MeterProvider = n.config.Metering.Provider(n.ctx, name)
	n.readiness.add(messages.Executor, nc, id)
	if n.tables != nil {
		config.Hosted = n.tables.Store
	}
	return executor.New(nc, config)
}

func (n *Node) startExecutor(exec *executor.Executor) { n.start(messages.Executor, exec.Run) }

// Explain returns a service's failure in place of err, which is then only a consequence of it.
// If err is nil or no service has failed, it returns err.
func (n *Node) Explain(err error) error {
	if cause := n.failure(); err != nil && cause != nil {
		return cause
	}
	return err
}

// Stop stops the services, waits until they and their jobs have ended, and closes their
// connections.
func (n *Node) Stop() {
	n.cancel(nil)
	n.running.Wait()
	for _, nc := range n.conns {
		nc.Close()
	}
}

// failure returns why the services stopped, or nil if they still run or were asked to stop.
func (n *Node) failure() error {
	if cause := context.Cause(n.ctx); !errors.Is(cause, context.Canceled) {
		return cause
	}
	return nil
}
