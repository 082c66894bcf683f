package cli

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tamp/tamp/internal/app/term"
	"github.com/tamp/tamp/pkg/client"
	"github.com/tamp/tamp/pkg/messages"
)

func newTableCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "table", Short: "Create, write and read hosted tables",
		Example: `  tamp table create shop.prices --key item --column item:text --column cents:int --option changelog-producer=lookup
  tamp table write shop.prices prices.csv
  tamp table scan shop.prices --format parquet --output prices.parquet
  tamp table changelog shop.prices --follow`,
	}
	cmd.AddCommand(
		newCreateTableCommand(a), newListTablesCommand(a), newDescribeTableCommand(a), newAlterTableCommand(a), newDropTableCommand(a),
		newWriteCommand(a), newDeleteCommand(a), newCommitCommand(a), newGetRowCommand(a), newScanCommand(a), newChangelogCommand(a),
	)
	return cmd
}

// newTableSubcommand returns a command whose first argument is a table. use lists the
// arguments, of which those in brackets are optional, and one with three dots may be repeated.
// Requests about a table's definition go on in services/planner/catalog.go.
func newTableSubcommand(a *app, use, short string, run func(context.Context, *client.Client, messages.TableName, []string) error) *cobra.Command {
	var name messages.TableName
	wanted := strings.Fields(use)[1:]
	cmd := &cobra.Command{
		Use: use, Short: short, ValidArgsFunction: cobra.NoFileCompletions,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) > len(wanted) && !strings.Contains(use, "...") || len(args) < len(wanted)-strings.Count(use, "[") {
				return fmt.Errorf("`%s` needs %s, and got %s", cmd.CommandPath(), strings.Join(wanted, " "), term.Count(len(args), "argument"))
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
	connectionFlags(a, cmd)
	return cmd
}

func newListTablesCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "list", Short: "List the hosted tables", Args: cobra.NoArgs, ValidArgsFunction: cobra.NoFileCompletions,
		RunE: a.oneShot(a.withClient(func(ctx context.Context, c *client.Client) error {
			all := []messages.Table{}
			rows := [][]term.Cell{{term.Left("TABLE"), term.Left("STATE"), term.Right("BUCKETS"), term.Left("CREATED"), term.Left("OPTIONS")}}
			for t, err := range c.Tables(ctx) {
				if err != nil {
					return err
				}
				all = append(all, t)
				rows = append(rows, []term.Cell{term.Left(t.String()), term.Left(string(t.State)), term.Right(strconv.Itoa(t.Buckets)), term.Left(term.Timestamp(t.Created)), term.Left(term.OptionsText(t.Options))})
			}
			switch {
			case a.out.JSON:
				term.PrintJSON(a.out, all)
			case len(all) == 0:
				a.out.Stdout.Say("There is no hosted table; make one with `tamp table create`.")
			default:
				a.out.Stdout.Table(rows)
			}
			return nil
		})),
	}
	connectionFlags(a, cmd)
	return cmd
}

func newDescribeTableCommand(a *app) *cobra.Command {
	return newTableSubcommand(a, "describe D.T", "Show a table's options and buckets", func(ctx context.Context, c *client.Client, name messages.TableName, _ []string) error {
		status, err := c.DescribeTable(ctx, name)
		if err == nil && a.out.JSON {
			term.PrintJSON(a.out, status)
		} else if err == nil {
			a.out.TableStatus(status)
		}
		return err
	})
}

func newDropTableCommand(a *app) *cobra.Command {
	var dropped messages.ConsumerRequest
	const short = "Delete a table with its rows and changelog, or one partition or consumer, for good"
	cmd := newTableSubcommand(a, "drop D.T", short, func(ctx context.Context, c *client.Client, name messages.TableName, _ []string) (err error) {
		dropped.TableName = name
		what := fmt.Sprintf("table %s", name)
		switch {
		case dropped.Consumer != "":
			what = fmt.Sprintf("consumer %q of %s", dropped.Consumer, what)
			err = c.DropConsumer(ctx, name, dropped.Consumer)
		case dropped.Partition.Partition != "":
			what = fmt.Sprintf("partition %q of %s", dropped.Partition.Partition, what)
			err = c.DropPartition(ctx, dropped.Partition)
		default:
			err = c.DropTable(ctx, name)
		}
		switch {
		case err != nil:
		case !a.out.JSON:
			a.out.Stdout.Say("Dropped %s.", what)
		case dropped.Consumer != "":
			term.PrintJSON(a.out, dropped)
		default:
			term.PrintJSON(a.out, dropped.Partition)
		}
		return err
	})
	nameFlag(cmd.Flags(), &dropped.Partition.Partition, "partition", "NAME", "delete only this partition's rows")
	nameFlag(cmd.Flags(), &dropped.Consumer, "consumer", "NAME", "delete only this consumer of the changelog")
	cmd.PreRunE = func(*cobra.Command, []string) error { return notBoth(cmd, "partition", "consumer") }
	return cmd
}
