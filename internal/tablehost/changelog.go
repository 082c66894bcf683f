package tablehost

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/tamp/tamp/internal/base/wait"
	"github.com/tamp/tamp/internal/cluster/catalog"
	"github.com/tamp/tamp/internal/cluster/service"
	"github.com/tamp/tamp/internal/format/codec"
	"github.com/tamp/tamp/internal/jetstream/kv"
	"github.com/tamp/tamp/pkg/lsm/mergetree"
	"github.com/tamp/tamp/pkg/row"
	"github.com/tamp/tamp/pkg/store"
)

// messagesPerBatch is how many messages of rows share one write of the cursor, because an
// atomic batch is expensive.
const messagesPerBatch = 16

// cursor says how many of the bucket's changelog rows are in the stream. Rows are only
// ever published in one atomic batch with a checked write of it, so each appears once.
type cursor struct {
	rows, revision uint64
	known          bool
}

// publishChangelog brings the changelog stream up to the latest confirmed snapshot. The
// stream is read in pkg/client/changelog.go.
func (t *term) publishChangelog() error {
	for !t.pins.allPublished() {
		last, err := kv.Last(t.ctx, t.streams.changelog, t.bucket.id.CursorSubject())
		if err != nil {
			return fmt.Errorf("read the changelog's cursor: %w", err)
		}
		at := cursor{revision: last.Revision, known: true}
		if last.Value != nil {
			if at.rows, err = strconv.ParseUint(string(last.Value), 10, 64); err != nil {
				return store.Errorf(store.CodeDamaged, "read the changelog's cursor: the last message on %s is none; delete it", t.bucket.id.CursorSubject())
			}
		}
		// After a conflict the cursor has moved, perhaps by our own batch.
		commit := t.pins.latest()
		err = t.session.withUploadSlot(t.ctx, changelogSize(commit.Snapshot), func() error { return t.publishFrom(commit, &at) })
		if errors.Is(err, kv.ErrConflict) {
			err = wait.Sleep(t.ctx, service.PollInterval/20)
		} else if err == nil {
			t.pins.published(at)
			t.tree.Writer().TrimChangelog(at.rows)
		}
		if err != nil {
			return fmt.Errorf("publish the changelog: %w", err)
		}
	}
	return nil
}

// changelogSize returns the bytes of a snapshot's changelog files.
func changelogSize(s mergetree.Snapshot) (size int64) {
	for _, f := range s.Files() {
		if f.Level < 0 {
			size += f.Size
		}
	}
	return size
}

// awaitPublished waits for the stream to have so many of the bucket's rows, but not
// while publishing fails, so that the client can give up and say why.
func (t *term) awaitPublished(ctx context.Context, rows uint64) error {
	for !t.pins.hasPublished(rows) {
		if failure := t.pins.publishFailure(); failure != nil {
			return store.Errorf(store.CodeUnavailable, "bucket %s has its snapshot, but cannot %s", t.bucket.id.Named(t.bucket.table.TableName), failure.Error())
		}
		if err := wait.Sleep(ctx, service.PollInterval/50); err != nil {
			return err
		}
	}
	return nil
}

// publishFrom publishes the commit's changelog rows from the cursor on, and advances the
// cursor.
func (t *term) publishFrom(commit *mergetree.Commit, at *cursor) error {
	start, end := commit.Snapshot.Changelog()
	// Below start only if someone has purged the stream, or the read was stale.
	at.rows = max(at.rows, start)
	if at.rows >= end {
		return nil
	}
	room := catalog.Room(t.session.clusterState.Conn().MaxPayload())
	next := at.rows
	var batch []*nats.Msg
	var line bytes.Buffer
	var previous row.Kind
	for change, err := range commit.Changelog(t.ctx, at.rows) {
		if err == nil {
			err = t.render(&line, change)
		}
		if err != nil {
			t.end(err)
			return err
		}
		// The two rows of an update stay in one message if they can, so that a reader gets them together.
		limit := min(catalog.BatchSize, room)
		if previous == row.UpdateBefore && change.Kind == row.UpdateAfter {
			limit = room
		}
		previous = change.Kind
		if len(batch) == 0 || len(batch[len(batch)-1].Data)+line.Len() > limit {
			if len(batch) == messagesPerBatch {
				if err := t.publishBatch(t.ctx, batch, at, next); err != nil {
					return err
				}
				batch = nil
			}
			batch = append(batch, &nats.Msg{Subject: t.bucket.id.ChangelogSubject(), Header: nats.Header{
				catalog.VersionHeader: {catalog.Version}, catalog.FirstHeader: {strconv.FormatUint(next, 10)},
			}})
		}
		msg := batch[len(batch)-1]
		msg.Data = append(msg.Data, line.Bytes()...)
		next++
	}
	return t.publishBatch(t.ctx, batch, at, next)
}

// render replaces the content of line with the JSON of one change.
func (t *term) render(line *bytes.Buffer, change mergetree.Change) error {
	value, errValue := t.definition.Codec.FromTree(change.Key, change.Value)
	keyText, errKey := t.definition.Schema.KeyText(change.Key)
	key, _ := codec.JSON(keyText) // Every string can be encoded.
	line.Reset()
	line.WriteString(`{"kind":"` + change.Kind.String() + `","key":`)
	line.Write(key)
	if len(value) > 0 {
		line.WriteString(`,"value":`)
		line.Write(value)
	}
	if t.bucket.id.Partition != "" {
		partition, _ := codec.JSON(t.bucket.id.Partition) // Every string can be encoded.
		line.WriteString(`,"partition":`)
		line.Write(partition)
	}
	line.WriteString("}\n")
	return errors.Join(errValue, errKey)
}

// publishBatch publishes batch atomically with a checked write that moves the cursor to
// rows.
func (t *term) publishBatch(ctx context.Context, batch []*nats.Msg, at *cursor, rows uint64) error {
	if !t.session.lease.Held() {
		return errDeposed
	}
	batch[0].Header.Set(catalog.PreviousHeader, strconv.FormatUint(at.revision, 10))
	batch[len(batch)-1].Header.Set(catalog.LastHeader, "1")
	revision, err := t.publishWithCursor(ctx, batch, &nats.Msg{
		Subject: t.bucket.id.CursorSubject(), Data: strconv.AppendUint(nil, rows, 10),
		Header: nats.Header{
			jetstream.ExpectedLastSubjSeqHeader: {strconv.FormatUint(at.revision, 10)},
			jetstream.MsgTTLHeader:              {"never"},
			jetstream.MsgRollup:                 {jetstream.MsgRollupSubject},
		},
	})
	if err != nil {
		return err
	}
	at.rows = rows
	at.revision = revision
	t.session.failures.Note(ctx, "cannot delete the oldest rows of a changelog", t.trimChangelog())
	return nil
}

// publishWithCursor stores rows and their cursor atomically, and returns the cursor's sequence. A
// single message of rows may share its batch with other buckets. More would make that batch too large.
func (t *term) publishWithCursor(ctx context.Context, rows []*nats.Msg, cursor *nats.Msg) (uint64, error) {
	if len(rows) == 1 {
		return t.streams.changes.Publish(ctx, rows[0], cursor)
	}
	return kv.Publish(ctx, t.session.clusterState.Conn(), append(rows, cursor)...)
}
