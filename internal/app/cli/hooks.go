package cli

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/spf13/pflag"

	"github.com/tamp/tamp/internal/app/term"
	"github.com/tamp/tamp/internal/external"
	"github.com/tamp/tamp/internal/external/hooks"
	"github.com/tamp/tamp/internal/format/units"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

var hookFlagNames = []string{"stop", "start", "run", "ready", "max-downtime", "ready-timeout", "staged", "budget"}

// hookFlags defines the flags that stop and start the service which owns the stores.
func hookFlags(flags *pflag.FlagSet, c *hooks.Commands) {
	commandFlag(flags, &c.Stop, "stop", "shell command that stops the service which has the stores open")
	commandFlag(flags, &c.Start, "start", "shell command that starts it again, whatever has happened")
	commandFlag(flags, &c.Run, "run", "shell command that has the running service compact itself, in place of --stop and --start")
	commandFlag(flags, &c.Ready, "ready", "shell command that passes once the service is back")
	parsedFlag(flags, &c.MaxDowntime, "max-downtime", "TIME", units.ParsePositiveDuration, "cancel in time to have the service back within this long (default no limit)")
	parsedFlag(flags, &c.ReadyTimeout, "ready-timeout", "TIME", units.ParsePositiveDuration, "fail if the service is not back this long after --start or --run (default 5m)")
	flags.BoolVar(&c.Staged, "staged", false, "prepare the work while the service runs, and stop it only to apply that (Pebble)")
	budgetFlag(flags, &c.Budget)
}

// commandFlag defines a flag that takes a shell command.
func commandFlag(flags *pflag.FlagSet, into *string, name, usage string) {
	parsedFlag(flags, into, name, "CMD", func(command string) (string, error) {
		if strings.TrimSpace(command) == "" {
			return "", errors.New("it is empty; give a command")
		}
		if strings.Contains(command, "\u00a0") {
			return "", errors.New("it has a no-break space, as text from a web page may; type its spaces again")
		}
		return command, nil
	}, usage)
}

// validateHooks rejects hooks without a path, a stop or start command without the other, and
// what a run command rules out.
func validateHooks(c hooks.Commands, flags *pflag.FlagSet, local bool) error {
	name, hasHooks := firstGiven(flags, hookFlagNames...)
	switch {
	case hasHooks && !local:
		return errors.New(name + " needs a PATH: no command travels to a cluster; put it in the executor's --config file")
	case flags.Changed("budget") && !c.Staged:
		return errors.New("--budget limits staged work; add --staged")
	case c.Staged && c.Run == "" && c.Stop == "":
		return errors.New("--staged needs --stop and --start; or use `tamp stage` now and `tamp apply` at the next restart")
	case c.Staged && (flags.Changed("in-place") || flags.Changed("output")):
		return errors.New("--staged replaces tables within the store; leave out --in-place and --output")
	case c.Run != "":
		if other, ok := firstGiven(flags, "stop", "start", "staged", "max-downtime", "verify", "rate", "in-place", "output"); ok {
			return errors.New("--run has the service compact itself while it runs, so " + other + " cannot apply; leave out one of the two")
		}
	case hasHooks && (c.Stop == "" || c.Start == ""):
		return errors.New("give both --stop and --start, so that the service comes back")
	}
	return nil
}

// serviceOf describes the service that owns the stores at paths. It fails if there is no state
// directory in which to record a stop.
func serviceOf(a *app, commands hooks.Commands, stores map[string]*external.Store, paths []string) (hooks.Service, error) {
	service := hooks.Service{Commands: commands, Stores: map[string]hooks.Target{}, Log: a.log, Tell: func(step string) { a.out.Stderr.Say("%s", step) }}
	service.Show = func(output string) { a.out.Stderr.Say("its last output: %s", output) }
	for _, path := range paths {
		service.Stores[external.Resolve(path)] = stores[path]
	}
	var err error
	if service.StateDir, err = defaultDataDir(); err != nil {
		err = errors.New("there is no home directory in which to record the stop; set XDG_STATE_HOME to a directory")
	}
	return service, err
}

