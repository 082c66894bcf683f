package planner

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tamp/tamp/internal/base/wait"
	"github.com/tamp/tamp/internal/cluster/endpoint"
	"github.com/tamp/tamp/internal/cluster/service"
	"github.com/tamp/tamp/internal/cluster/state"
	"github.com/tamp/tamp/internal/jetstream/kv"
	"github.com/tamp/tamp/internal/operation/policy"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

// setPolicy creates or replaces a policy. It tries again if a run of the old policy has written the
// policy's key in the meantime.
func (l *leader) setPolicy(ctx context.Context, given messages.Policy) (status messages.PolicyStatus, err error) {
	for range 3 {
		status, err = l.replacePolicy(ctx, given)
		if !errors.Is(err, kv.ErrConflict) {
			break
		}
	}
	return status, err
}

// replacePolicy validates a policy and makes one attempt to write it.
func (l *leader) replacePolicy(ctx context.Context, given messages.Policy) (messages.PolicyStatus, error) {
	now := time.Now().UTC()
	wanted, err := policy.Normalize(given, now)
	if err != nil {
		return messages.PolicyStatus{}, err
	}
	p, err := l.clusterState.Policy(ctx, wanted.Name)
	if err != nil && !errors.Is(err, store.CodeDamaged) {
		return p.PolicyStatus, err
	}
	if others, _ := l.clusterState.Policies(ctx); p.Name == "" && len(others) >= messages.MaxPolicies {
		return p.PolicyStatus, store.Errorf(store.CodeInvalid, "a cluster keeps at most %d policies; delete one", messages.MaxPolicies)
	}
	// Planning now reports a mistyped scope at once, and not at the policy's first run.
	if _, err := l.buildPlan(ctx, &messages.Operation{CompactRequest: wanted.CompactRequest}, nil); err != nil {
		return p.PolicyStatus, err
	}
	if p.PolicyStatus, err = policy.Set(p.PolicyStatus, wanted, now); err == nil {
		p, err = l.clusterState.PutPolicy(ctx, p)
	}
	return p.PolicyStatus, err
}

// deletePolicy removes a policy, even one that is unreadable.
func (l *leader) deletePolicy(ctx context.Context, req messages.PolicyRequest) (messages.PolicyRequest, error) {
	if err := policy.CheckName(req.Name); err != nil {
		return req, err
	}
	for found := false; ; found = true {
		p, err := l.clusterState.Policy(ctx, req.Name)
		switch {
		case err == nil && p.Name == "" && found: // Our own write deleted it, and its reply was lost.
			return req, nil
		case err == nil && p.Name == "":
			return req, store.WithRemedy(store.Errorf(store.CodeNotFound, "there is no policy %q", req.Name),
				store.Remedy{Kind: store.RemedyListPolicies})
		case err != nil && !errors.Is(err, store.CodeDamaged):
			return req, err
		}
		if err := l.clusterState.RemovePolicy(ctx, req.Name, p); !errors.Is(err, kv.ErrConflict) {
			return req, err
		}
	}
}

// listPolicies returns one page of the policies, in the order of their names.
func (l *leader) listPolicies(ctx context.Context, req messages.ListPoliciesRequest) (reply messages.ListPoliciesReply, err error) {
	all, err := l.clusterState.Policies(ctx)
	page := endpoint.NewPage[messages.PolicyStatus](l.clusterState.Conn(), 0)
	for _, p := range all {
		if p.Name >= req.From && !page.Add(p.PolicyStatus) {
			reply.Next = p.Name
			break
		}
	}
	reply.Policies = page.Items
	return reply, err
}

// runPolicies starts the runs that are due, until ctx ends. Measuring the garbage may take long, so
// up to maxSurveys policies do it in the background, and the others stay due until there is room.
func (l *leader) runPolicies(ctx context.Context) {
	var background errgroup.Group
	background.SetLimit(maxSurveys)
	defer background.Wait() //nolint:errcheck // the errors are logged
	var measuring sync.Map
	for wait.Sleep(ctx, service.PollInterval/2) == nil {
		l.dryRuns.expire(0)
		all, err := l.clusterState.Policies(ctx)
		l.failures.Note(ctx, "cannot read the policies; trying again", err)
		// The policy that has waited longest gets the first chance to start an operation.
		slices.SortStableFunc(all, func(a, b state.Policy) int { return a.Due.Compare(b.Due) })
		for _, p := range all {
			now := time.Now().UTC()
			advancePolicy := func() {
				if err := l.advancePolicy(ctx, p, now); !errors.Is(err, kv.ErrConflict) {
					l.failures.Note(ctx, "cannot run a policy; trying again", err)
				}
			}
			if p.Cron != "" || now.Before(p.Due) {
				advancePolicy()
				continue
			}
			measure := func() error {
				defer measuring.Delete(p.Name)
				advancePolicy()
				return nil
			}
			if _, taken := measuring.LoadOrStore(p.Name, true); !taken && !background.TryGo(measure) {
				measuring.Delete(p.Name)
			}
		}
	}
}

