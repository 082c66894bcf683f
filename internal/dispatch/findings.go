package dispatch

import (
	"fmt"
	"slices"
	"time"

	"github.com/tamp/tamp/internal/plan"
	"github.com/tamp/tamp/pkg/messages"
)

const (
	downReason = "the executor is down"
	// maxIndexes is how many buckets one absence fails.
	maxIndexes = 1000
	// maxNotes is how many executors one cycle reports as down.
	maxNotes = 8
)

// Findings gives the events that the last observation calls for: lost grants,
// and executors that are down. They recur until the record reflects them.
func (b *Board) Findings(now time.Time) []messages.Event {
	var events []messages.Event
	noteRoom := maxNotes - len(b.op.Waits)
	for _, l := range b.lanes {
		if l.job != nil {
			if fence, lost := l.lost(); lost {
				loss := b.event(messages.EventLoss, *l.job)
				loss.Fence = fence
				events = append(events, loss)
			}
			continue
		}
		if len(l.buckets) == 0 || b.op.State == messages.Stopping {
			continue
		}
		absence := b.event(messages.EventAbsence, messages.Grant{Executor: l.executor})
		noted := slices.Contains(b.op.Waits, messages.Wait{Executor: l.executor, Reason: downReason})
		switch {
		case l.holder != nil && noted: // no reason takes the note back
		case l.holder != nil:
			continue
		case b.op.State == messages.Paused:
			l.absentSince = now // a pause is the time to restart hosts
			continue
		case now.Sub(l.absentSince) >= b.absentAfter:
			absence.Indexes = b.toFail(l)
			absence.Reason = fmt.Sprintf("executor %s has been down for %v; start it and retry, or `tamp forget` it if it is gone for good",
				l.executor, b.absentAfter)
		case noted || noteRoom <= 0:
			continue
		default:
			absence.Reason = downReason
			noteRoom--
		}
		events = append(events, absence)
	}
	return events
}

// lost reports whether nobody works on the lane's grant any more, and the
// lowest leader epoch that may.
func (l *lane) lost() (fence uint64, lost bool) {
	if l.holder == nil || l.holder.Epoch > l.job.LeaderEpoch {
		return l.job.LeaderEpoch + 1, true
	}
	// A claim that was repeated late, after its executor had moved on.
	return l.job.LeaderEpoch, l.holder.Epoch == l.job.LeaderEpoch && l.holder.Ended >= l.job.Claim
}

func (b *Board) toFail(l *lane) []int {
	limit := 1 // the first failure stops the operation
	if b.op.KeepGoing {
		limit = maxIndexes
	}
	var indexes []int
	for _, index := range l.buckets {
		if b.outcomes[index] == plan.Unfinished {
			if indexes = append(indexes, index); len(indexes) == limit {
				break
			}
		}
	}
	return indexes
}

func (b *Board) event(kind messages.EventKind, grant messages.Grant) messages.Event {
	return messages.Event{Kind: kind, Operation: b.op.ID, Epoch: b.epoch, Grant: grant}
}
