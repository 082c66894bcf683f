package dispatch

import (
	"cmp"
	"slices"
	"time"

	"github.com/tamp/tamp/internal/operation/plan"
	"github.com/tamp/tamp/pkg/messages"
)

// Order is a work message and the executor to send it to.
type Order struct {
	Executor string
	Work     messages.Work
}

// Orders returns the work to send now, and counts it as sent. It keeps to the operation's limit of
// parallel jobs, and to one job for each executor and each replica group.
func (b *Board) Orders(now time.Time) []Order {
	if b.op.State != messages.Pending && b.op.State != messages.Running {
		return nil
	}
	room := cmp.Or(b.op.Parallel, messages.MaxParallel)
	busyGroups := map[string]bool{}
	var idle []*queue
	for _, q := range b.queues {
		if index, busy := q.occupant(now); busy {
			room--
			b.occupy(busyGroups, index)
		} else if q.holder != nil && !q.holder.Stuck && len(q.buckets) > 0 {
			idle = append(idle, q)
		}
	}
	if room <= 0 {
		return nil
	}

	// Where there is not room for all, the plan's order decides.
	var choices []choice
	for _, q := range idle {
		if c, ok := b.choose(q, busyGroups, now); ok {
			choices = append(choices, c)
		}
	}
	slices.SortFunc(choices, choice.compare)
	var orders []Order
	for _, c := range choices {
		if len(orders) == room {
			break
		}
		// An earlier order may have taken the group.
		if c, ok := b.choose(c.queue, busyGroups, now); ok {
			c.queue.sent = c.index
			c.queue.sentAt = now
			b.occupy(busyGroups, c.index)
			orders = append(orders, Order{Executor: c.queue.executor, Work: b.work(c, now)})
		}
	}
	return orders
}

// occupy marks the replica group of a bucket as busy, if the bucket has one.
func (b *Board) occupy(busyGroups map[string]bool, index int) {
	if group := b.plan.Entries[index].Group; group != "" {
		busyGroups[group] = true
	}
}

// choice is the bucket that an idle executor would get next.
type choice struct {
	queue *queue
	index int
	// readySince is when the bucket could be sent again, or 0 if it was never tried. Untried
	// buckets go first and the others take turns, so a bucket that must wait does not starve the
	// rest.
	readySince int64
}

func (c choice) compare(other choice) int {
	return cmp.Or(cmp.Compare(c.readySince, other.readySince), cmp.Compare(c.index, other.index))
}

// choose returns the next bucket of a queue that can be sent now.
func (b *Board) choose(q *queue, busyGroups map[string]bool, now time.Time) (best choice, found bool) {
	nanos := now.UnixNano()
	for _, index := range q.buckets {
		m := b.marks[index]
		if b.outcomes[index] != plan.Unfinished || m.until > nanos || busyGroups[b.plan.Entries[index].Group] {
			continue
		}
		c := choice{queue: q, index: index, readySince: m.until}
		if m.kind == untried {
			return c, true
		}
		if !found || c.compare(best) < 0 {
			best = c
			found = true
		}
	}
	return best, found
}

// work builds the work message for a choice.
func (b *Board) work(c choice, now time.Time) messages.Work {
	entry := b.plan.Entries[c.index]
	othersRemain := slices.ContainsFunc(b.members[entry.Group], func(member int) bool {
		m := b.marks[member]
		return member != c.index && b.outcomes[member] == plan.Unfinished && (m.kind != reported || m.until <= now.UnixNano())
	})
	return messages.Work{
		Operation:   b.op.ID,
		Epoch:       b.epoch,
		LeaderEpoch: c.queue.holder.Epoch,
		Index:       c.index,
		Bucket:      entry.Bucket,
		Hosted:      entry.Hosted,
		Mode:        b.op.Mode,
		Layout:      b.op.Layout,
		Verify:      b.op.Verify,
		MinGarbage:  b.op.MinGarbage,
		Rate:        b.op.Rate,
		TimeLeft:    b.op.Deadline.Sub(now),
		Group:       entry.Group,
		Peers:       b.plan.Groups[entry.Group],
		Last:        entry.Group != "" && !othersRemain,
	}
}
