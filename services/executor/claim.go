package executor

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"github.com/tamp/tamp/internal/cluster/service"
	"github.com/tamp/tamp/internal/operation/execmsg"
	"github.com/tamp/tamp/internal/operation/record"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

const (
	// firstLook is how long a claim waits for a notice before it reads the record.
	firstLook = 300 * time.Millisecond
	// lastWords is how long an executor that is shutting down tries to report.
	lastWords = 5 * time.Second
	// reportGrace is how long after the deadline a report may still count.
	reportGrace = 2 * time.Minute
)

// claim is one attempt at one bucket, from the claim to its last event.
type claim struct {
	*session
	work     messages.Work
	grant    messages.Grant
	sequence uint64 // of the claim event
	deadline time.Time
}

// handle returns when the slot is free again: the engine has stopped, and how it
// ended is stored. Taking ends in a drain, which a granted job outlasts.
func (s *session) handle(taking context.Context, work messages.Work) {
	s.claims++
	c := &claim{session: s, work: work, deadline: time.Now().Add(work.TimeLeft)}
	c.grant = messages.Grant{Index: work.Index, Executor: s.name, LeaderEpoch: s.lease.Epoch(), Claim: s.claims}
	defer s.lease.SetEnded(c.grant.Claim)

	taking, span := s.svc.Start(taking, "tamp.execute", work.Operation,
		attribute.String("tamp.executor", s.name), attribute.String("tamp.bucket", record.Bucket(work.Bucket)))
	var last messages.Event
	switch verdict, err := c.ask(taking); {
	case err != nil || verdict == execmsg.Revoked || !s.lease.Held():
		last = c.event(messages.EventRelease) // in case it is granted after all
	case verdict == execmsg.Refused:
		span.SetAttributes(attribute.String("tamp.outcome", string(verdict)))
		span.End()
		c.leaveIfFenced(taking)
		return
	default:
		began := time.Now()
		last = c.run(trace.ContextWithSpan(s.lease.Context(), span))
		s.counts.ended(taking, last, time.Since(began))
	}
	span.SetAttributes(attribute.String("tamp.outcome", string(last.Kind)))
	c.report(taking, last)
	if last.Error != nil {
		service.End(span, last.Error)
	} else {
		span.End()
	}
}

func (c *claim) event(kind messages.EventKind) messages.Event {
	return messages.Event{Kind: kind, Operation: c.work.Operation, Epoch: c.work.Epoch, Grant: c.grant}
}

// ask publishes the claim and waits for the record's answer.
func (c *claim) ask(ctx context.Context) (verdict execmsg.Verdict, err error) {
	if _, err := messages.ParseOperationID(string(c.work.Operation)); err != nil {
		return execmsg.Refused, nil //nolint:nilerr // no record could grant it
	}
	if c.sequence, err = c.clusterState.Publish(ctx, c.event(messages.EventClaim)); err != nil {
		return "", err
	}
	return c.await(ctx, firstLook, func(execmsg.Verdict) bool { return true })
}

// await gives the first verdict that settles the matter, from a notice or, as
// notices can be lost, from the record.
func (c *claim) await(ctx context.Context, wait time.Duration, settles func(execmsg.Verdict) bool) (execmsg.Verdict, error) {
	look := time.NewTimer(wait)
	defer look.Stop()
	for {
		var verdict execmsg.Verdict
		select {
		case <-ctx.Done():
			return "", ctx.Err()
		case msg := <-c.notices:
			verdict = c.hear(msg)
		case <-look.C:
			verdict = c.look(ctx)
			look.Reset(service.PollInterval)
		}
		if verdict != "" && settles(verdict) {
			return verdict, nil
		}
	}
}

func (c *claim) hear(msg *nats.Msg) execmsg.Verdict {
	notice, err := messages.Decode[execmsg.Notice](msg.Data)
	if err != nil || notice.Operation != c.work.Operation || notice.Grant != c.grant {
		return ""
	}
	return notice.Verdict
}

func (c *claim) look(ctx context.Context) execmsg.Verdict {
	op, _, err := c.clusterState.Record(ctx, c.work.Operation)
	granted := slices.ContainsFunc(op.Jobs, func(job messages.Job) bool { return job.Grant == c.grant })
	switch {
	case errors.Is(err, store.CodeNotFound) || errors.Is(err, store.CodeDamaged):
		return execmsg.Revoked
	case err != nil:
		return ""
	case granted && op.State == messages.Stopping:
		return execmsg.Revoked
	case granted:
		return execmsg.Granted
	case op.State.Terminal() || op.Fold.Sequence >= c.sequence:
		return execmsg.Refused
	}
	return ""
}

// leaveIfFenced gives up a lease that the record takes for ended, as it may
// after a stale read. Only a new lease can be granted the bucket again.
func (c *claim) leaveIfFenced(ctx context.Context) {
	op, _, err := c.clusterState.Record(ctx, c.work.Operation)
	if err == nil && slices.ContainsFunc(op.Fold.Losses, func(loss messages.Loss) bool {
		return loss.Index == c.grant.Index && loss.Fence > c.grant.LeaderEpoch
	}) {
		c.svc.Log.WarnContext(ctx, "this executor was taken for lost; taking a new lease", "operation", c.work.Operation)
		c.lease.Release()
	}
}

// report stores the grant's last event. It goes on trying after the lease is
// lost, so that finished work is counted and not done again.
func (c *claim) report(ctx context.Context, last messages.Event) {
	ctx, cancel := context.WithDeadline(context.WithoutCancel(ctx), later(c.deadline, time.Now()).Add(reportGrace))
	defer cancel()
	giveUpAfter := func(patience time.Duration) func() {
		return func() {
			select {
			case <-ctx.Done():
			case <-time.After(patience):
				cancel()
			}
		}
	}
	defer context.AfterFunc(c.alive, giveUpAfter(lastWords))()
	// A drain is in no hurry, and a lease's time outlasts a NATS election.
	defer context.AfterFunc(c.draining, giveUpAfter(max(c.ttl, lastWords)))()
	if _, err := c.clusterState.Publish(ctx, last); err != nil {
		c.svc.Log.WarnContext(ctx, "could not report; the bucket will be sent again",
			"operation", c.work.Operation, "bucket", c.work.Bucket.String(), "outcome", last.Kind, "error", err)
	}
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
