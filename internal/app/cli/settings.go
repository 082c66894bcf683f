package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/tamp/tamp/internal/app/config"
)

// commandLineOnly are the flags that say what a command other than serve works on, or runs.
// A forgotten variable must not change that.
var commandLineOnly = slices.Concat(scopeFlagNames, layoutFlagNames, hookFlagNames, etcdFlagNames,
	[]string{"retry", "executor", "recursive", "exclude", "output", "consumer", "from", "to", "prefix"})

// readEnvironment fills in the flags that the command line left out, for the commands
// that connect. It does not mark them as changed: TAMP_SERVER is no reason to refuse a PATH.
func readEnvironment(cmd *cobra.Command, _ []string) error {
	if cmd.Flags().Lookup("server") == nil || cmd.Flags().Lookup("config") != nil {
		return nil
	}
	return eachVariable(cmd.Flags(), func(flag *pflag.Flag, content string) error {
		// TAMP_LIMIT is for `list`. On a scan, it would silently leave rows out of an export.
		if slices.Contains(commandLineOnly, flag.Name) || flag.Name == "limit" && cmd.Name() == "scan" {
			return nil
		}
		return config.FromVariable(flag, content)
	})
}

// settledByContext returns the flags that no lower source may set once --context is given. A
// server from a lower source would be sent that context's secrets.
func settledByContext(flags *pflag.FlagSet) []string {
	if !flags.Changed("context") {
		return nil
	}
	return []string{"server", "user", "password", "token", "creds", "nkey"}
}

// eachVariable calls visit for each flag that is not set yet and whose TAMP_ variable is. It
// stops at the first error.
func eachVariable(flags *pflag.FlagSet, visit func(flag *pflag.Flag, content string) error) (err error) {
	settled := append(settledByContext(flags), "help")
	flags.VisitAll(func(flag *pflag.Flag) {
		if content := os.Getenv(config.Variable(flag.Name)); err == nil && content != "" && !flag.Changed && !slices.Contains(settled, flag.Name) {
			err = visit(flag, content)
		}
	})
	return err
}

// configure fills in a service's flags from the environment, and then from its file.
func configure(a *app, cmd *cobra.Command, opts *serveOptions) error {
	flags := cmd.Flags()
	err := eachVariable(flags, func(flag *pflag.Flag, content string) error {
		flag.Changed = true
		return config.FromVariable(flag, content)
	})
	if err := cmp.Or(err, opts.validateValues()); err != nil || opts.config == "" {
		return err
	}
	file, err := config.Read(opts.config)
	if _, unreadable := errors.AsType[*fs.PathError](err); unreadable {
		a.started = true // a bad path is a failure, not wrong usage
		return fmt.Errorf("read the configuration: %w", err)
	} else if err != nil {
		return err
	}
	settings, err := file.Settings(serveKeys(cmd.Parent()))
	if err != nil {
		return err
	}
	settled := settledByContext(flags)
	for _, setting := range settings {
		flag := flags.Lookup(setting.Key)
		if flag == nil || flag.Changed || hasOwnVariable(flag) || slices.Contains(settled, flag.Name) {
			continue
		}
		flag.Changed = true
		if err := opts.apply(cmd.Context(), setting, flag); err != nil {
			return err
		}
		if err := opts.validateValues(); err != nil {
			return setting.Errorf("%s: %w", setting.Key, err)
		}
	}
	return nil
}

var ownVariable = regexp.MustCompile(`default \$((?:NATS|TAMP)_\w+)`)

// hasOwnVariable reports whether a variable that the flag's help names, such as NATS_URL,
// is set. Like any variable, it takes precedence over the file.
func hasOwnVariable(flag *pflag.Flag) bool {
	match := ownVariable.FindStringSubmatch(flag.Usage)
	return match != nil && os.Getenv(match[1]) != ""
}

// serveKeys returns the valid keys of a configuration file. They are the flags of every role,
// so that one file can serve them all.
func serveKeys(serve *cobra.Command) []string {
	var keys []string
	add := func(flag *pflag.Flag) {
		if flag.Name != "help" && flag.Name != "config" {
			keys = append(keys, flag.Name)
		}
	}
	for _, role := range serve.Commands() {
		role.LocalFlags().VisitAll(add)
		role.InheritedFlags().VisitAll(add)
	}
	return keys
}

// apply gives a flag its setting from the configuration file. Stores and the snapshot
// directory need their own handling, because their paths are relative to the file.
func (o *serveOptions) apply(ctx context.Context, setting config.Setting, flag *pflag.Flag) error {
	switch setting.Key {
	case "store":
		for _, item := range setting.Items() {
			glob, err := storeOf(ctx, item)
			if err != nil {
				return err
			}
			o.Stores = append(o.Stores, glob)
		}
		return nil
	case "snapshots":
		where, err := setting.Text(setting.Key)
		if err != nil {
			return err
		}
		if !strings.EqualFold(where, "nats") && !strings.Contains(where, "://") {
			where = setting.Path(where)
		}
		return setting.Set(flag, where)
	}
	return setting.Apply(flag)
}
