package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/tamp/tamp/pkg/client"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

// maxResults is the most buckets listed at the end of a cluster's operation.
const maxResults = 1000

// operationCommand is a command about one operation.
func (a *app) operationCommand(name, short string, run func(context.Context, *client.Client, messages.OperationID) error) *cobra.Command {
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
	a.serverFlag(cmd)
	return cmd
}

// show prints the reply to a request about an operation.
func (a *app) show(op messages.Operation, err error) error {
	if err == nil {
		a.printOperation(op)
		a.warnIf(op.NoTracker)
	}
	return err
}

func (a *app) warnIf(noTracker bool) {
	if noTracker {
		a.stderr.say("warning: no tracker is up, so no bucket starts, and a pause, resume or cancel waits; start one with `tamp serve tracker`")
	}
}

// retryHint is the command that runs what op left. A retry would inherit a
// timeout that has proved too short.
func (a *app) retryHint(op messages.Operation) string {
	hint := a.hint("compact --retry", op.ID)
	if op.StopReason == messages.StopDeadline {
		hint += fmt.Sprintf(" --timeout %v", min(2*time.Duration(op.Timeout), messages.MaxTimeout))
	}
	return hint
}

func (a *app) getCommand() *cobra.Command {
	var buckets bool
	cmd := a.operationCommand("get", "Show an operation", func(ctx context.Context, c *client.Client, id messages.OperationID) error {
		op, err := c.Get(ctx, id)
		if err != nil || !buckets {
			return a.show(op, err)
		}
		result, err := gather(ctx, c, op, clusterNames, messages.MaxBuckets)
		if err != nil {
			return err
		}
		if !a.json {
			a.printOperation(op)
			a.stdout.say("")
		}
		a.printReport(result)
		a.warnIf(op.NoTracker)
		return nil
	})
	cmd.Flags().BoolVar(&buckets, "buckets", false, "list every bucket and its result")
	return cmd
}

func (a *app) watchCommand() *cobra.Command {
	return a.operationCommand("watch", "Follow an operation to its end", func(ctx context.Context, c *client.Client, id messages.OperationID) error {
		op, err := c.Get(ctx, id)
		if err != nil {
			return err
		}
		return a.watchToEnd(ctx, c, op)
	})
}

// watchToEnd follows a cluster's operation. A signal stops only the watching.
func (a *app) watchToEnd(ctx context.Context, c *client.Client, op messages.Operation) error {
	a.warnIf(op.NoTracker)
	op, err := a.follow(ctx, c, op, clusterNames)
	if err != nil {
		if a.json {
			printJSON(a, a.advisedOperation(op))
		}
		if ctx.Err() != nil {
			return store.Errorf(store.CodeCancelled, "stopped watching, but the operation goes on; follow it with `%s`, or stop it with `%s`",
				a.hint("watch", op.ID), a.hint("cancel", op.ID))
		}
		return err
	}
	result, err := gather(ctx, c, op, clusterNames, maxResults)
	if err != nil {
		// The operation's own end still decides the exit status.
		a.stderr.say("could not list every result: %v", err)
	}
	a.printReport(result)
	if op.State != messages.Succeeded {
		a.stderr.say("Run what is left with `%s`.", a.retryHint(op))
	}
	if op.StopReason == messages.StopDeadline {
		return store.Errorf(store.CodeDeadline, "out of time with %s", doneOf(op))
	}
	return verdict(op)
}

func (a *app) cancelCommand() *cobra.Command {
	var detach bool
	cmd := a.operationCommand("cancel", "Stop an operation, and wait until it has stopped", func(ctx context.Context, c *client.Client, id messages.OperationID) error {
		op, err := c.Cancel(ctx, id)
		if err != nil || detach || op.State.Terminal() {
			return a.show(op, err)
		}
		a.warnIf(op.NoTracker)
		a.stderr.say("waiting for running jobs to stop")
		ended, err := c.Wait(ctx, id)
		if err != nil && ctx.Err() != nil {
			a.printOperation(op)
			return store.Errorf(store.CodeCancelled, "stopped waiting, but the cancel stands; follow it with `%s`", a.hint("watch", id))
		}
		return a.show(ended, err)
	})
	cmd.Flags().BoolVar(&detach, "detach", false, "return without waiting")
	return cmd
}

func (a *app) pauseCommand() *cobra.Command {
	return a.operationCommand("pause", "Let running buckets finish, and start no more", func(ctx context.Context, c *client.Client, id messages.OperationID) error {
		op, err := c.Pause(ctx, id)
		if err == nil && !op.NoTracker && (op.State == messages.Pending || op.State == messages.Running) {
			a.stderr.say("the pause is stored, but no tracker has taken it in yet")
		}
		return a.show(op, err)
	})
}

func (a *app) resumeCommand() *cobra.Command {
	return a.operationCommand("resume", "Go on with a paused operation", func(ctx context.Context, c *client.Client, id messages.OperationID) error {
		return a.show(c.Resume(ctx, id))
	})
}

func (a *app) listCommand() *cobra.Command {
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
				if ops = append(ops, op); len(ops) == limit {
					break
				}
			}
			a.printList(ops)
			return nil
		})),
	}
	scopeFlags(cmd.Flags(), &scope)
	cmd.Flags().IntVar(&limit, "limit", 0, "list only this many of the newest (default all)")
	a.serverFlag(cmd)
	return cmd
}
