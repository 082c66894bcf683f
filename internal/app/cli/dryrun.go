package cli

import (
	"context"
	"time"

	"github.com/tamp/tamp/internal/app/term"
	"github.com/tamp/tamp/pkg/client"
	"github.com/tamp/tamp/pkg/messages"
)

// dryRun asks the planner for the estimate of a request, and returns it with at most limit of
// its stores. The request goes on in services/planner/survey.go.
func dryRun(ctx context.Context, a *app, c *client.Client, req messages.CompactRequest, name term.Naming, limit int) (term.Report, error) {
	var id messages.OperationID
	var lastPrinted time.Time
	op, err := c.DryRun(ctx, req, func(op messages.Operation) {
		id = op.ID
		if time.Since(lastPrinted) > 5*time.Second {
			lastPrinted = time.Now()
			a.out.Stderr.Say("measuring: %d of %s done", op.Buckets.Total-op.Buckets.Pending, term.Count(op.Buckets.Total, "store"))
		}
	})
	if ctx.Err() != nil {
		cancelCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		_, _ = c.Cancel(cancelCtx, id) // If this fails, the dry run ends once nobody asks for it.
		return term.Report{}, errInterrupted
	}
	if err != nil {
		return term.Report{}, err
	}
	return term.Gather(ctx, c, op, name, limit)
}
