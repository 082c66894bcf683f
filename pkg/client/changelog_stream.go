package client

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"strconv"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/tamp/tamp/internal/cluster/catalog"
	"github.com/tamp/tamp/internal/jetstream/feed"
	"github.com/tamp/tamp/internal/jetstream/kv"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
	"github.com/tamp/tamp/streams"
)

// end is the sequence of the next rows to be published. Every batch ends with a cursor.
func (r *changelogReader) end(ctx context.Context) (uint64, error) {
	last, err := kv.Last(ctx, r.stream, catalog.AllCursors(r.id))
	return last.Revision + 1, err
}

// readUntil emits the stream's rows from the reader's position up to the sequence end.
func (r *changelogReader) readUntil(ctx context.Context, end uint64) error {
	source := feed.Feed{
		Stream:      streams.Changelog(r.id),
		Subjects:    []string{catalog.AllChangelog(r.id)},
		IdleTimeout: 30 * time.Second,
	}
	at := &r.progress.At
	for at.Sequence < end {
		if err := r.skipDeleted(ctx); err != nil {
			return err
		}
		source.Next = at.Sequence
		if source.Next >= end {
			break
		}
		// An error of the reader's own is kept apart, so that it is not retried with those of the feed.
		var stopped error
		err := r.client.retry(ctx, func() error {
			began := time.Now()
			from := source.Next
			err := source.Follow(ctx, r.client.js, func(msg jetstream.Msg, sequence uint64) error {
				if stopped = r.emitMessage(ctx, msg, sequence); stopped != nil || at.Sequence >= end {
					return errLeaveFeed
				}
				return nil
			})
			if errors.Is(err, errLeaveFeed) {
				return nil
			}
			if errors.Is(err, feed.ErrInterrupted) && (source.Next > from || time.Since(began) > 5*time.Second) {
				return nil // it has worked, so the retries start afresh
			}
			return r.unlessDropped(ctx, err)
		})
		if err = cmp.Or(stopped, err); err != nil {
			return err
		}
	}
	return nil
}

var errLeaveFeed = errors.New("the reader has left the feed")

// skipDeleted moves the position past messages that the stream no longer has.
func (r *changelogReader) skipDeleted(ctx context.Context) error {
	var next uint64
	err := r.retryRequest(ctx, func(ctx context.Context) (err error) {
		if next, err = r.end(ctx); err != nil || r.progress.At.Sequence >= next {
			return err
		}
		oldest, err := catalog.NextMessage(ctx, r.stream, catalog.AllChangelog(r.id), r.progress.At.Sequence)
		if oldest != nil {
			next = oldest.Sequence
			// A reader that wants the oldest row keeps its position at zero until that row arrives.
			if r.progress.At.Sequence == 0 {
				next = 0
			}
		}
		return err
	})
	if err != nil {
		return err
	}
	return r.skipTo(ctx, next)
}

// skipTo moves the position forward over deleted messages. It fails if they had rows of a
// partition that the reader wants.
func (r *changelogReader) skipTo(ctx context.Context, sequence uint64) error {
	at := r.progress.At
	if sequence <= at.Sequence {
		return nil
	}
	if at.Sequence != 0 && r.progress.Reads == (catalog.Selection{}) {
		return r.agedOut()
	}
	if at.Sequence != 0 {
		var unread catalog.Unread
		err := r.client.retry(ctx, func() (err error) {
			unread, err = catalog.UnreadAfter(ctx, r.stream, r.id, r.progress.Reads, at)
			return r.unlessDropped(ctx, err)
		})
		if err != nil {
			return err
		}
		if unread.Lost {
			return r.agedOut()
		}
		// A stale read may have taken these rows for deleted.
		if unread.First != 0 && unread.First < sequence {
			return nil
		}
	}
	r.progress.At = catalog.Position{Sequence: sequence}
	return nil
}

func (r *changelogReader) agedOut() error {
	if r.opts.Consumer != "" {
		return store.WithRemedy(store.Errorf(store.CodeNotFound, "changes that consumer %q has not read were deleted (see the table's changelog.size-retained); "+
			"to start again from the latest snapshot, delete the consumer", r.opts.Consumer), store.Remedy{Kind: store.RemedyDeleteConsumer})
	}
	return store.Errorf(store.CodeNotFound, "the changelog at position %s has aged out (see the table's changelog.time-retained and changelog.size-retained); "+
		"start without a position, from the latest snapshot", r.progress.At.Text(r.id))
}

// emitMessage moves the position past one message, and emits its wanted rows.
func (r *changelogReader) emitMessage(ctx context.Context, msg jetstream.Msg, sequence uint64) error {
	if err := r.skipTo(ctx, sequence); err != nil {
		return err
	}
	first, errFirst := strconv.ParseUint(msg.Headers().Get(catalog.FirstHeader), 10, 64)
	meta, errMeta := msg.Metadata()
	bucket, known := catalog.BucketOfChangelog(msg.Subject())
	if errFirst != nil || errMeta != nil || !known || msg.Headers().Get(catalog.VersionHeader) != catalog.Version {
		return store.Errorf(store.CodeUnsupported, "message %d of the changelog is not in a format that this client reads; upgrade it", sequence)
	}
	after := catalog.Position{Sequence: sequence + 1}
	if msg.Headers().Get(catalog.LastHeader) != "" {
		after.Sequence++
	}
	lines := bytes.Split(bytes.TrimSuffix(msg.Data(), []byte("\n")), []byte("\n"))
	if r.progress.At.Row >= len(lines) {
		return r.noPosition()
	}
	changes := Changes{Published: meta.Timestamp}
	for i := r.progress.At.Row; i < len(lines) && r.progress.Reads.Has(bucket.Partition); i++ {
		var each messages.Row
		if err := json.Unmarshal(lines[i], &each); err != nil {
			return store.Errorf(store.CodeDamaged, "message %d of the changelog is unreadable: %s", sequence, err.Error())
		}
		if known, err := r.wasInSnapshot(bucket, first+uint64(i), each.Key); err != nil {
			return err
		} else if known {
			continue
		}
		next := catalog.Position{Sequence: sequence, Row: i + 1}
		if i == len(lines)-1 {
			next = after
		}
		if r.progress.Initial == nil {
			each.Position = next.Text(r.id)
		}
		changes.Rows = append(changes.Rows, each)
	}
	r.progress.At = after
	return r.emit(ctx, changes)
}
