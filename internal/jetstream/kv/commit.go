package kv

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/tamp/tamp/internal/base/wait"
	"github.com/tamp/tamp/pkg/messages"
)

// ErrConflict means that a checked key has another revision. The cause can be the caller's own
// write, repeated after its reply was lost. Read the key to find out.
var ErrConflict = errors.New("the key has changed")

// Write sets one key, or deletes it if Value is nil.
type Write struct {
	Key   string
	Value []byte
	// TTL, if set, makes the value or the tombstone expire. It must be at least a second.
	TTL time.Duration
	// If, when set, must hold for the whole commit to happen.
	If *Check
}

// Check is a key's expected revision.
type Check struct {
	Key      string
	Revision uint64
}

// Update returns a Write that sets key if the key is still at revision.
func Update(key string, value []byte, revision uint64) Write {
	return Write{Key: key, Value: value, If: &Check{Key: key, Revision: revision}}
}

const errWrongRevision jetstream.ErrorCode = 10071

const commitAttempts = 5

// Commit makes all of the writes or none, and returns the revision of the last. After an error
// other than ErrConflict, the writes may still take effect.
func (b *Bucket) Commit(ctx context.Context, writes ...Write) (uint64, error) {
	msgs := make([]*nats.Msg, len(writes))
	for i, write := range writes {
		msgs[i] = b.message(ctx, write)
	}
	return Publish(ctx, b.js.Conn(), msgs...)
}

// Publish stores messages in any stream, all or none, as Commit does for keys. One of the messages
// must carry a check, which makes it safe to repeat them.
func Publish(ctx context.Context, nc *nats.Conn, msgs ...*nats.Msg) (uint64, error) {
	for attempt := 1; ; attempt++ {
		revision, err := send(ctx, nc, msgs)
		if refusal, ok := errors.AsType[*jetstream.APIError](err); ok && refusal.ErrorCode == errWrongRevision {
			return 0, ErrConflict
		}
		// Repeating a checked write is safe, and is the only way to learn whether it was stored.
		// Repeating also handles error 10164, which means only that the key is busy.
		if err == nil || attempt == commitAttempts || wait.Sleep(ctx, time.Duration(attempt*attempt)*5*time.Millisecond) != nil {
			return revision, err
		}
	}
}

// send makes one attempt to store the messages, as an atomic batch if there are several.
func send(ctx context.Context, nc *nats.Conn, msgs []*nats.Msg) (uint64, error) {
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	if err := ctx.Err(); err != nil {
		return 0, err
	}
	last := msgs[len(msgs)-1]
	if len(msgs) > 1 {
		batch := rand.Text()
		for i, msg := range msgs {
			msg.Header.Set("Nats-Batch-Id", batch)
			msg.Header.Set("Nats-Batch-Sequence", strconv.Itoa(i+1))
		}
		last.Header.Set("Nats-Batch-Commit", "1")
	}
	// The server refuses a batch with a gap, so only the last needs a reply.
	for _, msg := range msgs[:len(msgs)-1] {
		if err := nc.PublishMsg(msg); err != nil {
			return 0, err
		}
	}
	reply, err := nc.RequestMsgWithContext(ctx, last)
	if err != nil {
		return 0, err
	}
	var ack struct {
		Error    *jetstream.APIError `json:"error"`
		Sequence uint64              `json:"seq"`
	}
	if err := json.Unmarshal(reply.Data, &ack); err != nil {
		return 0, fmt.Errorf("read the acknowledgement: %w", err)
	}
	if ack.Error != nil {
		return 0, ack.Error
	}
	return ack.Sequence, nil
}

// message returns the NATS message that makes a write.
func (b *Bucket) message(ctx context.Context, write Write) *nats.Msg {
	msg := nats.NewMsg(b.prefix + write.Key)
	msg.Data = write.Value
	messages.InjectTrace(ctx, msg.Header)
	if write.Value == nil {
		msg.Header.Set(operationHeader, "DEL")
	}
	if write.TTL > 0 {
		msg.Header.Set(jetstream.MsgTTLHeader, write.TTL.String())
	}
	if check := write.If; check != nil {
		msg.Header.Set(jetstream.ExpectedLastSubjSeqHeader, strconv.FormatUint(check.Revision, 10))
		if check.Key != write.Key {
			msg.Header.Set(jetstream.ExpectedLastSubjSeqSubjHeader, b.prefix+check.Key)
		}
	}
	return msg
}

// Delete removes key if it is still at revision. The tombstone that tells watchers of the delete
// expires, so the KV bucket must allow TTLs.
func (b *Bucket) Delete(ctx context.Context, key string, revision uint64) error {
	write := Update(key, nil, revision)
	write.TTL = 10 * time.Second
	_, err := b.Commit(ctx, write)
	return err
}

// DeleteForGood is like Delete, but its tombstone does not expire. This matters because a server
// that was killed can bring back an older value of a key that has no message left.
func (b *Bucket) DeleteForGood(ctx context.Context, key string, revision uint64) error {
	_, err := b.Commit(ctx, Update(key, nil, revision))
	return err
}