// advancePolicy records how a policy's earlier runs ended and which runs it missed, and starts the
// run that is due, if there is one.
func (l *leader) advancePolicy(ctx context.Context, p state.Policy, now time.Time) error {
	status, err := l.withOutcome(ctx, p.PolicyStatus)
	if err != nil {
		return err
	}
	status, req, err := policy.Overdue(status, now)
	if err != nil {
		return err
	}
	if status.Missed > p.Missed {
		l.Log.WarnContext(ctx, "a policy missed a run", "policy", p.Name, "due", status.Runs[0].Due, "reason", status.Runs[0].Missed)
	}
	p, err = l.updatePolicy(ctx, p, status)
	if err != nil || req == nil {
		return err
	}
	status, err = l.startRun(ctx, p, *req)
	if errors.Is(err, kv.ErrConflict) || ctx.Err() != nil {
		return err
	} else if err != nil {
		status = policy.Wait(status, err)
		if status.Due.After(p.Due) {
			l.Log.WarnContext(ctx, "a policy could not measure its stores", "policy", p.Name, "reason", status.Waiting)
			status = policy.Miss(status, p.Due)
		}
	}
	_, err = l.updatePolicy(ctx, p, status)
	return err
}

// updatePolicy writes a policy's status if it has changed and this planner still leads.
func (l *leader) updatePolicy(ctx context.Context, p state.Policy, status messages.PolicyStatus) (state.Policy, error) {
	if reflect.DeepEqual(p.PolicyStatus, status) {
		return p, nil
	}
	p.PolicyStatus = status
	if !l.lease.Held() {
		return p, kv.ErrConflict
	}
	return l.clusterState.PutPolicy(ctx, p)
}

// withOutcome returns s with the final state of each of its runs that has ended.
func (l *leader) withOutcome(ctx context.Context, s messages.PolicyStatus) (messages.PolicyStatus, error) {
	s.Runs = slices.Clone(s.Runs)
	for i, run := range s.Runs {
		if run.State != messages.Running {
			continue
		}
		switch op, _, err := l.clusterState.Record(ctx, run.Operation); {
		case errors.Is(err, store.CodeNotFound), errors.Is(err, store.CodeDamaged):
			if time.Since(run.Due) > l.cfg.Retention {
				s.Runs[i].State = ""
			}
		case err != nil:
			return s, err
		case op.State.Terminal():
			s.Runs[i].State = op.State
			if op.State == messages.Succeeded && op.Ended.After(s.LastSuccess) {
				s.LastSuccess = op.Ended
			}
		}
	}
	return s, nil
}

// startRun starts a policy's due run, and returns the status that the caller still has to write. A
// policy without a schedule first measures the garbage, and starts nothing if there is too little.
// The operation and the policy are written in one atomic batch, so a run starts only once,
// whichever planner leads.
func (l *leader) startRun(ctx context.Context, p state.Policy, req messages.CompactRequest) (messages.PolicyStatus, error) {
	unchanged := p.PolicyStatus
	slot, err := l.freeSlot(ctx)
	if err != nil {
		return unchanged, err
	}
	if p.Cron == "" {
		found, err := l.surveyToEnd(ctx, req)
		if err == nil && len(found.Errors) > 0 {
			err = store.Errorf(found.Errors[0].Code, "%s could not be measured: %s", found.Errors[0].Bucket, found.Errors[0].Message)
		}
		if found.Bytes.After >= found.Bytes.Before {
			next, errDone := policy.Done(unchanged, "", time.Now().UTC())
			return next, errors.Join(err, errDone)
		}
		if slot, err = l.freeSlot(ctx); err != nil {
			return unchanged, err
		}
	}
	ctx, span := l.Tracer.Start(ctx, "tamp.policy")
	op, err := l.newOperation(service.Traced(ctx), req)
	defer func() { service.End(span, err) }()
	op.Policy = p.Name
	if err == nil {
		p.PolicyStatus, err = policy.Done(unchanged, op.ID, op.Created)
	}
	var write kv.Write
	if err == nil {
		write, err = p.Write()
	}
	if err == nil {
		_, err = l.create(service.ResumeTrace(ctx, op), slot, op, nil, write)
	}
	return unchanged, err
}

// freeSlot returns the slot for the active operation, with a CodeBusy error if it is taken.
func (l *leader) freeSlot(ctx context.Context) (state.Slot, error) {
	slot, err := l.clusterState.Active(ctx)
	if err == nil && slot.ID != "" {
		err = &messages.Error{Code: store.CodeBusy, Operation: slot.ID}
	}
	return slot, err
}
