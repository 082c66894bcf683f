package auto

import (
	"context"
	"errors"
	"time"

	"github.com/tamp/tamp/pkg/store"
)

const (
	// estimateGapFactor is the gap between two estimates, as a multiple of the time that
	// the first took. It keeps estimates to 1% of the time.
	estimateGapFactor = 99
	// snapshotDelay is how long the snapshot trigger waits, because raft truncates its log
	// only after it has stored the snapshot.
	snapshotDelay = time.Second
)

// AfterSnapshot makes Run consider a compaction soon. It never blocks, and calls
// that come before Run has done so count as one.
func (s *Store) AfterSnapshot() { s.snapshot.Set() }

// Run drives the period, snapshot and threshold triggers, and lets the handler start
// compactions. It returns nil once ctx has ended, and an error of kind CodeClosed if a
// trigger finds the store closed. It reports other failures and goes on.
//
// Before it returns, Run cancels a compaction that a trigger or the handler started, and
// waits for its end.
func (s *Store) Run(ctx context.Context) error {
	runCtx, cancel := context.WithCancel(ctx)
	defer cancel()
	if !s.beginRun(runCtx) {
		return store.Errorf(store.CodeBusy, "the triggers of this store are running already; call Run once")
	}
	defer s.endRun(cancel)
	return s.runTriggers(runCtx)
}

// beginRun records runCtx. It returns false if another call of Run has not returned.
func (s *Store) beginRun(runCtx context.Context) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.runCtx != nil {
		return false
	}
	s.runCtx = runCtx
	return true
}

// endRun cancels Run's context and waits for the handler's compaction. The handler cannot
// start another meanwhile, because it checks that context under the lock.
func (s *Store) endRun(cancel context.CancelFunc) {
	cancel()
	s.mu.Lock()
	last := s.handlerJob
	s.mu.Unlock()
	if last != nil {
		<-last.done
	}
	s.mu.Lock()
	s.runCtx = nil
	s.mu.Unlock()
}

// activeLocked reports whether Run is running and has not been told to stop.
func (s *Store) activeLocked() bool { return s.runCtx != nil && s.runCtx.Err() == nil }

// runTriggers makes an attempt for each trigger that comes due, one at a time.
func (s *Store) runTriggers(ctx context.Context) error {
	// The channel of a trigger that is not scheduled is nil.
	var snapshot <-chan time.Time
	period := after(s.period, 0)
	threshold := after(s.thresholdWait(), 0)
	var nextEstimate time.Time
	for ctx.Err() == nil {
		var trigger Trigger
		select {
		case <-ctx.Done():
			return nil
		case <-s.snapshot:
			if snapshot == nil {
				snapshot = after(snapshotDelay, time.Until(nextEstimate))
			}
			continue
		case <-snapshot:
			snapshot = after(time.Until(nextEstimate), 0)
			if snapshot != nil {
				continue // Another trigger made an estimate meanwhile.
			}
			trigger = TriggerSnapshot
		case <-period:
			trigger = TriggerPeriod
		case <-threshold:
			if snapshot != nil {
				threshold = nil // The snapshot's check replaces this one, which would delay it.
				continue
			}
			trigger = TriggerThreshold
		}

		a := &attempt{store: s, trigger: trigger}
		reason, err := a.run(ctx)
		if errors.Is(err, store.CodeClosed) && ctx.Err() == nil {
			return err
		}
		estimated := !a.lastEstimated.IsZero()
		if estimated {
			nextEstimate = a.lastEstimated.Add(estimateGapFactor * a.estimateTime)
		}
		switch {
		case estimated || trigger == TriggerThreshold:
			threshold = after(s.thresholdWait(), time.Until(nextEstimate))
		case threshold == nil && s.check > 0:
			// The snapshot's check did not take place, so the one that it replaced is due.
			threshold = time.After(time.Until(nextEstimate))
		}
		if trigger == TriggerPeriod {
			period = time.After(s.periodWait(reason))
		}
	}
	return nil
}

// thresholdWait returns the time until the next check of the threshold. A closed window's
// opening comes first if it is sooner, because a long interval could miss every window.
func (s *Store) thresholdWait() time.Duration {
	untilOpen := s.window.untilOpen(time.Now())
	if untilOpen > 0 {
		return min(s.check, untilOpen)
	}
	return s.check
}

// periodWait returns the time until the next periodic trigger, given the reason that stopped
// the last one. A trigger that the window or the veto stopped stays due.
func (s *Store) periodWait(reason Reason) time.Duration {
	switch {
	case reason == ReasonWindow:
		return s.window.untilOpen(time.Now())
	case reason != ReasonVeto:
		return s.period
	case s.check > 0:
		return min(s.period, s.check)
	}
	return min(s.period, DefaultCheck)
}

// after returns a channel that fires when both waits are over, or nil if wait is not positive.
func after(wait, atLeast time.Duration) <-chan time.Time {
	if wait <= 0 {
		return nil
	}
	return time.After(max(wait, atLeast))
}
