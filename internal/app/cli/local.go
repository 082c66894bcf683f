package cli

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"

	"golang.org/x/sync/errgroup"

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

var errInterrupted = store.Errorf(store.CodeCancelled, "cancelled before any store was touched")

// compactPaths checks every store, then compacts them through a private
// cluster. It names them without the prefix base.
func compactPaths(ctx context.Context, a *app, opts compactOptions, base string) (term.Report, error) {
	outliveReaders()
	found, err := external.Find(ctx, opts.search)
	if err != nil {
		return term.Report{}, err
	}
	stores := make(map[string]*external.Store, len(found.Stores))
	for _, path := range found.Stores {
		stores[path] = external.At(path)
	}
	if opts.hooks.Stop != "" && !opts.request.DryRun {
		return compactStopped(ctx, a, opts, found, stores, base)
	}
	warnOfStoppedService(a, stores, found.Stores)
	return compactFound(ctx, a, opts, found, stores, base)
}

// compactFound returns when every store is closed again.
func compactFound(ctx context.Context, a *app, opts compactOptions, found external.Findings, stores map[string]*external.Store, base string) (term.Report, error) {
	check := (*external.Store).Check
	if len(stores) == 1 {
		check = (*external.Store).Prepare
	}
	// The cluster starts while the stores are checked, and gets none until all pass.
	var checked errgroup.Group
	checked.Go(func() error {
		_, err := checkStores(ctx, a, opts, &found, func(path string) error { return check(stores[path], ctx) })
		return err
	})
	defer func() {
		_ = checked.Wait() // for an early return
		for _, s := range stores {
			s.Release()
		}
	}()

	server, err := natsserver.Start(natsserver.Config{Logger: a.log})
	if err != nil {
		return term.Report{}, err
	}
	defer server.Close()
	// Only the second signal stops the services: they carry out the first.
	alive, done := a.untilInsisted(ctx)
	defer done()
	config := a.nodeConfig(server.Connect, streams.Options{Memory: true})
	if a.logLevel == "" {
		config.Log = node.WithoutJobFailures(a.log)
	}
	n := node.New(alive, config)
	defer n.Stop()
	c, err := n.StartLocal(opts.layout, func(exec *executor.Executor) error {
		if err := checked.Wait(); err != nil {
			return err
		}
		for _, path := range found.Stores {
			// As a plain Store, so that a dry run draws no picture for a console.
			if err := exec.Add(node.LocalBucket(strings.TrimPrefix(path, base)), struct{ store.Store }{stores[path]}); err != nil {
				return fmt.Errorf("%s: %w", path, err)
			}
		}
		return nil
	})
	if ctx.Err() != nil {
		return term.Report{}, errInterrupted
	}
	if err != nil {
		return term.Report{}, n.Explain(err)
	}

	opts.request.Scope = messages.Scope{Cluster: true}
	result, err := runLocal(ctx, n.Context(), a, c, opts.request)
	if a.insisted.Err() != nil && err != nil {
		return term.Report{}, store.Errorf(store.CodeCancelled, "cancelled; run again to finish")
	}
	result.Skipped = append(result.Skipped, found.Skipped...)
	return result, n.Explain(err)
}

// runLocal cancels the operation when interrupted ends, and waits for its end.
func runLocal(interrupted, ctx context.Context, a *app, c *client.Client, req messages.CompactRequest) (term.Report, error) {
	a.out.Local = true
	if req.DryRun {
		return dryRun(interrupted, a, c, req, localNames, messages.MaxBuckets)
	}
	op, err := c.Compact(ctx, req)
	if err != nil {
		return term.Report{}, err
	}
	id := op.ID
	defer context.AfterFunc(interrupted, func() {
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

// checkStores narrows found to the stores to compact, or gives every reason not to start.
// Of those, the sound ones have passed the check.
func checkStores(ctx context.Context, a *app, opts compactOptions, found *external.Findings, check func(path string) error) (sound []string, err error) {
	faults := make([]error, len(found.Stores))
	var checks errgroup.Group
	// A check of a locked store mostly waits.
	checks.SetLimit(max(runtime.GOMAXPROCS(0), 8))
	for i, path := range found.Stores {
		checks.Go(func() error {
			faults[i] = check(path)
			return nil
		})
	}
	_ = checks.Wait() // the errors are in faults
	if ctx.Err() != nil {
		return nil, errInterrupted
	}

	refusals := term.Problems(found.Problems)
	var usable []string
	for i, path := range found.Stores {
		switch fault := faults[i]; {
		case opts.search.Recursive && errors.Is(fault, store.CodeUnsupported):
			found.Skipped = append(found.Skipped, external.Skip{Path: path, Reason: fault.Error()})
		case fault == nil:
			usable, sound = append(usable, path), append(sound, path)
		case opts.request.KeepGoing, opts.request.DryRun: // a faulty one then fails in the record
			usable = append(usable, path)
		default:
			refusals = append(refusals, fmt.Errorf("%s: %w", path, fault))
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
	return sound, nil
}

func localNames(bucket, _ string) string {
	return strings.TrimPrefix(bucket, node.LocalBucket("").String())
}
