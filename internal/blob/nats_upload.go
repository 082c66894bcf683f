package blob

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/tamp/tamp/pkg/store"
)

const (
	maxChunk = 256 << 10
	// window is how many chunks may await their acknowledgement. Leases are renewed
	// over the same connection, and queue behind them.
	window = 8
)

// upload stores the content's chunks, and describes them in info.
func (s objectStream) upload(ctx context.Context, info *jetstream.ObjectInfo, content *Content) error {
	// The upload has its own publisher, so that acknowledgements that never come are
	// forgotten with it.
	publisher, err := jetstream.New(s.js.Conn())
	if err != nil {
		return err
	}
	defer func() {
		// After a failure, chunks that are on their way would land behind the purge.
		select {
		case <-publisher.PublishAsyncComplete():
		case <-time.After(firstAttemptTimeout):
		case <-ctx.Done():
		}
		publisher.CleanupPublisher()
	}()

	// A chunk takes at most half of a message, because it is read back as base64.
	chunkSize := min(s.js.Conn().MaxPayload()/2, maxChunk)
	info.Size = uint64(content.Left())
	info.Opts = &jetstream.ObjectMetaOptions{ChunkSize: uint32(chunkSize)}
	subject := s.chunks + info.NUID
	digest := sha256.New()
	buffer := make([]byte, min(chunkSize, content.Left()))
	var pending []jetstream.PubAckFuture
	var sequence uint64
	for content.Left() > 0 || len(pending) > 0 {
		if content.Left() == 0 || len(pending) == window {
			if sequence, err = s.awaitAck(ctx, pending[0], sequence); err != nil {
				return err
			}
			pending = pending[1:]
			continue
		}
		chunk, err := content.Next(buffer)
		if err != nil {
			return err
		}
		digest.Write(chunk)
		// A retry would arrive out of order, and would need the buffer.
		ack, err := publisher.PublishAsync(subject, chunk, jetstream.WithRetryAttempts(0))
		if err != nil {
			return unavailable(err)
		}
		pending = append(pending, ack)
		info.Chunks++
	}
	info.Digest = jetstream.GetObjectDigestValue(digest)

	// Tidy may have removed the chunks, if the upload made no progress for long enough.
	counts, err := s.count(ctx, subject)
	if err == nil && counts[subject] != uint64(info.Chunks) {
		return store.Errorf(store.CodeUnavailable, "only %d of its %d chunks are there; try again", counts[subject], info.Chunks)
	}
	return err
}

// awaitAck waits for a chunk to be stored after the previous one, and returns its
// sequence.
func (s objectStream) awaitAck(ctx context.Context, future jetstream.PubAckFuture, previous uint64) (uint64, error) {
	select {
	case ack := <-future.Ok():
		if ack.Sequence <= previous {
			return 0, store.Errorf(store.CodeUnavailable, "its chunks arrived out of order; try again")
		}
		s.call.Progress()
		return ack.Sequence, nil
	case err := <-future.Err():
		return 0, publishError(err)
	case <-ctx.Done():
		return 0, ctx.Err()
	}
}

// publishInfo stores an object's description, which makes its name exist.
func (s objectStream) publishInfo(ctx context.Context, info jetstream.ObjectInfo) error {
	msg := nats.NewMsg(s.infoSubject(info.Name))
	msg.Header.Set(jetstream.MsgRollup, jetstream.MsgRollupSubject)
	var err error
	if msg.Data, err = json.Marshal(info); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, natsStallTimeout)
	defer cancel()
	if _, err := s.js.PublishMsg(ctx, msg); err != nil {
		return publishError(err)
	}
	return nil
}

// publishError gives a failed publish its code: no space if the server, account or stream
// is full, and otherwise unavailable.
func publishError(err error) error {
	const accountFull, serverFull, streamFull = 10002, 10023, 10077
	if api, ok := errors.AsType[*jetstream.APIError](err); ok {
		if code := int(api.ErrorCode); code == accountFull || code == serverFull || code == streamFull {
			return store.Errorf(store.CodeNoSpace, "%w; give JetStream more storage", err)
		}
	}
	return unavailable(err)
}
