package client

import (
	"context"

	"github.com/tamp/tamp/pkg/messages"
)

// Grid returns the states of all of an operation's buckets, in one request.
func (c *Client) Grid(ctx context.Context, id messages.OperationID) (messages.Grid, error) {
	return call[messages.Grid](ctx, c, messages.SubjectGrid, messages.OperationRequest{ID: id})
}

// BucketPage returns one page of an operation's buckets, such as those of a cell of its Grid.
func (c *Client) BucketPage(ctx context.Context, req messages.BucketsRequest) (messages.BucketsReply, error) {
	return call[messages.BucketsReply](ctx, c, messages.SubjectBuckets, req)
}

// Connected reports whether the connection to NATS is up at this moment.
func (c *Client) Connected() bool { return c.js.Conn().IsConnected() }
