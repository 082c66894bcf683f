package client

import (
	"context"
	"iter"
	"time"

	"github.com/tamp/tamp/internal/base/wait"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

// CreateTable makes a hosted table, or returns the one that has the same definition.
func (c *Client) CreateTable(ctx context.Context, req messages.CreateTableRequest) (messages.Table, error) {
	return call[messages.Table](ctx, c, messages.SubjectTableCreate, req)
}

// Tables returns the hosted tables, in the order of their names. An error ends the sequence.
func (c *Client) Tables(ctx context.Context) iter.Seq2[messages.Table, error] {
	return paged(func(from messages.TableName) ([]messages.Table, messages.TableName, error) {
		reply, err := call[messages.ListTablesReply](ctx, c, messages.SubjectTableList, messages.ListTablesRequest{From: from})
		return reply.Tables, reply.Next, err
	})
}

// DescribeTable returns a table with all of its buckets.
func (c *Client) DescribeTable(ctx context.Context, name messages.TableName) (messages.TableStatus, error) {
	hosted := []messages.HostedStatus{}
	var consumers []messages.ConsumerStatus
	for from := 0; ; {
		status, err := call[messages.TableStatus](ctx, c, messages.SubjectTableDescribe, messages.DescribeTableRequest{TableName: name, From: from})
		hosted = append(hosted, status.Hosted...)
		consumers = append(consumers, status.Consumers...)
		from = status.Next
		if err != nil || from == 0 {
			status.Hosted = hosted
			status.Consumers = consumers
			return status, err
		}
	}
}

// DropTable deletes a table, its rows and its changelog, and waits until their files are
// gone. If no executor gets to that for a while it fails with store.CodeUnavailable; the
// table is unusable all the same, and the drop goes on without the caller.
func (c *Client) DropTable(ctx context.Context, name messages.TableName) error {
	_, table, err := c.lookUp(ctx, name)
	if err != nil {
		return err
	}
	// A repeated request that comes after the end finds no such table.
	_, err = call[messages.Table](ctx, c, messages.SubjectTableDrop, messages.DropTableRequest{TableName: name, ID: table.ID})
	if err != nil && store.CodeOf(err) != store.CodeNotFound {
		return err
	}
	for start := time.Now(); time.Since(start) < failoverTimeout; {
		if _, now, err := c.lookUp(ctx, name); store.CodeOf(err) == store.CodeNotFound || err == nil && now.ID != table.ID {
			return nil
		}
		if err := wait.Sleep(ctx, 50*time.Millisecond); err != nil {
			return err
		}
	}
	return store.Errorf(store.CodeUnavailable,
		"table %s is closed, and its files will be deleted by an executor that hosts tables; start one if none is up", name)
}
