package client

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/tamp/tamp/internal/cluster/catalog"
	"github.com/tamp/tamp/internal/jetstream/feed"
	"github.com/tamp/tamp/internal/jetstream/kv"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
	"github.com/tamp/tamp/streams"
)

// ChangelogOptions say where a changelog starts and ends. By default it starts with the
// latest snapshots' rows, as inserts, and ends with what has been committed.
type ChangelogOptions struct {
	// Partition, if set, keeps only that one. It must exist, unless Follow waits for it.
	Partition string
	// Unnamed keeps only the unnamed partition.
	Unnamed bool
	// FromStart replays the rows that the stream still has, in place of the snapshots.
	FromStart bool
	// After, if set, resumes after the row that had this Position.
	After string
	// Follow waits for more rows at the end.
	Follow bool
}

// Changelog returns a table's changes, with no gap or repeat, and in order for each key.
// The rows that stand for the snapshots have no Position but the last: a reader that
// stops before that one has to start again. If rows that it needs have aged out, it fails
// with store.CodeNotFound. An error ends the sequence.
func (t *Table) Changelog(ctx context.Context, opts ChangelogOptions) iter.Seq2[messages.Row, error] {
	return func(yield func(messages.Row, error) bool) {
		wanted := true
		r := &changelogReader{Table: t, opts: opts, yield: func(each messages.Row) error {
			wanted = yield(each, nil)
			if !wanted {
				return errStopped
			}
			return nil
		}}
		if err := r.read(ctx); err != nil && wanted {
			yield(messages.Row{}, err)
		}
	}
}

// These errors end a read. They have a code, so that they are not retried.
var (
	errStopped  = store.Errorf(store.CodeCancelled, "the reader has had enough")
	errCaughtUp = store.Errorf(store.CodeCancelled, "the reader has caught up")
)

// position is the next row to read: in the message of rows that has, or will have, a
// sequence. It never names a cursor, so a message that is missing there has aged out.
type position struct {
	sequence uint64
	row      int
}

// changelogReader is the state of one call of Changelog. It reads the stream that
// internal/tablehost/changelog.go publishes.
type changelogReader struct {
	*Table
	opts   ChangelogOptions
	yield  func(messages.Row) error
	stream jetstream.Stream
	at     position
	// seeking is set while the oldest row will do, whichever that is by the time it comes.
	seeking bool
	// baseRows is how many changelog rows of each subject the snapshots already include.
	baseRows map[string]uint64
	// pending is the latest row from the snapshots. It is held back because the last one gets
	// a position.
	pending *messages.Row
}

// read finds the starting position, and yields rows from there on.
func (r *changelogReader) read(ctx context.Context) error {
	if r.opts.FromStart && r.opts.After != "" {
		return store.Errorf(store.CodeInvalid, "a changelog is read either from its start or after a position")
	}
	var end uint64
	err := r.retryRequest(ctx, func(ctx context.Context) (err error) {
		if r.stream, err = r.client.js.Stream(ctx, streams.Changelog(r.definition.ID)); err != nil {
			return err
		}
		end, err = r.end(ctx)
		return err
	})
	// The partitions are listed after the end is known, so that
	// a partition made meanwhile has all its rows beyond it.
	var partitions []string
	r.at.sequence = end
	if err == nil {
		partitions, err = r.partitions(ctx)
	}
	switch {
	case err != nil:
	case r.opts.After != "":
		err = r.resume(end)
	case r.opts.FromStart:
		r.at.sequence = 1
		r.seeking = true
	default:
		err = r.startFromSnapshots(ctx, partitions)
	}
	if err != nil {
		return err
	}
	if r.opts.Follow {
		end = ^uint64(0)
	}
	return r.readUntil(ctx, end, r.yield)
}

