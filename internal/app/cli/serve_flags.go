package cli

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/tamp/tamp/internal/app/natsserver"
	"github.com/tamp/tamp/internal/jetstream/lease"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/services/planner"
	"github.com/tamp/tamp/streams"
)

// serveOptions say which services to run, and how.
type serveOptions struct {
	embed, plan, track, execute bool

	config              string
	listen, data        string
	access              natsserver.Access
	streams             streams.Options
	planner             planner.Config
	id                  string
	stores              []storeGlob
	drainTimeout, lease time.Duration
	hosting             hosting
	http                httpOptions
}

func (a *app) serveCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "serve", Short: "Run the services of a cluster"}
	cmd.AddCommand(
		a.serviceCommand("all", "Run every service around an embedded NATS server",
			serveOptions{embed: true, plan: true, track: true, execute: true, id: localName}),
		a.serviceCommand("planner", "Accept requests, plan operations and dispatch their work", serveOptions{plan: true}),
		a.serviceCommand("tracker", "Keep the record of each operation", serveOptions{track: true}),
		a.serviceCommand("executor", "Compact this machine's closed stores on request, and host tables", serveOptions{execute: true}),
	)
	return cmd
}

func (a *app) serviceCommand(name, short string, opts serveOptions) *cobra.Command {
	cmd := &cobra.Command{Use: name, Short: short, Args: cobra.NoArgs, ValidArgsFunction: cobra.NoFileCompletions}
	flags := cmd.Flags()
	flags.SortFlags = false
	nameFlag(flags, &opts.config, "config", "FILE", "YAML file whose keys are these flags; flags, then TAMP_<FLAG> variables, come before it")
	if opts.embed {
		opts.listen = "127.0.0.1:4222"
		nameFlag(flags, &opts.listen, "listen", "ADDRESS", "address of the NATS server; port 0 picks one (default "+opts.listen+")")
		accessFlags(flags, &opts.access)
		nameFlag(flags, &opts.data, "data", "DIR", "where the cluster's state is kept (default $XDG_STATE_HOME/tamp, or ~/.local/state/tamp)")
	} else {
		a.serverFlag(cmd)
	}
	if opts.execute {
		cmd.Example = "  tamp serve " + name + " --id node-1 --data /var/lib/tamp --store 'shop.orders=/srv/orders/shard-*'"
		opts.drainTimeout = time.Minute
		nameFlag(flags, &opts.id, "id", "NAME", "the executor's name: unique in the cluster, and the same after a restart")
		if !opts.embed {
			nameFlag(flags, &opts.data, "data", "DIR", "where hosted tables are cached and stopped services are noted (default $XDG_STATE_HOME/tamp, or ~/.local/state/tamp)")
		}
		parsedFlag(flags, &opts.stores, "store", "D.T[.P]=GLOB", func(text string) ([]storeGlob, error) {
			glob, err := parseStoreGlob(text)
			return append(opts.stores, glob), err
		}, "each match is a bucket of that database, table and partition; may be repeated")
		parsedFlag(flags, &opts.drainTimeout, "drain-timeout", "TIME", parseDuration, "how long a running job may go on after SIGTERM (default 1m)")
		hostingFlags(flags, &opts.hosting)
	}
	if opts.plan || opts.execute {
		parsedFlag(flags, &opts.lease, "lease", "TIME", parseLease, "how long a dead service holds up its successor; less may not outlast a NATS election (default 15s)")
	}
	if opts.plan {
		layoutFlags(cmd, &opts.planner.Layout)
		parsedFlag(flags, &opts.planner.AbsentAfter, "absent-after", "TIME", parsePositiveDuration, "fail the buckets of an executor that is down this long (default 5m)")
		parsedFlag(flags, &opts.planner.SurveyEvery, "survey-every", "TIME", parseSurveyEvery, "measure every store this often, for the metrics and the console (default never)")
		parsedFlag(flags, &opts.planner.Retention, "retention", "TIME", parsePositiveDuration, "keep finished operations this long (default 7d)")
	}
	httpFlags(flags, &opts.http)
	flags.IntVar(&opts.streams.Replicas, "replicas", 0, "copies of the cluster's state, never lowered (default 3 on a NATS cluster, else 1)")
	cmd.PreRunE = func(*cobra.Command, []string) error { return a.configure(cmd, &opts) }
	cmd.RunE = a.service(func(ctx context.Context, _ []string) error {
		if err := opts.validate(); err != nil {
			return usageError{err}
		}
		return a.serve(ctx, opts)
	})
	return cmd
}

func parseLease(text string) (time.Duration, error) {
	ttl, err := parsePositiveDuration(text)
	if err != nil {
		return 0, err
	}
	return lease.TTL(ttl)
}

// parseSurveyEvery has the floor of a policy's times. Below it the planner never rests.
func parseSurveyEvery(text string) (time.Duration, error) {
	every, err := parseDuration(text)
	if err == nil && every < time.Second {
		return 0, errors.New("the time must be a second or more, like 6h")
	}
	return every, err
}

func (o serveOptions) validate() error {
	if o.execute && o.id == "" {
		return errors.New("an executor needs --id NAME, a name that no other executor has")
	}
	if err := checkAccess(o.access); err != nil {
		return err
	}
	return o.http.validate()
}

// validateValues makes the checks that concern one flag each.
func (o serveOptions) validateValues() error {
	if o.id != "" {
		if err := messages.ValidateExecutor(o.id); err != nil {
			return err
		}
	}
	return errors.Join(o.planner.Layout.Validate(), o.streams.Validate())
}
