package catalog

import (
	"context"
	"errors"
	"iter"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/tamp/tamp/internal/base/text"
	"github.com/tamp/tamp/pkg/messages"
)

// Unread is what a changelog has published after a position.
type Unread struct {
	// Rows counts the changes that the stream still has. First is the sequence of the first of
	// them, and Oldest is when it was published.
	Rows   uint64
	First  uint64
	Oldest time.Time
	// Lost is set if the stream has deleted some of the changes.
	Lost bool
}

// CursorsAfter yields the cursor of each bucket of some partitions that has published changes from
// a position on. Cursors never expire. An error ends the sequence.
func CursorsAfter(ctx context.Context, changelog jetstream.Stream, id messages.TableID, reads Selection, at Position) iter.Seq2[*jetstream.RawStreamMsg, error] {
	cursors := AllCursors(id)
	if reads != (Selection{}) {
		cursors = strings.TrimSuffix(cursors, ">") + text.Token(reads.Partition) + ".*"
	}
	return func(yield func(*jetstream.RawStreamMsg, error) bool) {
		// A cursor that moves meanwhile comes up again.
		seen := map[string]bool{}
		for next := at.Sequence; ; {
			cursor, err := NextMessage(ctx, changelog, cursors, next)
			if err != nil {
				yield(nil, err)
			}
			if cursor == nil || !seen[cursor.Subject] && !yield(cursor, nil) {
				return
			}
			seen[cursor.Subject] = true
			next = cursor.Sequence + 1
		}
	}
}

// UnreadAfter measures the changes of some partitions from a position on. It makes two requests for
// each bucket that has such changes.
func UnreadAfter(ctx context.Context, changelog jetstream.Stream, id messages.TableID, reads Selection, at Position) (unread Unread, _ error) {
	for cursor, err := range CursorsAfter(ctx, changelog, id, reads, at) {
		if err != nil {
			return unread, err
		}
		first, err := NextMessage(ctx, changelog, strings.Replace(cursor.Subject, ".cursor.", ".rows.", 1), at.Sequence)
		if err != nil {
			return unread, err
		}
		unread.add(cursor, first, at)
	}
	return unread, nil
}

// add counts one bucket, given its cursor and its first message of rows from the position on.
func (u *Unread) add(cursor, first *jetstream.RawStreamMsg, at Position) {
	if first == nil {
		u.Lost = true
		return
	}
	// A number that is malformed counts as zero here. A reader reports it.
	published, _ := strconv.ParseUint(string(cursor.Data), 10, 64)
	before, _ := strconv.ParseUint(first.Header.Get(FirstHeader), 10, 64)
	previous, err := strconv.ParseUint(first.Header.Get(PreviousHeader), 10, 64)
	switch {
	case first.Sequence == at.Sequence:
		before += uint64(at.Row)
	case before > 0 && (err != nil || previous > at.Sequence):
		u.Lost = true
	}
	u.Rows += published - min(before, published)
	if u.First == 0 || first.Sequence < u.First {
		u.First = first.Sequence
		u.Oldest = first.Time
	}
}

// NextMessage returns a stream's first message on a subject from a sequence on, or nil if there is none.
func NextMessage(ctx context.Context, stream jetstream.Stream, subject string, from uint64) (*jetstream.RawStreamMsg, error) {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	msg, err := stream.GetMsg(ctx, max(from, 1), jetstream.WithGetMsgSubject(subject))
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return nil, nil
	}
	return msg, err
}
