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

// Publish stores an event and returns its sequence. It tries until ctx ends, under one message ID,
// so that the stream keeps a single copy. A tracker receives the event in
// services/tracker/follow.go.
func (s *State) Publish(ctx context.Context, event messages.Event) (uint64, error) {
	msg, err := messages.Encode(ctx, messages.EventSubject(event.Operation, event.Kind), event)
	if err != nil {
		return 0, err
	}
	msg.Header.Set(jetstream.MsgIDHeader, rand.Text())
	backoff := wait.Backoff{First: 10 * time.Millisecond, Max: time.Second}
	for {
		attemptCtx, cancel := context.WithTimeout(ctx, requestTimeout)
		ack, err := s.JS.PublishMsg(attemptCtx, msg)
		cancel()
		if err == nil {
			return ack.Sequence, nil
		}
		if s.Conn().IsClosed() || backoff.Sleep(ctx) != nil {
			return 0, err
		}
	}
}

// LastEvent returns the sequence of an operation's newest event, or 0 if it has none.
func (s *State) LastEvent(ctx context.Context, id messages.OperationID) (uint64, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	msg, err := s.events.GetLastMsgForSubject(ctx, messages.EventsOf(id))
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return 0, nil
	}
	if err != nil {
		return 0, err
	}
	return msg.Sequence, nil
}

// TrimEvents deletes the events that the stored record op includes, which would otherwise pile up
// for as long as it runs. This is safe because a tracker that has not read them yet holds an older
// revision of the record, and so cannot write.
func (s *State) TrimEvents(ctx context.Context, op messages.Operation) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return s.events.Purge(ctx,
		jetstream.WithPurgeSubject(messages.EventsOf(op.ID)),
		jetstream.WithPurgeSequence(op.Fold.Sequence+1))
}
