package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/tamp/tamp/internal/app/term"
	"github.com/tamp/tamp/pkg/client"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

// newRowsCommand returns a command that works on a table's rows, and takes --partition.
func newRowsCommand(a *app, use, short, partitionUsage string, run func(ctx context.Context, t *client.Table, partition string, args []string) error) *cobra.Command {
	var partition string
	cmd := newTableSubcommand(a, use, short, func(ctx context.Context, c *client.Client, name messages.TableName, args []string) error {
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

// notBoth returns an error if the command line sets both flags.
func notBoth(cmd *cobra.Command, first, second string) error {
	if cmd.Flags().Changed(first) && cmd.Flags().Changed(second) {
		return fmt.Errorf("give --%s or --%s, not both", first, second)
	}
	return nil
}

func newCommitCommand(a *app) *cobra.Command {
	var round messages.Round
	cmd := newRowsCommand(a, "commit D.T", "Take a snapshot of every bucket now, and publish its changelog", onlyPartition,
		func(ctx context.Context, t *client.Table, partition string, _ []string) error {
			buckets, err := t.Commit(ctx, partition, round)
			if err == nil && a.out.JSON {
				term.PrintJSON(a.out, messages.CommitReply{Buckets: buckets})
			} else if err == nil {
				a.out.Stdout.Say("Committed %s.", term.Count(buckets, "bucket"))
			}
			return err
		})
	choiceFlag(cmd, cmd.Flags(), &round, "compact", "compact first: everything, or what is due", messages.FullRound, messages.MinorRound)
	return cmd
}

func newGetRowCommand(a *app) *cobra.Command {
	return newRowsCommand(a, "get D.T KEY", "Print one row", "the key's partition (default the unnamed one)",
		func(ctx context.Context, t *client.Table, partition string, args []string) error {
			value, found, err := t.Get(ctx, partition, args[0])
			if err == nil && !found {
				err = store.Errorf(store.CodeNotFound, "%s has no key %.200q", messages.Scope{
					Database: t.Definition().Database, Table: t.Definition().Table, Partition: partition,
				}, args[0])
			}
			return a.out.Rows(false, func(yield func(messages.Row, error) bool) {
				yield(messages.Row{Key: args[0], Value: value, Partition: partition}, err)
			})
		})
}

func newScanCommand(a *app) *cobra.Command {
	var unnamed bool
	cmd := newRowsCommand(a, "scan D.T", "Print all rows, by partition and key", onlyPartition,
		func(ctx context.Context, t *client.Table, partition string, _ []string) error {
			return a.out.Rows(false, t.Scan(ctx, client.ScanOptions{Partition: partition, Unnamed: unnamed}))
		})
	cmd.Flags().BoolVar(&unnamed, "unnamed", false, onlyUnnamed)
	cmd.PreRunE = func(*cobra.Command, []string) error { return notBoth(cmd, "partition", "unnamed") }
	return cmd
}

func newChangelogCommand(a *app) *cobra.Command {
	var opts client.ChangelogOptions
	cmd := newRowsCommand(a, "changelog D.T", "Print the latest snapshot's rows, and the changes since", onlyPartition,
		func(ctx context.Context, t *client.Table, partition string, _ []string) error {
			opts.Partition = partition
			err := a.out.Rows(opts.Follow, t.Changelog(ctx, opts))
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
