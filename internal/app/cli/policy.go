package cli

import (
	"context"
	"fmt"
	"strconv"
	"time"
	_ "time/tzdata" // An image from scratch has no time zones.

	"github.com/spf13/cobra"

	"github.com/tamp/tamp/internal/operation/policy"
	"github.com/tamp/tamp/pkg/client"
	"github.com/tamp/tamp/pkg/messages"
)

func (a *app) policyCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "policy", Short: "Compact on a schedule, or when there is enough garbage"}
	cmd.AddCommand(a.setPolicyCommand(), a.listPoliciesCommand(), a.deletePolicyCommand())
	for _, sub := range cmd.Commands() {
		sub.ValidArgsFunction = cobra.NoFileCompletions
		a.serverFlag(sub)
	}
	return cmd
}

func (a *app) setPolicyCommand() *cobra.Command {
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
			if err == nil && a.json {
				printJSON(a, status)
			} else if err == nil {
				a.stdout.say("Policy %s: %s of %s, %s; next at %s.", status.Name, status.Mode, status.Scope, when(status.Policy), moment(status.Due))
			}
			return err
		})),
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	scopeFlags(flags, &p.Scope)
	nameFlag(flags, &p.Cron, "cron", "SCHEDULE", "minute, hour, day, month and weekday, such as '0 2 * * 0'; or a word such as @daily")
	nameFlag(flags, &p.TimeZone, "tz", "ZONE", "the schedule's time zone (default UTC)")
	parsedFlag(flags, (*time.Duration)(&p.Window), "window", "TIME", parsePositiveDuration, "a run may start, and is stopped, within this long of its time")
	parsedFlag(flags, (*time.Duration)(&p.Every), "every", "TIME", parsePositiveDuration, "without --cron: how often to measure against --min-garbage (default 1h)")
	jobFlags(cmd, &p.CompactRequest)
	nameFlag(flags, &p.Executor, "executor", "NAME", "only this executor's stores of the scope")
	flags.IntVar(&p.Parallel, "parallel", 0, "most executors at work at once (default 128)")
	return cmd
}

func when(p messages.Policy) string {
	switch {
	case p.Cron == "":
		return fmt.Sprintf("at %.4g%% garbage, measured every %s", 100*p.MinGarbage, span(time.Duration(p.Every)))
	case p.Window == 0:
		return p.Cron + " " + p.TimeZone
	}
	return fmt.Sprintf("%s %s for %s", p.Cron, p.TimeZone, span(time.Duration(p.Window)))
}

func (a *app) listPoliciesCommand() *cobra.Command {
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
			case a.json:
				printJSON(a, all)
			case len(all) == 0:
				a.stdout.say("There is no policy; make one with `tamp policy set`.")
			default:
				a.printPolicies(all)
			}
			return nil
		})),
	}
}

func (a *app) printPolicies(all []messages.PolicyStatus) {
	rows := [][]cell{{word("POLICY"), word("WORK"), word("WHEN"), word("NEXT"), word("LAST RUN"), figure("MISSED")}}
	var notes []string
	for _, p := range all {
		last := word("-")
		if len(p.Runs) > 0 && p.Runs[0].Missed != "" {
			last = word("missed").in(red)
		} else if len(p.Runs) > 0 {
			last = word(fmt.Sprintf("%s %s", p.Runs[0].Operation, p.Runs[0].State)).in(stateStyle(p.Runs[0].State))
		}
		rows = append(rows, []cell{word(p.Name), word(fmt.Sprintf("%s %s", p.Mode, p.Scope)), word(when(p.Policy)), word(moment(p.Due)), last, figure(strconv.Itoa(p.Missed))})
		if p.Waiting != "" {
			notes = append(notes, fmt.Sprintf("%s is held up: %s", p.Name, p.Waiting))
		}
		for _, run := range p.Runs {
			if run.Missed != "" {
				notes = append(notes, fmt.Sprintf("%s missed %s: %s", p.Name, moment(run.Due), run.Missed))
			}
		}
	}
	if a.stdout.table(rows); len(notes) > 0 {
		a.stdout.say("")
	}
	for _, note := range notes {
		a.stdout.say("%s", note)
	}
}

func (a *app) deletePolicyCommand() *cobra.Command {
	var req messages.PolicyRequest
	return &cobra.Command{
		Use: "delete NAME", Short: "Delete a policy; an operation that it started goes on", Args: needOne("one name, as `tamp policy list` shows"),
		PreRun: func(_ *cobra.Command, args []string) { req.Name = args[0] },
		RunE: a.oneShot(a.withClient(func(ctx context.Context, c *client.Client) error {
			err := c.DeletePolicy(ctx, req.Name)
			if err == nil && a.json {
				printJSON(a, req)
			} else if err == nil {
				a.stdout.say("Deleted policy %s.", req.Name)
			}
			return err
		})),
	}
}
