package state

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/tamp/tamp/internal/jetstream/kv"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/streams"
)

// Remove deletes an ended operation. The record goes last, so that a removal
// that was cut short is found again.
func (s *State) Remove(ctx context.Context, id messages.OperationID) error {
	if err := errors.Join(
		s.ops.Purge(ctx, "result."+string(id)+".*"),
		s.events.Purge(ctx, jetstream.WithPurgeSubject(messages.EventsOf(id))),
		s.removeObject(ctx, planPrefix+string(id)),
	); err != nil {
		return err
	}
	return s.ops.Purge(ctx, messages.OperationKey(id))
}

// SweepOrphans deletes what was written before cutoff and that nothing refers
// to: the plans and inventories of writers that died, the chunks of uploads
// that were cut short, and events that came after their operation's removal.
func (s *State) SweepOrphans(ctx context.Context, cutoff time.Time) error {
	ids, err := s.OperationIDs(ctx)
	if err != nil {
		return err
	}
	inventories, err := s.Inventories(ctx)
	if err != nil {
		return err
	}
	used := make(map[string]bool)
	for _, id := range ids {
		used[planPrefix+string(id)] = true
	}
	for _, inventory := range inventories {
		used[storedName(inventory.Object)] = true
	}
	objects, err := s.objects.List(ctx)
	if err != nil {
		return err
	}
	for _, object := range objects {
		if !used[object.Name] && object.Modified.Before(cutoff) {
			if err := s.objects.Delete(ctx, object.Name); err != nil {
				return err
			}
		}
	}
	return errors.Join(s.objects.Tidy(ctx, cutoff), s.sweepEvents(ctx, cutoff, used))
}

// sweepEvents purges the events of operations whose plans are not in use.
func (s *State) sweepEvents(ctx context.Context, cutoff time.Time, used map[string]bool) error {
	subjects, err := kv.Subjects(ctx, s.JS, streams.Events, messages.AllEvents)
	if err != nil {
		return err
	}
	for _, subject := range subjects {
		if used[planPrefix+strings.Split(subject, ".")[2]] {
			continue
		}
		last, err := s.events.GetLastMsgForSubject(ctx, subject)
		if err == nil && last.Time.Before(cutoff) {
			err = s.events.Purge(ctx, jetstream.WithPurgeSubject(subject))
		}
		if err != nil && !errors.Is(err, jetstream.ErrMsgNotFound) {
			return err
		}
	}
	return nil
}
