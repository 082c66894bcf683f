package cli

import (
	"context"
	"time"
	_ "time/tzdata" // An image from scratch has no time zones.

	"github.com/spf13/cobra"

	"github.com/tamp/tamp/internal/app/term"
	"github.com/tamp/tamp/internal/format/units"
	"github.com/tamp/tamp/internal/operation/policy"
	"github.com/tamp/tamp/pkg/client"
	"github.com/tamp/tamp/pkg/messages"
)

func newPolicyCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{Use: "policy", Short: "Compact on a schedule, or when there is enough garbage"}
	cmd.AddCommand(newSetPolicyCommand(a), newListPoliciesCommand(a), newDeletePolicyCommand(a))
	for _, sub := range cmd.Commands() {
		sub.ValidArgsFunction = cobra.NoFileCompletions
		connectionFlags(a, sub)
	}
	return cmd
}

func newSetPolicyCommand(a *app) *cobra.Command {
	var p messages.Policy
	cmd := &cobra.Command{
		Use: "set NAME SCOPE", Short: "Create or replace a policy", Args: needOne("one name"),
		Example: `  tamp policy set weekly --cluster --cron '0 2 * * 0' --tz Europe/Berlin --window 4h --keep-going
  tamp policy set bloated --database shop --min-garbage 40% --keep-going`,
		PreRunE: func(_ *cobra.Command, args []string) error {
			p.Name = args[0]
			_, err := policy.Normalize(p, time.Now())
			return err
		},
		RunE: a.oneShot(a.withClient(func(ctx context.Context, c *client.Client) error {
			status, err := c.SetPolicy(ctx, p)
			if err == nil && a.out.JSON {
				term.PrintJSON(a.out, status)
			} else if err == nil {
				a.out.Stdout.Say("Policy %s: %s of %s, %s; next at %s.", status.Name, status.Mode, status.Scope, term.Schedule(status.Policy), term.Timestamp(status.Due))
			}
			return err
		})),
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	scopeFlags(flags, &p.Scope)
	nameFlag(flags, &p.Cron, "cron", "SCHEDULE", "minute, hour, day, month and weekday, such as '0 2 * * 0'; or a word such as @daily")
	nameFlag(flags, &p.TimeZone, "tz", "ZONE", "the schedule's time zone (default UTC)")
	parsedFlag(flags, (*time.Duration)(&p.Window), "window", "TIME", units.ParsePositiveDuration, "a run may start, and is stopped, within this long of its time")
	parsedFlag(flags, (*time.Duration)(&p.Every), "every", "TIME", units.ParsePositiveDuration, "without --cron: how often to measure against --min-garbage (default 1h)")
	jobFlags(cmd, &p.CompactRequest)
	nameFlag(flags, &p.Executor, "executor", "NAME", "only this executor's stores of the scope")
	flags.IntVar(&p.Parallel, "parallel", 0, "most executors at work at once (default 128)")
	return cmd
}

func newListPoliciesCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use: "list", Short: "List the policies, with their last and missed runs", Args: cobra.NoArgs,
		RunE: a.oneShot(a.withClient(func(ctx context.Context, c *client.Client) error {
			all := []messages.PolicyStatus{}
			for p, err := range c.Policies(ctx) {
				if err != nil {
					return err
				}
				all = append(all, p)
			}
			switch {
			case a.out.JSON:
				term.PrintJSON(a.out, all)
			case len(all) == 0:
				a.out.Stdout.Say("There is no policy; make one with `tamp policy set`.")
			default:
				a.out.Policies(all)
			}
			return nil
		})),
	}
}

func newDeletePolicyCommand(a *app) *cobra.Command {
	var req messages.PolicyRequest
	return &cobra.Command{
		Use: "delete NAME", Short: "Delete a policy; an operation that it started goes on", Args: needOne("one name, as `tamp policy list` shows"),
		PreRun: func(_ *cobra.Command, args []string) { req.Name = args[0] },
		RunE: a.oneShot(a.withClient(func(ctx context.Context, c *client.Client) error {
			err := c.DeletePolicy(ctx, req.Name)
			if err == nil && a.out.JSON {
				term.PrintJSON(a.out, req)
			} else if err == nil {
				a.out.Stdout.Say("Deleted policy %s.", req.Name)
			}
			return err
		})),
	}
}
