package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/tamp/tamp/internal/app/term"
	"github.com/tamp/tamp/internal/cluster/catalog"
	"github.com/tamp/tamp/internal/cluster/schema"
	"github.com/tamp/tamp/internal/format/tableopts"
	"github.com/tamp/tamp/pkg/client"
	"github.com/tamp/tamp/pkg/messages"
)

// defaultBuckets is the number of buckets of a table that is created with a key.
const defaultBuckets = 4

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
	flags := cmd.Flags()
	flags.IntVar(&req.Buckets, "buckets", 0, fmt.Sprintf("how many buckets each partition has, for good; one for each few GB is a fair start (default %d with --key)", defaultBuckets))
	keyFlag(flags, &req.Key, "the columns that make up a row's key")
	columnFlag(flags, &req.Columns, "a column")
	optionFlag(flags, &req.Options, "an option of docs/reference/table-options.md; may be repeated")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if _, err := catalog.Define(messages.Table{CreateTableRequest: req}); err != nil {
			return err
		}
		if len(req.Key) > 0 && !flags.Changed("buckets") {
			req.Buckets = defaultBuckets
		}
		if req.Buckets < 1 || req.Buckets > messages.MaxTableBuckets {
			return fmt.Errorf("a table needs --buckets N, from 1 to %d", messages.MaxTableBuckets)
		}
		return nil
	}
	return cmd
}

func newAlterTableCommand(a *app) *cobra.Command {
	var req messages.AlterTableRequest
	cmd := newTableSubcommand(a, "alter D.T", "Change a table's options, or add columns", func(ctx context.Context, c *client.Client, name messages.TableName, _ []string) error {
		req.TableName = name
		table, err := c.AlterTable(ctx, req)
		if err == nil && a.out.JSON {
			term.PrintJSON(a.out, table)
		} else if err == nil {
			a.out.Stdout.Say("Table %s is altered.", name)
		}
		return err
	})
	columnFlag(cmd.Flags(), &req.Columns, "a column to add")
	optionFlag(cmd.Flags(), &req.Options, "an option to set, or with an empty value to return to its default; may be repeated")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if len(req.Options)+len(req.Columns) == 0 {
			return errors.New("say what to change, with --option KEY=VALUE or --column NAME:TYPE")
		}
		return nil
	}
	return cmd
}

// keyFlag defines --key.
func keyFlag(flags *pflag.FlagSet, key *[]string, usage string) {
	parsedFlag(flags, key, "key", "COL[,COL]", func(text string) ([]string, error) {
		names := *key
		for name := range strings.SplitSeq(text, ",") {
			names = append(names, strings.TrimSpace(name))
		}
		if slices.Contains(names, "") || len(names) > messages.MaxKeyColumns {
			return nil, fmt.Errorf("give 1 to %d names with commas between them, like region,id", messages.MaxKeyColumns)
		}
		return names, nil
	}, usage)
}

// columnFlag defines --column.
func columnFlag(flags *pflag.FlagSet, columns *[]messages.Column, what string) {
	var types []string
	for _, each := range schema.Types {
		types = append(types, string(each))
	}
	parsedFlag(flags, columns, "column", "NAME:TYPE", func(text string) ([]messages.Column, error) {
		colon := strings.LastIndex(text, ":")
		typeName := strings.ToLower(strings.TrimSpace(text[colon+1:]))
		if colon < 0 || !slices.Contains(types, typeName) || strings.Contains(text, ",") {
			return nil, errors.New("give one column like price:number, with the type " + term.Either(types))
		}
		return append(*columns, messages.Column{Name: strings.TrimSpace(text[:colon]), Type: messages.ColumnType(typeName)}), nil
	}, what+", of the type "+term.Either(types)+"; may be repeated")
}

// optionFlag defines --option.
func optionFlag(flags *pflag.FlagSet, options *map[string]string, usage string) {
	parsedFlag(flags, options, "option", "KEY=VALUE", func(text string) (map[string]string, error) {
		name, value, ok := strings.Cut(text, "=")
		name, value = tableopts.Canonical(name, value)
		if _, twice := (*options)[name]; !ok || twice {
			return nil, errors.New("give each option once, like changelog-producer=lookup")
		}
		all := map[string]string{name: value}
		maps.Copy(all, *options)
		return all, nil
	}, usage)
}
