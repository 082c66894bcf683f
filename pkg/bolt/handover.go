package bolt

import (
	"errors"
	"math"
	"sync"
	"time"

	"github.com/tamp/tamp/pkg/store"
)

const (
	// eagerHolds each follow rounds made at leisure. Later holds follow each other
	// closely, which slows the writers until the copy gets ahead.
	eagerHolds = 2
	// maxHolds bounds the holds in which a round began.
	maxHolds = 60
	// confirmPatience is how long a commit's handlers may lag behind it.
	confirmPatience = 5 * time.Second
)

var errUnconfirmed = store.Errorf(store.CodeInternal, "a commit failed half way, or was made through Tx.DB, during the compaction; "+
	"bbolt may then reuse pages that the copy relied on, so the store was left as it was; run again")

// handover is the state of the tries at a last step.
type handover struct {
	*onlineJob
	next *incoming
	// allowed is the part of the pause for catching up. The rest is for the rename
	// and the directory's sync, which cannot be taken back.
	allowed time.Duration

	// round is nil unless one is running.
	round    <-chan error
	began    time.Time
	shortest time.Duration
	tries    int
}

// handOver catches up until a last step fits the pause, and swaps.
func (j *onlineJob) handOver(next *incoming) (old *retirement, err error) {
	j.meter.start(store.PhaseFlush, 0)
	h := &handover{onlineJob: j, next: next, allowed: j.db.pause * 2 / 3, shortest: math.MaxInt64}
	// A round uses the copy, which must outlive it.
	defer func() { err = errors.Join(err, h.finishRound()) }()
	for holds := 0; h.tries < maxHolds; holds++ {
		if holds < eagerHolds {
			err = h.converge()
		} else {
			j.meter.wait("writes come faster than the copy catches up, so writers are slowed")
		}
		if err == nil {
			old, err = h.hold()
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

// hold keeps the writers back for at most the time allowed. A round that begins
// and ends within one hold leaves the copy equal to the store, and the swap
// follows. Any other goes on after it, and there is no retirement yet.
func (h *handover) hold() (*retirement, error) {
	writers, err := h.begin(true)
	if err != nil {
		return nil, err
	}
	start := time.Now()
	unlock := sync.OnceFunc(func() {
		writers.release()
		h.result.Pause = max(h.result.Pause, time.Since(start))
	})
	defer unlock()
	timer := time.NewTimer(h.allowed)
	defer timer.Stop()
	for last := false; !last; {
		if last = h.round == nil; last {
			h.startRound()
		}
		select {
		case err := <-h.round:
			if err := errors.Join(h.endRound(err), h.ctx.Err()); err != nil {
				return nil, err
			}
		case <-timer.C:
			return nil, nil
		}
	}
	if newest := writers.tx.ID() - 1; !h.commits.reach(newest, h.allowed-time.Since(start)) {
		unlock()
		if !h.commits.reach(newest, confirmPatience) {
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
