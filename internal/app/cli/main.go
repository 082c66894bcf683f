// Package cli is tamp's command line. Results go to standard output, progress
// and logs to standard error. It reaches the services only through pkg/client.
package cli

import (
	"cmp"
	"context"
	"io"
	"log/slog"
	"os"
	"slices"
	"sync"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"
	"go.opentelemetry.io/otel"

	"github.com/tamp/tamp/internal/app/connect"
	"github.com/tamp/tamp/internal/app/node"
	"github.com/tamp/tamp/internal/app/telemetry"
	"github.com/tamp/tamp/internal/app/term"
	"github.com/tamp/tamp/internal/external"
	"github.com/tamp/tamp/pkg/client"
	"github.com/tamp/tamp/streams"
)

// app is one run of the command line.
type app struct {
	out *term.Printer

	logLevel  string
	logFormat telemetry.Format
	login     connect.Login

	// started tells a command's own errors from cobra's, which are about usage.
	started  bool
	log      *slog.Logger
	tracing  telemetry.Tracing
	metering *telemetry.Metering
	// insisted ends at the second signal. A command's context ends at the first.
	insisted context.Context
}

// Main runs the command line and returns its exit status.
func Main(args []string) int {
	if len(args) == 2 && args[0] == external.ChildCommand {
		return external.RunChild(args[1])
	}
	a := newApp(os.Stdout, os.Stderr)
	root := newRootCommand(a)
	root.SetArgs(args)
	cmd, err := root.ExecuteC()
	if err != nil && !a.started {
		// Parsing may have stopped before it reached the flag.
		a.out.JSON = a.out.JSON || slices.Contains(args, "--json")
		err = usagef("%w", err)
	}
	return a.finish(cmd, err)
}

func newRootCommand(a *app) *cobra.Command {
	root := &cobra.Command{
		Use:   "tamp",
		Short: "Give back disk space and read speed in Pebble and bbolt stores",
		Example: `  tamp demo                        see it work on stores made for the purpose
  tamp inspect -r /var/lib/node    see what could be freed
  tamp compact -r /var/lib/node    free it, while the node is stopped`,
		SilenceErrors: true,
		SilenceUsage:  true,
		Version:       buildVersion().Version,
	}
	root.PersistentPreRunE = readEnvironment
	root.SetOut(a.out.Stdout)
	root.SetErr(a.out.Stderr)
	flags := root.PersistentFlags()
	flags.BoolVar(&a.out.JSON, "json", false, "print the result as JSON")
	choiceFlag(root, flags, &a.logLevel, "log-level", "least level to log (default info for serve, else error)", "debug", "info", "warn", "error")
	choiceFlag(root, flags, &a.logFormat, "log-format", "format of logs (default text)", telemetry.Text, telemetry.JSON)
	root.AddCommand(
		newDemoCommand(a), newInspectCommand(a), newCompactCommand(a),
		newListCommand(a), newGetCommand(a), newWatchCommand(a), newCancelCommand(a), newPauseCommand(a), newResumeCommand(a),
		newStatusCommand(a), newForgetCommand(a), newPolicyCommand(a), newTableCommand(a), newServeCommand(a), newVersionCommand(a),
	)
	root.InitDefaultCompletionCmd()
	for _, cmd := range root.Commands() {
		if cmd.HasSubCommands() {
			cmd.Args, cmd.RunE = cobra.ArbitraryArgs, needSubcommand
		}
	}
	return root
}

type action func(ctx context.Context, args []string) error

// oneShot runs a command that ends by itself: quietly, and as the root of a trace.
func (a *app) oneShot(run action) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		return a.run("error", args, func(ctx context.Context, args []string) error {
			ctx, span := a.tracing.Provider("cli").Tracer("tamp").Start(telemetry.Inherit(ctx), cmd.CommandPath())
			defer span.End()
			return run(ctx, args)
		})
	}
}

// service runs a command that lasts until it is told to stop.
func (a *app) service(run action) func(*cobra.Command, []string) error {
	return func(_ *cobra.Command, args []string) error { return a.run("info", args, run) }
}

func (a *app) run(defaultLevel string, args []string, run action) error {
	a.started = true
	var level slog.Level
	if err := level.UnmarshalText([]byte(cmp.Or(a.logLevel, defaultLevel))); err != nil {
		return err
	}
	a.log = telemetry.NewLogger(a.out.Stderr, level, a.logFormat)

	ctx, insisted, stop := watchSignals(a.out.Stderr.EraseLine)
	defer stop()
	a.insisted = insisted

	// Trouble with telemetry is told, and never stops the work.
	tell := func(err error) {
		if err != nil {
			a.log.Error("telemetry is incomplete", "error", err)
		}
	}
	otel.SetErrorHandler(otel.ErrorHandlerFunc(tell))
	process := telemetry.NewProcess(buildVersion().Version)
	var err error
	a.tracing, err = telemetry.NewTracing(ctx, process)
	tell(err)
	a.metering, err = telemetry.NewMetering(process)
	tell(err)
	defer func() {
		var flushing sync.WaitGroup
		flushing.Go(func() { tell(a.tracing.Close()) })
		tell(a.metering.Close())
		flushing.Wait()
	}()
	return run(ctx, args)
}

// withClient runs a command that talks to a cluster.
func (a *app) withClient(run func(ctx context.Context, c *client.Client) error) action {
	return func(ctx context.Context, _ []string) error {
		nc, err := a.dialer().Dial("cli")
		if err != nil {
			return err
		}
		defer nc.Close()
		c, err := client.New(nc)
		if err != nil {
			return err
		}
		return run(ctx, c)
	}
}

// newApp returns an app whose flags are not parsed yet.
func newApp(stdout, stderr io.Writer) *app {
	a := &app{}
	a.out = term.NewPrinter(stdout, stderr, a.login.Arguments)
	return a
}

// dialer returns a dialer for the cluster that the connection flags name.
func (a *app) dialer() *connect.Dialer { return &connect.Dialer{Login: a.login, Log: a.log} }

// nodeConfig returns the configuration of services that log, trace and measure as this run does.
func (a *app) nodeConfig(dial func(name string) (*nats.Conn, error), opts streams.Options) node.Config {
	return node.Config{Log: a.log, Tracing: a.tracing, Metering: a.metering, Dial: dial, Streams: opts}
}
