package tablehost

import (
	"context"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"
)

// maxPurged is the most buckets of a table whose log is trimmed by purging. For each
// purge of more than one message, NATS locks the stream and counts anew what every
// bucket's consumer has pending, which can take a pass over a block of messages each.
// Deleting one message concerns only its own consumer.
const maxPurged = 64

// trim deletes a subject's messages before one of them. When it gives nil, all are gone.
func (t *term) trim(subject string, before uint64) error {
	if before <= 1 { // a purge would take that to mean all of them
		return nil
	}
	if !t.bucket.wide.Load() {
		ctx, cancel := context.WithTimeout(t.ctx, requestTimeout)
		defer cancel()
		return t.streams.log.Purge(ctx, jetstream.WithPurgeSubject(subject), jetstream.WithPurgeSequence(before))
	}
	for {
		if done, err := t.deleteOldest(subject, before); done || err != nil {
			return err
		}
	}
}

// deleteOldest deletes the subject's oldest message if its sequence is below before. It
// reports done only once the oldest is before or a later one, because even a stale NATS
// server that has that message knows of all earlier ones.
func (t *term) deleteOldest(subject string, before uint64) (done bool, _ error) {
	ctx, cancel := context.WithTimeout(t.ctx, requestTimeout)
	defer cancel()
	oldest, err := t.streams.log.GetMsg(ctx, 1, jetstream.WithGetMsgSubject(subject))
	if err != nil {
		return false, fmt.Errorf("trim %s: %w", subject, err)
	}
	if oldest.Sequence >= before {
		return true, nil
	}
	return false, t.streams.log.DeleteMsg(ctx, oldest.Sequence)
}
