package ledger

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/tamp/tamp/internal/kv"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/streams"
)

// Remove deletes an ended operation. The record goes last, so that a removal
// that was cut short is found again.
func (l *Ledger) Remove(ctx context.Context, id messages.OperationID) error {
	if err := errors.Join(
		l.ops.Purge(ctx, "result."+string(id)+".*"),
		l.events.Purge(ctx, jetstream.WithPurgeSubject(messages.EventsOf(id))),
		l.removeObject(ctx, planPrefix+string(id)),
	); err != nil {
		return err
	}
	return l.ops.Purge(ctx, messages.OperationKey(id))
}

// SweepOrphans deletes what was written before cutoff and that nothing refers
// to: the plans and inventories of writers that died, the chunks of uploads
// that were cut short, and events that came after their operation's removal.
func (l *Ledger) SweepOrphans(ctx context.Context, cutoff time.Time) error {
	ids, err := l.OperationIDs(ctx)
	if err != nil {
		return err
	}
	inventories, err := l.Inventories(ctx)
	if err != nil {
		return err
	}
	used := make(map[string]bool)
	for _, id := range ids {
		used[planPrefix+string(id)] = true
	}
	for _, inventory := range inventories {
		used[inventory.Object] = true
	}
	objects, err := l.objects.List(ctx)
	if err != nil && !errors.Is(err, jetstream.ErrNoObjectsFound) {
		return err
	}
	whole := make(map[string]bool)
	for _, object := range objects {
		whole[chunkPrefix+object.NUID] = true
		if !used[object.Name] && object.ModTime.Before(cutoff) {
			if err := l.removeObject(ctx, object.Name); err != nil {
				return err
			}
		}
	}
	return errors.Join(
		l.purgeUnless(ctx, objectStream, chunkPrefix+">", cutoff, func(subject string) bool { return whole[subject] }),
		l.purgeUnless(ctx, streams.Events, messages.AllEvents, cutoff, func(subject string) bool {
			return used[planPrefix+strings.Split(subject, ".")[2]]
		}),
	)
}

func (l *Ledger) purgeUnless(ctx context.Context, name, pattern string, cutoff time.Time, keep func(subject string) bool) error {
	subjects, err := kv.Subjects(ctx, l.JS, name, pattern)
	if err != nil {
		return err
	}
	stream, err := l.JS.Stream(ctx, name)
	if err != nil {
		return err
	}
	for _, subject := range subjects {
		if keep(subject) {
			continue
		}
		last, err := stream.GetLastMsgForSubject(ctx, subject)
		if err == nil && last.Time.Before(cutoff) {
			err = stream.Purge(ctx, jetstream.WithPurgeSubject(subject))
		}
		if err != nil && !errors.Is(err, jetstream.ErrMsgNotFound) {
			return err
		}
	}
	return nil
}