// warnOfStoppedService warns if an earlier run left the stores' service stopped. It is for a
// run that has no start command or, like a dry run, must not use it.
func warnOfStoppedService(a *app, stores map[string]*external.Store, paths []string) {
	if service, err := serviceOf(a, hooks.Commands{}, stores, paths); err == nil && service.LeftStopped() {
		a.out.Stderr.Say("warning: another run stopped the service of these stores and has not seen it come back; a run with --stop and --start starts it")
	}
}

// compactStopped compacts the stores while their service is stopped. It first makes every
// check that needs no lock, and then stops the service once for all the stores.
func compactStopped(ctx context.Context, a *app, opts compactOptions, found external.Findings, stores map[string]*external.Store, base string) (term.Report, error) {
	service, err := serviceOf(a, opts.hooks, stores, found.Stores)
	if err != nil {
		return term.Report{}, err
	}
	if err := service.Recover(ctx); err != nil {
		return term.Report{}, err
	}
	req := store.Request{Mode: opts.request.Mode, Layout: opts.layout, MinGarbage: opts.request.MinGarbage}
	passed, err := checkStores(ctx, a, opts, &found, func(path string) error { return hooks.CheckRunning(ctx, stores[path], req) })
	if err != nil {
		return term.Report{}, err
	}

	var result term.Report
	compact := func(ctx context.Context) (err error) {
		if result, err = compactFound(ctx, a, opts, external.Findings{Stores: found.Stores}, stores, base); err != nil {
			result = term.Report{}
			return err
		}
		result.Skipped = append(result.Skipped, found.Skipped...)
		if result.State == messages.Cancelled {
			return store.CodeCancelled
		}
		return nil
	}
	if !allBelowMinimum(ctx, stores, passed, req) {
		var downtime time.Duration
		downtime, err = service.WhileStopped(ctx, compact)
		result.SetDowntime(downtime)
		opts.metrics.downtime = downtime // also of a run that ends without a report
	} else {
		a.out.Stderr.Say("no store needs the service stopped")
		err = compact(ctx)
	}

	switch cancelled := store.CodeOf(err) == store.CodeCancelled; {
	case result.ID == "" && errors.Is(err, context.Canceled):
		return term.Report{}, errInterrupted
	case result.ID == "":
		return term.Report{}, err
	case err != nil && !cancelled:
		result.State = messages.Failed
		result.StopReason = messages.StopFailure
		result.Errors = append(result.Errors, messages.BucketError{Code: store.CodeOf(err), Message: err.Error(), Remedy: store.RemedyOf(err)})
	}
	return result, nil
}

// allBelowMinimum reports whether each store at paths has too little garbage for req. If so, it
// settles the results of those that are in use, whose own jobs would fail on the lock.
func allBelowMinimum(ctx context.Context, stores map[string]*external.Store, paths []string, req store.Request) bool {
	inUse := map[string]store.Result{}
	for _, path := range paths {
		estimate, below := hooks.BelowMinimum(ctx, stores[path], req)
		if !below {
			return false
		}
		if estimate.InUse {
			inUse[path] = hooks.LeftAlone(estimate, req)
		}
	}
	for path, result := range inUse {
		stores[path].Instead = func(context.Context, store.Request) (store.Result, error) { return result, nil }
	}
	return true
}

// shareOneJob makes the stores' jobs share one call of the run command, or one stop for their
// staged work. The first job does all of it.
func shareOneJob(a *app, commands hooks.Commands, stores map[string]*external.Store, paths []string) error {
	service, err := serviceOf(a, commands, stores, paths)
	compact := service.RunCompaction
	if commands.Staged {
		compact = service.StagedCompaction
		if err != nil { // Only a stop needs the state directory.
			return err
		}
	}
	var once sync.Once
	var results map[string]store.Result
	for _, path := range paths {
		stores[path].Instead = func(ctx context.Context, req store.Request) (store.Result, error) {
			once.Do(func() { results, err = compact(ctx, req) })
			return results[external.Resolve(path)], err
		}
	}
	return nil
}
