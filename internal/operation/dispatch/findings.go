package dispatch

import (
	"fmt"
	"time"

	"github.com/tamp/tamp/internal/operation/plan"
	"github.com/tamp/tamp/pkg/messages"
)

const (
	downReason  = "the executor is down"
	stuckReason = "the executor is still busy with an earlier job, which was told to stop and has not"
	// firstQuiet is how long findings wait for a tracker before they are repeated.
	firstQuiet = 2 * time.Second
	// maxIndexes is how many buckets one absence fails.
	maxIndexes = 1000
	// maxNotes is how many executors one cycle reports as down.
	maxNotes = 8
)

// Findings gives the events that the last observation calls for: lost grants,
// and executors that are down or stuck. They recur until the record reflects
// them, ever more rarely while no tracker takes them in.
func (b *Board) Findings(now time.Time) []messages.Event {
	events := b.findings(now)
	switch {
	case b.op.Fold.Sequence >= b.reported:
		b.quiet = firstQuiet
	case len(events) == 0 || now.Before(b.quietUntil):
		return nil
	default:
		b.quiet *= 2
	}
	b.quietUntil = now.Add(b.quiet)
	return events
}

// Reported takes in the sequence under which a finding was stored.
func (b *Board) Reported(sequence uint64) { b.reported = sequence }

func (b *Board) findings(now time.Time) []messages.Event {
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
		noted, obstacle := b.note(l), l.obstacle()
		var abandoned []int
		if l.forgotten {
			abandoned = b.toFail(l, false) // a hosted bucket finds another leader
		}
		switch {
		case l.holder == nil && b.op.State == messages.Paused:
			l.absentSince = now // a pause is the time to restart hosts
			continue
		case len(abandoned) > 0:
			absence.Indexes, absence.Reason = abandoned, fmt.Sprintf("executor %s was forgotten; a retry leaves its buckets out", l.executor)
		case l.holder == nil && now.Sub(l.absentSince) >= b.absentAfter:
			absence.Indexes = b.toFail(l, true)
			absence.Reason = fmt.Sprintf("executor %s has been down for %v; start it and retry, or forget it if it is gone for good",
				l.executor, b.absentAfter)
		case noted == obstacle:
			continue
		case noted != "":
			absence.Reason = obstacle // no reason takes the note back
		case noteRoom <= 0:
			continue
		default:
			absence.Reason = obstacle
			noteRoom--
		}
		events = append(events, absence)
	}
	return events
}

// note is the obstacle that the record shows for a lane, if any.
func (b *Board) note(l *lane) string {
	for _, wait := range b.op.Waits {
		if wait.Executor == l.executor && (wait.Reason == downReason || wait.Reason == stuckReason) {
			return wait.Reason
		}
	}
	return ""
}

func (l *lane) obstacle() string {
	switch {
	case l.holder == nil:
		return downReason
	case l.holder.Stuck:
		return stuckReason
	}
	return ""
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

func (b *Board) toFail(l *lane, hostedToo bool) []int {
	limit := 1 // the first failure stops the operation
	if b.op.KeepGoing {
		limit = maxIndexes
	}
	var indexes []int
	for _, index := range l.buckets {
		if b.outcomes[index] == plan.Unfinished && (hostedToo || b.plan.Entries[index].Hosted == "") {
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
