package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tamp/tamp/internal/app/export"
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

const keyPartition = "the keys' partition (default the unnamed one)"

func newGetRowCommand(a *app) *cobra.Command {
	return newRowsCommand(a, "get D.T KEY...", "Print the rows of some keys", keyPartition,
		func(ctx context.Context, t *client.Table, partition string, keys []string) error {
			var missing []string
			found := func(yield func(messages.Row, error) bool) {
				for r, err := range t.GetRows(ctx, partition, keys...) {
					if err == nil && r.Value == nil {
						missing = append(missing, fmt.Sprintf("%.200q", r.Key))
					} else if !yield(r, err) {
						return
					}
				}
			}
			table := t.Definition()
			if _, err := export.Write(a.out.Records(), table, found, export.Options{Format: export.Rows}); err != nil || missing == nil {
				return err
			}
			scope := messages.Scope{Database: table.Database, Table: table.Table, Partition: partition}
			if len(missing) > mostKeysNamed {
				missing = append(missing[:mostKeysNamed], fmt.Sprintf("and %d more", len(missing)-mostKeysNamed))
			}
			return store.Errorf(store.CodeNotFound, "%s has no key %s", scope, strings.Join(missing, ", "))
		})
}

// mostKeysNamed is how many missing keys an error lists.
const mostKeysNamed = 10

func newDeleteCommand(a *app) *cobra.Command {
	return newRowsCommand(a, "delete D.T KEY...", "Delete the rows of some keys", keyPartition,
		func(ctx context.Context, t *client.Table, partition string, keys []string) error {
			count, err := t.Delete(ctx, partition, keys...)
			if refusal, ok := errors.AsType[*client.RowError](err); ok {
				return fmt.Errorf("key %.200q (nothing was deleted): %w", keys[refusal.Index], refusal.Cause)
			}
			if err == nil && a.out.JSON {
				term.PrintJSON(a.out, messages.WriteReply{Written: count})
			} else if err == nil {
				a.out.Stdout.Say("Deleted %s.", term.Count(count, "key"))
			}
			return err
		})
}

func newChangelogCommand(a *app) *cobra.Command {
	var opts client.ChangelogOptions
	format := export.Rows
	cmd := newRowsCommand(a, "changelog D.T", "Print the latest snapshot's rows, and the changes since", onlyPartition,
		func(ctx context.Context, t *client.Table, partition string, _ []string) error {
			opts.Partition = partition
			err := export.WriteChanges(a.out.Records(), t.Definition(), t.Changes(ctx, opts), format)
			if opts.Follow && errors.Is(err, context.Canceled) { // That is the only way to end it.
				return nil
			}
			return err
		})
	flags := cmd.Flags()
	flags.BoolVar(&opts.FromStart, "from-start", false, "replay all retained changes, in place of the snapshot")
	nameFlag(flags, &opts.After, "after", "POSITION", "resume after the row that had this position")
	nameFlag(flags, &opts.Consumer, "consumer", "NAME", "keep the position in the cluster under this name, and resume from it")
	flags.BoolVar(&opts.Follow, "follow", false, "wait for more changes at the end")
	flags.BoolVar(&opts.Unnamed, "unnamed", false, onlyUnnamed)
	choiceFlag(cmd, flags, &format, "format", "the form of each line (default rows)", export.Rows, export.Debezium)
	cmd.PreRunE = func(*cobra.Command, []string) error {
		return cmp.Or(notBoth(cmd, "from-start", "after"), notBoth(cmd, "partition", "unnamed"))
	}
	return cmd
}
