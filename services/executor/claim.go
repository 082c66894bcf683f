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
	// noticeTimeout is how long a claim waits for a notice before it reads the record.
	noticeTimeout = 300 * time.Millisecond
	// shutdownReportTimeout is how long an executor that is shutting down tries to report a result.
	shutdownReportTimeout = 5 * time.Second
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

// handle claims the bucket that work names, runs the job if the claim is granted, and reports how
// it ended. It returns when the store's Compact has returned and the report is stored. Drain
// cancels acceptCtx, which abandons a claim but lets a granted job finish.
func (s *session) handle(acceptCtx context.Context, work messages.Work) {
	s.claims++
	c := &claim{session: s, work: work, deadline: time.Now().Add(work.TimeLeft)}
	c.grant = messages.Grant{Index: work.Index, Executor: s.name, LeaderEpoch: s.lease.Epoch(), Claim: s.claims}
	defer s.lease.SetEnded(c.grant.Claim)

	acceptCtx, span := s.svc.Start(acceptCtx, "tamp.execute", work.Operation,
		attribute.String("tamp.executor", s.name), attribute.String("tamp.bucket", record.Bucket(work.Bucket)))
	var last messages.Event
	switch verdict, err := c.requestGrant(acceptCtx); {
	case err != nil || verdict == execmsg.Revoked || !s.lease.Held():
		last = c.event(messages.EventRelease) // in case it is granted after all
	case verdict == execmsg.Refused:
		span.SetAttributes(attribute.String("tamp.outcome", string(verdict)))
		span.End()
		c.leaveIfFenced(acceptCtx)
		return
	default:
		began := time.Now()
		last = c.run(trace.ContextWithSpan(s.lease.Context(), span))
		s.jobMetrics.recordJob(acceptCtx, last, time.Since(began))
	}
	span.SetAttributes(attribute.String("tamp.outcome", string(last.Kind)))
	c.report(acceptCtx, last)
	if last.Error != nil {
		service.End(span, last.Error)
	} else {
		span.End()
	}
}

func (c *claim) event(kind messages.EventKind) messages.Event {
	return messages.Event{Kind: kind, Operation: c.work.Operation, Epoch: c.work.Epoch, Grant: c.grant}
}

// requestGrant publishes the claim and waits for the verdict. A tracker receives the claim in
// services/tracker/follow.go, and internal/operation/fold/grants.go decides it.
func (c *claim) requestGrant(ctx context.Context) (verdict execmsg.Verdict, err error) {
	if _, err := messages.ParseOperationID(string(c.work.Operation)); err != nil {
		return execmsg.Refused, nil //nolint:nilerr // no record could grant it
	}
	if c.sequence, err = c.clusterState.Publish(ctx, c.event(messages.EventClaim)); err != nil {
		return "", err
	}
	return c.awaitVerdict(ctx, noticeTimeout, func(execmsg.Verdict) bool { return true })
}

// awaitVerdict returns the first verdict for which isFinal is true. Verdicts come in notices.
// Because a notice can be lost, it also reads the record, first after firstDelay and then at every
// poll interval.
func (c *claim) awaitVerdict(ctx context.Context, firstDelay time.Duration, isFinal func(execmsg.Verdict) bool) (execmsg.Verdict, error) {
	timer := time.NewTimer(firstDelay)
	defer timer.Stop()
	for {
		var verdict execmsg.Verdict
		select {
		case <-ctx.Done():
			return "", ctx.Err()
		case msg := <-c.notices:
			verdict = c.verdictFromNotice(msg)
		case <-timer.C:
			verdict = c.verdictFromRecord(ctx)
			timer.Reset(service.PollInterval)
		}
		if verdict != "" && isFinal(verdict) {
			return verdict, nil
		}
	}
}

// verdictFromNotice returns the verdict in a notice, or "" if the notice is not about this claim.
func (c *claim) verdictFromNotice(msg *nats.Msg) execmsg.Verdict {
	notice, err := messages.Decode[execmsg.Notice](msg.Data)
	if err != nil || notice.Operation != c.work.Operation || notice.Grant != c.grant {
		return ""
	}
	return notice.Verdict
}

// verdictFromRecord returns what the record says of this claim, or "" if that is not known yet.
func (c *claim) verdictFromRecord(ctx context.Context) execmsg.Verdict {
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

// leaveIfFenced releases the executor's lease if the record counts it as ended, which can happen
// after the planner has made a stale read. The bucket can be granted again only under a new lease.
func (c *claim) leaveIfFenced(ctx context.Context) {
	op, _, err := c.clusterState.Record(ctx, c.work.Operation)
	if err == nil && slices.ContainsFunc(op.Fold.Losses, func(loss messages.Loss) bool {
		return loss.Index == c.grant.Index && loss.Fence > c.grant.LeaderEpoch
	}) {
		c.svc.Log.WarnContext(ctx, "this executor was taken for lost; taking a new lease", "operation", c.work.Operation)
		c.lease.Release()
	}
}

// report publishes the event that ends the grant, which a tracker receives in
// services/tracker/follow.go. It goes on trying after the lease is lost, so that finished work is
// counted and not done again.
func (c *claim) report(ctx context.Context, last messages.Event) {
	ctx, cancel := context.WithDeadline(context.WithoutCancel(ctx), later(c.deadline, time.Now()).Add(reportGrace))
	defer cancel()
	giveUpAfter := func(timeout time.Duration) func() {
		return func() {
			select {
			case <-ctx.Done():
			case <-time.After(timeout):
				cancel()
			}
		}
	}
	defer context.AfterFunc(c.runCtx, giveUpAfter(shutdownReportTimeout))()
	// A drain can wait longer than a shutdown. The lease's TTL is long enough for a NATS election.
	defer context.AfterFunc(c.drainCtx, giveUpAfter(max(c.ttl, shutdownReportTimeout)))()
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
