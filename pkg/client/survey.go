package client

import (
	"context"
	"time"

	"github.com/tamp/tamp/internal/base/wait"
	"github.com/tamp/tamp/pkg/messages"
)

// DryRun estimates what a request would do, and waits for the last store. It changes
// nothing, and may run beside an operation. For ten minutes afterwards, Buckets gives each
// store's estimate. OnProgress, which may be nil, sees the record so far.
func (c *Client) DryRun(ctx context.Context, req messages.CompactRequest, onProgress func(messages.Operation)) (messages.Operation, error) {
	req.DryRun = true
	op, err := c.Compact(ctx, req)
	for err == nil && !op.State.Terminal() {
		if onProgress != nil {
			onProgress(op)
		}
		if err = wait.Sleep(ctx, 250*time.Millisecond); err == nil {
			op, err = c.Get(ctx, op.ID)
		}
	}
	return op, err
}

// Fleet returns the sizes that the executors remember of their stores.
func (c *Client) Fleet(ctx context.Context) (messages.Fleet, error) {
	return call[messages.Fleet](ctx, c, messages.SubjectFleet, struct{}{})
}
