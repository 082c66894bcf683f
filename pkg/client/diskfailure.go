package client

import (
	"context"
	"encoding/json"

	"github.com/tamp/tamp/internal/cluster/service"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

// diskFailure returns why tamp's embedded NATS server cannot store anything, or nil. Waiting
// for a failover is then of no use, because every service depends on that one disk.
func (c *Client) diskFailure(ctx context.Context) error {
	nc := c.js.Conn()
	if nc.ConnectedServerName() != service.EmbeddedServerName {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	var failure messages.Error
	if reply, err := nc.RequestWithContext(ctx, service.DiskFailureSubject, nil); err == nil && json.Unmarshal(reply.Data, &failure) == nil {
		return &failure
	}
	return nil
}

// diskFailureBehind returns the disk's failure if there is one and it can have caused err, or nil.
// NATS reports a write to a full disk in many ways, most of which do not mention the disk.
func (c *Client) diskFailureBehind(ctx context.Context, err error) error {
	switch store.CodeOf(err) {
	case store.CodeUnavailable, store.CodeInternal, store.CodeNoSpace:
		return c.diskFailure(ctx)
	default:
		return nil
	}
}