// partitions returns the partitions to read, or none if a follower has to wait for its
// partition.
func (r *changelogReader) partitions(ctx context.Context) ([]string, error) {
	if r.opts.Follow && !r.opts.Unnamed {
		if exists, err := r.hasPartition(ctx, r.opts.Partition); !exists {
			return nil, err
		}
	}
	return r.partitionsOf(ctx, r.opts.Partition, r.opts.Unnamed)
}

// retryRequest runs short JetStream requests with a timeout, and retries them.
func (r *changelogReader) retryRequest(ctx context.Context, ask func(context.Context) error) error {
	return r.client.retry(ctx, func() error {
		attemptCtx, cancel := context.WithTimeout(ctx, 3*time.Second)
		defer cancel()
		return r.unlessDropped(ctx, ask(attemptCtx))
	})
}

// unlessDropped returns err, unless err has no code and the table has been dropped. Then
// it reports the drop.
func (r *changelogReader) unlessDropped(ctx context.Context, err error) error {
	if _, coded := errors.AsType[store.Code](err); err != nil && !coded {
		if dropped := r.checkNotDropped(ctx); dropped != nil {
			return dropped
		}
	}
	return err
}

// end is the sequence of the next rows to be published. Every batch ends with a cursor.
func (r *changelogReader) end(ctx context.Context) (uint64, error) {
	last, err := kv.Last(ctx, r.stream, catalog.AllCursors(r.definition.ID))
	return last.Revision + 1, err
}

// format returns a position as users see it.
func (r *changelogReader) format(p position) string {
	return fmt.Sprintf("%s-%d-%d", r.definition.ID, p.sequence, p.row)
}

// resume parses the option After into the reader's position, which must not be beyond end.
func (r *changelogReader) resume(end uint64) error {
	given := strings.ToUpper(strings.TrimSpace(r.opts.After))
	id, rest, _ := strings.Cut(given, "-")
	_, err := fmt.Sscanf(rest, "%d-%d", &r.at.sequence, &r.at.row)
	switch {
	case err == nil && len(id) == len(r.definition.ID) && id != string(r.definition.ID):
		return store.Errorf(store.CodeNotFound, "position %s is of another table, or of one that was dropped; start without it", given)
	case err != nil || r.format(r.at) != given || r.at.sequence == 0 || r.at.row < 0:
		return r.noPosition()
	case r.at.sequence > end, r.at.sequence == end && r.at.row > 0:
		return store.Errorf(store.CodeNotFound, "the changelog has not reached position %s", given)
	}
	return nil
}

func (r *changelogReader) noPosition() error {
	return store.Errorf(store.CodeInvalid, "%.60q is not a position; give the field `position` of a changelog row", r.opts.After)
}

// startFromSnapshots returns each bucket's base, and then the rows that bring all buckets
// to one place in the stream, from which a single position can tell the rest.
func (r *changelogReader) startFromSnapshots(ctx context.Context, partitions []string) (err error) {
	joined := r.at.sequence
	query := catalog.Query{Verb: catalog.Base, ID: rand.Text(), Snapshot: catalog.Latest, Room: pageSize}
	r.baseRows = map[string]uint64{}
	for _, b := range catalog.Buckets(r.definition, partitions...) {
		p := pager{table: r.Table, bucket: b, query: query}
		for err = p.fetch(ctx); err == nil && len(p.rows) > 0; {
			if err = r.emitDelayed(p.row()); err == nil {
				err = p.advance(ctx)
			}
		}
		if err != nil {
			return err
		}
		r.baseRows[b.ChangelogSubject()], joined = p.answer.ChangelogRows, max(joined, p.answer.Published+1)
	}
	if err := r.readUntil(ctx, joined, r.emitDelayed); err != nil || r.pending == nil {
		return err
	}
	r.pending.Position = r.format(r.at)
	return r.yield(*r.pending)
}

// emitDelayed yields the pending row, and makes next the pending row without its position.
func (r *changelogReader) emitDelayed(next messages.Row) error {
	previous := r.pending
	next.Position = ""
	r.pending = &next
	if previous == nil {
		return nil
	}
	return r.yield(*previous)
}

