package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/tamp/tamp/internal/app/load"
	"github.com/tamp/tamp/internal/app/term"
	"github.com/tamp/tamp/pkg/client"
	"github.com/tamp/tamp/pkg/messages"
)

func newWriteCommand(a *app) *cobra.Command {
	cmd := newRowsCommand(a, "write D.T [FILE]", "Write JSON Lines from a file, or from standard input", "the partition of the rows that name none",
		func(ctx context.Context, t *client.Table, partition string, args []string) error {
			var input io.Reader = os.Stdin
			if len(args) == 1 && args[0] != "-" {
				file, err := os.Open(args[0])
				if err != nil {
					return err
				}
				defer file.Close() //nolint:errcheck // it is only read
				input = file
			}
			written, err := writeLines(ctx, t, partition, input)
			if a.out.JSON {
				reply := struct {
					messages.WriteReply
					Error *messages.Error `json:"error,omitempty"`
				}{WriteReply: messages.WriteReply{Written: written}}
				if err != nil {
					reply.Error = a.out.ErrorOf(err)
				}
				term.PrintJSON(a.out, reply)
			} else {
				a.out.Stdout.Say("Wrote %s.", term.Count(written, "row"))
			}
			return err
		})
	cmd.Example = `  echo '{"kind":"+I","key":"k1","value":{"n":1}}' | tamp table write shop.orders`
	cmd.ValidArgsFunction = nil
	return cmd
}

// writeLines writes the rows of input, which is JSON Lines, to the table. It stops at the
// first bad line, after writing all rows before it.
func writeLines(ctx context.Context, t *client.Table, partition string, input io.Reader) (written int, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for chunk := range load.Chunks(ctx, input) {
		for i := range chunk.Rows {
			chunk.Rows[i].Partition = cmp.Or(chunk.Rows[i].Partition, partition)
		}
		n, err := t.Write(ctx, chunk.Rows...)
		if bad, ok := errors.AsType[*client.RowError](err); ok {
			chunk.Err = fmt.Errorf("line %d: %w", chunk.Lines[bad.Index], bad.Cause)
			n, err = t.Write(ctx, chunk.Rows[:bad.Index]...)
		}
		if err != nil {
			return written + n, fmt.Errorf("%w; %s", err, describeFailedWrite(written, chunk.Lines[0]))
		}
		written += n
		if chunk.Err != nil {
			return written, fmt.Errorf("%w (nothing from there on was written)", chunk.Err)
		}
	}
	return written, ctx.Err()
}

// describeFailedWrite says which rows are in the table after a failure to write the chunk that
// starts at line. Earlier is the number of rows that were written before that chunk.
func describeFailedWrite(earlier, line int) string {
	if earlier == 0 {
		return "rows that were not confirmed may have been written all the same"
	}
	return fmt.Sprintf("all rows before line %d are written, and some from there on may be", line)
}
