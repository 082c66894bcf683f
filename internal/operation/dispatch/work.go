package dispatch

import (
	"cmp"
	"slices"
	"time"

	"github.com/tamp/tamp/internal/operation/plan"
	"github.com/tamp/tamp/pkg/messages"
)

// Order is work and the executor to send it to.
type Order struct {
	Executor string
	Work     messages.Work
}

// Orders gives the work to send now, and counts it as sent.
func (b *Board) Orders(now time.Time) []Order {
	if b.op.State != messages.Pending && b.op.State != messages.Running {
		return nil
	}
	room := cmp.Or(b.op.Parallel, messages.MaxParallel)
	busyGroups := map[string]bool{}
	var idle []*lane
	for _, l := range b.lanes {
		if index, busy := l.occupant(now); busy {
			room--
			b.occupy(busyGroups, index)
		} else if l.holder != nil && !l.holder.Stuck && len(l.buckets) > 0 {
			idle = append(idle, l)
		}
	}
	if room <= 0 {
		return nil
	}

	// Where there is not room for all, the plan's order decides.
	var choices []choice
	for _, l := range idle {
		if c, ok := b.choose(l, busyGroups, now); ok {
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
		if c, ok := b.choose(c.lane, busyGroups, now); ok {
			c.lane.sent, c.lane.sentAt = c.index, now
			b.occupy(busyGroups, c.index)
			orders = append(orders, Order{Executor: c.lane.executor, Work: b.work(c, now)})
		}
	}
	return orders
}

func (b *Board) occupy(busyGroups map[string]bool, index int) {
	if group := b.plan.Entries[index].Group; group != "" {
		busyGroups[group] = true
	}
}

type choice struct {
	lane  *lane
	index int
	// restedSince is 0 for a bucket that was never tried. Those go first, and
	// the others in turn, so that buckets that must wait starve nobody.
	restedSince int64
}

func (c choice) compare(other choice) int {
	return cmp.Or(cmp.Compare(c.restedSince, other.restedSince), cmp.Compare(c.index, other.index))
}

func (b *Board) choose(l *lane, busyGroups map[string]bool, now time.Time) (best choice, found bool) {
	nanos := now.UnixNano()
	for _, index := range l.buckets {
		m := b.marks[index]
		if b.outcomes[index] != plan.Unfinished || m.until > nanos || busyGroups[b.plan.Entries[index].Group] {
			continue
		}
		c := choice{lane: l, index: index, restedSince: m.until}
		if m.kind == untried {
			return c, true
		}
		if !found || c.compare(best) < 0 {
			best, found = c, true
		}
	}
	return best, found
}

func (b *Board) work(c choice, now time.Time) messages.Work {
	entry := b.plan.Entries[c.index]
	othersRemain := slices.ContainsFunc(b.members[entry.Group], func(member int) bool {
		m := b.marks[member]
		return member != c.index && b.outcomes[member] == plan.Unfinished && (m.kind != reported || m.until <= now.UnixNano())
	})
	return messages.Work{
		Operation: b.op.ID, Epoch: b.epoch, LeaderEpoch: c.lane.holder.Epoch, Index: c.index, Bucket: entry.Bucket, Hosted: entry.Hosted,
		Mode: b.op.Mode, Layout: b.op.Layout, Verify: b.op.Verify, MinGarbage: b.op.MinGarbage, Rate: b.op.Rate,
		TimeLeft: b.op.Deadline.Sub(now),
		Group:    entry.Group, Peers: b.plan.Groups[entry.Group], Last: entry.Group != "" && !othersRemain,
	}
}
