// Package dispatch decides which work the leading planner sends, and to which executor. It does no
// I/O: services/planner/dispatch.go does that. A wrong decision here costs only time, because
// package fold checks every claim before a job starts.
package dispatch

import (
	"cmp"
	"slices"
	"time"

	"github.com/tamp/tamp/internal/operation/plan"
	"github.com/tamp/tamp/pkg/messages"
)

const (
	// resendAfter is how long work may go without a grant before it counts as lost.
	resendAfter = 1500 * time.Millisecond
	// retryAfter is how long a deferred bucket waits before it is sent again.
	retryAfter = 900 * time.Millisecond
	// resultTimeout is how long a bucket counts as finished because of an executor's event alone,
	// while the record does not show the result.
	resultTimeout = 10 * time.Second
)

// Board is what the planner knows of one operation: the record as it was last read, the work sent
// since, and the executors' events that the record does not show yet.
type Board struct {
	epoch       uint64
	absentAfter time.Duration
	plan        *plan.Plan

	op       messages.Operation
	outcomes plan.Outcomes
	queues   []*queue // in the order of their first buckets
	byName   map[string]*queue
	members  map[string][]int // the buckets of each replica group
	hosted   []int            // the hosted buckets, which can move between executors
	marks    []mark           // one for each bucket of the plan

	// reported is the sequence of the last finding. Until the record includes that event, no more
	// findings are made before quietUntil, and the delay in quiet doubles each time.
	reported   uint64
	quiet      time.Duration
	quietUntil time.Time
}

// queue is one executor's share of the plan.
type queue struct {
	executor string
	// buckets holds indexes into the plan, from the lowest that the record does not show as
	// finished.
	buckets []int

	holder      *Lease // nil while the executor is down
	absentSince time.Time
	forgotten   bool // it is down, and not expected back

	sent   int // the bucket on its way, if sentAt is set
	sentAt time.Time
	job    *messages.Grant // its grant in the record
	ended  messages.Grant  // the last grant that one of its events ended
}

// mark is what the executors' events have said of a bucket.
type mark struct {
	kind markKind
	// until, in Unix nanoseconds, is when the bucket may be sent again.
	until int64
}

type markKind uint8

const (
	untried markKind = iota
	reported
	deferred
)

// NewBoard returns the board of a plan, for the planner with the given coordinator epoch. An
// executor's buckets fail once it has been down for absentAfter.
func NewBoard(p *plan.Plan, epoch uint64, absentAfter time.Duration) *Board {
	b := &Board{
		epoch: epoch, absentAfter: absentAfter, plan: p,
		byName: map[string]*queue{}, members: map[string][]int{}, marks: make([]mark, len(p.Entries)),
	}
	for index, entry := range p.Entries {
		q := b.queue(entry.Executor)
		q.buckets = append(q.buckets, index)
		if entry.Hosted != "" {
			b.hosted = append(b.hosted, index)
		}
		if entry.Group != "" {
			b.members[entry.Group] = append(b.members[entry.Group], index)
		}
	}
	return b
}

// queue returns an executor's queue, and adds an empty one if it has none.
func (b *Board) queue(executor string) *queue {
	q := b.byName[executor]
	if q == nil {
		q = &queue{executor: executor}
		b.byName[executor] = q
		b.queues = append(b.queues, q)
	}
	return q
}

// Hosted returns the indexes of the hosted buckets, whose leaders Reroute needs.
func (b *Board) Hosted() []int { return b.hosted }

// Reroute moves each hosted bucket to the queue of its present leader. Call it before Observe. A
// bucket that has a job stays with that job's executor until the job has ended.
func (b *Board) Reroute(leaders map[int]string, jobs []messages.Job) {
	if len(b.hosted) == 0 {
		return
	}
	running := map[int]string{}
	for _, job := range jobs {
		running[job.Index] = job.Executor
	}
	for _, q := range b.queues {
		q.buckets = slices.DeleteFunc(q.buckets, func(index int) bool { return b.plan.Entries[index].Hosted != "" })
	}
	for _, index := range b.hosted {
		q := b.queue(cmp.Or(running[index], leaders[index]))
		q.buckets = append(q.buckets, index)
	}
	for _, q := range b.queues {
		slices.Sort(q.buckets)
	}
}

