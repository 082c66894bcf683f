// Package cli is tamp's command line. Results go to standard output, progress
// and logs to standard error. It reaches the services only through pkg/client.
//
// Each command, with its flags, is in a file named cmd_<name>.go. The packages beside
// this one do the rest: connect opens connections to NATS, node runs the services in
// this process, term prints, and config reads flags from variables and files.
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

// app holds what the commands share in one run of the command line.
type app struct {
	out *term.Printer

	logLevel  string
	logFormat telemetry.Format
	login     connect.Login

	// started is set once a command's action runs. An earlier error is cobra's, and is about usage.
	started  bool
	log      *slog.Logger
	tracing  telemetry.Tracing
	metering *telemetry.Metering
	// forceCtx is cancelled by the second signal. The first cancels the command's own
	// context, which asks for a clean stop.
	forceCtx context.Context
}

// newApp returns an app whose flags are not parsed yet.
func newApp(stdout, stderr io.Writer) *app {
	a := &app{}
	a.out = term.NewPrinter(stdout, stderr, a.login.Arguments)
	return a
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

// newRootCommand returns `tamp` with all its subcommands.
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
		newDemoCommand(a), newInspectCommand(a), newCompactCommand(a), newStageCommand(a), newApplyCommand(a),
		newListCommand(a), newGetCommand(a), newWatchCommand(a), newCancelCommand(a), newPauseCommand(a), newResumeCommand(a),
		newStatusCommand(a), newForgetCommand(a), newPolicyCommand(a), newTableCommand(a), newServeCommand(a), newVersionCommand(a),
	)
	root.InitDefaultCompletionCmd()
	for _, cmd := range root.Commands() {
		if cmd.HasSubCommands() {
			cmd.Args = cobra.ArbitraryArgs
			cmd.RunE = needSubcommand
		}
	}
	return root
}

// action is the work of a command. Its context ends at the first signal.
type action func(ctx context.Context, args []string) error

// oneShot adapts the action of a command that ends by itself. It logs only errors by default,
// and is the root of a trace.
func (a *app) oneShot(run action) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		return a.run("error", args, func(ctx context.Context, args []string) error {
			ctx, span := a.tracing.Provider("cli").Tracer("tamp").Start(telemetry.Inherit(ctx), cmd.CommandPath())
			defer span.End()
			return run(ctx, args)
		})
	}
}

// service adapts the action of a command that runs until it is asked to stop.
func (a *app) service(run action) func(*cobra.Command, []string) error {
	return func(_ *cobra.Command, args []string) error { return a.run("info", args, run) }
}

// run sets up logging, signals and telemetry, runs the action, and flushes the telemetry.
func (a *app) run(defaultLevel string, args []string, run action) error {
	a.started = true
	var level slog.Level
	if err := level.UnmarshalText([]byte(cmp.Or(a.logLevel, defaultLevel))); err != nil {
		return err
	}
	a.log = telemetry.NewLogger(a.out.Stderr, level, a.logFormat)

	ctx, forceCtx, stop := watchSignals(a.out.Stderr.EraseLine)
	defer stop()
	a.forceCtx = forceCtx

	// Trouble with telemetry is logged, and never stops the work.
	logTelemetryError := func(err error) {
		if err != nil {
			a.log.Error("telemetry is incomplete", "error", err)
		}
	}
	otel.SetErrorHandler(otel.ErrorHandlerFunc(logTelemetryError))
	process := telemetry.NewProcess(buildVersion().Version)
	var err error
	a.tracing, err = telemetry.NewTracing(ctx, process)
	logTelemetryError(err)
	a.metering, err = telemetry.NewMetering(process)
	logTelemetryError(err)
	defer func() {
		var flushing sync.WaitGroup
		flushing.Go(func() { logTelemetryError(a.tracing.Close()) })
		logTelemetryError(a.metering.Close())
		flushing.Wait()
	}()
	return run(ctx, args)
}

// withClient returns an action that connects to the cluster and calls run with a client.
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

// dialer returns a dialer for the cluster that the connection flags name.
func (a *app) dialer() *connect.Dialer { return &connect.Dialer{Login: a.login, Log: a.log} }

// nodeConfig returns the configuration of services that log, trace and measure as this run does.
func (a *app) nodeConfig(dial func(name string) (*nats.Conn, error), opts streams.Options) node.Config {
	return node.Config{Log: a.log, Tracing: a.tracing, Metering: a.metering, Dial: dial, Streams: opts}
}
