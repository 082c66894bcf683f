package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/tamp/tamp/internal/app/term"
)

// needSubcommand is the action of a command that only groups others. It fails with their
// names.
func needSubcommand(cmd *cobra.Command, args []string) error {
	var names []string
	for _, sub := range cmd.Commands() {
		names = append(names, sub.Name())
	}
	if len(args) > 0 {
		return fmt.Errorf("unknown command %q; use %s", args[0], term.Either(names))
	}
	return fmt.Errorf("`%s` needs one of %s", cmd.CommandPath(), term.Either(names))
}

// needOne accepts exactly one argument. Otherwise its error describes that argument with what.
func needOne(what string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) != 1 {
			return fmt.Errorf("`%s` needs %s, and got %s", cmd.CommandPath(), what, term.Count(len(args), "argument"))
		}
		return nil
	}
}
