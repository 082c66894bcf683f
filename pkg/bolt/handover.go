package bolt

import (
	"context"
	"errors"
	"time"

	"github.com/tamp/tamp/internal/pace"
	"github.com/tamp/tamp/pkg/store"
)

const (
	// maxAttempts bounds the tries at a last step that fits the pause.
	maxAttempts = 100
	// eagerAttempts are made before writers are slowed down.
	eagerAttempts = 3
	// breath lets the writers that waited in, before the lock is asked for again.
	breath = 2 * time.Millisecond
)

// handOver catches up until a last step fits the pause, and swaps.
func (j *onlineJob) handOver(next *incoming) (*retirement, error) {
	j.meter.start(store.PhaseFlush, 0)
	// The rest of the budget is for the rename and the directory's sync, which
	// cannot be taken back.
	allowed := j.db.pause * 2 / 3
	shortest := time.Duration(1<<63 - 1)
	for attempt := 1; attempt <= maxAttempts; attempt++ {
		throttle := attempt > eagerAttempts
		if throttle {
			j.meter.wait("writes come faster than the copy catches up, so writers are slowed")
		}
		if err := j.converge(allowed, throttle); err != nil {
			return nil, err
		}
		old, took, err := j.attempt(next, allowed, throttle)
		if old != nil || err != nil {
			return old, err
		}
		shortest = min(shortest, took)
	}
	return nil, store.Errorf(store.CodeDeadline, "the last step never fitted the pause budget of %v: at best, catching up with the "+
		"newest writes and syncing took %v of the %v allowed for that; raise the budget with bolt.WithPause, commit less at a time, "+
		"or compact when it is quieter", j.db.pause, shortest.Round(10*time.Microsecond), allowed.Round(10*time.Microsecond))
}

// converge catches up for as long as each round is clearly shorter than the last.
func (j *onlineJob) converge(allowed time.Duration, throttle bool) error {
	for last := time.Duration(1<<63 - 1); ; {
		start := time.Now()
		if err := j.await(j.startCatchUp(), allowed, throttle); err != nil {
			return err
		}
		took := time.Since(start)
		if took < allowed/4 || took > last/4*3 {
			return nil
		}
		last = took
	}
}

// attempt holds the writers back while the copy takes in the last writes. If that
// takes too long it lets them go, and the round goes on as any other. It gives no
// retirement then.
func (j *onlineJob) attempt(next *incoming, allowed time.Duration, throttle bool) (_ *retirement, took time.Duration, err error) {
	unlock, err := j.lock()
	if err != nil {
		return nil, 0, err
	}
	start, round := time.Now(), j.startCatchUp()
	timer := time.NewTimer(allowed)
	defer timer.Stop()
	select {
	case err := <-round:
		defer unlock()
		if err := errors.Join(err, j.ctx.Err()); err != nil {
			return nil, 0, err
		}
		old, err := next.install()
		return old, 0, err
	case <-timer.C:
		unlock()
		err := j.await(round, allowed, throttle)
		return nil, time.Since(start), err
	}
}

func (j *onlineJob) startCatchUp() <-chan error {
	round := make(chan error, 1)
	go func() { round <- j.catchUp() }()
	return round
}

// await waits for a round. With throttle it lets writers commit only between
// short pauses meanwhile, so that the next round has less to do.
func (j *onlineJob) await(round <-chan error, hold time.Duration, throttle bool) error {
	for throttle && pace.Sleep(j.ctx, breath) == nil && len(round) == 0 {
		unlock, err := j.lock()
		if err != nil {
			break // the context has ended, and with it the round
		}
		holding, cancel := context.WithTimeout(j.ctx, hold)
		select {
		case err := <-round:
			cancel()
			unlock()
			return errors.Join(err, pace.Sleep(j.ctx, breath))
		case <-holding.Done():
		}
		cancel()
		unlock()
	}
	return <-round
}

// lock takes bbolt's writer lock, and keeps the longest time that it was held.
func (j *onlineJob) lock() (unlock func(), err error) {
	held, err := j.begin(true)
	start := time.Now()
	return func() {
		held.release()
		j.result.Pause = max(j.result.Pause, time.Since(start))
	}, err
}
