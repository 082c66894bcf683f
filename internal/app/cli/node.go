package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/tamp/tamp/internal/tablehost"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/services/executor"
	"github.com/tamp/tamp/services/planner"
	"github.com/tamp/tamp/services/tracker"
	"github.com/tamp/tamp/streams"
)

// node is the services of this process. When one of them returns, all stop.
type node struct {
	// ctx ends when the services are stopping.
	ctx     context.Context
	end     context.CancelCauseFunc
	app     *app
	log     *slog.Logger
	dial    func(name string) (*nats.Conn, error)
	streams streams.Options
	// lease is the default if zero, and tables is nil unless they are hosted.
	lease   time.Duration
	tables  *tablehost.Host
	conns   []*nats.Conn
	running sync.WaitGroup

	readiness readiness
}

func (a *app) newNode(ctx context.Context, dial func(string) (*nats.Conn, error), opts streams.Options) *node {
	ctx, end := context.WithCancelCause(ctx)
	return &node{ctx: ctx, end: end, app: a, log: a.log, dial: dial, streams: opts}
}

func (n *node) connect(name string) (*nats.Conn, error) {
	nc, err := n.dial(name)
	if err == nil {
		n.conns = append(n.conns, nc)
	}
	return nc, err
}

func (n *node) start(role messages.Role, run func(context.Context) error) {
	n.running.Go(func() {
		if err := run(n.ctx); err != nil {
			n.end(fmt.Errorf("%s: %w", role, err))
		}
		n.end(nil)
	})
}

func (n *node) startPlanner(config planner.Config) error {
	const name = string(messages.Planner)
	nc, err := n.connect(name)
	if err != nil {
		return err
	}
	config.Lease, config.Streams, config.Logger, config.TracerProvider = n.lease, n.streams, n.log, n.app.tracing.Provider(name)
	config.MeterProvider = n.app.metering.Provider(n.ctx, name)
	n.readiness.add(messages.Planner, nc, "")
	n.start(messages.Planner, func(ctx context.Context) error { return planner.Run(ctx, nc, config) })
	return nil
}

func (n *node) startTracker() error {
	const name = string(messages.Tracker)
	nc, err := n.connect(name)
	if err != nil {
		return err
	}
	config := tracker.Config{Streams: n.streams, Logger: n.log, TracerProvider: n.app.tracing.Provider(name)}
	n.readiness.add(messages.Tracker, nc, "")
	n.start(messages.Tracker, func(ctx context.Context) error { return tracker.Run(ctx, nc, config) })
	return nil
}

func (n *node) newExecutor(id string) (*executor.Executor, error) {
	const name = string(messages.Executor)
	nc, err := n.connect(name)
	if err != nil {
		return nil, err
	}
	config := executor.Config{Name: id, Lease: n.lease, Streams: n.streams, Logger: n.log, TracerProvider: n.app.tracing.Provider(name)}
	config.MeterProvider = n.app.metering.Provider(n.ctx, name)
	n.readiness.add(messages.Executor, nc, id)
	if n.tables != nil {
		config.Hosted = n.tables.Store
	}
	return executor.New(nc, config)
}

func (n *node) startExecutor(exec *executor.Executor) { n.start(messages.Executor, exec.Run) }

// explain prefers a service's failure to err, which is then only its echo.
func (n *node) explain(err error) error {
	if cause := n.failure(); err != nil && cause != nil {
		return cause
	}
	return err
}

// stop waits until the services and their jobs have ended.
func (n *node) stop() {
	n.end(nil)
	n.running.Wait()
	for _, nc := range n.conns {
		nc.Close()
	}
}

// failure is why the services stopped, unless they were asked to.
func (n *node) failure() error {
	if cause := context.Cause(n.ctx); !errors.Is(cause, context.Canceled) {
		return cause
	}
	return nil
}