// Executors returns the executors that have work left, whose leases Observe needs.
func (b *Board) Executors() []string {
	var names []string
	for _, q := range b.queues {
		if len(q.buckets) > 0 || q.job != nil {
			names = append(names, q.executor)
		}
	}
	return names
}

// Lease is what the board needs to know of a running executor's lease.
type Lease struct {
	// Epoch is the revision at which the executor took the lease.
	Epoch uint64
	// Ended is the last claim that the executor has finished with.
	Ended uint64
	// Stuck is set while the executor's job has been told to stop, and has not.
	Stuck bool
}

// Observe updates the board from the record and the leases. The leases must have been read after
// the record, so that a grant never looks newer than its executor's lease.
func (b *Board) Observe(op messages.Operation, outcomes plan.Outcomes, holders map[string]Lease, now time.Time) {
	b.op = op
	b.outcomes = outcomes
	for _, q := range b.queues {
		for len(q.buckets) > 0 && outcomes[q.buckets[0]] != plan.Unfinished {
			q.buckets = q.buckets[1:]
		}
		q.job = nil
		holder, up := holders[q.executor]
		q.forgotten = false
		if !up || holder.Stuck || q.holder == nil || q.holder.Epoch != holder.Epoch {
			q.sentAt = time.Time{}
		}
		q.holder = nil
		if up {
			q.holder = &holder
			q.absentSince = time.Time{}
		} else if q.absentSince.IsZero() {
			q.absentSince = now
		}
	}
	for _, job := range op.Jobs {
		if q := b.byName[job.Executor]; q != nil {
			q.job = &job.Grant
		}
	}
}

// Down returns the executors that have work left and no lease.
func (b *Board) Down() []string {
	return slices.DeleteFunc(b.Executors(), func(name string) bool { return b.byName[name].holder != nil })
}

// Forget marks those executors from Down that are no longer registered. Call it after Observe.
func (b *Board) Forget(executors []string) {
	for _, name := range executors {
		b.byName[name].forgotten = true
	}
}

// Overhear updates the board from an executor's event before the record shows that event, so that
// the executor's next bucket need not wait for a tracker.
func (b *Board) Overhear(e messages.Event, now time.Time) {
	index := e.Grant.Index
	q := b.byName[e.Grant.Executor]
	if e.Operation != b.op.ID || q == nil || index < 0 || index >= len(b.marks) {
		return
	}
	switch e.Kind {
	case messages.EventSuccess, messages.EventFailure:
		b.marks[index] = mark{kind: reported, until: now.Add(resultTimeout).UnixNano()}
		for _, member := range b.members[b.plan.Entries[index].Group] {
			if b.marks[member].kind == deferred {
				b.marks[member].until = now.UnixNano() // it may have waited for this one
			}
		}
	case messages.EventDeferral, messages.EventRelease:
		b.marks[index] = mark{kind: deferred, until: now.Add(retryAfter).UnixNano()}
	default:
		return
	}
	q.ended = e.Grant
	if q.sent == index {
		q.sentAt = time.Time{}
	}
}

// occupant returns the bucket that the executor is running or has just been sent, if any. An
// executor works on one bucket at a time.
func (q *queue) occupant(now time.Time) (index int, busy bool) {
	over := q.job == nil || q.job.LeaderEpoch == q.ended.LeaderEpoch && q.job.Claim <= q.ended.Claim
	if !over {
		return q.job.Index, true
	}
	return q.sent, !q.sentAt.IsZero() && now.Sub(q.sentAt) < resendAfter
}
