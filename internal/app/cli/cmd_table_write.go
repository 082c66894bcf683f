package cli

import (
	"cmp"
	"context"
	"errors"
	"os"
	"strings"
	"time"
	_ "time/tzdata" // A container often has no database of time zones.

	"github.com/spf13/cobra"

	"github.com/tamp/tamp/internal/app/load"
	"github.com/tamp/tamp/internal/app/term"
	"github.com/tamp/tamp/internal/format/scalar"
	"github.com/tamp/tamp/pkg/client"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

// mostRejectsShown is how many bad rows a check prints.
const mostRejectsShown = 20

func newWriteCommand(a *app) *cobra.Command {
	var opts load.Options
	var rejectsPath string
	cmd := newTableSubcommand(a, "write D.T [FILE...]", "Load rows from files, or from standard input",
		func(ctx context.Context, c *client.Client, name messages.TableName, paths []string) error {
			t, err := c.Table(ctx, name)
			if err != nil {
				return err
			}
			files, err := load.Files(paths, os.Stdin)
			if err != nil {
				return err
			}
			opts.Latest = func() (messages.Table, error) {
				latest, err := c.Table(ctx, name)
				if err != nil {
					return messages.Table{}, err
				}
				return latest.Definition(), nil
			}
			result, err := loadFiles(ctx, a.out, t, files, rejectsPath, opts)
			if err == nil && opts.CheckOnly && result.Rejected > 0 {
				err = store.Errorf(store.CodeInvalid, "found %s; correct the file, or load the others with --rejects FILE", term.Count(result.Rejected, "bad row"))
			}
			printLoad(a.out, result, opts.CheckOnly, rejectsPath, err)
			return err
		})
	cmd.Example = `  tamp table write shop.orders orders.csv
  tamp table write shop.orders events.jsonl.gz --format debezium --rejects bad.jsonl
  echo '{"kind":"+I","key":"k1","value":{"n":1}}' | tamp table write shop.orders`
	cmd.ValidArgsFunction = nil
	flags := cmd.Flags()
	nameFlag(flags, &opts.Partition, "partition", "NAME", "the partition of the rows that name none")
	choiceFlag(cmd, flags, &opts.Format, "format", "the form of the files (default csv for .csv and .tsv, else rows)", load.Rows, load.JSON, load.CSV, load.Debezium)
	keyFlag(flags, &opts.Key, "the fields that make up a row's key, for a table without columns")
	flags.BoolVar(&opts.CheckOnly, "check", false, "check every row, and write nothing")
	nameFlag(flags, &rejectsPath, "rejects", "FILE", "keep bad rows in this file, with their line and reason, and go on")
	parsedFlag(flags, &opts.Mark, "decimal", "MARK", parseDecimalMark, "point or comma: the decimal mark, which settles a number like 1,234")
	choiceFlag(cmd, flags, &opts.Time.Order, "date-order", "settles a date like 03/04/2026", scalar.DayFirst, scalar.MonthFirst)
	choiceFlag(cmd, flags, &opts.Time.Unit, "time-unit", "what a number in a timestamp column counts since 1970", scalar.TimeUnits...)
	parsedFlag(flags, &opts.Time.Zone, "time-zone", "ZONE", parseZone, "the zone of times that have no offset, such as Europe/Paris (default UTC)")
	return cmd
}

func parseDecimalMark(text string) (scalar.DecimalMark, error) {
	switch strings.ToLower(strings.TrimSpace(text)) {
	case "point", ".":
		return scalar.Point, nil
	case "comma", ",":
		return scalar.Comma, nil
	}
	return "", errors.New("use point or comma")
}

func parseZone(text string) (*time.Location, error) {
	zone, err := time.LoadLocation(text)
	if err != nil || text == "" {
		return nil, errors.New("use a name like Europe/Paris, UTC or Local")
	}
	return zone, nil
}

// loadFiles runs a load, and shows its progress and keeps its bad rows.
func loadFiles(ctx context.Context, out *term.Printer, t *client.Table, files []load.File, rejectsPath string, opts load.Options) (_ load.Result, err error) {
	opts.Progress = out.LoadProgress()
	opts.Note = func(note string) { out.Stderr.Say("%s", note) }
	switch {
	case rejectsPath != "":
		rejects, errCreate := load.CreateRejects(rejectsPath, files)
		if errCreate != nil {
			return load.Result{}, errCreate
		}
		defer func() { err = cmp.Or(err, rejects.Close()) }()
		opts.Reject = rejects.Add
	case opts.CheckOnly:
		opts.Reject = showFirstRejects(out)
	}
	return load.Load(ctx, t, files, opts)
}

// showFirstRejects returns a function that prints the first bad rows of a check.
func showFirstRejects(out *term.Printer) func([]load.Rejected) error {
	shown := 0
	return func(rejected []load.Rejected) error {
		for _, each := range rejected[:min(len(rejected), mostRejectsShown-shown)] {
			out.Stderr.Say("%s: line %d: %s", each.File, each.Line, each.Reason)
			shown++
		}
		return nil
	}
}

// printLoad prints what a load has done, also if it has failed.
func printLoad(out *term.Printer, result load.Result, checkOnly bool, rejectsPath string, err error) {
	if out.JSON {
		var reply struct {
			messages.WriteReply
			Valid    *int            `json:"valid,omitempty"`
			Rejected int             `json:"rejected,omitempty"`
			Error    *messages.Error `json:"error,omitempty"`
		}
		reply.Rejected = result.Rejected
		if checkOnly {
			reply.Valid = &result.Rows
		} else {
			reply.Written = result.Rows
		}
		if err != nil {
			reply.Error = out.ErrorOf(err)
		}
		term.PrintJSON(out, reply)
		return
	}
	if checkOnly {
		out.Stdout.Say("Found %s, and wrote nothing.", term.Count(result.Rows, "valid row"))
	} else {
		out.Stdout.Say("Wrote %s.", term.Count(result.Rows, "row"))
	}
	if rejectsPath != "" && result.Rejected > 0 {
		out.Stdout.Say("Rejected %s; see %s.", term.Count(result.Rejected, "row"), rejectsPath)
	}
}
