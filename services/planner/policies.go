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

// setPolicy tries again when a run of the old policy has written it meanwhile.
func (l *leader) setPolicy(ctx context.Context, given messages.Policy) (status messages.PolicyStatus, err error) {
	for range 3 {
		if status, err = l.replacePolicy(ctx, given); !errors.Is(err, kv.ErrConflict) {
			break
		}
	}
	return status, err
}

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
	// A mistyped scope should show now, and not at two in the morning.
	if _, err := l.buildPlan(ctx, &messages.Operation{CompactRequest: wanted.CompactRequest}, nil); err != nil {
		return p.PolicyStatus, err
	}
	if p.PolicyStatus, err = policy.Set(p.PolicyStatus, wanted, now); err == nil {
		p, err = l.clusterState.PutPolicy(ctx, p)
	}
	return p.PolicyStatus, err
}

func (l *leader) deletePolicy(ctx context.Context, req messages.PolicyRequest) (messages.PolicyRequest, error) {
	if err := policy.CheckName(req.Name); err != nil {
		return req, err
	}
	for found := false; ; found = true {
		p, err := l.clusterState.Policy(ctx, req.Name)
		switch {
		case err == nil && p.Name == "" && found: // by our own write, whose reply was lost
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

// runPolicies starts what is due. Measuring the garbage may take long, so a few policies
// do it in the background, and the others stay due until there is room.
func (l *leader) runPolicies(ctx context.Context) {
	var background errgroup.Group
	background.SetLimit(maxSurveys)
	defer background.Wait() //nolint:errcheck // the errors are logged
	var measuring sync.Map
	for wait.Sleep(ctx, service.PollInterval/2) == nil {
		l.surveys.expire(0)
		all, err := l.clusterState.Policies(ctx)
		l.failures.Note(ctx, "cannot read the policies; trying again", err)
		// The one that has waited longest gets the first chance at the slot.
		slices.SortStableFunc(all, func(a, b state.Policy) int { return a.Due.Compare(b.Due) })
		for _, p := range all {
			now := time.Now().UTC()
			tend := func() {
				if err := l.tend(ctx, p, now); !errors.Is(err, kv.ErrConflict) {
					l.failures.Note(ctx, "cannot run a policy; trying again", err)
				}
			}
			if p.Cron != "" || now.Before(p.Due) {
				tend()
				continue
			}
			measure := func() error {
				defer measuring.Delete(p.Name)
				tend()
				return nil
			}
			if _, taken := measuring.LoadOrStore(p.Name, true); !taken && !background.TryGo(measure) {
				measuring.Delete(p.Name)
			}
		}
	}
}

func (l *leader) tend(ctx context.Context, p state.Policy, now time.Time) error {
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
	if p, err = l.updatePolicy(ctx, p, status); err != nil || req == nil {
		return err
	}
	status, err = l.attempt(ctx, p, *req)
	if errors.Is(err, kv.ErrConflict) || ctx.Err() != nil {
		return err
	} else if err != nil {
		if status = policy.Wait(status, err); status.Due.After(p.Due) {
			l.Log.WarnContext(ctx, "a policy could not measure its stores", "policy", p.Name, "reason", status.Waiting)
			status = policy.Miss(status, p.Due)
		}
	}
	_, err = l.updatePolicy(ctx, p, status)
	return err
}

func (l *leader) updatePolicy(ctx context.Context, p state.Policy, status messages.PolicyStatus) (state.Policy, error) {
	if reflect.DeepEqual(p.PolicyStatus, status) {
		return p, nil
	}
	if p.PolicyStatus = status; !l.lease.Held() {
		return p, kv.ErrConflict
	}
	return l.clusterState.PutPolicy(ctx, p)
}

// withOutcome notes how the policy's operations have ended.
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
			if s.Runs[i].State = op.State; op.State == messages.Succeeded && op.Ended.After(s.LastSuccess) {
				s.LastSuccess = op.Ended
			}
		}
	}
	return s, nil
}

// attempt gives what remains to be written of the status. Starting an operation writes the
// policy in the same atomic batch, which is why a run fires once whoever leads.
func (l *leader) attempt(ctx context.Context, p state.Policy, req messages.CompactRequest) (messages.PolicyStatus, error) {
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
	if op.Policy = p.Name; err == nil {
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

func (l *leader) freeSlot(ctx context.Context) (state.Slot, error) {
	slot, err := l.clusterState.Active(ctx)
	if err == nil && slot.ID != "" {
		err = &messages.Error{Code: store.CodeBusy, Operation: slot.ID}
	}
	return slot, err
}
