package client

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/tamp/tamp/internal/jetstream/kv"
	"github.com/tamp/tamp/internal/operation/record"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
	"github.com/tamp/tamp/streams"
)

// pollInterval is how often the record is read in case the watcher has stalled, as it can
// for 20 seconds after a server restart.
const pollInterval = time.Second

// staleTimeout is how long a record must stay absent before that is believed.
const staleTimeout = 5 * time.Second

// Watch returns an operation's record now and as it changes, and ends after the
// terminal one. It may skip revisions, but never goes back. It needs no planner
// and outlasts NATS outages. An error ends the sequence.
func (c *Client) Watch(ctx context.Context, id messages.OperationID) iter.Seq2[messages.Operation, error] {
	return func(yield func(messages.Operation, error) bool) {
		if err := c.watch(ctx, id, func(op messages.Operation) bool { return yield(op, nil) }); err != nil {
			yield(messages.Operation{}, err)
		}
	}
}

// Wait returns an operation's terminal record. The error says only that the wait
// failed: how the operation ended is in its State.
func (c *Client) Wait(ctx context.Context, id messages.OperationID) (last messages.Operation, err error) {
	err = c.watch(ctx, id, func(op messages.Operation) bool {
		last = op
		return true
	})
	return last, err
}

// watch yields each newer record that the KV watcher or a poll finds. The records are
// written in services/tracker/follow.go.
func (c *Client) watch(ctx context.Context, id messages.OperationID, yield func(messages.Operation) bool) error {
	id, err := messages.ParseOperationID(string(id))
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	latest := make(chan kv.Entry, 1)
	go c.watchKey(ctx, messages.OperationKey(id), latest)

	poll := time.NewTimer(0)
	defer poll.Stop()
	var seen uint64
	lastSeen := time.Now()
	for start := time.Now(); ; {
		var entry kv.Entry
		select {
		case <-ctx.Done():
			return ctx.Err()
		case entry = <-latest:
		case <-poll.C:
			refused := c.refusals()
			entry, err = c.read(ctx, id)
			if refusal := refused.of("$JS.API.STREAM."); err != nil && refusal != nil {
				return refusal
			}
			if err != nil && ctx.Err() == nil && (c.js.Conn().IsClosed() || seen == 0 && time.Since(start) > failoverTimeout) {
				return store.Errorf(store.CodeUnavailable, "cannot read operation %s: %w", id, err)
			}
		}
		poll.Reset(pollInterval)
		if err == nil && entry.Value != nil {
			lastSeen = time.Now()
		}
		// In a cluster, a deposed NATS leader denies new keys for a few seconds.
		maybeStale := entry.Value == nil && c.js.Conn().ConnectedClusterName() != "" && time.Since(lastSeen) < staleTimeout
		if err != nil || maybeStale || entry.Value != nil && entry.Revision <= seen {
			if err != nil {
				err, lastSeen = nil, time.Now() // an outage proves no absence
			}
			continue
		}
		op, err := record.Decode(id, entry.Value)
		if err != nil {
			return err
		}
		seen = entry.Revision
		if !yield(op) || op.State.Terminal() {
			return nil
		}
	}
}

// read reads an operation's entry, which is empty if there is none.
func (c *Client) read(ctx context.Context, id messages.OperationID) (kv.Entry, error) {
	ops, err := kv.Open(ctx, c.js, streams.Ops)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return kv.Entry{}, nil
	}
	if err != nil {
		return kv.Entry{}, err
	}
	return ops.Get(ctx, messages.OperationKey(id))
}

// watchKey keeps the key's newest value in latest. If it fails, the caller still polls.
func (c *Client) watchKey(ctx context.Context, key string, latest chan kv.Entry) {
	ops, err := c.js.KeyValue(ctx, streams.Ops)
	if err != nil {
		return
	}
	watcher, err := ops.Watch(ctx, key, jetstream.IgnoreDeletes())
	if err != nil {
		return
	}
	// The watcher stops with ctx, and closes its channel.
	for entry := range watcher.Updates() {
		if entry == nil {
			continue
		}
		select {
		case <-latest:
		default:
		}
		latest <- kv.Entry{Value: entry.Value(), Revision: entry.Revision()}
	}
}
