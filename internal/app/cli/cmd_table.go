package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tamp/tamp/internal/app/term"
	"github.com/tamp/tamp/internal/format/tableopts"
	"github.com/tamp/tamp/pkg/client"
	"github.com/tamp/tamp/pkg/messages"
)

func newTableCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "table", Short: "Create, write and read hosted tables",
		Example: `  tamp table create shop.prices --buckets 4 --option changelog-producer=lookup
  echo '{"key":"tea","value":{"cents":350}}' | tamp table write shop.prices
  tamp table changelog shop.prices --follow`,
	}
	cmd.AddCommand(
		newCreateTableCommand(a), newListTablesCommand(a), newDescribeTableCommand(a), newDropTableCommand(a),
		newWriteCommand(a), newCommitCommand(a), newGetRowCommand(a), newScanCommand(a), newChangelogCommand(a),
	)
	return cmd
}

// newTableSubcommand returns a command whose first argument is a table. use lists the
// arguments, of which those in brackets are optional. Requests about a table's definition go
// on in services/planner/catalog.go.
func newTableSubcommand(a *app, use, short string, run func(context.Context, *client.Client, messages.TableName, []string) error) *cobra.Command {
	var name messages.TableName
	wanted := strings.Fields(use)[1:]
	cmd := &cobra.Command{
		Use: use, Short: short, ValidArgsFunction: cobra.NoFileCompletions,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) > len(wanted) || len(args) < len(wanted)-strings.Count(use, "[") {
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

func newCreateTableCommand(a *app) *cobra.Command {
	var req messages.CreateTableRequest
	cmd := newTableSubcommand(a, "create D.T", "Create a table", func(ctx context.Context, c *client.Client, name messages.TableName, _ []string) error {
		req.TableName = name
		table, err := c.CreateTable(ctx, req)
		if err == nil && a.out.JSON {
			term.PrintJSON(a.out, table)
		} else if err == nil {
			a.out.Stdout.Say("Table %s is ready, with %s.", name, term.Count(table.Buckets, "bucket"))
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
	}, "an option of docs/reference/table-options.md; may be repeated")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if req.Buckets < 1 || req.Buckets > messages.MaxTableBuckets {
			return fmt.Errorf("a table needs --buckets N, from 1 to %d", messages.MaxTableBuckets)
		}
		_, err := tableopts.ParseHosted(req.Options)
		return err
	}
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
	return newTableSubcommand(a, "drop D.T", "Delete a table, its rows and its changelog, for good", func(ctx context.Context, c *client.Client, name messages.TableName, _ []string) error {
		err := c.DropTable(ctx, name)
		if err == nil && a.out.JSON {
			term.PrintJSON(a.out, name)
		} else if err == nil {
			a.out.Stdout.Say("Dropped table %s.", name)
		}
		return err
	})
}
