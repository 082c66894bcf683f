package cli

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/tamp/tamp/internal/app/advice"
	"github.com/tamp/tamp/internal/app/natsserver"
	"github.com/tamp/tamp/internal/app/node"
	"github.com/tamp/tamp/internal/app/term"
	"github.com/tamp/tamp/internal/external"
	"github.com/tamp/tamp/pkg/client"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
	"github.com/tamp/tamp/services/executor"
	"github.com/tamp/tamp/streams"
)

// errInterrupted reports a signal that came before the operation began.
var errInterrupted = store.Errorf(store.CodeCancelled, "cancelled before any store was touched")

// compactPaths finds and checks every store, and then compacts them through a private cluster.
// The report names the stores without the prefix base.
func compactPaths(ctx context.Context, a *app, opts compactOptions, base string) (term.Report, error) {
	surviveBrokenPipe()
	found, err := external.Find(ctx, opts.search)
	if err != nil {
		return term.Report{}, err
	}
	stores := make(map[string]*external.Store, len(found.Stores))
	for _, path := range found.Stores {
		stores[path] = external.At(path)
		stores[path].InPlace = opts.inPlace
		stores[path].Output = opts.output
		stores[path].Hooks = opts.hooks
		// A budget in bytes covers all stores, and a dry run estimates each by itself.
		if budget := &stores[path].Hooks.Budget; budget.Bytes > 0 {
			budget.Bytes = max(budget.Bytes/int64(len(found.Stores)), 1)
		}
	}
	if opts.hooks.Stop == "" || opts.request.DryRun {
		warnOfStoppedService(a, stores, found.Stores)
	}
	switch {
	case opts.request.DryRun:
	case opts.hooks.Run != "" || opts.hooks.Staged:
		if err := shareOneJob(a, opts.hooks, stores, found.Stores); err != nil {
			return term.Report{}, err
		}
	case opts.hooks.Stop != "":
		return compactStopped(ctx, a, opts, found, stores, base)
	}
	return compactFound(ctx, a, opts, found, stores, base)
}

// compactFound checks the stores that were found and compacts them through a private cluster.
// Every store is closed again when it returns. A Pebble store's job goes on in a child
// process, in internal/external/child.go.
func compactFound(ctx context.Context, a *app, opts compactOptions, found external.Findings, stores map[string]*external.Store, base string) (term.Report, error) {
	check := (*external.Store).Check
	if len(stores) == 1 {
		check = (*external.Store).Prepare
	}
	// The cluster starts while the stores are checked, and gets none until all pass.
	var checks errgroup.Group
	checks.Go(func() error {
		_, err := checkStores(ctx, a, opts, &found, func(path string) error {
			err := check(stores[path], ctx)
			req := store.Request{Mode: opts.request.Mode, MinGarbage: opts.request.MinGarbage}
			if errors.Is(err, store.CodeLocked) && !opts.request.DryRun && allBelowMinimum(ctx, stores, []string{path}, req) {
				return nil
			}
			return err
		})
		return err
	})
	defer func() {
		_ = checks.Wait() // After an early return, the checks may still run.
		for _, s := range stores {
			s.Release()
		}
	}()

	result, err := compactPrivately(ctx, a, opts, func(exec *executor.Executor) error {
		if err := checks.Wait(); err != nil {
			return err
		}
		for _, path := range found.Stores {
			// The wrapper hides Inspect, so that a dry run does not gather details for a console.
			if err := exec.Add(node.LocalBucket(strings.TrimPrefix(path, base)), struct{ store.Store }{stores[path]}); err != nil {
				return fmt.Errorf("%s: %w", path, err)
			}
		}
		return nil
	})
	if result.ID != "" { // Without an operation, the checks may still be changing found.
		result.Skipped = append(result.Skipped, found.Skipped...)
	}
	return result, err
}

// startPrivateServer starts a NATS server that stores nothing, and lasts until the process ends.
// Stopping it would free nothing of value, and NATS can panic if it is stopped just after its start.
func startPrivateServer(a *app) (*natsserver.Server, error) {
	return natsserver.Start(natsserver.Config{Logger: a.log})
}

