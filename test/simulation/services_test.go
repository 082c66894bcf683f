package simulation

import (
	"fmt"
	"slices"
	"time"

	"github.com/tamp/tamp/internal/operation/dispatch"
	"github.com/tamp/tamp/internal/operation/execmsg"
	"github.com/tamp/tamp/internal/operation/fold"
	"github.com/tamp/tamp/internal/operation/plan"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

// planner models services/planner.
type planner struct {
	process
	// term is the coordinator epoch of this planner, or 0 if it does not lead. A planner that
	// was replaced may take a while to notice.
	term  uint64
	op    *operation
	board *dispatch.Board
}

func (p *planner) step() {
	if !p.running() {
		return
	}
	switch {
	case p.term == p.epoch && p.now.Before(p.plannerLease.until):
		p.plannerLease.until = p.now.Add(leaseTime)
	case p.term != 0 && p.chance(0.8):
	case p.now.Before(p.plannerLease.until):
		p.term = 0
		p.board = nil
		return
	default:
		p.epoch++
		p.term = p.epoch
		p.board = nil
		p.plannerLease.until = p.now.Add(leaseTime)
	}
	if p.active == nil && p.faulty && p.term == p.epoch { // The real planner's checked write ensures this.
		p.accept()
	}
	if p.active == nil || p.term == 0 {
		return
	}
	if p.chance(0.3) {
		p.reconcile()
	}
	if p.board == nil {
		return
	}
	op := p.op
	for _, order := range p.board.Orders(p.clock()) {
		e := p.executors[slices.IndexFunc(p.executors, func(e *executor) bool { return e.name == order.Executor })]
		p.send(func() { e.queued = &job{op: op, work: order.Work} })
	}
	p.actAsOperator(op)
}

// accept starts an operation with random settings.
func (p *planner) accept() {
	req := messages.CompactRequest{Scope: messages.Scope{Cluster: true}, KeepGoing: p.chance(0.5), Parallel: p.random.IntN(3)}
	built, err := plan.Build(p.stores, req)
	if err != nil {
		failf("planning failed with %v, want a plan", err)
	}
	deadline := p.clock().Add(time.Hour)
	total := len(built.Entries)
	if p.chance(0.1) {
		deadline = p.clock().Add(p.randomDuration(10 * time.Second))
	}
	p.active = &operation{State: fold.State{Plan: built, Outcomes: make(plan.Outcomes, total), Record: messages.Operation{
		ID: messages.OperationID(fmt.Sprint(len(p.operations))), CompactRequest: req, State: messages.Pending, Created: p.clock(), Deadline: deadline,
		Buckets: messages.Counts{Total: total, Pending: total}, Fold: messages.Fold{Epoch: p.term},
	}}, oracle: oracle{epoch: p.term}}
	p.operations = append(p.operations, p.active)
}

// reconcile shows the board the record, the leases and the leaders, and publishes its
// findings.
func (p *planner) reconcile() {
	if p.board == nil || p.op != p.active {
		p.op = p.active
		p.board = dispatch.NewBoard(p.active.Plan, p.term, absentAfter)
		p.op.store(messages.Event{Kind: messages.EventTakeover, Operation: p.op.Record.ID, Epoch: p.term})
	}
	board := p.board
	leaders := map[int]string{}
	holders := map[string]dispatch.Lease{}
	for _, index := range board.Hosted() {
		leaders[index] = p.leaders[p.op.Plan.Entries[index].Bucket]
	}
	board.Reroute(leaders, p.op.Record.Jobs)
	for _, e := range p.executors {
		if p.now.Before(e.lease.until) && slices.Contains(board.Executors(), e.name) {
			holders[e.name] = dispatch.Lease{Epoch: e.lease.epoch, Ended: e.publishedClaims}
		}
	}
	board.Observe(p.op.Record, p.op.Outcomes, holders, p.clock())
	for _, finding := range board.Findings(p.clock()) {
		p.publish(p.op, finding, board.Reported)
	}
}

func (p *planner) handleEvent(e messages.Event) {
	if p.running() && p.board != nil {
		p.board.Overhear(e, p.clock())
	}
}

// actAsOperator now and then pauses, resumes or cancels the operation.
func (p *planner) actAsOperator(op *operation) {
	e := messages.Event{Operation: op.Record.ID, Epoch: p.term}
	switch {
	case op.Record.State == messages.Paused && p.chance(0.1):
		e.Kind = messages.EventResume
	case p.faulty && p.chance(0.01):
		e.Kind = messages.EventPause
	case p.faulty && p.chance(0.003):
		e.Kind = messages.EventCancel
	default:
		return
	}
	p.publish(op, e, func(uint64) {})
}

// tracker models services/tracker.
type tracker struct {
	process
	// write is a fold that has yet to be stored.
	write func()
}

func (t *tracker) step() {
	if !t.running() {
		return
	}
	if write := t.write; write != nil {
		t.write = nil
		write()
	}
	op := t.active
	if op == nil {
		return
	}
	// The tracker's feed may start before the last folded event, and may lag.
	folded := int(op.Record.Fold.Sequence)
	seen := len(op.events)
	if t.faulty && t.chance(0.2) {
		seen = folded + t.random.IntN(seen-folded+1)
	}
	if seen == folded && !fold.Due(op.Record, t.clock(), grace) {
		return
	}
	revision := op.revision
	stored := len(op.events)
	next, notices := fold.Fold(op.State, fold.Input{Entries: op.events[max(folded-t.random.IntN(3), 0):seen], Now: t.clock(), CaughtUp: seen == stored, Grace: grace})
	t.write = func() {
		if op.revision != revision {
			t.stats.conflicts++
			return
		}
		op.check(next, stored, t.stats)
		op.State = next
		op.revision = revision + 1
		if next.Record.State.Terminal() {
			t.active = nil
		}
		for _, notice := range notices {
			for _, e := range t.executors {
				if e.name == notice.Grant.Executor {
					t.send(func() { e.handleVerdict(op, notice.Grant, notice.Verdict) })
				}
			}
		}
	}
}

// executor models services/executor.
type executor struct {
	process
	name  string
	lease lease
	// epoch is that of the lease which the executor believes it holds, or 0.
	epoch uint64
	// claims counts the claims made under this lease. publishedClaims is the number of ended
	// claims that the lease shows.
	claims, publishedClaims uint64
	queued, claim           *job
}

// job is a work message, and the executor's progress with it.
type job struct {
	op    *operation
	work  messages.Work
	grant messages.Grant
	// pending is the event to repeat until it is acknowledged. sequence is where the last
	// acknowledged event was stored.
	pending  messages.Event
	sequence uint64
	// finishAt is set while the job runs.
	finishAt time.Time
	ended    bool
}

func (e *executor) holdsLease() bool { return e.epoch == e.lease.epoch && e.now.Before(e.lease.until) }

func (e *executor) step() {
	if !e.running() {
		return
	}
	if j := e.claim; j != nil && !e.holdsLease() && !j.ended {
		// A job that was frozen may finish before it notices.
		kind := messages.EventRelease
		if !j.finishAt.IsZero() && e.chance(0.3) {
			kind = messages.EventSuccess
		}
		e.end(j, kind)
	}
	if e.claim == nil && !e.holdsLease() && !e.now.Before(e.lease.until) {
		e.revision++
		e.epoch = e.revision
		e.lease = lease{e.revision, e.now.Add(leaseTime)}
		e.claims = 0
		e.publishedClaims = 0
	}
	if e.holdsLease() {
		e.lease.until = e.now.Add(leaseTime)
		if e.claim == nil {
			e.publishedClaims = e.claims
		}
	}
	if j := e.queued; e.claim == nil && j != nil && e.holdsLease() {
		e.queued = nil
		if j.work.LeaderEpoch == e.epoch {
			e.claims++
			j.grant = messages.Grant{Index: j.work.Index, Executor: e.name, LeaderEpoch: e.epoch, Claim: e.claims}
			e.claim = j
			j.pending = j.event(messages.EventClaim)
		}
	}
	if j := e.claim; j != nil {
		e.work(j)
	}
}

func (j *job) event(kind messages.EventKind) messages.Event {
	e := messages.Event{Kind: kind, Operation: j.work.Operation, Epoch: j.work.Epoch, Grant: j.grant, Reason: "a reason"}
	if kind == messages.EventSuccess {
		e.Result = &store.Result{Before: 1 << j.grant.Index}
	}
	return e
}

func (e *executor) end(j *job, kind messages.EventKind) {
	j.pending = j.event(kind)
	j.finishAt = time.Time{}
	j.ended = true
}

// work takes the next step of a job. It publishes the pending event, finishes the job, or
// reads the verdict from the record.
func (e *executor) work(j *job) {
	record := &j.op.Record
	switch sent := j.pending; {
	case sent.Kind != "" && e.chance(0.6):
		e.publish(j.op, sent, func(sequence uint64) {
			if j.pending.Kind != sent.Kind || !e.running() {
				return
			}
			j.pending = messages.Event{}
			j.sequence = sequence
			if j.ended && e.claim == j {
				e.claim = nil
			}
		})
	case sent.Kind != "":
	case !j.finishAt.IsZero() && !e.now.Before(j.finishAt):
		e.finish(j)
	case e.chance(0.7): // The executor reads the record only now and then.
	case j.granted() && record.State == messages.Stopping:
		e.handleVerdict(j.op, j.grant, execmsg.Revoked)
	case j.granted():
		e.handleVerdict(j.op, j.grant, execmsg.Granted)
	case record.State.Terminal() || record.Fold.Sequence >= j.sequence:
		e.handleVerdict(j.op, j.grant, execmsg.Refused)
	}
}

func (j *job) granted() bool {
	return slices.ContainsFunc(j.op.Record.Jobs, func(each messages.Job) bool { return each.Grant == j.grant })
}

func (e *executor) finish(j *job) {
	switch moved := j.work.Hosted != "" && e.leaders[j.work.Bucket] != e.name; {
	case moved, e.faulty && e.chance(0.1):
		e.end(j, messages.EventDeferral)
	case e.faulty && e.chance(0.03):
		e.end(j, messages.EventFailure)
	default:
		e.end(j, messages.EventSuccess)
	}
}

// handleVerdict starts, drops or releases the claimed job, as the tracker has decided.
func (e *executor) handleVerdict(op *operation, grant messages.Grant, verdict execmsg.Verdict) {
	j := e.claim
	switch {
	case j == nil || j.op != op || j.grant != grant || j.pending.Kind != "" || !e.running() || !e.holdsLease():
	case verdict == execmsg.Granted && j.finishAt.IsZero():
		j.finishAt = e.now.Add(e.randomDuration(2 * time.Second))
	case verdict == execmsg.Refused && j.finishAt.IsZero():
		e.claim = nil
	case verdict != execmsg.Granted:
		e.end(j, messages.EventRelease)
	}
}
