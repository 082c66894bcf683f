package cli

import (
	"context"
	"errors"
	"io"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/tamp/tamp/internal/app/export"
	"github.com/tamp/tamp/internal/app/term"
	"github.com/tamp/tamp/pkg/client"
)

// scanFlags are the flags of `tamp table scan`.
type scanFlags struct {
	rows   client.ScanOptions
	form   export.Options
	output string
}

func newScanCommand(a *app) *cobra.Command {
	var given scanFlags
	cmd := newRowsCommand(a, "scan D.T", "Print or export rows, by partition and key", onlyPartition,
		func(ctx context.Context, t *client.Table, partition string, _ []string) error {
			given.rows.Partition = partition
			return scanTable(ctx, a.out, t, given)
		})
	cmd.Example = `  tamp table scan shop.orders --from 100 --to 200
  tamp table scan shop.orders --format parquet --output orders.parquet`
	flags := cmd.Flags()
	flags.BoolVar(&given.rows.Unnamed, "unnamed", false, onlyUnnamed)
	nameFlag(flags, &given.rows.From, "from", "KEY", "start at this key")
	nameFlag(flags, &given.rows.To, "to", "KEY", "end before this key")
	nameFlag(flags, &given.rows.Prefix, "prefix", "TEXT", "only the keys that start with this")
	parsedFlag(flags, &given.rows.Limit, "limit", "N", parseLimit, "end after this many rows")
	choiceFlag(cmd, flags, &given.form.Format, "format", "the form of the rows (default rows, or what an output named .csv, .tsv or .parquet says)",
		export.Rows, export.JSON, export.CSV, export.Parquet)
	nameFlag(flags, &given.output, "output", "FILE", "write to this file, which is replaced once the export is whole")
	flags.BoolVar(&given.form.Raw, "raw", false, "leave the CSV cells that a spreadsheet would run as formulas as they are")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if given.output == "-" {
			given.output = ""
		}
		given.form = given.form.ForName(given.output)
		if given.form.Format == export.Parquet && given.output == "" && a.out.Stdout.IsTerminal() {
			return errors.New("a terminal cannot show Parquet; give --output FILE")
		}
		return notBoth(cmd, "partition", "unnamed")
	}
	return cmd
}

func parseLimit(text string) (int, error) {
	limit, err := strconv.Atoi(text)
	if err != nil || limit < 1 {
		return 0, errors.New("use a whole number from 1, or leave the flag out for all rows")
	}
	return limit, nil
}

// scanTable exports the chosen rows to a file or to standard output.
func scanTable(ctx context.Context, out *term.Printer, t *client.Table, given scanFlags) (err error) {
	if given.rows.Partition == "" && !given.rows.Unnamed && given.form.Format != export.Rows {
		partitions, err := t.Partitions(ctx)
		if err != nil {
			return err
		}
		given.form.Partitioned = len(partitions) > 1
		// Without the column for it, the rows of a partition that is created meanwhile would be mixed in.
		given.rows.Unnamed = !given.form.Partitioned
	}
	var result export.Result
	write := func(to io.Writer) (err error) {
		result, err = export.Write(to, t.Definition(), t.Scan(ctx, given.rows), given.form)
		return err
	}
	if given.output == "" {
		err = write(out.Records())
	} else {
		err = export.ToFile(given.output, write)
	}
	if err != nil {
		return err
	}
	for _, note := range result.Notes {
		out.Stderr.Say("%s", note)
	}
	if given.output != "" && out.JSON {
		term.PrintJSON(out, struct {
			Exported int `json:"exported"`
		}{result.Rows})
	} else if given.output != "" {
		out.Stderr.Say("Exported %s to %s.", term.Count(result.Rows, "row"), given.output)
	}
	return nil
}
