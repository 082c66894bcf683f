package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tamp/tamp/internal/base/text"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

// The exit statuses.
const (
	exitDone      = 0
	exitFailed    = 1
	exitUsage     = 2
	exitBusy      = 3
	exitCancelled = 130
)

// usageError is a command line that cannot be right, whatever the stores hold.
type usageError struct{ error }

func (e usageError) Unwrap() []error { return []error{store.CodeInvalid, e.error} }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// problems are several failures, shown one to a line. The first gives the code.
type problems []error

func (p problems) Unwrap() error { return store.CodeOf(p[0]) }

func (p problems) Error() string {
	return strings.ReplaceAll(errors.Join(p...).Error(), "\n", "; ")
}

func exitStatus(err error) int {
	if err == nil {
		return exitDone
	}
	if _, ok := errors.AsType[usageError](err); ok {
		return exitUsage
	}
	switch refusal := messages.ErrorOf(err); {
	case refusal.Code == store.CodeBusy && refusal.Operation != "":
		return exitBusy
	case refusal.Code == store.CodeCancelled:
		return exitCancelled
	}
	return exitFailed
}

// finish reports err, and gives the exit status.
func (a *app) finish(cmd *cobra.Command, err error) int {
	if lost := a.stdout.failure(); err == nil && lost != nil {
		err = fmt.Errorf("write the result: %w", lost)
	}
	if err == nil {
		return exitDone
	}
	if a.json && !a.answered {
		printJSON(a, messages.ErrorReply{Error: a.errorOf(err)})
	}
	status := exitStatus(err)
	all, several := errors.AsType[problems](err)
	if !several {
		all = problems{err}
	}
	for _, problem := range all {
		message := a.advise(problem.Error(), store.RemedyOf(problem))
		if !a.started { // cobra spreads its suggestions over several lines
			message = strings.Join(strings.Fields(message), " ")
		}
		fmt.Fprintln(a.stderr, a.stderr.paint(red, "tamp:"), text.Printable(message))
	}
	if status == exitUsage {
		fmt.Fprintf(a.stderr, "See `%s --help`.\n", cmd.CommandPath())
	}
	return status
}

// verdict is nil for an operation that succeeded, and else how it ended.
func verdict(op messages.Operation) error {
	done := doneOf(op)
	switch {
	case op.State == messages.Succeeded:
		return nil
	case op.State == messages.Cancelled:
		return store.Errorf(store.CodeCancelled, "cancelled with %s", done)
	case op.StopReason == messages.StopDeadline:
		return store.Errorf(store.CodeDeadline, "out of time with %s; raise --timeout and run again", done)
	}
	return errors.New("failed with " + done)
}

func doneOf(op messages.Operation) string {
	return fmt.Sprintf("%d of %s done", op.Buckets.Succeeded, count(op.Buckets.Total, "store"))
}

func needSubcommand(cmd *cobra.Command, args []string) error {
	var names []string
	for _, sub := range cmd.Commands() {
		names = append(names, sub.Name())
	}
	if len(args) > 0 {
		return fmt.Errorf("unknown command %q; use %s", args[0], either(names))
	}
	return fmt.Errorf("`%s` needs one of %s", cmd.CommandPath(), either(names))
}

// needOne accepts exactly one argument, and otherwise names it.
func needOne(what string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) != 1 {
			return fmt.Errorf("`%s` needs %s, and got %s", cmd.CommandPath(), what, count(len(args), "argument"))
		}
		return nil
	}
}
