package tracker

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"go.opentelemetry.io/otel/attribute"

	"github.com/tamp/tamp/internal/base/wait"
	"github.com/tamp/tamp/internal/cluster/service"
	"github.com/tamp/tamp/internal/cluster/state"
	"github.com/tamp/tamp/internal/jetstream/kv"
	"github.com/tamp/tamp/internal/operation/execmsg"
	"github.com/tamp/tamp/internal/operation/fold"
	"github.com/tamp/tamp/internal/operation/record"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

const (
	// progressEvery is the least time between writes that carry only progress.
	progressEvery = 750 * time.Millisecond
	tickEvery     = 250 * time.Millisecond
	// trimEvery is how many folded events may gather in the stream.
	trimEvery = 10_000
	// maxIndexes keeps one fold's results within one atomic batch.
	maxIndexes = 4000
)

// errFeedBroken makes the follower open a new feed.
var errFeedBroken = errors.New("events went missing on their way")

// follower folds one operation's events into its record until the operation ends.
type follower struct {
	*tracker
	slot state.Slot
	view state.View

	// unfolded are the events after the record's sequence, without a gap.
	unfolded []fold.Entry
	trace    nats.Header // of the last of them
	// received is the stream sequence of the last event.
	received uint64
	behind   bool // the server had more to deliver
	// cutoff is the stream's last event when the operation was found due.
	cutoff *uint64

	lastWrite, lastHeard time.Time
	untrimmed            int
}

// follow folds the events of the operation in slot until that operation ends.
func (t *tracker) follow(ctx context.Context, slot state.Slot) error {
	f := &follower{tracker: t, slot: slot}
	if err := f.reload(ctx); err != nil {
		return err
	}
	if f.view.Record.State.Terminal() {
		// The slot was read just before the end, unless someone wrote it by hand.
		if now, err := t.clusterState.Active(ctx); err != nil || now != slot {
			return err
		}
		return store.Errorf(store.CodeDamaged, "operation %s has ended but is still marked active", slot.ID)
	}
	for !f.view.Record.State.Terminal() {
		if err := f.consume(ctx); err != nil && !errors.Is(err, errFeedBroken) {
			return err
		}
	}
	return nil
}

// reload reads the record again, since another tracker may have advanced it.
func (f *follower) reload(ctx context.Context) error {
	err := f.clusterState.Refresh(ctx, f.slot.ID, &f.view)
	f.dropFolded()
	return err
}

// dropFolded discards the received events that the record already includes.
func (f *follower) dropFolded() {
	folded := f.view.Record.Fold.Sequence
	f.unfolded = slices.DeleteFunc(f.unfolded, func(e fold.Entry) bool { return e.Sequence <= folded })
	f.received = max(f.received, folded)
}

