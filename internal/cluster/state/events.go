package state

import (
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/tamp/tamp/internal/base/wait"
	"github.com/tamp/tamp/pkg/messages"
)

// Publish stores an event and returns its sequence. It tries until ctx ends,
// under one message id, so that the stream keeps a single copy.
func (l *State) Publish(ctx context.Context, event messages.Event) (uint64, error) {
	msg, err := messages.Encode(ctx, messages.EventSubject(event.Operation, event.Kind), event)
	if err != nil {
		return 0, err
	}
	msg.Header.Set(jetstream.MsgIDHeader, rand.Text())
	for delay := 10 * time.Millisecond; ; delay = min(2*delay, time.Second) {
		attempt, cancel := context.WithTimeout(ctx, requestTimeout)
		ack, err := l.JS.PublishMsg(attempt, msg)
		cancel()
		if err == nil {
			return ack.Sequence, nil
		}
		if l.Conn().IsClosed() || wait.Sleep(ctx, delay) != nil {
			return 0, err
		}
	}
}

// LastEvent is the sequence of an operation's newest event, or 0.
func (l *State) LastEvent(ctx context.Context, id messages.OperationID) (uint64, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	msg, err := l.events.GetLastMsgForSubject(ctx, messages.EventsOf(id))
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return 0, nil
	}
	if err != nil {
		return 0, err
	}
	return msg.Sequence, nil
}

// TrimEvents drops the events that the stored op has taken in, which would
// otherwise pile up for as long as it runs. A tracker that had not read them yet
// holds an older revision of the record, and so cannot write.
func (l *State) TrimEvents(ctx context.Context, op messages.Operation) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return l.events.Purge(ctx,
		jetstream.WithPurgeSubject(messages.EventsOf(op.ID)),
		jetstream.WithPurgeSequence(op.Fold.Sequence+1))
}
