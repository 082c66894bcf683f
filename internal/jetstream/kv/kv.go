// Package kv reads and writes a JetStream KV bucket through its stream. The
// client library's KV cannot write several keys at once, drops a key's TTL on
// update, and mistakes a busy key for a changed one.
package kv

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// attemptTimeout bounds one request. A cluster that is electing a leader drops requests, so it is
// better to ask again than to wait.
const attemptTimeout = 2 * time.Second

const operationHeader = "KV-Operation"

// Bucket is a JetStream KV bucket. It is safe for concurrent use.
type Bucket struct {
	js     jetstream.JetStream
	stream jetstream.Stream
	name   string
	prefix string
}

// Open returns an existing KV bucket.
func Open(ctx context.Context, js jetstream.JetStream, name string) (*Bucket, error) {
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	stream, err := OpenStream(ctx, js, "KV_"+name)
	if err != nil {
		return nil, err
	}
	return &Bucket{js: js, stream: stream, name: "KV_" + name, prefix: "$KV." + name + "."}, nil
}

// Entry is a key's latest state. It may be stale, because a NATS leader that has been replaced
// answers for a few more seconds. Only a checked write proves that it was current.
type Entry struct {
	// Value is nil for a key that is absent or deleted.
	Value []byte
	// Revision is what a write must expect, also when Value is nil.
	Revision uint64
}

// Get reads a key.
func (b *Bucket) Get(ctx context.Context, key string) (Entry, error) {
	return Last(ctx, b.stream, b.prefix+key)
}

// Last reads the last message of a stream's subject as if that were a key.
func Last(ctx context.Context, stream jetstream.Stream, subject string) (Entry, error) {
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	return entryOf(stream.GetLastMsgForSubject(ctx, subject))
}

// entryOf converts the result of reading a message to an Entry.
func entryOf(msg *jetstream.RawStreamMsg, err error) (Entry, error) {
	switch {
	case errors.Is(err, jetstream.ErrMsgNotFound):
		return Entry{}, nil
	case err != nil:
		return Entry{}, err
	case msg.Header.Get(operationHeader) != "":
		return Entry{Revision: msg.Sequence}, nil
	}
	return Entry{Value: msg.Data, Revision: msg.Sequence}, nil
}

// Since visits, in the order of their writes, the keys that match a subject pattern and
// have changed after a revision. It returns the revision to go on from, also with an error.
func (b *Bucket) Since(ctx context.Context, pattern string, revision uint64, visit func(key string, entry Entry) error) (uint64, error) {
	for {
		attemptCtx, cancel := context.WithTimeout(ctx, attemptTimeout)
		msg, err := b.stream.GetMsg(attemptCtx, revision+1, jetstream.WithGetMsgSubject(b.prefix+pattern))
		cancel()
		entry, err := entryOf(msg, err)
		if err == nil && entry.Revision != 0 {
			err = visit(strings.TrimPrefix(msg.Subject, b.prefix), entry)
		}
		if err != nil || entry.Revision == 0 {
			return revision, err
		}
		revision = entry.Revision
	}
}

// Keys lists, in order, the keys that match a subject pattern. Deleted keys
// may be among them.
func (b *Bucket) Keys(ctx context.Context, pattern string) ([]string, error) {
	subjects, err := Subjects(ctx, b.js, b.name, b.prefix+pattern)
	for i, subject := range subjects {
		subjects[i] = strings.TrimPrefix(subject, b.prefix)
	}
	return subjects, err
}

// Subjects lists, in order, a stream's subjects that match a pattern.
func Subjects(ctx context.Context, js jetstream.JetStream, name, pattern string) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*attemptTimeout)
	defer cancel()
	// This uses a stream handle of its own, because Info modifies the handle that it is called on.
	stream, err := js.Stream(ctx, name)
	if err != nil {
		return nil, err
	}
	info, err := stream.Info(ctx, jetstream.WithSubjectFilter(pattern))
	if err != nil {
		return nil, err
	}
	subjects := make([]string, 0, len(info.State.Subjects))
	for subject := range info.State.Subjects {
		subjects = append(subjects, subject)
	}
	slices.Sort(subjects)
	return subjects, nil
}

// Purge removes the keys that match a subject pattern, and leaves no tombstone. Older values may
// therefore come back after a crash of the server, and readers must expect that.
func (b *Bucket) Purge(ctx context.Context, pattern string) error {
	return b.stream.Purge(ctx, jetstream.WithPurgeSubject(b.prefix+pattern))
}
