package kv

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/nats-io/nats.go"
)

// Group publishes the messages of concurrent callers to one stream in shared atomic batches. That
// is much faster, because a single server creates and syncs a temporary store for each batch, and
// handles a stream's batches one at a time. It is safe for concurrent use.
type Group struct {
	nc *nats.Conn
	// turn is held by the caller that is sending.
	turn chan struct{}

	mu      sync.Mutex
	waiting []*groupMember
}

// groupMember is one call of Group.Publish.
type groupMember struct {
	msgs []*nats.Msg
	// last is the sequence of the last of msgs once sent is closed, or 0 if the shared batch has failed.
	last uint64
	sent chan struct{}
}

// NewGroup returns a Group that publishes through nc.
func NewGroup(nc *nats.Conn) *Group { return &Group{nc: nc, turn: make(chan struct{}, 1)} }

// Publish behaves as the function Publish does. If a shared batch fails, each caller repeats its
// own part, so that one caller's conflict does not become another's.
func (g *Group) Publish(ctx context.Context, msgs ...*nats.Msg) (uint64, error) {
	member := &groupMember{msgs: msgs, sent: make(chan struct{})}
	g.mu.Lock()
	g.waiting = append(g.waiting, member)
	g.mu.Unlock()
	select {
	case <-member.sent:
	case g.turn <- struct{}{}:
		g.sendWaiting(ctx, member)
		<-g.turn
	case <-ctx.Done():
		g.mu.Lock()
		defer g.mu.Unlock()
		g.waiting = slices.DeleteFunc(g.waiting, func(other *groupMember) bool { return other == member })
		return 0, ctx.Err()
	}
	if member.last != 0 {
		return member.last, nil
	}
	return Publish(ctx, g.nc, msgs...)
}

// sendWaiting makes one attempt to store the messages of all waiting callers, unless the previous
// sender has already taken those of sender.
func (g *Group) sendWaiting(ctx context.Context, sender *groupMember) {
	select {
	case <-sender.sent:
		return
	default:
	}
	g.mu.Lock()
	members := g.waiting
	g.waiting = nil
	g.mu.Unlock()
	var batch []*nats.Msg
	for _, member := range members {
		for _, msg := range member.msgs {
			// The copy keeps this batch's headers out of a repeat.
			batch = append(batch, &nats.Msg{Subject: msg.Subject, Data: msg.Data, Header: maps.Clone(msg.Header)})
		}
	}
	last, err := send(ctx, g.nc, batch)
	// NATS gives the messages of an atomic batch consecutive sequences.
	sequence := last - uint64(len(batch))
	for _, member := range members {
		sequence += uint64(len(member.msgs))
		if err == nil {
			member.last = sequence
		}
		close(member.sent)
	}
}
