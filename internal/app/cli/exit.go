package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tamp/tamp/internal/app/advice"
	"github.com/tamp/tamp/internal/app/connect"
	"github.com/tamp/tamp/internal/app/term"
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

// exitStatus returns the status with which the process ends after err.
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

// finish prints err, if there is one, and returns the exit status. A result that could not be
// written is an error too.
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
	all, several := errors.AsType[advice.Problems](err)
	if !several {
		all = advice.Problems{err}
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

// operationError returns nil for an operation that succeeded, and otherwise an error that says
// how it ended.
func operationError(op messages.Operation) error {
	done := storesDone(op)
	switch {
	case op.State == messages.Succeeded:
		return nil
	case op.State == messages.Cancelled:
		return store.Errorf(store.CodeCancelled, "cancelled with %s", done)
	case op.StopReason == messages.StopDeadline:
		return store.Errorf(store.CodeDeadline, "out of time with %s; raise --timeout and run again", done)
	case leftStoresUntried(op):
		return errors.New("failed with " + done + "; add --keep-going to compact the others after one fails")
	}
	return errors.New("failed with " + done)
}

// leftStoresUntried reports whether one store's failure kept other stores from being compacted.
func leftStoresUntried(op messages.Operation) bool {
	if op.KeepGoing || op.DryRun {
		return false
	}
	failed := 0
	for _, failure := range op.Errors {
		if failure.Bucket != "" {
			failed++
		}
	}
	return failed > 0 && op.Buckets.Succeeded+failed < op.Buckets.Total
}

// storesDone says how many of the operation's stores succeeded, such as "2 of 3 stores done".
func storesDone(op messages.Operation) string {
	return fmt.Sprintf("%d of %s done", op.Buckets.Succeeded, term.Count(op.Buckets.Total, "store"))
}

// isUsageError reports whether err is about the command line itself.
func isUsageError(err error) bool {
	_, ofCommand := errors.AsType[usageError](err)
	_, ofLogin := errors.AsType[connect.UsageError](err)
	return ofCommand || ofLogin
}
