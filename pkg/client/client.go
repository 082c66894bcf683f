package client

import (
	"context"
	"iter"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

// Client sends requests to a tamp cluster. It is safe for concurrent use.
type Client struct {
	js jetstream.JetStream
}

// New makes a client on a connection that the caller keeps and closes.
func New(nc *nats.Conn) (*Client, error) {
	if nc == nil {
		return nil, store.Errorf(store.CodeInvalid, "the client needs a NATS connection")
	}
	js, err := jetstream.New(nc)
	if err != nil {
		return nil, err
	}
	return &Client{js: js}, nil
}

// Compact starts an operation and returns at once. If the same request is
// active it returns that operation, and if another is, it fails with
// store.CodeBusy.
func (c *Client) Compact(ctx context.Context, req messages.CompactRequest) (messages.Operation, error) {
	return call[messages.Operation](ctx, c, messages.SubjectCompact, req)
}

// Get reads an operation's record.
func (c *Client) Get(ctx context.Context, id messages.OperationID) (messages.Operation, error) {
	return call[messages.Operation](ctx, c, messages.SubjectGet, messages.OperationRequest{ID: id})
}

// Cancel asks an operation to stop, and does not wait for its end. It leaves
// one that has ended as it is.
func (c *Client) Cancel(ctx context.Context, id messages.OperationID) (messages.Operation, error) {
	return call[messages.Operation](ctx, c, messages.SubjectCancel, messages.OperationRequest{ID: id})
}

// Pause lets the running buckets finish and starts no more. The deadline stays.
func (c *Client) Pause(ctx context.Context, id messages.OperationID) (messages.Operation, error) {
	return call[messages.Operation](ctx, c, messages.SubjectPause, messages.OperationRequest{ID: id})
}

// Resume ends a pause.
func (c *Client) Resume(ctx context.Context, id messages.OperationID) (messages.Operation, error) {
	return call[messages.Operation](ctx, c, messages.SubjectResume, messages.OperationRequest{ID: id})
}

// Forget takes the stores of an executor that is down out of future plans. They
// come back if it starts again.
func (c *Client) Forget(ctx context.Context, executor string) error {
	_, err := call[messages.ForgetRequest](ctx, c, messages.SubjectForget, messages.ForgetRequest{Executor: executor})
	return err
}

// List returns the operations within or around scope, newest first. The zero
// scope returns all. An error ends the sequence.
func (c *Client) List(ctx context.Context, scope messages.Scope) iter.Seq2[messages.Operation, error] {
	return paged(func(before messages.OperationID) ([]messages.Operation, messages.OperationID, error) {
		reply, err := call[messages.ListReply](ctx, c, messages.SubjectList, messages.ListRequest{Scope: scope, Before: before})
		return reply.Operations, reply.Next, err
	})
}

// Buckets returns every bucket of an operation, in the order of its plan. An
// error ends the sequence.
func (c *Client) Buckets(ctx context.Context, id messages.OperationID) iter.Seq2[messages.BucketStatus, error] {
	return paged(func(from int) ([]messages.BucketStatus, int, error) {
		reply, err := call[messages.BucketsReply](ctx, c, messages.SubjectBuckets, messages.BucketsRequest{ID: id, From: from})
		return reply.Buckets, reply.Next, err
	})
}

// Status returns the cluster's services and all of its executors. It fails while tamp's embedded
// NATS server cannot write to its disk, because the services then look well and can do nothing.
func (c *Client) Status(ctx context.Context) (messages.Status, error) {
	executors := []messages.ExecutorStatus{}
	if failure := c.diskFailure(ctx); failure != nil {
		return messages.Status{Executors: executors}, failure
	}
	for after := ""; ; {
		status, err := call[messages.Status](ctx, c, messages.SubjectStatus, messages.StatusRequest{After: after})
		executors = append(executors, status.Executors...)
		after = status.Next
		if err != nil || after == "" {
			status.Executors = executors
			return status, err
		}
	}
}

// paged turns a function that fetches one page into an iterator over all items. The zero
// cursor asks for the first page, and is returned with the last.
func paged[Item any, Cursor comparable](fetch func(Cursor) ([]Item, Cursor, error)) iter.Seq2[Item, error] {
	return func(yield func(Item, error) bool) {
		var edge Cursor
		for cursor := edge; ; {
			items, next, err := fetch(cursor)
			if err != nil {
				yield(*new(Item), err)
				return
			}
			for _, item := range items {
				if !yield(item, nil) {
					return
				}
			}
			cursor = next
			if cursor == edge {
				return
			}
		}
	}
}
