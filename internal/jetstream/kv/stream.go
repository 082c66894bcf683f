package kv

import (
	"context"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// requestTimeout is the longest wait for one request to a stream. It equals the client library's
// default, which that library applies only to a context without a deadline.
const requestTimeout = 5 * time.Second

// OpenStream returns a handle on a stream. Opening it, and each request that reads or deletes through
// it, ends after requestTimeout at the latest. A cluster drops requests while the stream has no leader,
// so a caller with a distant deadline would otherwise wait until that deadline.
func OpenStream(ctx context.Context, js jetstream.JetStream, name string) (jetstream.Stream, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	stream, err := js.Stream(ctx, name)
	if err != nil {
		return nil, err
	}
	return timeoutStream{stream}, nil
}

// timeoutStream adds requestTimeout to the methods below.
type timeoutStream struct{ jetstream.Stream }

func (s timeoutStream) Info(ctx context.Context, opts ...jetstream.StreamInfoOpt) (*jetstream.StreamInfo, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return s.Stream.Info(ctx, opts...)
}

func (s timeoutStream) GetMsg(ctx context.Context, sequence uint64, opts ...jetstream.GetMsgOpt) (*jetstream.RawStreamMsg, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return s.Stream.GetMsg(ctx, sequence, opts...)
}

func (s timeoutStream) GetLastMsgForSubject(ctx context.Context, subject string) (*jetstream.RawStreamMsg, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return s.Stream.GetLastMsgForSubject(ctx, subject)
}

func (s timeoutStream) DeleteMsg(ctx context.Context, sequence uint64) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return s.Stream.DeleteMsg(ctx, sequence)
}

func (s timeoutStream) Purge(ctx context.Context, opts ...jetstream.StreamPurgeOpt) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return s.Stream.Purge(ctx, opts...)
}
