package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/tamp/tamp/internal/app/natsserver"
	"github.com/tamp/tamp/internal/app/node"
	"github.com/tamp/tamp/internal/app/term"
	"github.com/tamp/tamp/internal/format/units"
	"github.com/tamp/tamp/internal/jetstream/lease"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/streams"
)

// serveOptions are the arguments of `tamp serve`.
type serveOptions struct {
	node.Services

	config  string
	listen  string
	access  natsserver.Access
	streams streams.Options
	lease   time.Duration
}

func newServeCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{Use: "serve", Short: "Run the services of a cluster"}
	cmd.AddCommand(
		newServiceCommand(a, "all", "Run every service around an embedded NATS server",
			node.Services{Embed: true, Plan: true, Track: true, Execute: true, ID: node.LocalName}),
		newServiceCommand(a, "planner", "Accept requests, plan operations and dispatch their work", node.Services{Plan: true}),
		newServiceCommand(a, "tracker", "Keep the record of each operation", node.Services{Track: true}),
		newServiceCommand(a, "executor", "Compact this machine's closed stores on request, and host tables", node.Services{Execute: true}),
	)
	return cmd
}

// newServiceCommand returns a subcommand of `tamp serve`, with the flags that its services
// need.
func newServiceCommand(a *app, name, short string, services node.Services) *cobra.Command {
	opts := serveOptions{Services: services}
	cmd := &cobra.Command{Use: name, Short: short, Args: cobra.NoArgs, ValidArgsFunction: cobra.NoFileCompletions}
	flags := cmd.Flags()
	flags.SortFlags = false
	nameFlag(flags, &opts.config, "config", "FILE", "YAML file whose keys are these flags; flags, then TAMP_<FLAG> variables, come before it")
	if opts.Embed {
		opts.listen = "127.0.0.1:4222"
		nameFlag(flags, &opts.listen, "listen", "ADDRESS", "address of the NATS server; port 0 picks one (default "+opts.listen+")")
		accessFlags(flags, &opts.access)
		nameFlag(flags, &opts.Data, "data", "DIR", "where the cluster's state is kept (default $XDG_STATE_HOME/tamp, or ~/.local/state/tamp)")
	} else {
		connectionFlags(a, cmd)
	}
	if opts.Execute {
		cmd.Example = "  tamp serve " + name + " --id node-1 --data /var/lib/tamp --store 'shop.orders=/srv/orders/shard-*'"
		opts.DrainTimeout = time.Minute
		nameFlag(flags, &opts.ID, "id", "NAME", "the executor's name: unique in the cluster, and the same after a restart")
		if !opts.Embed {
			nameFlag(flags, &opts.Data, "data", "DIR", "where hosted tables are cached and stopped services are noted (default $XDG_STATE_HOME/tamp, or ~/.local/state/tamp)")
		}
		parsedFlag(flags, &opts.Stores, "store", "D.T[.P]=GLOB", func(text string) ([]node.StoreGlob, error) {
			glob, err := node.ParseStoreGlob(text)
			return append(opts.Stores, glob), err
		}, "each match is a bucket of that database, table and partition; may be repeated")
		parsedFlag(flags, &opts.DrainTimeout, "drain-timeout", "TIME", units.ParseDuration, "how long a running job may go on after SIGTERM (default 1m)")
		hostingFlags(flags, &opts.Hosting)
	}
	if opts.Plan || opts.Execute {
		parsedFlag(flags, &opts.lease, "lease", "TIME", parseLease, "how long a dead service holds up its successor; less may not outlast a NATS election (default 15s)")
	}
	if opts.Plan {
		layoutFlags(cmd, &opts.Planner.Layout)
		parsedFlag(flags, &opts.Planner.AbsentAfter, "absent-after", "TIME", units.ParsePositiveDuration, "fail the buckets of an executor that is down this long (default 5m)")
		parsedFlag(flags, &opts.Planner.SurveyEvery, "survey-every", "TIME", parseSurveyEvery, "measure every store this often, for the metrics and the console (default never)")
		parsedFlag(flags, &opts.Planner.Retention, "retention", "TIME", units.ParsePositiveDuration, "keep finished operations this long (default 7d)")
	}
	httpFlags(flags, &opts.HTTP)
	flags.IntVar(&opts.streams.Replicas, "replicas", 0, "copies of the cluster's state, never lowered (default 3 on a NATS cluster, else 1)")
	cmd.PreRunE = func(*cobra.Command, []string) error { return configure(a, cmd, &opts) }
	cmd.RunE = a.service(func(ctx context.Context, _ []string) error {
		if err := opts.validate(); err != nil {
			return usageError{err}
		}
		return serve(ctx, a, opts)
	})
	return cmd
}

