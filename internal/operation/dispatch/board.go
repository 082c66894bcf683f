// Package dispatch decides what the leading planner sends, and to whom. It does
// no I/O. Its mistakes cost only time, because the fold checks every claim.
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
	// retryAfter is how long a deferred bucket rests.
	retryAfter = 900 * time.Millisecond
	// trustFor is how long an overheard result stands in for the record.
	trustFor = 10 * time.Second
)

// Board is the planner's picture of one operation: the record as last read,
// and what it has sent and overheard since.
type Board struct {
	epoch       uint64
	absentAfter time.Duration
	plan        *plan.Plan

	op       messages.Operation
	outcomes plan.Outcomes
	lanes    []*lane // in the order of their first buckets
	byName   map[string]*lane
	members  map[string][]int // of each replica group
	hosted   []int            // the buckets that can move
	marks    []mark           // of each bucket

	// reported is the sequence of the last finding. Until the record has taken it
	// in, there are no more before quietUntil, and quiet doubles each time.
	reported   uint64
	quiet      time.Duration
	quietUntil time.Time
}

// lane is one executor's share of the plan.
type lane struct {
	executor string
	// buckets starts at the lowest that the record does not show as finished.
	buckets []int

	holder      *Lease // nil while the executor is down
	absentSince time.Time
	forgotten   bool // it is down, and not expected back

	sent   int // the bucket on its way, if sentAt is set
	sentAt time.Time
	job    *messages.Grant // its grant in the record
	ended  messages.Grant  // the last grant that it was overheard to end
}

// mark is what was overheard of a bucket.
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

// NewBoard starts a picture for the planner of a coordinator epoch.
func NewBoard(p *plan.Plan, epoch uint64, absentAfter time.Duration) *Board {
	b := &Board{
		epoch: epoch, absentAfter: absentAfter, plan: p,
		byName: map[string]*lane{}, members: map[string][]int{}, marks: make([]mark, len(p.Entries)),
	}
	for index, entry := range p.Entries {
		l := b.lane(entry.Executor)
		if l.buckets = append(l.buckets, index); entry.Hosted != "" {
			b.hosted = append(b.hosted, index)
		}
		if entry.Group != "" {
			b.members[entry.Group] = append(b.members[entry.Group], index)
		}
	}
	return b
}

func (b *Board) lane(executor string) *lane {
	l := b.byName[executor]
	if l == nil {
		l = &lane{executor: executor}
		b.byName[executor], b.lanes = l, append(b.lanes, l)
	}
	return l
}

// Hosted are the buckets whose leaders Reroute needs.
func (b *Board) Hosted() []int { return b.hosted }

// Reroute gives each hosted bucket to its present leader, ahead of Observe. One that has a
// job stays with that job's executor until the job has ended.
func (b *Board) Reroute(leaders map[int]string, jobs []messages.Job) {
	if len(b.hosted) == 0 {
		return
	}
	running := map[int]string{}
	for _, job := range jobs {
		running[job.Index] = job.Executor
	}
	for _, l := range b.lanes {
		l.buckets = slices.DeleteFunc(l.buckets, func(index int) bool { return b.plan.Entries[index].Hosted != "" })
	}
	for _, index := range b.hosted {
		l := b.lane(cmp.Or(running[index], leaders[index]))
		l.buckets = append(l.buckets, index)
	}
	for _, l := range b.lanes {
		slices.Sort(l.buckets)
	}
}

// Executors are those whose leases Observe needs.
func (b *Board) Executors() []string {
	var names []string
	for _, l := range b.lanes {
		if len(l.buckets) > 0 || l.job != nil {
			names = append(names, l.executor)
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

// Observe takes in the record and the leases. The leases must have been read
// after the record, so that a grant never looks newer than its holder.
func (b *Board) Observe(op messages.Operation, outcomes plan.Outcomes, holders map[string]Lease, now time.Time) {
	b.op, b.outcomes = op, outcomes
	for _, l := range b.lanes {
		for len(l.buckets) > 0 && outcomes[l.buckets[0]] != plan.Unfinished {
			l.buckets = l.buckets[1:]
		}
		l.job = nil
		holder, up := holders[l.executor]
		l.forgotten = false
		if !up || holder.Stuck || l.holder == nil || l.holder.Epoch != holder.Epoch {
			l.sentAt = time.Time{}
		}
		if l.holder = nil; up {
			l.holder, l.absentSince = &holder, time.Time{}
		} else if l.absentSince.IsZero() {
			l.absentSince = now
		}
	}
	for _, job := range op.Jobs {
		if l := b.byName[job.Executor]; l != nil {
			l.job = &job.Grant
		}
	}
}

// Down are the executors that have work left and no lease.
func (b *Board) Down() []string {
	return slices.DeleteFunc(b.Executors(), func(name string) bool { return b.byName[name].holder != nil })
}

// Forget takes in, after Observe, which of Down are no longer registered.
func (b *Board) Forget(executors []string) {
	for _, name := range executors {
		b.byName[name].forgotten = true
	}
}

// Overhear takes in an executor's event ahead of the record, so that its next
// bucket need not wait for the fold.
func (b *Board) Overhear(e messages.Event, now time.Time) {
	index, l := e.Grant.Index, b.byName[e.Grant.Executor]
	if e.Operation != b.op.ID || l == nil || index < 0 || index >= len(b.marks) {
		return
	}
	switch e.Kind {
	case messages.EventSuccess, messages.EventFailure:
		b.marks[index] = mark{kind: reported, until: now.Add(trustFor).UnixNano()}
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
	l.ended = e.Grant
	if l.sent == index {
		l.sentAt = time.Time{}
	}
}

// occupant is the bucket that has the lane's one slot, as far as is known.
func (l *lane) occupant(now time.Time) (index int, busy bool) {
	over := l.job == nil || l.job.LeaderEpoch == l.ended.LeaderEpoch && l.job.Claim <= l.ended.Claim
	if !over {
		return l.job.Index, true
	}
	return l.sent, !l.sentAt.IsZero() && now.Sub(l.sentAt) < resendAfter
}
