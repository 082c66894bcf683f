package auto

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/tamp/tamp/internal/base/wait"
	"github.com/tamp/tamp/pkg/store"
)

// attempt takes one automatic trigger through its conditions to a compaction.
type attempt struct {
	store   *Store
	trigger Trigger

	// estimate is the latest estimate, and lastEstimated is when that call returned.
	// lastEstimated is zero if the trigger was declined before any estimate.
	estimate      store.Estimate
	lastEstimated time.Time
	// estimateTime is the time that all the attempt's estimates took.
	estimateTime time.Duration
}

// run compacts the store, or reports why the trigger was declined and returns that reason.
// It also returns ReasonWindow for a compaction that the end of the window cancelled.
func (a *attempt) run(ctx context.Context) (Reason, error) {
	s := a.store
	windowCtx, release := s.window.whileOpen(ctx)
	defer release()
	windowClosed := func() bool { return errors.Is(context.Cause(windowCtx), errWindowClosed) }

	j, decision, err := a.admit(windowCtx)
	if j != nil {
		_, err := s.compact(windowCtx, j, s.request)
		if errors.Is(err, errWindowClosed) {
			return ReasonWindow, err
		}
		return "", err
	}
	switch {
	case ctx.Err() != nil:
		return "", ctx.Err()
	case windowClosed() && decision.Reason != ReasonWindow:
		decision = decline(ReasonWindow, "the window %v closed before the compaction could start", s.window)
	case err != nil:
		return "", err
	}
	s.recordDecline(ctx, a.trigger, decision)
	return decision.Reason, nil
}

// admit checks every condition, and waits for the jitter. It returns either a job that
// already counts as running, or a decline, or an error.
func (a *attempt) admit(ctx context.Context) (*job, Decision, error) {
	s := a.store
	decision, err := a.evaluate(ctx)
	if err == nil && !decision.Declined() && s.jitter > 0 {
		if err := wait.Sleep(ctx, a.drawJitter()); err != nil {
			return nil, Decision{}, err
		}
		// The store may have been compacted during the wait, or the disk may have filled.
		decision, err = a.evaluate(ctx)
	}
	if err != nil || decision.Declined() {
		return nil, decision, err
	}

	// The window is checked after the veto here, because the veto may take its time.
	decision = s.askVeto(ctx, a.trigger)
	if !decision.Declined() {
		decision = s.checkWindow()
	}
	if decision.Declined() || ctx.Err() != nil {
		return nil, decision, ctx.Err()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	decision = a.checkGateLocked()
	if decision.Declined() {
		return nil, decision, nil
	}
	return s.addJobLocked(a.trigger), Decision{}, nil
}

// evaluate checks the window, the veto and the gate. The gate is last, because it needs an
// estimate, which may read the whole store.
func (a *attempt) evaluate(ctx context.Context) (Decision, error) {
	s := a.store
	if decision := s.checkWindow(); decision.Declined() {
		return decision, nil
	}
	if decision := s.askVeto(ctx, a.trigger); decision.Declined() {
		return decision, nil
	}
	start := time.Now()
	estimate, err := s.estimate(ctx, a.trigger, s.request)
	a.lastEstimated = time.Now()
	a.estimateTime += a.lastEstimated.Sub(start)
	if err != nil {
		return Decision{}, err
	}
	a.estimate = estimate
	s.mu.Lock()
	defer s.mu.Unlock()
	return a.checkGateLocked(), nil
}

// checkGateLocked declines if a compaction is running, and otherwise asks the gate.
func (a *attempt) checkGateLocked() Decision {
	s := a.store
	if len(s.jobs) > 0 {
		return decline(ReasonBusy, "a requested compaction is running")
	}
	sinceLast := Never
	if !s.lastEnded.IsZero() {
		sinceLast = time.Since(s.lastEnded)
	}
	return s.gate.Decide(a.trigger, a.estimate, sinceLast)
}

// drawJitter returns a random wait. It takes at most half of what the second estimate will
// leave of the window, so that the compaction has the other half. The generator of
// math/rand/v2 has a different seed in each process.
func (a *attempt) drawJitter() time.Duration {
	left := a.store.window.untilClosed(time.Now()) - a.estimateTime
	limit := min(a.store.jitter, left/2)
	if limit <= 0 {
		return 0
	}
	return rand.N(limit)
}

// checkWindow declines if the window is closed now.
func (s *Store) checkWindow() Decision {
	now := time.Now()
	if s.window.isOpen(now) {
		return Decision{}
	}
	return decline(ReasonWindow, "the window %v is closed until %s", s.window, s.window.nextOpening(now).Format(time.RFC3339))
}

// askVeto declines if the owner's veto returns an error or panics. The caller must hold no lock.
func (s *Store) askVeto(ctx context.Context, trigger Trigger) (decision Decision) {
	if s.veto == nil {
		return Decision{}
	}
	defer func() {
		if value := recover(); value != nil {
			s.report.vetoPanicked(ctx, trigger, value)
			decision = decline(ReasonVeto, "the veto panicked: %v", value)
		}
	}()
	if err := s.veto(ctx, trigger); err != nil {
		return Decision{Reason: ReasonVeto, Detail: err.Error()}
	}
	return Decision{}
}
