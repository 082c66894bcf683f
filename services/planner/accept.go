package planner

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/oklog/ulid/v2"
	"go.opentelemetry.io/otel/attribute"

	"github.com/tamp/tamp/internal/cluster/service"
	"github.com/tamp/tamp/internal/cluster/state"
	"github.com/tamp/tamp/internal/jetstream/kv"
	"github.com/tamp/tamp/internal/operation/plan"
	"github.com/tamp/tamp/internal/operation/record"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

// accept handles a compact request. It starts an operation, or returns the active one if that was
// made from the same request and is not stopping. The new operation goes on in coordinate, in
// services/planner/dispatch.go.
func (l *leader) accept(ctx context.Context, req messages.CompactRequest) (messages.Operation, error) {
	req, retryEntries, err := l.resolve(ctx, req)
	if err != nil {
		return messages.Operation{}, err
	}
	if req.DryRun {
		return l.dryRun(ctx, req, retryEntries)
	}
	// A conflict or an ended operation means that the slot has just changed.
	for range 3 {
		slot, err := l.clusterState.Active(ctx)
		if err != nil {
			return messages.Operation{}, err
		}
		if slot.ID != "" {
			active, _, err := l.clusterState.Record(ctx, slot.ID)
			switch {
			case errors.Is(err, store.CodeNotFound), errors.Is(err, store.CodeDamaged), err == nil && active.State.Terminal():
				continue
			case err != nil, active.CompactRequest == req && active.State != messages.Stopping:
				return active, err
			}
			return messages.Operation{}, busyError(active)
		}
		op, err := l.newOperation(ctx, req)
		if err == nil {
			op, err = l.create(ctx, slot, op, retryEntries)
		}
		if !errors.Is(err, kv.ErrConflict) {
			return op, err
		}
		if err := l.clusterState.CheckTerm(ctx, l.term); err != nil {
			return messages.Operation{}, err
		}
	}
	return messages.Operation{}, store.Errorf(store.CodeUnavailable, "the active operation cannot be read; a tracker clears it within seconds")
}

// busyError returns the refusal of a request that must wait for the active operation.
func busyError(active messages.Operation) error {
	remedy := store.Remedy{Kind: store.RemedyWaitOrCancel, Subject: string(active.ID)}
	if active.State == messages.Paused {
		remedy.Kind = store.RemedyResumeOrCancel
	}
	if active.State == messages.Stopping {
		remedy.Kind = store.RemedyWait
	}
	return &messages.Error{Code: store.CodeBusy, Operation: active.ID, Remedy: remedy, Message: fmt.Sprintf(
		"operation %s (%s of %s) is %s", active.ID, active.Mode, active.Scope, active.State)}
}

// resolve fills in a request's defaults. For a retry it also returns the buckets that did not
// succeed in the earlier operation.
func (l *leader) resolve(ctx context.Context, req messages.CompactRequest) (_ messages.CompactRequest, retryEntries []plan.Entry, err error) {
	if req.Retry != "" {
		if req.Retry, err = messages.ParseOperationID(string(req.Retry)); err != nil {
			return req, nil, err
		}
		var old state.View
		if err := l.clusterState.Refresh(ctx, req.Retry, &old); err != nil {
			return req, nil, err
		}
		if req, err = inherit(req, old.Record); err != nil {
			return req, nil, err
		}
		for index, outcome := range old.Outcomes {
			if outcome != plan.Succeeded {
				retryEntries = append(retryEntries, old.Plan.Entries[index])
			}
		}
	}
	req, err = req.Normalize()
	return req, retryEntries, err
}

