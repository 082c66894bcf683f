package cli

import (
	"context"
	"time"

	"github.com/tamp/tamp/internal/app/term"
	"github.com/tamp/tamp/pkg/client"
	"github.com/tamp/tamp/pkg/messages"
)

// dryRun gives the estimate of a request, with at most limit of its stores.
func dryRun(ctx context.Context, a *app, c *client.Client, req messages.CompactRequest, name term.Naming, limit int) (term.Report, error) {
	var id messages.OperationID
	var told time.Time
	op, err := c.DryRun(ctx, req, func(op messages.Operation) {
		if id = op.ID; time.Since(told) > 5*time.Second {
			told = time.Now()
			a.out.Stderr.Say("measuring: %d of %s done", op.Buckets.Total-op.Buckets.Pending, term.Count(op.Buckets.Total, "store"))
		}
	})
	if ctx.Err() != nil {
		stopping, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		_, _ = c.Cancel(stopping, id) // or it ends when nobody asks for it
		return term.Report{}, errInterrupted
	}
	if err != nil {
		return term.Report{}, err
	}
	return term.Gather(ctx, c, op, name, limit)
}
