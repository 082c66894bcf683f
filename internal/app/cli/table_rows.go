package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/spf13/cobra"

	"github.com/tamp/tamp/internal/base/text"
	"github.com/tamp/tamp/internal/format/codec"
	"github.com/tamp/tamp/pkg/client"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

// aboutRows is a command on a table's rows, which takes --partition.
func (a *app) aboutRows(use, short, partitionUsage string, run func(ctx context.Context, t *client.Table, partition string, args []string) error) *cobra.Command {
	var partition string
	cmd := a.aboutTable(use, short, func(ctx context.Context, c *client.Client, name messages.TableName, args []string) error {
		table, err := c.Table(ctx, name)
		if err != nil {
			return err
		}
		return run(ctx, table, partition, args)
	})
	nameFlag(cmd.Flags(), &partition, "partition", "NAME", partitionUsage)
	return cmd
}

const (
	onlyPartition = "only this partition (default all)"
	onlyUnnamed   = "only the unnamed partition"
)

func notBoth(cmd *cobra.Command, first, second string) error {
	if cmd.Flags().Changed(first) && cmd.Flags().Changed(second) {
		return fmt.Errorf("give --%s or --%s, not both", first, second)
	}
	return nil
}

func (a *app) commitCommand() *cobra.Command {
	var round messages.Round
	cmd := a.aboutRows("commit D.T", "Take a snapshot of every bucket now, and publish its changelog", onlyPartition,
		func(ctx context.Context, t *client.Table, partition string, _ []string) error {
			buckets, err := t.Commit(ctx, partition, round)
			if err == nil && a.json {
				printJSON(a, messages.CommitReply{Buckets: buckets})
			} else if err == nil {
				a.stdout.say("Committed %s.", count(buckets, "bucket"))
			}
			return err
		})
	choiceFlag(cmd, cmd.Flags(), &round, "compact", "compact first: everything, or what is due", messages.FullRound, messages.MinorRound)
	return cmd
}

func (a *app) getRowCommand() *cobra.Command {
	return a.aboutRows("get D.T KEY", "Print one row", "the key's partition (default the unnamed one)",
		func(ctx context.Context, t *client.Table, partition string, args []string) error {
			value, found, err := t.Get(ctx, partition, args[0])
			if err == nil && !found {
				err = store.Errorf(store.CodeNotFound, "%s has no key %.200q", messages.Scope{
					Database: t.Definition().Database, Table: t.Definition().Table, Partition: partition,
				}, args[0])
			}
			return a.printRows(false, func(yield func(messages.Row, error) bool) {
				yield(messages.Row{Key: args[0], Value: value, Partition: partition}, err)
			})
		})
}

func (a *app) scanCommand() *cobra.Command {
	var unnamed bool
	cmd := a.aboutRows("scan D.T", "Print all rows, by partition and key", onlyPartition,
		func(ctx context.Context, t *client.Table, partition string, _ []string) error {
			return a.printRows(false, t.Scan(ctx, client.ScanOptions{Partition: partition, Unnamed: unnamed}))
		})
	cmd.Flags().BoolVar(&unnamed, "unnamed", false, onlyUnnamed)
	cmd.PreRunE = func(*cobra.Command, []string) error { return notBoth(cmd, "partition", "unnamed") }
	return cmd
}

func (a *app) changelogCommand() *cobra.Command {
	var opts client.ChangelogOptions
	cmd := a.aboutRows("changelog D.T", "Print the latest snapshot's rows, and the changes since", onlyPartition,
		func(ctx context.Context, t *client.Table, partition string, _ []string) error {
			opts.Partition = partition
			err := a.printRows(opts.Follow, t.Changelog(ctx, opts))
			if opts.Follow && errors.Is(err, context.Canceled) { // the only way to end it
				return nil
			}
			return err
		})
	flags := cmd.Flags()
	flags.BoolVar(&opts.FromStart, "from-start", false, "replay all retained changes, in place of the snapshot")
	nameFlag(flags, &opts.After, "after", "POSITION", "resume after the row that had this position")
	flags.BoolVar(&opts.Follow, "follow", false, "wait for more changes at the end")
	flags.BoolVar(&opts.Unnamed, "unnamed", false, onlyUnnamed)
	cmd.PreRunE = func(*cobra.Command, []string) error {
		return cmp.Or(notBoth(cmd, "from-start", "after"), notBoth(cmd, "partition", "unnamed"))
	}
	return cmd
}

// printRows writes JSON Lines, and nothing else, to standard output.
func (a *app) printRows(promptly bool, rows iter.Seq2[messages.Row, error]) error {
	out := bufio.NewWriterSize(a.stdout, 64<<10)
	defer out.Flush() //nolint:errcheck // the screen keeps the error for finish
	for each, err := range rows {
		var line []byte
		if err == nil {
			line, err = codec.JSON(each)
		}
		if err != nil {
			return err
		}
		if a.answered = true; a.stdout.terminal {
			line = []byte(text.Printable(string(line)))
		}
		if _, err = out.Write(append(line, '\n')); err == nil && promptly {
			err = out.Flush()
		}
		if err != nil {
			return err
		}
	}
	return nil
}
