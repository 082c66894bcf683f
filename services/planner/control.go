package planner

import (
	"context"
	"time"

	"github.com/tamp/tamp/internal/base/wait"
	"github.com/tamp/tamp/internal/cluster/state"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

// replyTimeout is how long a reply waits to show the effect of its request. The request's event is
// stored by then, so if no tracker is up, the event takes effect later.
const replyTimeout = 1500 * time.Millisecond

// control returns the handler of cancel, pause or resume requests, each of which is safe to repeat.
// The handler publishes an event, which a tracker receives in services/tracker/follow.go.
func (l *leader) control(kind messages.EventKind) func(context.Context, messages.OperationRequest) (messages.Operation, error) {
	return func(ctx context.Context, req messages.OperationRequest) (messages.Operation, error) {
		op, err := l.get(ctx, req)
		switch {
		case err != nil:
			return op, err
		case kind == messages.EventCancel && op.State.Terminal():
			return op, nil
		case op.State.Terminal():
			return op, store.Errorf(store.CodeInvalid, "cannot %s operation %s: it has already ended as %s", kind, op.ID, op.State)
		case kind != messages.EventCancel && op.State == messages.Stopping:
			return op, store.Errorf(store.CodeInvalid, "cannot %s operation %s: it is already stopping", kind, op.ID)
		case op.DryRun:
			return l.stopDryRun(op, kind)
		}
		publishCtx, cancel := context.WithTimeout(ctx, 8*time.Second)
		defer cancel()
		sequence, err := l.clusterState.Publish(publishCtx, messages.Event{Kind: kind, Operation: op.ID, Epoch: l.term.Epoch})
		if err != nil {
			return op, err
		}
		l.Log.InfoContext(ctx, "asked to "+string(kind), "operation", op.ID)
		defer l.changed.Set()
		folded, err := l.awaitFold(ctx, op.ID, sequence)
		folded.NoTracker = op.NoTracker && folded.Fold.Sequence < sequence && !folded.State.Terminal()
		return folded, err
	}
}

// awaitFold returns the operation's record once a tracker has folded the event with the given
// sequence into it, or as it stands after replyTimeout.
func (l *leader) awaitFold(ctx context.Context, id messages.OperationID, sequence uint64) (messages.Operation, error) {
	deadline := time.Now().Add(replyTimeout)
	backoff := wait.Backoff{First: 2 * time.Millisecond, Max: 100 * time.Millisecond}
	for {
		op, _, err := l.clusterState.Record(ctx, id)
		if op.Fold.Epoch > l.term.Epoch {
			return op, state.ErrDeposed
		}
		if err != nil || op.Fold.Sequence >= sequence || op.State.Terminal() || time.Now().After(deadline) {
			return op, err
		}
		if err := backoff.Sleep(ctx); err != nil {
			return op, err
		}
	}
}

// forget removes an executor that is down from future plans.
func (l *leader) forget(ctx context.Context, req messages.ForgetRequest) (messages.ForgetRequest, error) {
	if err := messages.ValidateExecutor(req.Executor); err != nil {
		return req, err
	}
	defer l.changed.Set()
	return req, l.clusterState.Forget(ctx, req.Executor)
}