// parseLease reads a time that is valid as the length of a lease.
func parseLease(text string) (time.Duration, error) {
	ttl, err := units.ParsePositiveDuration(text)
	if err != nil {
		return 0, err
	}
	return lease.TTL(ttl)
}

// parseSurveyEvery reads the time between surveys. Like a policy's times, it must be at least
// a second, because with less the planner would never be idle.
func parseSurveyEvery(text string) (time.Duration, error) {
	every, err := units.ParseDuration(text)
	if err == nil && every < time.Second {
		return 0, errors.New("the time must be a second or more, like 6h")
	}
	return every, err
}

// validate makes the checks that need all settings, from every source.
func (o serveOptions) validate() error {
	if o.Execute && o.ID == "" {
		return errors.New("an executor needs --id NAME, a name that no other executor has")
	}
	if err := checkAccess(o.access); err != nil {
		return err
	}
	return o.HTTP.Validate()
}

// validateValues makes the checks that concern one flag each.
func (o serveOptions) validateValues() error {
	if o.ID != "" {
		if err := messages.ValidateExecutor(o.ID); err != nil {
			return err
		}
	}
	return errors.Join(o.Planner.Layout.Validate(), o.streams.Validate())
}

// defaultDataDir returns the directory for tamp's own files when --data is not given.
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

// announce prints where the embedded NATS server listens, and where it keeps its state.
func announce(a *app, url, data string) {
	if a.out.JSON {
		term.PrintJSON(a.out, struct {
			URL  string `json:"url"`
			Data string `json:"data"`
		}{url, data})
		return
	}
	a.out.Stdout.Say("listening on %s with state in %s", url, data)
}

// serve runs the chosen services until a signal or a failure stops them.
func serve(ctx context.Context, a *app, opts serveOptions) (err error) {
	surviveBrokenPipe()
	node.LimitMemory(opts.Services)
	if opts.Data == "" && opts.NeedsData() {
		if opts.Data, err = defaultDataDir(); err != nil {
			return err
		}
	}
	// This comes before anything that needs NATS, which may be down.
	node.RecoverServices(ctx, opts.Stores, opts.Data, a.log)
	dialer := a.dialer()
	dial := dialer.Dial
	onReady := func() {}
	var diskFailure func() error
	if opts.Embed {
		server, err := natsserver.Start(natsserver.Config{Listen: opts.listen, Access: opts.access, Dir: filepath.Join(opts.Data, "nats"), Logger: a.log})
		if err != nil {
			return err
		}
		defer server.Close()
		dial = server.Connect
		diskFailure = server.DiskFailure
		onReady = func() { announce(a, server.URL(), opts.Data) }
	}

	runCtx, cancel := a.withForceCancel(ctx)
	defer cancel()
	config := a.nodeConfig(dial, opts.streams)
	config.Lease = opts.lease
	config.DiskFailure = diskFailure
	n := node.New(runCtx, config)
	defer n.Stop()
	dialer.OnPermissionError = n.Fail
	return n.Serve(ctx, opts.Services, onReady)
}
