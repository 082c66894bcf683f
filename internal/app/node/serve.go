package node

import (
	"context"
	"slices"
	"time"

	"github.com/tamp/tamp/services/executor"
	"github.com/tamp/tamp/services/planner"
)

// Services says which services a node runs, and how.
type Services struct {
	// Embed is set if the process also runs the NATS server.
	Embed bool
	// Plan, Track and Execute select the planner, the tracker and the executor.
	Plan, Track, Execute bool

	// Data is the directory for hosted tables and for the markers of stopped services.
	Data    string
	Planner planner.Config
	// ID is the executor's name.
	ID     string
	Stores []StoreGlob
	// DrainTimeout is how long a running job may go on once the node is asked to stop.
	DrainTimeout time.Duration
	Hosting      Hosting
	HTTP         HTTPOptions
}

// NeedsData reports whether the services keep any files in Data.
func (s Services) NeedsData() bool {
	stopsAService := slices.ContainsFunc(s.Stores, func(g StoreGlob) bool { return g.Commands.Stop != "" })
	return s.Embed || s.Execute && !s.Hosting.Off || stopsAService
}

// Serve starts the services, and returns when one fails or ctx ends. In the second case
// it first drains the executor. onReady is called once the executor takes work.
func (n *Node) Serve(ctx context.Context, opts Services, onReady func()) error {
	if err := n.serveHTTP(ctx, opts); err != nil {
		return err
	}
	if opts.Plan {
		if err := n.startPlanner(opts.Planner); err != nil {
			return err
		}
	}
	if opts.Track {
		if err := n.startTracker(); err != nil {
			return err
		}
	}
	if opts.Execute {
		return n.serveStores(ctx, opts, onReady)
	}
	select {
	case <-ctx.Done():
	case <-n.ctx.Done():
	}
	return n.failure()
}

// serveStores runs the executor with its table host, and keeps its stores up to date until ctx
// ends or the node stops.
func (n *Node) serveStores(ctx context.Context, opts Services, onReady func()) error {
	if !opts.Hosting.Off {
		if err := n.StartTableHost(opts.ID, opts.Data, opts.Hosting); err != nil {
			return err
		}
	}
	exec, err := n.newExecutor(opts.ID)
	if err != nil {
		return err
	}
	stores := newStoreSet(opts.Stores, opts.Data, exec, n.log)
	stores.refresh(n.ctx)
	n.startExecutor(exec)
	n.running.Go(func() { stores.refreshUntilDone(n.ctx) })
	n.running.Go(func() {
		if exec.WaitReady(n.ctx) == nil {
			n.log.Info("ready", "executor", opts.ID)
			onReady()
		}
	})
	select {
	case <-ctx.Done():
		n.drain(n.ctx, exec, opts.DrainTimeout)
	case <-n.ctx.Done():
	}
	return n.failure()
}

// drain tells exec to take no more work, and waits until runCtx ends or the timeout passes.
// runCtx ends once exec is idle, because the node stops when a service returns.
func (n *Node) drain(runCtx context.Context, exec *executor.Executor, timeout time.Duration) {
	n.log.Info("draining; signal again to cancel a running job", "timeout", timeout)
	exec.Drain()
	select {
	case <-runCtx.Done():
	case <-time.After(timeout):
		n.log.Warn("the drain timed out; cancelling the running job")
	}
}