// compactPrivately starts a private cluster, has addStores give its executor the stores, and
// compacts them all. Every job has returned when it does.
func compactPrivately(ctx context.Context, a *app, opts compactOptions, addStores func(*executor.Executor) error) (term.Report, error) {
	server, err := startPrivateServer(a)
	if err != nil {
		return term.Report{}, err
	}
	// Only the second signal stops the services, because they must cancel the operation at the first.
	runCtx, cancel := a.withForceCancel(ctx)
	defer cancel()
	config := a.nodeConfig(server.Connect, streams.Options{Memory: true})
	if a.logLevel == "" {
		config.Log = node.WithoutJobFailures(a.log)
	}
	n := node.New(runCtx, config)
	defer n.Stop()
	c, err := n.StartLocal(opts.layout, addStores)
	if ctx.Err() != nil {
		return term.Report{}, errInterrupted
	}
	if err != nil {
		return term.Report{}, n.Explain(err)
	}

	opts.request.Scope = messages.Scope{Cluster: true}
	result, err := runLocal(ctx, n.Context(), a, c, opts.request)
	if a.forceCtx.Err() != nil && err != nil {
		return term.Report{}, store.Errorf(store.CodeCancelled, "cancelled; run again to finish")
	}
	return result, n.Explain(err)
}

// runLocal runs an operation on a private cluster and returns its report. When interruptCtx
// ends, it cancels the operation and still waits for its end. The request goes on in
// services/planner/accept.go.
func runLocal(interruptCtx, ctx context.Context, a *app, c *client.Client, req messages.CompactRequest) (term.Report, error) {
	a.out.Local = true
	if req.DryRun {
		return dryRun(interruptCtx, a, c, req, localNames, messages.MaxBuckets)
	}
	op, err := c.Compact(ctx, req)
	if err != nil {
		return term.Report{}, err
	}
	id := op.ID
	defer context.AfterFunc(interruptCtx, func() {
		a.out.Stderr.Say("stopping; no content is lost")
		if _, err := c.Cancel(ctx, id); err != nil && ctx.Err() == nil {
			a.log.ErrorContext(ctx, "could not cancel; interrupt again to stop", "error", err)
		}
	})()
	if op, err = a.out.Follow(ctx, c, op, localNames); err != nil {
		return term.Report{}, err
	}
	return term.Gather(ctx, c, op, localNames, messages.MaxBuckets)
}

// checkStores runs check on every store, and narrows found to the stores to compact. It
// returns those that passed, or an error with every reason not to start. With --keep-going or
// --dry-run, found also keeps the stores that failed.
func checkStores(ctx context.Context, a *app, opts compactOptions, found *external.Findings, check func(path string) error) (passed []string, err error) {
	failures := make([]error, len(found.Stores))
	var checks errgroup.Group
	// A check of a locked store mostly waits.
	checks.SetLimit(max(runtime.GOMAXPROCS(0), 8))
	for i, path := range found.Stores {
		checks.Go(func() error {
			failures[i] = check(path)
			return nil
		})
	}
	_ = checks.Wait() // The errors are in failures.
	if ctx.Err() != nil {
		return nil, errInterrupted
	}

	refusals := advice.Problems(found.Problems)
	var usable []string
	for i, path := range found.Stores {
		switch failure := failures[i]; {
		case opts.search.Recursive && errors.Is(failure, store.CodeUnsupported):
			found.Skipped = append(found.Skipped, external.Skip{Path: path, Reason: a.out.Advise(failure.Error(), store.RemedyOf(failure))})
		case failure == nil:
			usable = append(usable, path)
			passed = append(passed, path)
		case opts.request.KeepGoing, opts.request.DryRun: // The store then fails in the operation.
			usable = append(usable, path)
		default:
			refusals = append(refusals, fmt.Errorf("%s: %w", path, failure))
		}
	}
	found.Stores = usable
	a.out.Skipped(*found)
	switch {
	case len(refusals) > 0 && len(usable) > 0 && len(found.Problems) == 0:
		return nil, append(refusals, errors.New("no store was touched; add --keep-going to compact the others"))
	case len(refusals) > 0 && len(usable) > 0:
		return nil, append(refusals, errors.New("no store was touched"))
	case len(refusals) > 0:
		return nil, refusals
	case len(usable) == 0:
		return nil, nothingFoundError{paths: opts.search.Paths, skipped: found.Skipped}
	}
	return passed, nil
}

// localNames shows a bucket of a private cluster as the path that the user gave.
func localNames(bucket, _ string) string {
	return strings.TrimPrefix(bucket, node.LocalBucket("").String())
}
