package cli

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/tamp/tamp/internal/app/natsserver"
	"github.com/tamp/tamp/services/executor"
)

func (a *app) serve(ctx context.Context, opts serveOptions) (err error) {
	outliveReaders()
	limitMemory(opts)
	stops := slices.ContainsFunc(opts.stores, func(g storeGlob) bool { return g.commands.Stop != "" })
	if opts.data == "" && (opts.embed || opts.execute && !opts.hosting.off || stops) {
		if opts.data, err = defaultDataDir(); err != nil {
			return err
		}
	}
	// Before anything that needs NATS, which may be down.
	recoverServices(ctx, opts.stores, opts.data, a.log)
	dial := a.connect
	announce := func() {}
	if opts.embed {
		server, err := natsserver.Start(natsserver.Config{Listen: opts.listen, Access: opts.access, Dir: filepath.Join(opts.data, "nats"), Logger: a.log})
		if err != nil {
			return err
		}
		defer server.Close()
		dial = server.Connect
		announce = func() { a.announce(server.URL(), opts.data) }
	}

	alive, done := a.untilInsisted(ctx)
	defer done()
	node := a.newNode(alive, dial, opts.streams)
	defer node.stop()
	a.unfit = node.end
	node.lease = opts.lease
	if err := node.serveHTTP(ctx, opts); err != nil {
		return err
	}
	if opts.plan {
		if err := node.startPlanner(opts.planner); err != nil {
			return err
		}
	}
	if opts.track {
		if err := node.startTracker(); err != nil {
			return err
		}
	}
	if opts.execute {
		return a.serveStores(ctx, node, opts, announce)
	}
	select {
	case <-ctx.Done():
	case <-node.ctx.Done():
	}
	return node.failure()
}

func (a *app) serveStores(ctx context.Context, n *node, opts serveOptions, announce func()) error {
	if !opts.hosting.off {
		if err := n.startHost(opts.id, opts.data, opts.hosting); err != nil {
			return err
		}
	}
	exec, err := n.newExecutor(opts.id)
	if err != nil {
		return err
	}
	stores := newStoreSet(opts.stores, opts.data, exec, a.log)
	stores.refresh(n.ctx)
	n.startExecutor(exec)
	n.running.Go(func() { stores.keepFresh(n.ctx) })
	n.running.Go(func() {
		if exec.WaitReady(n.ctx) == nil {
			a.log.Info("ready", "executor", opts.id)
			announce()
		}
	})
	select {
	case <-ctx.Done():
		a.drain(n.ctx, exec, opts.drainTimeout)
	case <-n.ctx.Done():
	}
	return n.failure()
}

// drain returns when running has ended, as it does once exec is idle, or at the timeout.
func (a *app) drain(running context.Context, exec *executor.Executor, timeout time.Duration) {
	a.log.Info("draining; signal again to cancel a running job", "timeout", timeout)
	exec.Drain()
	select {
	case <-running.Done():
	case <-time.After(timeout):
		a.log.Warn("the drain timed out; cancelling the running job")
	}
}

func defaultDataDir() (string, error) {
	if state := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(state) {
		return filepath.Join(state, "tamp"), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("no place for tamp's own files: %w; give --data DIR", err)
	}
	return filepath.Join(home, ".local", "state", "tamp"), nil
}

func (a *app) announce(url, data string) {
	if a.json {
		printJSON(a, struct {
			URL  string `json:"url"`
			Data string `json:"data"`
		}{url, data})
		return
	}
	a.stdout.say("listening on %s with state in %s", url, data)
}
