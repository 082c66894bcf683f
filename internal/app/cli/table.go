package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tamp/tamp/internal/format/tableopts"
	"github.com/tamp/tamp/pkg/client"
	"github.com/tamp/tamp/pkg/messages"
)

func (a *app) tableCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "table", Short: "Create, write and read hosted tables",
		Example: `  tamp table create shop.prices --buckets 4 --option changelog-producer=lookup
  echo '{"key":"tea","value":{"cents":350}}' | tamp table write shop.prices
  tamp table changelog shop.prices --follow`,
	}
	cmd.AddCommand(
		a.createTableCommand(), a.listTablesCommand(), a.describeTableCommand(), a.dropTableCommand(),
		a.writeCommand(), a.commitCommand(), a.getRowCommand(), a.scanCommand(), a.changelogCommand(),
	)
	return cmd
}

// aboutTable is a command whose first argument is a table. Use shows the others, those
// in brackets being optional.
func (a *app) aboutTable(use, short string, run func(context.Context, *client.Client, messages.TableName, []string) error) *cobra.Command {
	var name messages.TableName
	wanted := strings.Fields(use)[1:]
	cmd := &cobra.Command{
		Use: use, Short: short, ValidArgsFunction: cobra.NoFileCompletions,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) > len(wanted) || len(args) < len(wanted)-strings.Count(use, "[") {
				return fmt.Errorf("`%s` needs %s, and got %s", cmd.CommandPath(), strings.Join(wanted, " "), count(len(args), "argument"))
			}
			name.Database, name.Table, _ = strings.Cut(args[0], ".")
			if name.Database == "" || name.Table == "" || strings.Contains(name.Table, ".") {
				return fmt.Errorf("%q is not a table; write DATABASE.TABLE, and give a partition with --partition", args[0])
			}
			return name.Validate()
		},
		RunE: a.oneShot(func(ctx context.Context, args []string) error {
			return a.withClient(func(ctx context.Context, c *client.Client) error { return run(ctx, c, name, args[1:]) })(ctx, nil)
		}),
	}
	a.serverFlag(cmd)
	return cmd
}

func (a *app) createTableCommand() *cobra.Command {
	var req messages.CreateTableRequest
	cmd := a.aboutTable("create D.T", "Create a table", func(ctx context.Context, c *client.Client, name messages.TableName, _ []string) error {
		req.TableName = name
		table, err := c.CreateTable(ctx, req)
		if err == nil && a.json {
			printJSON(a, table)
		} else if err == nil {
			a.stdout.say("Table %s is ready, with %s.", name, count(table.Buckets, "bucket"))
		}
		return err
	})
	cmd.Flags().IntVar(&req.Buckets, "buckets", 0, "how many buckets each partition has, for good; one for each few GB is a fair start")
	parsedFlag(cmd.Flags(), &req.Options, "option", "KEY=VALUE", func(text string) (map[string]string, error) {
		name, value, ok := strings.Cut(text, "=")
		name = strings.ToLower(strings.TrimSpace(name))
		if _, twice := req.Options[name]; !ok || twice {
			return nil, errors.New("give each option once, like changelog-producer=lookup")
		}
		options := map[string]string{name: strings.TrimSpace(value)}
		maps.Copy(options, req.Options)
		return options, nil
	}, "an option of docs/tables.md; may be repeated")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if req.Buckets < 1 || req.Buckets > messages.MaxTableBuckets {
			return fmt.Errorf("a table needs --buckets N, from 1 to %d", messages.MaxTableBuckets)
		}
		_, err := tableopts.ParseHosted(req.Options)
		return err
	}
	return cmd
}

func optionsText(options map[string]string) string {
	var all []string
	for _, name := range slices.Sorted(maps.Keys(options)) {
		all = append(all, name+"="+options[name])
	}
	return strings.Join(all, " ")
}

func (a *app) listTablesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "list", Short: "List the hosted tables", Args: cobra.NoArgs, ValidArgsFunction: cobra.NoFileCompletions,
		RunE: a.oneShot(a.withClient(func(ctx context.Context, c *client.Client) error {
			all, rows := []messages.Table{}, [][]cell{{word("TABLE"), word("STATE"), figure("BUCKETS"), word("CREATED"), word("OPTIONS")}}
			for t, err := range c.Tables(ctx) {
				if err != nil {
					return err
				}
				all = append(all, t)
				rows = append(rows, []cell{word(t.String()), word(string(t.State)), figure(strconv.Itoa(t.Buckets)), word(moment(t.Created)), word(optionsText(t.Options))})
			}
			switch {
			case a.json:
				printJSON(a, all)
			case len(all) == 0:
				a.stdout.say("There is no hosted table; make one with `tamp table create`.")
			default:
				a.stdout.table(rows)
			}
			return nil
		})),
	}
	a.serverFlag(cmd)
	return cmd
}

func (a *app) describeTableCommand() *cobra.Command {
	return a.aboutTable("describe D.T", "Show a table's options and buckets", func(ctx context.Context, c *client.Client, name messages.TableName, _ []string) error {
		status, err := c.DescribeTable(ctx, name)
		if err == nil && a.json {
			printJSON(a, status)
		} else if err == nil {
			a.printTable(status)
		}
		return err
	})
}

func (a *app) printTable(status messages.TableStatus) {
	out := a.stdout
	out.field("table", "%s, %s", status.TableName, status.State)
	out.field("created", "%s", moment(status.Created))
	if len(status.Options) > 0 {
		out.field("options", "%s", optionsText(status.Options))
	}
	out.field("changelog", "%s in stream %s", status.ChangelogSubject, status.ChangelogStream)
	out.say("")
	rows := [][]cell{{word("PARTITION"), figure("BUCKET"), word("LEADER"), figure("EPOCH"), figure("SNAPSHOT"), figure("RECORDS"), figure("SIZE"), word("")}}
	for _, b := range status.Hosted {
		note := word(b.Problem).in(red)
		if b.Problem == "" && b.Skipped > 0 {
			note = word(fmt.Sprintf("skipped %s; the last: %s", count(int(b.Skipped), "invalid record"), b.LastSkipped)).in(yellow)
		}
		rows = append(rows, []cell{
			word(b.Partition), figure(strconv.Itoa(b.Bucket)), word(b.Leader), figure(strconv.FormatUint(b.LeaderEpoch, 10)),
			figure(strconv.FormatInt(b.Snapshot, 10)), figure(strconv.FormatInt(b.Records, 10)), figure(size(b.Bytes)), note,
		})
	}
	if len(status.Hosted) <= status.Buckets {
		for i := range rows {
			rows[i] = rows[i][1:]
		}
	}
	out.table(rows)
}

func (a *app) dropTableCommand() *cobra.Command {
	return a.aboutTable("drop D.T", "Delete a table, its rows and its changelog, for good", func(ctx context.Context, c *client.Client, name messages.TableName, _ []string) error {
		err := c.DropTable(ctx, name)
		if err == nil && a.json {
			printJSON(a, name)
		} else if err == nil {
			a.stdout.say("Dropped table %s.", name)
		}
		return err
	})
}