// readUntil emits the stream's rows from the reader's position up to the sequence end.
func (r *changelogReader) readUntil(ctx context.Context, end uint64, emit func(messages.Row) error) error {
	source := feed.Feed{
		Stream:      streams.Changelog(r.definition.ID),
		Subjects:    []string{catalog.AllChangelog(r.definition.ID)},
		IdleTimeout: 30 * time.Second,
	}
	for r.at.sequence < end {
		if err := r.retryRequest(ctx, r.checkRetained); err != nil {
			return err
		}
		source.Next = r.at.sequence
		if source.Next >= end {
			break
		}
		err := r.client.retry(ctx, func() error {
			began := time.Now()
			from := source.Next
			err := source.Follow(ctx, r.client.js, func(msg jetstream.Msg, sequence uint64) error {
				if err := r.emitMessage(msg, sequence, emit); err != nil || r.at.sequence < end {
					return err
				}
				return errCaughtUp
			})
			if errors.Is(err, feed.ErrInterrupted) && (source.Next > from || time.Since(began) > 5*time.Second) {
				return nil // it has worked, so the retries start afresh
			}
			return r.unlessDropped(ctx, err)
		})
		if err != nil && !errors.Is(err, errCaughtUp) {
			return err
		}
	}
	return nil
}

// checkRetained fails if the message at the reader's position has aged out.
func (r *changelogReader) checkRetained(ctx context.Context) error {
	end, err := r.end(ctx)
	if err != nil || r.at.sequence >= end {
		return err
	}
	if r.seeking {
		_, err = r.stream.GetMsg(ctx, 1, jetstream.WithGetMsgSubject(catalog.AllChangelog(r.definition.ID)))
		if errors.Is(err, jetstream.ErrMsgNotFound) {
			r.at.sequence = end
			r.seeking = false
			err = nil
		}
		return err
	}
	_, err = r.stream.GetMsg(ctx, r.at.sequence)
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return r.agedOut()
	}
	return err
}

func (r *changelogReader) agedOut() error {
	return store.Errorf(store.CodeNotFound, "the changelog at position %s has aged out (see the table's changelog.time-retained and changelog.size-retained); "+
		"start without a position, from the latest snapshot", r.format(r.at))
}

// emitMessage emits the wanted rows of one message, and moves the position past it.
func (r *changelogReader) emitMessage(msg jetstream.Msg, sequence uint64, emit func(messages.Row) error) error {
	if r.seeking {
		r.at.sequence = sequence
		r.seeking = false
	}
	if sequence != r.at.sequence {
		return r.agedOut()
	}
	first, err := strconv.ParseUint(msg.Headers().Get(catalog.FirstHeader), 10, 64)
	if err != nil || msg.Headers().Get(catalog.VersionHeader) != catalog.Version {
		return store.Errorf(store.CodeUnsupported, "message %d of the changelog is not in a format that this client reads; upgrade it", sequence)
	}
	after := position{sequence: sequence + 1}
	if msg.Headers().Get(catalog.LastHeader) != "" {
		after.sequence++
	}
	lines := bytes.Split(bytes.TrimSuffix(msg.Data(), []byte("\n")), []byte("\n"))
	if r.at.row >= len(lines) {
		return r.noPosition()
	}
	for i := r.at.row; i < len(lines); i++ {
		var each messages.Row
		if err := json.Unmarshal(lines[i], &each); err != nil {
			return store.Errorf(store.CodeDamaged, "message %d of the changelog is unreadable: %s", sequence, err.Error())
		}
		if first+uint64(i) < r.baseRows[msg.Subject()] || (r.opts.Partition != "" || r.opts.Unnamed) && r.opts.Partition != each.Partition {
			continue
		}
		each.Position = r.format(position{sequence, i + 1})
		if i == len(lines)-1 {
			each.Position = r.format(after)
		}
		if err := emit(each); err != nil {
			return err
		}
	}
	r.at = after
	return nil
}
