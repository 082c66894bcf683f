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

type planner struct {
	process
	// term is its coordinator epoch, or 0. Once replaced it may take a while to notice.
	term  uint64
	op    *operation
	board *dispatch.Board
}

func (p *planner) step() {
	if !p.awake() {
		return
	}
	switch {
	case p.term == p.epoch && p.now.Before(p.plannerLease.until):
		p.plannerLease.until = p.now.Add(leaseTime)
	case p.term != 0 && p.chance(0.8):
	case p.now.Before(p.plannerLease.until):
		p.term, p.board = 0, nil
		return
	default:
		p.epoch++
		p.term, p.board, p.plannerLease.until = p.epoch, nil, p.now.Add(leaseTime)
	}
	if p.active == nil && p.storm && p.term == p.epoch { // as the checked write ensures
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
	p.steer(op)
}

func (p *planner) accept() {
	req := messages.CompactRequest{Scope: messages.Scope{Cluster: true}, KeepGoing: p.chance(0.5), Parallel: p.random.IntN(3)}
	built, err := plan.Build(p.stores, req)
	if err != nil {
		failf("%v", err)
	}
	deadline, total := p.clock().Add(time.Hour), len(built.Entries)
	if p.chance(0.1) {
		deadline = p.clock().Add(p.within(10 * time.Second))
	}
	p.active = &operation{State: fold.State{Plan: built, Outcomes: make(plan.Outcomes, total), Record: messages.Operation{
		ID: messages.OperationID(fmt.Sprint(len(p.operations))), CompactRequest: req, State: messages.Pending, Created: p.clock(), Deadline: deadline,
		Buckets: messages.Counts{Total: total, Pending: total}, Fold: messages.Fold{Epoch: p.term},
	}}, judge: judge{epoch: p.term}}
	p.operations = append(p.operations, p.active)
}

func (p *planner) reconcile() {
	if p.board == nil || p.op != p.active {
		p.op, p.board = p.active, dispatch.NewBoard(p.active.Plan, p.term, absentAfter)
		p.op.store(messages.Event{Kind: messages.EventTakeover, Operation: p.op.Record.ID, Epoch: p.term})
	}
	board, leaders, holders := p.board, map[int]string{}, map[string]dispatch.Lease{}
	for _, index := range board.Hosted() {
		leaders[index] = p.leaders[p.op.Plan.Entries[index].Bucket]
	}
	board.Reroute(leaders, p.op.Record.Jobs)
	for _, e := range p.executors {
		if p.now.Before(e.lease.until) && slices.Contains(board.Executors(), e.name) {
			holders[e.name] = dispatch.Lease{Epoch: e.lease.epoch, Ended: e.told}
		}
	}
	board.Observe(p.op.Record, p.op.Outcomes, holders, p.clock())
	for _, finding := range board.Findings(p.clock()) {
		p.publish(p.op, finding, board.Reported)
	}
}

func (p *planner) overhear(e messages.Event) {
	if p.awake() && p.board != nil {
		p.board.Overhear(e, p.clock())
	}
}

// steer is the operator.
func (p *planner) steer(op *operation) {
	e := messages.Event{Operation: op.Record.ID, Epoch: p.term}
	switch {
	case op.Record.State == messages.Paused && p.chance(0.1):
		e.Kind = messages.EventResume
	case p.storm && p.chance(0.01):
		e.Kind = messages.EventPause
	case p.storm && p.chance(0.003):
		e.Kind = messages.EventCancel
	default:
		return
	}
	p.publish(op, e, func(uint64) {})
}

type tracker struct {
	process
	// write is a fold that has yet to be stored.
	write func()
}

func (t *tracker) step() {
	if !t.awake() {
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
	// Its feed may start early, and may lag.
	folded, seen := int(op.Record.Fold.Sequence), len(op.events)
	if t.storm && t.chance(0.2) {
		seen = folded + t.random.IntN(seen-folded+1)
	}
	if seen == folded && !fold.Due(op.Record, t.clock(), grace) {
		return
	}
	revision, known := op.revision, len(op.events)
	next, notices := fold.Fold(op.State, fold.Input{Entries: op.events[max(folded-t.random.IntN(3), 0):seen], Now: t.clock(), CaughtUp: seen == known, Grace: grace})
	t.write = func() {
		if op.revision != revision {
			t.stats.conflicts++
			return
		}
		op.check(next, known, t.stats)
		op.State, op.revision = next, revision+1
		if next.Record.State.Terminal() {
			t.active = nil
		}
		for _, notice := range notices {
			for _, e := range t.executors {
				if e.name == notice.Grant.Executor {
					t.send(func() { e.hear(op, notice.Grant, notice.Verdict) })
				}
			}
		}
	}
}

type executor struct {
	process
	name  string
	lease grip
	// epoch is the lease that it believes to hold, or 0.
	epoch uint64
	// claims counts them, and told is the last ended one that its lease shows.
	claims, told  uint64
	queued, claim *job
}

type job struct {
	op    *operation
	work  messages.Work
	grant messages.Grant
	// pending is the event to repeat until it is acknowledged. Sequence is that of the claim.
	pending  messages.Event
	sequence uint64
	// ends is set while it runs.
	ends  time.Time
	ended bool
}

func (e *executor) held() bool { return e.epoch == e.lease.epoch && e.now.Before(e.lease.until) }

func (e *executor) step() {
	if !e.awake() {
		return
	}
	if j := e.claim; j != nil && !e.held() && !j.ended {
		// A job that was frozen may finish before it notices.
		e.end(j, map[bool]messages.EventKind{true: messages.EventSuccess, false: messages.EventRelease}[!j.ends.IsZero() && e.chance(0.3)])
	}
	if e.claim == nil && !e.held() && !e.now.Before(e.lease.until) {
		e.revision++
		e.epoch, e.lease, e.claims, e.told = e.revision, grip{e.revision, e.now.Add(leaseTime)}, 0, 0
	}
	if e.held() {
		e.lease.until = e.now.Add(leaseTime)
		if e.claim == nil {
			e.told = e.claims
		}
	}
	if j := e.queued; e.claim == nil && j != nil && e.held() {
		e.queued = nil
		if j.work.LeaderEpoch == e.epoch {
			e.claims++
			j.grant = messages.Grant{Index: j.work.Index, Executor: e.name, LeaderEpoch: e.epoch, Claim: e.claims}
			e.claim, j.pending = j, j.event(messages.EventClaim)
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
	j.pending, j.ends, j.ended = j.event(kind), time.Time{}, true
}

func (e *executor) work(j *job) {
	record := &j.op.Record
	switch sent := j.pending; {
	case sent.Kind != "" && e.chance(0.6):
		e.publish(j.op, sent, func(sequence uint64) {
			if j.pending.Kind != sent.Kind || !e.awake() {
				return
			}
			j.pending, j.sequence = (messages.Event{}), sequence
			if j.ended && e.claim == j {
				e.claim = nil
			}
		})
	case sent.Kind != "":
	case !j.ends.IsZero() && !e.now.Before(j.ends):
		e.finish(j)
	case e.chance(0.7): // It reads the record only now and then.
	case j.granted() && record.State == messages.Stopping:
		e.hear(j.op, j.grant, execmsg.Revoked)
	case j.granted():
		e.hear(j.op, j.grant, execmsg.Granted)
	case record.State.Terminal() || record.Fold.Sequence >= j.sequence:
		e.hear(j.op, j.grant, execmsg.Refused)
	}
}

func (j *job) granted() bool {
	return slices.ContainsFunc(j.op.Record.Jobs, func(each messages.Job) bool { return each.Grant == j.grant })
}

func (e *executor) finish(j *job) {
	switch moved := j.work.Hosted != "" && e.leaders[j.work.Bucket] != e.name; {
	case moved, e.storm && e.chance(0.1):
		e.end(j, messages.EventDeferral)
	case e.storm && e.chance(0.03):
		e.end(j, messages.EventFailure)
	default:
		e.end(j, messages.EventSuccess)
	}
}

func (e *executor) hear(op *operation, grant messages.Grant, verdict execmsg.Verdict) {
	j := e.claim
	switch {
	case j == nil || j.op != op || j.grant != grant || j.pending.Kind != "" || !e.awake() || !e.held():
	case verdict == execmsg.Granted && j.ends.IsZero():
		j.ends = e.now.Add(e.within(2 * time.Second))
	case verdict == execmsg.Refused && j.ends.IsZero():
		e.claim = nil
	case verdict != execmsg.Granted:
		e.end(j, messages.EventRelease)
	}
}