// consume opens a feed of events and folds them until the operation ends or the feed breaks. The
// events come from services/executor/claim.go, and from dispatch.go and control.go in
// services/planner.
func (f *follower) consume(ctx context.Context) error {
	feed, err := f.openFeed(ctx, f.slot.ID, f.received)
	if err != nil {
		return err
	}
	defer feed.stop()
	f.lastHeard = time.Now()
	ticker := time.NewTicker(tickEvery)
	defer ticker.Stop()
	for !f.view.Record.State.Terminal() {
		if !f.urgent() {
			select {
			case <-ctx.Done():
				return ctx.Err()
			case msg := <-feed.events:
				err = f.receive(ctx, msg)
			case <-ticker.C:
				err = f.tick(ctx)
			}
		}
		for err == nil && len(feed.events) > 0 && !f.full() {
			err = f.receive(ctx, <-feed.events)
		}
		if err == nil && (f.urgent() || len(f.unfolded) > 0 && time.Since(f.lastWrite) >= progressEvery) {
			err = f.commit(ctx, !f.behind && len(feed.events) == 0 && !fold.Due(f.view.Record, time.Now(), f.grace))
		}
		if !fold.Due(f.view.Record, time.Now(), f.grace) {
			f.cutoff = nil
		} else if err == nil && len(f.unfolded) == 0 {
			err = f.settle(ctx)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// urgent reports whether the next fold should happen at once: the batch is full, or it has an event
// other than progress, for whose effect someone is waiting.
func (f *follower) urgent() bool {
	return f.full() || slices.ContainsFunc(f.unfolded, func(e fold.Entry) bool { return e.Event.Kind != messages.EventProgress })
}

// full reports whether the unfolded events are as many as one fold may take.
func (f *follower) full() bool {
	indexes := 0
	for _, e := range f.unfolded {
		indexes += len(e.Event.Indexes)
	}
	return len(f.unfolded) >= maxBatch || indexes >= maxIndexes
}

// receive adds a message to the unfolded events. It returns errFeedBroken for nil, which
// is what the closed channel of a feed gives, as after a gap.
func (f *follower) receive(ctx context.Context, msg jetstream.Msg) error {
	if msg == nil {
		return errFeedBroken
	}
	meta, err := msg.Metadata()
	if err != nil {
		return errFeedBroken
	}
	f.behind = meta.NumPending > 0
	f.lastHeard = time.Now()
	if meta.Sequence.Stream <= f.received {
		return nil // another tracker has folded it
	}
	event, err := messages.Decode[messages.Event](msg.Data())
	if err != nil {
		f.Log.WarnContext(ctx, "skipping an undecodable event", "operation", f.slot.ID, "sequence", meta.Sequence.Stream, "error", err)
	}
	f.untrimmed++
	f.received = meta.Sequence.Stream
	f.trace = msg.Headers()
	f.unfolded = append(f.unfolded, fold.Entry{Sequence: f.received, Event: event})
	return nil
}

// tick checks a feed that has been quiet for a poll interval, and returns errFeedBroken if the
// stream has events that the feed has not delivered.
func (f *follower) tick(ctx context.Context) error {
	if time.Since(f.lastHeard) < service.PollInterval {
		return nil
	}
	f.lastHeard = time.Now()
	if err := f.reload(ctx); err != nil {
		return err
	}
	last, err := f.clusterState.LastEvent(ctx, f.slot.ID)
	if err == nil && last > f.received {
		return errFeedBroken // or the event is on its way; a new feed has it too
	}
	return err
}

// settle folds without new events, so that a deadline or the end of a grace period takes effect. It
// first asks the stream whether every event has arrived, because a feed can stop without an error.
func (f *follower) settle(ctx context.Context) error {
	// The stream is asked only once, because progress events could keep it ahead for ever.
	if f.cutoff == nil {
		last, err := f.clusterState.LastEvent(ctx, f.slot.ID)
		if err != nil {
			return err
		}
		f.cutoff = &last
	}
	if f.received < *f.cutoff {
		return nil
	}
	f.cutoff = nil
	return f.commit(ctx, true)
}

// commit folds the unfolded events and writes the record. If another tracker wrote first, it
// reloads the record, and keeps the events which that tracker did not fold.
func (f *follower) commit(ctx context.Context, caughtUp bool) (err error) {
	prev := f.view.Record
	ctx, span := f.Start(messages.ExtractTrace(service.ResumeTrace(ctx, prev), f.trace), "tamp.fold", prev.ID,
		attribute.Int("tamp.events", len(f.unfolded)))
	defer func() { service.End(span, err) }()

	next, notices := fold.Fold(
		fold.State{Record: prev, Plan: f.view.Plan, Outcomes: f.view.Outcomes},
		fold.Input{Entries: f.unfolded, Now: time.Now().UTC(), CaughtUp: caughtUp, Grace: f.grace})
	packed, err := record.Pack(next.Record)
	if err != nil {
		return err
	}
	revision, err := f.clusterState.Advance(ctx, f.slot, f.view.Revision, packed)
	f.lastWrite = time.Now()
	if errors.Is(err, kv.ErrConflict) {
		// Pausing after a conflict leaves the work to one tracker, which is fastest.
		if err := wait.Sleep(ctx, 100*time.Millisecond+rand.N(400*time.Millisecond)); err != nil {
			return err
		}
		return f.reload(ctx)
	}
	if err != nil {
		return err
	}
	f.view.Record = packed.Record
	f.view.Revision = revision
	f.view.Outcomes = next.Outcomes
	f.dropFolded()
	span.SetAttributes(attribute.String("tamp.state", string(packed.Record.State)))
	f.announce(ctx, prev.State, notices)
	if f.untrimmed >= trimEvery {
		f.untrimmed = 0
		return f.clusterState.TrimEvents(ctx, f.view.Record)
	}
	return nil
}

// announce sends each notice to its executor, which receives it in awaitVerdict, in
// services/executor/claim.go. It also logs a change of the operation's state.
func (f *follower) announce(ctx context.Context, before messages.State, notices []execmsg.Notice) {
	for _, notice := range notices {
		// A notice that is lost costs its executor one read of the record.
		if msg, err := messages.Encode(ctx, execmsg.NoticeSubject(notice.Grant.Executor), notice); err == nil {
			_ = f.clusterState.Conn().PublishMsg(msg)
		}
	}
	if op := f.view.Record; op.State != before {
		f.Log.InfoContext(ctx, "operation "+string(op.State), "operation", op.ID,
			"total", op.Buckets.Total, "succeeded", op.Buckets.Succeeded, "failed", op.Buckets.Failed, "cancelled", op.Buckets.Cancelled)
	}
}
