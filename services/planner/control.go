package planner

import (
	"context"
	"time"

	"github.com/tamp/tamp/internal/base/wait"
	"github.com/tamp/tamp/internal/cluster/state"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

// foldPatience is how long a reply waits to show its request's effect. The
// event is stored by then, so without a tracker it takes effect later.
const foldPatience = 1500 * time.Millisecond

// control makes the handler of cancel, pause or resume. Each may be repeated.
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
		publishing, cancel := context.WithTimeout(ctx, 8*time.Second)
		defer cancel()
		sequence, err := l.clusterState.Publish(publishing, messages.Event{Kind: kind, Operation: op.ID, Epoch: l.term.Epoch})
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

func (l *leader) awaitFold(ctx context.Context, id messages.OperationID, sequence uint64) (messages.Operation, error) {
	giveUp := time.Now().Add(foldPatience)
	for delay := 2 * time.Millisecond; ; delay = min(2*delay, 100*time.Millisecond) {
		op, _, err := l.clusterState.Record(ctx, id)
		if op.Fold.Epoch > l.term.Epoch {
			return op, state.ErrDeposed
		}
		if err != nil || op.Fold.Sequence >= sequence || op.State.Terminal() || time.Now().After(giveUp) {
			return op, err
		}
		if err := wait.Sleep(ctx, delay); err != nil {
			return op, err
		}
	}
}

func (l *leader) forget(ctx context.Context, req messages.ForgetRequest) (messages.ForgetRequest, error) {
	if err := messages.ValidateExecutor(req.Executor); err != nil {
		return req, err
	}
	defer l.changed.Set()
	return req, l.clusterState.Forget(ctx, req.Executor)
}
