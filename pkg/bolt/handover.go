package bolt

import (
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/tamp/tamp/pkg/store"
)

const (
	// relaxedHolds is the number of first attempts before which the copy catches up without
	// the write lock. Later attempts take the lock again at once, which slows the writers
	// so that the copy can overtake them.
	relaxedHolds = 2
	// maxHolds is the number of attempts after which the compaction gives up if its pause is
	// fixed, and otherwise holds the lock for as long as it needs.
	maxHolds = 60
	// confirmTimeout is how long a commit's handlers may lag behind it.
	confirmTimeout = 5 * time.Second
)

var errUnconfirmed = store.Errorf(store.CodeInternal, "a commit failed half way, or was made through Tx.DB, during the compaction; "+
	"bbolt may then reuse pages that the copy relied on, so the store was left as it was; run again")

// handover is the end of an online compaction. A round is one catch-up of the copy with
// the owner's newest commits. A hold is a period in which tamp has the write lock. The
// files can be swapped once a whole round has fitted into one hold.
type handover struct {
	*onlineJob
	next *incoming
	// allowed is the part of the pause for catching up. The rest is for the rename
	// and the directory's sync, which cannot be taken back.
	allowed time.Duration

	// round gives the outcome of the running round, and is nil while none runs.
	round    <-chan error
	began    time.Time
	shortest time.Duration
	tries    int
	// released is when the last hold ended.
	released time.Time
	// stretched is set once a hold has been given more than the time allowed.
	stretched bool
}

// handOver catches up until a last round fits into the pause, and then swaps the files.
func (j *onlineJob) handOver(next *incoming) (old *retirement, err error) {
	j.meter.Begin(store.PhaseFlush, 0)
	h := &handover{onlineJob: j, next: next, allowed: j.db.pause * 2 / 3, shortest: math.MaxInt64}
	// A running round uses the copy, so it must end before the caller closes that.
	defer func() { err = errors.Join(err, h.finishRound()) }()
	for holds := 0; h.tries < maxHolds || !j.db.fixedPause; holds++ {
		if holds < relaxedHolds {
			err = h.converge()
		} else {
			j.meter.Wait("writes come faster than the copy catches up, so writers are slowed")
		}
		if err == nil {
			old, err = h.hold(holds >= relaxedHolds)
		}
		if old != nil && h.stretched && j.result.Pause > j.db.pause {
			j.result.Notes = append(j.result.Notes, fmt.Sprintf("writers waited for up to %v, because catching up with their commits "+
				"did not fit into %v", j.result.Pause.Round(time.Millisecond), j.db.pause))
		}
		if old != nil || err != nil {
			return old, err
		}
		j.g.letWritersIn()
	}
	return nil, store.Errorf(store.CodeDeadline, "the last step never fitted the pause budget of %v: at best, catching up with the "+
		"newest writes and syncing took %v of the %v allowed for that; raise the budget with bolt.WithPause, commit less at a time, "+
		"or compact when it is quieter", j.db.pause, h.shortest.Round(10*time.Microsecond), h.allowed.Round(10*time.Microsecond))
}

// converge catches up for as long as each round is clearly shorter than the last.
func (h *handover) converge() error {
	for last := time.Duration(math.MaxInt64); ; {
		start := time.Now()
		if err := h.finishRound(); err != nil {
			return err
		}
		if err := h.catchUp(); err != nil {
			return err
		}
		took := time.Since(start)
		if took < h.allowed/4 || took > last/4*3 {
			return nil
		}
		last = took
	}
}

// stretch returns how long a hold may last while writers are slowed. The copy needs about as long
// for their commits as they did, so it can overtake them only if a hold is longer than their turn.
func (h *handover) stretch() time.Duration {
	if h.db.fixedPause {
		return h.allowed
	}
	limit := max(h.allowed, time.Since(h.released)*time.Duration(h.tries)/2)
	if h.tries >= maxHolds {
		limit = math.MaxInt64
	}
	h.stretched = h.stretched || limit > h.allowed
	return limit
}

// hold keeps the writers back for at most the time allowed. With slowsWriters, the limit is
// the one that stretch returns. A round that begins and ends within one hold leaves the copy
// equal to the store, and the swap follows. Any other goes on after it, and there is no retirement yet.
func (h *handover) hold(slowsWriters bool) (*retirement, error) {
	writers, err := h.begin(true)
	if err != nil {
		return nil, err
	}
	start := time.Now()
	limit := h.allowed
	if slowsWriters {
		limit = h.stretch()
	}
	unlock := sync.OnceFunc(func() {
		writers.release()
		h.released = time.Now()
		h.result.Pause = max(h.result.Pause, time.Since(start))
	})
	defer unlock()
	timer := time.NewTimer(limit)
	defer timer.Stop()
	for last := false; !last; {
		last = h.round == nil
		if last {
			h.startRound()
		}
		select {
		case err := <-h.round:
			if err := errors.Join(h.endRound(err), h.ctx.Err()); err != nil {
				return nil, err
			}
		case <-timer.C:
			return nil, nil
		case <-h.ctx.Done():
			return nil, h.ctx.Err()
		}
	}
	if newest := writers.tx.ID() - 1; !h.commits.reach(newest, min(limit-time.Since(start), h.allowed)) {
		unlock()
		if !h.commits.reach(newest, confirmTimeout) {
			return nil, errUnconfirmed
		}
		return nil, nil
	}
	return h.next.install()
}

func (h *handover) startRound() {
	round := make(chan error, 1)
	go func() { round <- h.catchUp() }()
	h.round, h.began = round, time.Now()
	h.tries++
}

func (h *handover) endRound(err error) error {
	h.round, h.shortest = nil, min(h.shortest, time.Since(h.began))
	return err
}

func (h *handover) finishRound() error {
	if h.round == nil {
		return nil
	}
	return h.endRound(<-h.round)
}
