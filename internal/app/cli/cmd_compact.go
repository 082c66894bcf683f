package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/tamp/tamp/internal/app/term"
	"github.com/tamp/tamp/internal/external"
	"github.com/tamp/tamp/internal/external/hooks"
	"github.com/tamp/tamp/internal/format/units"
	"github.com/tamp/tamp/pkg/client"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

// compactOptions are the arguments of `tamp compact`.
type compactOptions struct {
	request messages.CompactRequest
	search  external.Search
	layout  store.Layout
	hooks   hooks.Commands
	retry   string
	detach  bool
	inPlace bool
	output  string
	etcd    etcdOptions
	metrics *metricsFile
}

// newCompactCommand returns `tamp compact`. Paths are compacted in this process by
// compactPaths and etcd by compactEtcd, and a scope is sent to a cluster by compactScope.
func newCompactCommand(a *app) *cobra.Command {
	var opts compactOptions
	cmd := &cobra.Command{
		Use:   "compact {PATH... | --etcd URL | SCOPE | --retry ID}",
		Short: "Compact stores here, a running etcd, or a scope of a cluster",
		Long: `Compact the Pebble directories and bbolt files named, which nobody may have open.
Every path is checked before any is touched, and Ctrl-C stops cleanly.

With --etcd, defragment the members of a running etcd cluster, one at a time.

With a scope instead of paths, ask a running cluster to compact its stores.`,
		Example: `  tamp compact ./chaindata --verify
  tamp compact -r /var/lib/node --exclude snapshots --rate 50MB
  tamp compact ./chaindata --output /mnt/spare/chaindata
  tamp compact ./chaindata --mode migrate --compression zstd
  tamp compact ./chaindata --stop 'systemctl stop geth' --start 'systemctl start geth'
  tamp compact -r ~/.gaia/data --staged --stop 'systemctl stop gaiad' --start 'systemctl start gaiad'
  tamp compact ./chaindata --min-garbage 20% --run 'curl -fsS -X POST http://127.0.0.1:8080/compact'
  tamp compact --etcd https://10.0.0.1:2379 --cacert ca.pem --verify
  tamp compact --database shop --table orders --detach`,
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	searchFlags(flags, &opts.search)
	jobFlags(cmd, &opts.request)
	flags.BoolVar(&opts.request.DryRun, "dry-run", false, "change nothing; show what would be freed and written")
	flags.BoolVar(&opts.inPlace, "in-place", false, "shrink bbolt files within their own bytes, as happens by itself when a copy does not fit")
	nameFlag(flags, &opts.output, "output", "PATH", "write the compacted store at this new path, and change nothing in the source")
	layoutFlags(cmd, &opts.layout)
	hookFlags(flags, &opts.hooks)
	scopeFlags(flags, &opts.request.Scope)
	nameFlag(flags, &opts.retry, "retry", "ID", "scope: the stores that did not succeed in that operation")
	nameFlag(flags, &opts.request.Executor, "executor", "NAME", "only this executor's stores of the scope")
	flags.IntVar(&opts.request.Parallel, "parallel", 0, "most executors at work at once (default 128)")
	flags.BoolVar(&opts.detach, "detach", false, "print the operation and return without waiting")
	opts.metrics = metricsFileFlag(flags)
	etcdFlags := newEtcdFlags(&opts.etcd)
	etcdJobFlags(etcdFlags, &opts.etcd)
	addFlagsApart(cmd, "etcd Flags", etcdFlags)
	connectionFlags(a, cmd)

	cmd.RunE = a.oneShot(opts.metrics.wrap(&opts, func(ctx context.Context, paths []string) error {
		opts.search.Paths = paths
		if flags.Changed("etcd") {
			return compactEtcd(ctx, a, &opts, flags)
		}
		if err := refuseEtcdFlags(flags); err != nil {
			return err
		}
		if err := opts.validate(flags); err != nil {
			return usageError{err}
		}
		if len(paths) == 0 {
			return compactScope(ctx, a, opts, flags)
		}
		result, err := compactPaths(ctx, a, opts, "")
		if err != nil {
			return err
		}
		opts.metrics.record(result)
		a.out.Report(result)
		return operationError(result.Operation)
	}))
	return cmd
}

// jobFlags defines the flags that say how each store is compacted. A policy takes them too.
func jobFlags(cmd *cobra.Command, req *messages.CompactRequest) {
	flags := cmd.Flags()
	choiceFlag(cmd, flags, &req.Mode, "mode", "free space (default), arrange for reads, or change the layout", store.Reclaim, store.Optimize, store.Migrate)
	flags.BoolVar(&req.Verify, "verify", false, "compare a digest of all content before and after, and print it")
	parsedFlag(flags, &req.MinGarbage, "min-garbage", "PERCENT", units.ParseShare, "leave alone a store with less garbage than this, such as 30%")
	parsedFlag(flags, &req.Rate, "rate", "SIZE", units.ParseRate, "most bytes written a second by each executor, such as 50MB")
	parsedFlag(flags, (*time.Duration)(&req.Timeout), "timeout", "TIME", units.ParsePositiveDuration, "give up after this long (default 24h)")
	flags.BoolVar(&req.KeepGoing, "keep-going", false, "carry on with the other stores when one fails")
}

// validate rejects flags that contradict each other, or that do not suit the choice between
// paths and a scope.
func (o compactOptions) validate(flags *pflag.FlagSet) error {
	scopeFlag, scoped := firstGiven(flags, scopeFlagNames...)
	layoutFlag, hasLayout := firstGiven(flags, layoutFlagNames...)
	req := o.request
	if err := validateHooks(o.hooks, flags, len(o.search.Paths) > 0); err != nil {
		return err
	}
	if err := o.validateOutput(flags); err != nil {
		return err
	}
	if len(o.search.Paths) > 0 {
		if name, ok := firstGiven(flags, append([]string{"retry", "executor", "parallel", "detach", "server"}, scopeFlagNames...)...); ok {
			return errors.New(name + " is for a running cluster, and a PATH is compacted here; give one or the other")
		}
		if hasLayout && req.Mode != store.Migrate {
			return errors.New(layoutFlag + " changes the layout, which only a migration does; add --mode migrate")
		}
		if o.inPlace && req.Mode == store.Migrate {
			return errors.New("a migration writes a new file, so it cannot be made --in-place; leave out one of the two")
		}
		req.Scope = messages.Scope{Cluster: true}
		_, err := req.Normalize()
		return errors.Join(err, o.layout.Validate())
	}
	searchFlag, searching := firstGiven(flags, "recursive", "exclude")
	switch {
	case flags.Changed("parallel") && req.Parallel == 0:
		return fmt.Errorf("parallel 0 is out of range; use 1 to %d", messages.MaxParallel)
	case req.DryRun && o.detach:
		return errors.New("a dry run is no operation, so it cannot be detached from")
	case o.inPlace:
		return errors.New("--in-place needs a PATH; an executor shrinks a file in place by itself when its copy does not fit")
	case searching:
		return errors.New(searchFlag + " needs a PATH to search")
	case !scoped && o.retry == "":
		return errors.New("name what to compact: a PATH, --etcd URL, --database NAME, --cluster or --retry ID")
	case hasLayout:
		return errors.New("a request cannot choose a cluster's layout; give " + layoutFlag + " to `tamp serve planner`")
	case scoped && o.retry != "":
		return errors.New("--retry takes the scope of the earlier operation; leave out " + scopeFlag)
	case !scoped:
		req.Scope = messages.Scope{Cluster: true}
	}
	_, err := req.Normalize()
	return err
}

// validateOutput rejects what has no meaning beside --output.
func (o compactOptions) validateOutput(flags *pflag.FlagSet) error {
	other, conflicts := firstGiven(flags, "recursive", "in-place", "min-garbage", "metrics-file")
	switch {
	case o.output == "":
		return nil
	case len(o.search.Paths) != 1:
		return errors.New("--output takes one store; give exactly one PATH")
	case conflicts:
		return errors.New("--output writes one whole store elsewhere and frees nothing; leave out " + other)
	}
	return nil
}

// compactScope asks a running cluster to compact a scope, and follows the operation unless
// --detach was given. The request goes on in services/planner/accept.go.
func compactScope(ctx context.Context, a *app, opts compactOptions, flags *pflag.FlagSet) error {
	if opts.retry != "" {
		var err error
		if opts.request.Retry, err = messages.ParseOperationID(opts.retry); err != nil {
			return err
		}
	}
	return a.withClient(func(ctx context.Context, c *client.Client) error {
		// The first signal does not stop the wait for the id, which the user needs to cancel.
		requestCtx, cancel := a.withForceCancel(ctx)
		defer cancel()
		req := opts.request
		if _, overrides := firstGiven(flags, "rate", "min-garbage", "verify", "keep-going"); overrides && req.Retry != "" {
			old, err := c.Get(requestCtx, req.Retry)
			if err != nil {
				return err
			}
			req = retryOf(old.CompactRequest, req, flags)
		}
		if req.DryRun {
			result, err := dryRun(ctx, a, c, req, term.ClusterNames, maxResults)
			if err != nil {
				return err
			}
			opts.metrics.fetch(ctx, c, result.Operation)
			a.out.Report(result)
			return operationError(result.Operation)
		}
		op, err := c.Compact(requestCtx, req)
		if err != nil {
			return err
		}
		if opts.detach {
			a.out.Operation(op)
			a.out.Stderr.Say("Follow it with `%s`.", a.out.Hint("watch", op.ID))
			return nil
		}
		a.out.Stderr.Say("operation %s: %s of %s in %s", op.ID, op.Mode, term.Count(op.Buckets.Total, "store"), op.Scope)
		if op.LeftOut > 0 {
			a.out.Stderr.Say("left out %s", term.LeftOut(op))
		}
		defer opts.metrics.fetch(ctx, c, op)
		return watchToEnd(ctx, a, c, op)
	})(ctx, nil)
}

// retryOf returns the request that retries old with the given flags. It spells out every
// field, because the planner cannot tell a flag that was turned off from one that was not
// given.
func retryOf(old, req messages.CompactRequest, flags *pflag.FlagSet) messages.CompactRequest {
	old.Verify = old.Verify && !flags.Changed("verify")
	old.KeepGoing = old.KeepGoing && !flags.Changed("keep-going")
	if flags.Changed("rate") {
		old.Rate = 0
	}
	if flags.Changed("min-garbage") {
		old.MinGarbage = 0
	}
	req.NoInherit = true
	return req.Inherit(old)
}
