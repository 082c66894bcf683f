package planner

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go"
	"go.opentelemetry.io/otel/attribute"

	"github.com/tamp/tamp/internal/cluster/service"
	"github.com/tamp/tamp/internal/cluster/state"
	"github.com/tamp/tamp/internal/operation/dispatch"
	"github.com/tamp/tamp/pkg/messages"
)

// dispatcher does the I/O for a dispatch.Board: it gives the board the stored state, and publishes
// the work and the events that the board asks for.
type dispatcher struct {
	*leader
	id    messages.OperationID
	view  state.View
	board *dispatch.Board // nil while no operation is active
}

// coordinate dispatches whatever operation is active, until the term ends.
func (l *leader) coordinate(ctx context.Context) error {
	// The planner subscribes to the events that end a grant, so that it can send an executor's next
	// bucket without waiting for a tracker. Each executor ends one grant at a time, so the channel
	// never fills.
	grantEnds := make(chan *nats.Msg, 8*messages.MaxParallel)
	for _, kind := range []messages.EventKind{messages.EventSuccess, messages.EventFailure, messages.EventDeferral, messages.EventRelease} {
		sub, err := l.clusterState.Conn().ChanSubscribe(messages.EventsOfKind(kind), grantEnds)
		if err != nil {
			return err
		}
		defer service.Unsubscribe(sub)
	}
	d := &dispatcher{leader: l}
	ticker := time.NewTicker(service.PollInterval)
	defer ticker.Stop()
	l.changed.Set()
	for {
		var err error
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-ticker.C:
			err = d.reconcile(ctx)
		case <-l.changed:
			err = d.reconcile(ctx)
		case msg := <-grantEnds:
			d.noteEvent(msg)
		}
		if errors.Is(err, state.ErrDeposed) {
			return err
		}
		for len(grantEnds) > 0 {
			d.noteEvent(<-grantEnds)
		}
		if err == nil {
			err = d.send(ctx)
		}
		l.failures.Note(ctx, "cannot dispatch; trying again", err)
	}
}

// noteEvent returns the board an executor's event. It ignores one that cannot be decoded.
func (d *dispatcher) noteEvent(msg *nats.Msg) {
	if event, err := messages.Decode[messages.Event](msg.Data); err == nil && d.board != nil {
		d.board.Overhear(event, time.Now())
	}
}

// reconcile reads the operation record and the leases, corrects the board with them, and publishes
// an event for each lost grant and absent executor that the board finds.
func (d *dispatcher) reconcile(ctx context.Context) error {
	if err := d.clusterState.CheckTerm(ctx, d.term); err != nil {
		return err
	}
	slot, err := d.clusterState.Active(ctx)
	if err != nil {
		return err
	}
	if slot.ID != d.id {
		d.id = slot.ID
		d.view = state.View{}
		d.board = nil
	}
	if d.id == "" {
		return nil
	}
	if err := d.clusterState.Refresh(ctx, d.id, &d.view); err != nil {
		return err
	}
	ctx = service.ResumeTrace(ctx, d.view.Record)
	if d.board == nil {
		// This fences the previous planner's work, and wakes the trackers.
		if _, err := d.publish(ctx, messages.Event{
			Kind:      messages.EventTakeover,
			Operation: d.id,
			Epoch:     d.term.Epoch,
		}); err != nil {
			return err
		}
		d.board = dispatch.NewBoard(d.view.Plan, d.term.Epoch, d.cfg.AbsentAfter)
	}
	leaders, err := d.leaders(ctx, d.view.Plan, d.board.Hosted())
	if err != nil {
		return err
	}
	d.board.Reroute(leaders, d.view.Record.Jobs)
	holders, err := d.clusterState.Holders(ctx, d.board.Executors())
	if err != nil {
		return err
	}
	leases := make(map[string]dispatch.Lease, len(holders))
	for name, holder := range holders {
		leases[name] = dispatch.Lease{Epoch: holder.Epoch, Ended: holder.Ended, Stuck: holder.Stuck}
	}
	now := time.Now()
	d.board.Observe(d.view.Record, d.view.Outcomes, leases, now)
	forgotten, err := d.clusterState.Forgotten(ctx, d.board.Down())
	if err != nil {
		return err
	}
	d.board.Forget(forgotten)
	for _, finding := range d.board.Findings(now) {
		sequence, err := d.publish(ctx, finding)
		if err != nil {
			return err
		}
		d.board.Reported(sequence)
	}
	return nil
}

// publish stores an event, which a tracker receives in services/tracker/follow.go.
func (d *dispatcher) publish(ctx context.Context, event messages.Event) (uint64, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*service.PollInterval)
	defer cancel()
	return d.clusterState.Publish(ctx, event)
}

// send publishes the work that the board has ready. Each executor receives its work in takeWork, in
// services/executor/session.go. send waits for no acknowledgement, because work that is lost at any
// point gets no grant and is sent again.
func (d *dispatcher) send(ctx context.Context) error {
	if d.board == nil || !d.lease.Held() {
		return nil
	}
	for _, order := range d.board.Orders(time.Now()) {
		ctx, span := d.Start(service.ResumeTrace(ctx, d.view.Record), "tamp.dispatch", d.id,
			attribute.String("tamp.executor", order.Executor), attribute.Int("tamp.index", order.Work.Index))
		msg, err := messages.Encode(ctx, messages.WorkSubject(order.Executor), order.Work)
		if err == nil {
			err = d.clusterState.Conn().PublishMsg(msg)
		}
		service.End(span, err)
		if err != nil {
			return err
		}
	}
	return nil
}
