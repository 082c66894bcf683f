// Package cli is tamp's command line. Results go to standard output, progress
// and logs to standard error. It reaches the services only through pkg/client.
package cli

import (
	"cmp"
	"context"
	"log/slog"
	"os"
	"slices"
	"sync"

	"github.com/spf13/cobra"
	"go.opentelemetry.io/otel"

	"github.com/tamp/tamp/internal/app/telemetry"
	"github.com/tamp/tamp/internal/external"
)

// app is one run of the command line.
type app struct {
	stdout, stderr *screen

	json      bool
	logLevel  string
	logFormat telemetry.Format
	server    string
	login     login
	// unfit, set while services run, stops them if their NATS user lacks a permission.
	unfit func(error)

	// started tells a command's own errors from cobra's, which are about usage.
	started bool
	// local is set once an operation runs inside this process.
	local bool
	// answered is set once standard output has its one JSON document.
	answered bool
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
	a := &app{stdout: newScreen(os.Stdout), stderr: newScreen(os.Stderr)}
	root := a.rootCommand()
	root.SetArgs(args)
	cmd, err := root.ExecuteC()
	if err != nil && !a.started {
		// Parsing may have stopped before it reached the flag.
		a.json = a.json || slices.Contains(args, "--json")
		err = usagef("%w", err)
	}
	return a.finish(cmd, err)
}

func (a *app) rootCommand() *cobra.Command {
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
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	flags := root.PersistentFlags()
	flags.BoolVar(&a.json, "json", false, "print the result as JSON")
	choiceFlag(root, flags, &a.logLevel, "log-level", "least level to log (default info for serve, else error)", "debug", "info", "warn", "error")
	choiceFlag(root, flags, &a.logFormat, "log-format", "format of logs (default text)", telemetry.Text, telemetry.JSON)
	root.AddCommand(
		a.demoCommand(), a.inspectCommand(), a.compactCommand(),
		a.listCommand(), a.getCommand(), a.watchCommand(), a.cancelCommand(), a.pauseCommand(), a.resumeCommand(),
		a.statusCommand(), a.forgetCommand(), a.policyCommand(), a.tableCommand(), a.serveCommand(), a.versionCommand(),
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
	a.log = telemetry.NewLogger(a.stderr, level, a.logFormat)

	ctx, insisted, stop := watchSignals(a.stderr.eraseLine)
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
