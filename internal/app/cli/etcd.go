package cli

import (
	"context"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/tamp/tamp/internal/app/node"
	"github.com/tamp/tamp/internal/app/term"
	"github.com/tamp/tamp/internal/external"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
	"github.com/tamp/tamp/services/executor"
)

// generalFlagNames are the flags that keep their meaning beside --etcd. Any other is refused,
// so that a flag which is added later is never ignored.
var generalFlagNames = []string{
	"user", "password", "mode", "verify", "min-garbage", "timeout", "dry-run", "metrics-file", "json", "log-level", "log-format",
}

// etcdctlNames gives, for a flag of the connection to NATS, the flag that does the same for etcd.
var etcdctlNames = map[string]string{"tlsca": "--cacert", "tlscert": "--cert", "tlskey": "--key"}

// validateEtcd rejects the arguments that have no meaning beside --etcd.
func validateEtcd(flags *pflag.FlagSet, paths []string) error {
	if len(paths) > 0 {
		return usagef("--etcd needs no access to the files, so it takes no PATH; separate several URLs by commas")
	}
	others := slices.DeleteFunc(flagNames(flags), func(name string) bool {
		return slices.Contains(etcdFlagNames, name) || slices.Contains(generalFlagNames, name)
	})
	name, given := firstGiven(flags, others...)
	if !given {
		return nil
	}
	if instead := etcdctlNames[strings.TrimPrefix(name, "--")]; instead != "" {
		return usagef("%s is for NATS; with --etcd, use %s", name, instead)
	}
	return usagef("%s has no meaning with --etcd; leave it out", name)
}

// compactEtcd compacts a running etcd cluster as the one store of a private cluster. The job
// goes on in internal/external/etcd/job.go.
func compactEtcd(ctx context.Context, a *app, opts *compactOptions, flags *pflag.FlagSet) error {
	if err := validateEtcd(flags, opts.search.Paths); err != nil {
		return err
	}
	if opts.request.Mode == store.Migrate {
		return usagef("--mode migrate has no meaning with --etcd, which chooses its own layout; leave it out")
	}
	// Only a login that was typed is etcd's. One from a TAMP_ variable is meant for NATS.
	if flags.Changed("user") {
		opts.etcd.config.User = a.login.User
	}
	if flags.Changed("password") {
		opts.etcd.config.Password = a.login.Password
	}
	opts.etcd.config.SettingName = flagName
	cluster, err := opts.etcd.cluster(flags)
	if err != nil {
		return usageError{err}
	}
	// The request leaves out what TAMP_ variables may have set for other kinds of store.
	given := opts.request
	opts.request = messages.CompactRequest{
		Scope: messages.Scope{Cluster: true}, Mode: given.Mode, Verify: given.Verify,
		MinGarbage: given.MinGarbage, Timeout: given.Timeout, DryRun: given.DryRun,
	}
	if _, err := opts.request.Normalize(); err != nil {
		return usageError{err}
	}

	surviveBrokenPipe()
	result, err := compactPrivately(ctx, a, *opts, func(exec *executor.Executor) error {
		// The wrapper hides Inspect, so that a dry run does not gather details for a console.
		return exec.Add(node.LocalBucket(cluster.Name()), struct{ store.Store }{cluster})
	})
	if err != nil {
		return err
	}
	result.Members = cluster.LatestMembers()
	opts.metrics.record(result)
	a.out.Report(result)
	return operationError(result.Operation)
}

// inspectEtcd describes a running etcd cluster and its members.
func inspectEtcd(ctx context.Context, a *app, opts *etcdOptions, flags *pflag.FlagSet, paths []string) error {
	if err := validateEtcd(flags, paths); err != nil {
		return err
	}
	opts.config.SettingName = flagName
	cluster, err := opts.cluster(flags)
	if err != nil {
		return usageError{err}
	}
	info, err := cluster.Inspect(ctx, false)
	if ctx.Err() != nil {
		return errInterrupted
	}
	result := inspection{Stores: []inspectedStore{}, Skipped: []external.Skip{}}
	if err == nil {
		result.Stores = append(result.Stores, inspectedStore{Path: cluster.Name(), Info: info})
	} else {
		result.Error = a.out.ErrorOf(err)
	}
	if a.out.JSON {
		term.PrintJSON(a.out, result)
	} else if err == nil {
		a.out.Stdout.DescribeCluster(cluster.Name(), info)
	}
	return err
}
