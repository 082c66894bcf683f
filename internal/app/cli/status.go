package cli

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tamp/tamp/pkg/client"
	"github.com/tamp/tamp/pkg/messages"
)

func (a *app) statusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "status", Short: "Show a cluster's services, executors and stores",
		Args: cobra.NoArgs, ValidArgsFunction: cobra.NoFileCompletions,
		RunE: a.oneShot(a.withClient(func(ctx context.Context, c *client.Client) error {
			status, err := c.Status(ctx)
			if err == nil {
				a.printStatus(status)
				a.warnIf(status.NoTracker)
			}
			return err
		})),
	}
	a.serverFlag(cmd)
	return cmd
}

func (a *app) printStatus(status messages.Status) {
	if a.json {
		printJSON(a, status)
		return
	}
	out := a.stdout
	if status.Active == "" {
		out.say("No operation is active.")
	} else {
		out.say("Operation %s is active.", status.Active)
	}
	if layout := status.Layout.String(); layout != "" {
		out.say("Migrations aim at: %s.", layout)
	}
	rows := [][]cell{{word("SERVICE"), word("ID"), word("HOST"), word("STARTED"), word("")}}
	for _, s := range status.Services {
		leads := ""
		if s.Epoch > 0 {
			leads = fmt.Sprintf("leads, epoch %d", s.Epoch)
		}
		rows = append(rows, []cell{word(string(s.Role)), word(s.ID), word(s.Host), word(moment(s.Started)), word(leads)})
	}
	out.say("")
	out.table(rows)
	out.say("")
	if len(status.Executors) == 0 {
		out.say("No executor has registered; start one with `tamp serve executor`.")
		return
	}
	rows = [][]cell{{word("EXECUTOR"), word("STATE"), word("HOST"), figure("STORES"), figure("HOSTED BUCKETS"), word("TABLES")}}
	for _, e := range status.Executors {
		state := word("down").in(red)
		if e.Up {
			state = word("up").in(green)
		}
		var tables []string
		for _, t := range e.Tables {
			tables = append(tables, fmt.Sprintf("%s.%s (%d)", t.Database, t.Table, t.Stores))
		}
		rows = append(rows, []cell{word(e.Name), state, word(e.Host), figure(strconv.Itoa(e.Stores)), figure(strconv.Itoa(e.HostedBuckets)), word(strings.Join(tables, ", "))})
	}
	out.table(rows)
}

func (a *app) forgetCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "forget EXECUTOR", Short: "Take an executor that is gone for good out of future plans",
		Args: needOne("one executor's name, as `tamp status` shows"), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: a.oneShot(func(ctx context.Context, args []string) error {
			return a.withClient(func(ctx context.Context, c *client.Client) error {
				if err := c.Forget(ctx, args[0]); err != nil {
					return err
				}
				if a.json {
					printJSON(a, messages.ForgetRequest{Executor: args[0]})
				} else {
					a.stdout.say("Forgot executor %s; its stores are untouched.", args[0])
				}
				return nil
			})(ctx, nil)
		}),
	}
	a.serverFlag(cmd)
	return cmd
}
