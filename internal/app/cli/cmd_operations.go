package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/tamp/tamp/internal/app/term"
	"github.com/tamp/tamp/pkg/client"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

// maxResults is the most buckets listed at the end of a cluster's operation.
const maxResults = 1000

// newOperationCommand returns a command whose one argument is the id of an operation.
func newOperationCommand(a *app, name, short string, run func(context.Context, *client.Client, messages.OperationID) error) *cobra.Command {
	cmd := &cobra.Command{
		Use: name + " ID", Short: short,
		Args:              needOne("one operation id, as `tamp list` shows"),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: a.oneShot(func(ctx context.Context, args []string) error {
			id, err := messages.ParseOperationID(args[0])
			if err != nil {
				return err
			}
			return a.withClient(func(ctx context.Context, c *client.Client) error { return run(ctx, c, id) })(ctx, nil)
		}),
	}
	connectionFlags(a, cmd)
	return cmd
}

func newGetCommand(a *app) *cobra.Command {
	var buckets bool
	cmd := newOperationCommand(a, "get", "Show an operation", func(ctx context.Context, c *client.Client, id messages.OperationID) error {
		op, err := c.Get(ctx, id)
		if err != nil || !buckets {
			return a.out.OperationReply(op, err)
		}
		result, err := term.Gather(ctx, c, op, term.ClusterNames, messages.MaxBuckets)
		if err != nil {
			return err
		}
		if !a.out.JSON {
			a.out.Operation(op)
			a.out.Stdout.Say("")
		}
		a.out.Report(result)
		a.out.WarnIfNoTracker(op.NoTracker)
		return nil
	})
	cmd.Flags().BoolVar(&buckets, "buckets", false, "list every bucket and its result")
	return cmd
}

func newWatchCommand(a *app) *cobra.Command {
	return newOperationCommand(a, "watch", "Follow an operation to its end", func(ctx context.Context, c *client.Client, id messages.OperationID) error {
		op, err := c.Get(ctx, id)
		if err != nil {
			return err
		}
		return watchToEnd(ctx, a, c, op)
	})
}

// watchToEnd follows a cluster's operation and prints its report. A signal stops only the
// watching, and the operation goes on.
func watchToEnd(ctx context.Context, a *app, c *client.Client, op messages.Operation) error {
	a.out.WarnIfNoTracker(op.NoTracker)
	op, err := a.out.Follow(ctx, c, op, term.ClusterNames)
	if err != nil {
		if a.out.JSON {
			term.PrintJSON(a.out, a.out.AdvisedOperation(op))
		}
		if ctx.Err() != nil {
			return store.Errorf(store.CodeCancelled, "stopped watching, but the operation goes on; follow it with `%s`, or stop it with `%s`",
				a.out.Hint("watch", op.ID), a.out.Hint("cancel", op.ID))
		}
		return err
	}
	result, err := term.Gather(ctx, c, op, term.ClusterNames, maxResults)
	if err != nil {
		// The operation's own end still decides the exit status.
		a.out.Stderr.Say("could not list every result: %v", err)
	}
	a.out.Report(result)
	if op.State != messages.Succeeded {
		a.out.Stderr.Say("Run what is left with `%s`.", a.out.RetryHint(op))
	}
	if op.StopReason == messages.StopDeadline {
		return store.Errorf(store.CodeDeadline, "out of time with %s", storesDone(op))
	}
	return operationError(op)
}

func newCancelCommand(a *app) *cobra.Command {
	var detach bool
	cmd := newOperationCommand(a, "cancel", "Stop an operation, and wait until it has stopped", func(ctx context.Context, c *client.Client, id messages.OperationID) error {
		op, err := c.Cancel(ctx, id)
		if err != nil || detach || op.State.Terminal() {
			return a.out.OperationReply(op, err)
		}
		a.out.WarnIfNoTracker(op.NoTracker)
		a.out.Stderr.Say("waiting for running jobs to stop")
		ended, err := c.Wait(ctx, id)
		if err != nil && ctx.Err() != nil {
			a.out.Operation(op)
			return store.Errorf(store.CodeCancelled, "stopped waiting, but the cancel stands; follow it with `%s`", a.out.Hint("watch", id))
		}
		return a.out.OperationReply(ended, err)
	})
	cmd.Flags().BoolVar(&detach, "detach", false, "return without waiting")
	return cmd
}

func newPauseCommand(a *app) *cobra.Command {
	return newOperationCommand(a, "pause", "Let running buckets finish, and start no more", func(ctx context.Context, c *client.Client, id messages.OperationID) error {
		op, err := c.Pause(ctx, id)
		if err == nil && !op.NoTracker && (op.State == messages.Pending || op.State == messages.Running) {
			a.out.Stderr.Say("the pause is stored, but no tracker has taken it in yet")
		}
		return a.out.OperationReply(op, err)
	})
}

func newResumeCommand(a *app) *cobra.Command {
	return newOperationCommand(a, "resume", "Go on with a paused operation", func(ctx context.Context, c *client.Client, id messages.OperationID) error {
		return a.out.OperationReply(c.Resume(ctx, id))
	})
}

func newListCommand(a *app) *cobra.Command {
	var scope messages.Scope
	var limit int
	cmd := &cobra.Command{
		Use: "list [SCOPE]", Short: "List operations, newest first",
		Args: cobra.NoArgs, ValidArgsFunction: cobra.NoFileCompletions,
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			if cmd.Flags().Changed("limit") && limit < 1 {
				return usagef("--limit %d is out of range; use 1 or more", limit)
			}
			if scope == (messages.Scope{}) {
				return nil
			}
			return scope.Validate()
		},
		RunE: a.oneShot(a.withClient(func(ctx context.Context, c *client.Client) error {
			ops := []messages.Operation{}
			for op, err := range c.List(ctx, scope) {
				if err != nil {
					return err
				}
				ops = append(ops, op)
				if len(ops) == limit {
					break
				}
			}
			a.out.Operations(ops)
			return nil
		})),
	}
	scopeFlags(cmd.Flags(), &scope)
	cmd.Flags().IntVar(&limit, "limit", 0, "list only this many of the newest (default all)")
	connectionFlags(a, cmd)
	return cmd
}
