package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tamp/tamp/internal/app/connect"
	"github.com/tamp/tamp/internal/app/term"
	"github.com/tamp/tamp/internal/base/text"
	"github.com/tamp/tamp/internal/external"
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

func exitStatus(err error) int {
	if err == nil {
		return exitDone
	}
	if isUsageError(err) {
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
	if lost := a.out.Stdout.Err(); err == nil && lost != nil {
		err = fmt.Errorf("write the result: %w", lost)
	}
	if err == nil {
		return exitDone
	}
	if a.out.JSON && !a.out.Answered() {
		term.PrintJSON(a.out, messages.ErrorReply{Error: a.out.ErrorOf(err)})
	}
	status := exitStatus(err)
	all, several := errors.AsType[term.Problems](err)
	if !several {
		all = term.Problems{err}
	}
	for _, problem := range all {
		message := a.out.Advise(messageOf(problem), store.RemedyOf(problem))
		if !a.started { // cobra spreads its suggestions over several lines
			message = strings.Join(strings.Fields(message), " ")
		}
		fmt.Fprintln(a.out.Stderr, a.out.Stderr.Paint(term.Red, "tamp:"), text.Printable(message))
	}
	if status == exitUsage {
		fmt.Fprintf(a.out.Stderr, "See `%s --help`.\n", cmd.CommandPath())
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
	return fmt.Sprintf("%d of %s done", op.Buckets.Succeeded, term.Count(op.Buckets.Total, "store"))
}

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

// needOne accepts exactly one argument, and otherwise names it.
func needOne(what string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) != 1 {
			return fmt.Errorf("`%s` needs %s, and got %s", cmd.CommandPath(), what, term.Count(len(args), "argument"))
		}
		return nil
	}
}

// isUsageError reports whether err is about the command line itself.
func isUsageError(err error) bool {
	_, ofCommand := errors.AsType[usageError](err)
	_, ofLogin := errors.AsType[connect.UsageError](err)
	return ofCommand || ofLogin
}

// nothingFoundError reports a search that found no store to work on. Its message includes
// the first skipped path, because a JSON error has no list of them.
type nothingFoundError struct {
	paths   []string
	skipped []external.Skip
}

func (e nothingFoundError) Error() string {
	if len(e.skipped) == 0 {
		return e.summary() + "; check the path"
	}
	return fmt.Sprintf("%s; skipped %s: %s", e.summary(), e.skipped[0].Path, e.skipped[0].Reason)
}

func (e nothingFoundError) Unwrap() error { return store.CodeNotFound }

// summary is the message without any reason.
func (e nothingFoundError) summary() string {
	return "found no Pebble or bbolt store to work on in " + text.Clip(strings.Join(e.paths, ", "), 300)
}

// messageOf returns the message of err for standard error, which already lists the skipped paths.
func messageOf(err error) string {
	if nothing, ok := errors.AsType[nothingFoundError](err); ok && len(nothing.skipped) > 0 {
		return nothing.summary() + "; see what was skipped above"
	}
	return err.Error()
}