// inherit completes a retry with the settings of the operation that it retries. It fails if that
// operation has not ended, has nothing left to do, or has another mode or scope.
func inherit(req messages.CompactRequest, old messages.Operation) (messages.CompactRequest, error) {
	mode, err := store.ParseMode(string(cmp.Or(req.Mode, old.Mode)))
	switch {
	case err != nil:
		return req, err
	case !old.State.Terminal():
		return req, busyError(old)
	case old.State == messages.Succeeded:
		return req, store.Errorf(store.CodeInvalid, "every bucket of operation %s succeeded, so there is nothing to retry", old.ID)
	case mode != old.Mode || cmp.Or(req.Scope, old.Scope) != old.Scope:
		return req, store.Errorf(store.CodeInvalid, "a retry keeps its operation's mode and scope (%s of %s); leave them out", old.Mode, old.Scope)
	}
	req.Mode = old.Mode
	req.Scope = old.Scope
	if !req.NoInherit {
		req = req.Inherit(old.CompactRequest)
	}
	return req, nil
}

// newOperation returns the record of a pending operation, which has no plan yet and is not stored.
func (l *leader) newOperation(ctx context.Context, req messages.CompactRequest) (messages.Operation, error) {
	now := time.Now().UTC()
	id, err := ulid.New(ulid.Timestamp(now), rand.Reader)
	op := messages.Operation{
		ID: messages.OperationID(id.String()), CompactRequest: req, Layout: l.cfg.Layout, State: messages.Pending,
		Created: now, Updated: now, Deadline: now.Add(time.Duration(req.Timeout)),
		Errors: []messages.BucketError{}, Fold: messages.Fold{Version: record.Version, Epoch: l.term.Epoch},
	}
	service.KeepTrace(ctx, &op)
	return op, err
}

// buildPlan returns the plan for op, and sets op's bucket counts from it.
func (l *leader) buildPlan(ctx context.Context, op *messages.Operation, retryEntries []plan.Entry) (p *plan.Plan, err error) {
	if p, op.LeftOut, err = l.plan(ctx, op.CompactRequest, retryEntries); err == nil {
		op.Buckets = messages.Counts{Total: len(p.Entries), Pending: len(p.Entries)}
	}
	return p, err
}

// create stores op's plan, and then writes its record and fills the free slot in one atomic batch,
// together with extraWrites. It returns kv.ErrConflict if the slot has changed or the term is over.
func (l *leader) create(ctx context.Context, free state.Slot, op messages.Operation, retryEntries []plan.Entry, extraWrites ...kv.Write) (_ messages.Operation, err error) {
	ctx, span := l.Start(ctx, "tamp.plan", op.ID, attribute.String("tamp.mode", string(op.Mode)), attribute.Stringer("tamp.scope", op.Scope))
	defer func() { service.End(span, err) }()
	p, err := l.buildPlan(ctx, &op, retryEntries)
	if err != nil {
		return op, err
	}
	// A plan whose record is never written is left to the sweep.
	if op.Fold.PlanDigest, err = l.clusterState.PutPlan(ctx, op.ID, p); err != nil {
		return op, err
	}
	if err := l.clusterState.Create(ctx, l.term, free, op, extraWrites...); err != nil {
		return op, err
	}
	l.changed.Set()
	l.Log.InfoContext(ctx, "accepted", "operation", op.ID, "mode", op.Mode, "scope", op.Scope.String(), "buckets", op.Buckets.Total)
	return op, nil
}

// plan selects the registered stores that req covers. For a retry it selects among retryEntries,
// and also returns how many of those it left out.
func (l *leader) plan(ctx context.Context, req messages.CompactRequest, retryEntries []plan.Entry) (p *plan.Plan, leftOut int, err error) {
	stores, err := l.stores(ctx)
	if err != nil {
		return nil, 0, err
	}
	if req.Retry == "" {
		p, err = plan.Build(stores, req)
		return p, 0, err
	}
	executors := map[string]bool{}
	for _, entry := range retryEntries {
		executors[entry.Executor] = true
	}
	forgotten, err := l.clusterState.Forgotten(ctx, slices.Collect(maps.Keys(executors)))
	if err != nil {
		return nil, 0, err
	}
	return plan.Retry(stores, req, retryEntries, forgotten)
}
