package tablehost

import (
	"errors"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/tamp/tamp/internal/cluster/catalog"
	"github.com/tamp/tamp/internal/jetstream/kv"
)

// trimChangelog deletes the table's oldest changelog rows until the stream is within
// changelog.size-retained. The stream's own max_bytes cannot do that, because it would also
// delete the cursors of idle buckets, which would then publish their rows again.
func (t *term) trimChangelog() error {
	if t.definition.Parsed.ChangelogSize == 0 {
		return nil
	}
	rows := catalog.AllChangelog(t.bucket.table.ID)
	keepFrom, err := t.firstRetained(rows)
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		// Another bucket has deleted the rows, or they have aged out.
		return nil
	}
	if err != nil || keepFrom == 0 {
		return err
	}
	return t.streams.changelog.Purge(t.ctx, jetstream.WithPurgeSubject(rows), jetstream.WithPurgeSequence(keepFrom))
}

// firstRetained returns the sequence from which the messages of rows fit the limit, or zero if
// all do. It reads each message that must go, since nothing else tells their sizes.
func (t *term) firstRetained(rows string) (sequence uint64, err error) {
	// Info changes its handle without a lock, so this function takes a handle of its own.
	stream, err := kv.OpenStream(t.ctx, t.session.clusterState.JS, t.streams.changelog.CachedInfo().Config.Name)
	if err != nil || int64(stream.CachedInfo().State.Bytes) <= t.definition.Parsed.ChangelogSize {
		return 0, err
	}
	oldest, err := stream.GetMsg(t.ctx, 1, jetstream.WithGetMsgSubject(rows))
	if err != nil {
		return 0, err
	}
	info, err := stream.Info(t.ctx)
	if err != nil {
		return 0, err
	}
	excess := int64(info.State.Bytes) - t.definition.Parsed.ChangelogSize
	for sequence = oldest.Sequence; excess > 0; {
		msg, err := stream.GetMsg(t.ctx, sequence, jetstream.WithGetMsgSubject(rows))
		if err != nil {
			return 0, err
		}
		excess -= storedSize(msg)
		sequence = msg.Sequence + 1
	}
	// If the oldest message has gone meanwhile, the count has skipped messages and is too high.
	_, err = stream.GetMsg(t.ctx, oldest.Sequence)
	return sequence, err
}

// storedSize is about what a message adds to the size of its stream.
func storedSize(msg *jetstream.RawStreamMsg) int64 {
	const recordOverhead = 46
	size := recordOverhead + len(msg.Subject) + len(msg.Data)
	for name, values := range msg.Header {
		for _, value := range values {
			size += len(name) + len(": \r\n") + len(value)
		}
	}
	return int64(size)
}
