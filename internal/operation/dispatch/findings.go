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
	// maxIndexes is the most buckets that one absence event fails.
	maxIndexes = 1000
	// maxNotes is the most executors that one call of Findings newly reports as down or stuck.
	maxNotes = 8
)

// Findings returns the events that the planner should publish after Observe: lost grants, and
// executors that are down or stuck. It returns them again until the record reflects them, at
// doubling intervals while no tracker folds them.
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

// Reported records the stream sequence under which a finding was stored.
func (b *Board) Reported(sequence uint64) { b.reported = sequence }

// findings returns every event that is called for now, however recently it was published.
func (b *Board) findings(now time.Time) []messages.Event {
	var events []messages.Event
	noteRoom := maxNotes - len(b.op.Waits)
	for _, q := range b.queues {
		if q.job != nil {
			if fence, lost := q.lost(); lost {
				loss := b.event(messages.EventLoss, *q.job)
				loss.Fence = fence
				events = append(events, loss)
			}
			continue
		}
		if len(q.buckets) == 0 || b.op.State == messages.Stopping {
			continue
		}
		absence := b.event(messages.EventAbsence, messages.Grant{Executor: q.executor})
		recorded := b.recordedObstacle(q)
		obstacle := q.obstacle()
		var abandoned []int
		if q.forgotten {
			abandoned = b.toFail(q, false) // a hosted bucket finds another leader
		}
		switch {
		case q.holder == nil && b.op.State == messages.Paused:
			q.absentSince = now // Machines may be restarted during a pause, so it does not count.
			continue
		case len(abandoned) > 0:
			absence.Indexes = abandoned
			absence.Reason = fmt.Sprintf("executor %s was forgotten; a retry leaves its buckets out", q.executor)
		case q.holder == nil && now.Sub(q.absentSince) >= b.absentAfter:
			absence.Indexes = b.toFail(q, true)
			absence.Reason = fmt.Sprintf("executor %s has been down for %v; start it and retry, or forget it if it is gone for good",
				q.executor, b.absentAfter)
		case recorded == obstacle:
			continue
		case recorded != "":
			absence.Reason = obstacle // An empty reason removes the record's entry.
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

// recordedObstacle returns the obstacle that the record shows for an executor, or "".
func (b *Board) recordedObstacle(q *queue) string {
	for _, wait := range b.op.Waits {
		if wait.Executor == q.executor && (wait.Reason == downReason || wait.Reason == stuckReason) {
			return wait.Reason
		}
	}
	return ""
}

// obstacle returns why the executor can take no work, or "" if it can.
func (q *queue) obstacle() string {
	switch {
	case q.holder == nil:
		return downReason
	case q.holder.Stuck:
		return stuckReason
	}
	return ""
}

// lost reports whether nobody works on the executor's grant any more. It also returns the lowest
// leader epoch that may still be alive.
func (q *queue) lost() (fence uint64, lost bool) {
	if q.holder == nil || q.holder.Epoch > q.job.LeaderEpoch {
		return q.job.LeaderEpoch + 1, true
	}
	// The grant is also lost if it came from a claim that was repeated late, after its executor had
	// moved on.
	return q.job.LeaderEpoch, q.holder.Epoch == q.job.LeaderEpoch && q.holder.Ended >= q.job.Claim
}

// toFail returns the unfinished buckets that fail because their executor is absent.
func (b *Board) toFail(q *queue, hostedToo bool) []int {
	limit := 1 // the first failure stops the operation
	if b.op.KeepGoing {
		limit = maxIndexes
	}
	var indexes []int
	for _, index := range q.buckets {
		if b.outcomes[index] == plan.Unfinished && (hostedToo || b.plan.Entries[index].Hosted == "") {
			indexes = append(indexes, index)
			if len(indexes) == limit {
				break
			}
		}
	}
	return indexes
}

func (b *Board) event(kind messages.EventKind, grant messages.Grant) messages.Event {
	return messages.Event{Kind: kind, Operation: b.op.ID, Epoch: b.epoch, Grant: grant}
}
