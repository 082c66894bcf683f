package auto

import (
	"context"
	"slices"
	"time"

	"github.com/tamp/tamp/pkg/store"
)

// State is what a Store is doing and what it last did. The handler serves it as JSON.
type State struct {
	// Name is Config.Name.
	Name string `json:"name"`
	// Active is set while Run is running.
	Active bool `json:"active"`
	// Running is the compaction that is running, or nil if there is none.
	Running *RunningCompaction `json:"running"`

	// Each of these is nil until the first such event in this process.
	LastEstimate   *LastEstimate   `json:"last_estimate,omitempty"`
	LastCompaction *LastCompaction `json:"last_compaction,omitempty"`
	LastDecline    *LastDecline    `json:"last_decline,omitempty"`

	// WindowOpen is set while the window is open, and always if there is no window.
	WindowOpen bool `json:"window_open"`
	// NextOpening is when the window next opens. It is zero if the window never closes.
	NextOpening time.Time `json:"next_opening,omitzero"`
}

// RunningCompaction describes a compaction that has not ended.
type RunningCompaction struct {
	Trigger  Trigger        `json:"trigger"`
	Started  time.Time      `json:"started"`
	Progress store.Progress `json:"progress"`
}

// LastEstimate is the latest estimate that succeeded, and when it was made.
type LastEstimate struct {
	Time     time.Time      `json:"time"`
	Estimate store.Estimate `json:"estimate"`
}

// LastCompaction describes the latest compaction that ended.
type LastCompaction struct {
	Trigger Trigger   `json:"trigger"`
	Started time.Time `json:"started"`
	Ended   time.Time `json:"ended"`
	// Result is nil if the compaction failed. Error and Code then say why.
	Result *store.Result `json:"result,omitempty"`
	Error  string        `json:"error,omitempty"`
	Code   store.Code    `json:"code,omitempty"`
}

// LastDecline describes the latest trigger that was declined.
type LastDecline struct {
	Trigger Trigger   `json:"trigger"`
	Time    time.Time `json:"time"`
	Reason  Reason    `json:"reason"`
	Detail  string    `json:"detail"`
}

// State returns a copy of the current state. It does not read the wrapped store, so it is
// cheap, and does not wait for a compaction.
func (s *Store) State() State {
	now := time.Now()
	state := State{Name: s.name, WindowOpen: s.window.isOpen(now), NextOpening: s.window.nextOpening(now)}

	s.mu.Lock()
	defer s.mu.Unlock()
	state.Active = s.activeLocked()
	if len(s.jobs) > 0 {
		j := s.jobs[0]
		state.Running = &RunningCompaction{Trigger: j.trigger, Started: j.started, Progress: j.progress}
	}
	if s.lastEstimate != nil {
		state.LastEstimate = new(*s.lastEstimate)
	}
	if s.lastCompaction != nil {
		state.LastCompaction = new(*s.lastCompaction)
		state.LastCompaction.Result = cloneResult(s.lastCompaction.Result)
	}
	if s.lastDecline != nil {
		state.LastDecline = new(*s.lastDecline)
	}
	return state
}

// recordEstimate puts an estimate in the state and the metrics.
func (s *Store) recordEstimate(ctx context.Context, estimate store.Estimate) {
	s.mu.Lock()
	s.lastEstimate = &LastEstimate{Time: time.Now(), Estimate: estimate}
	s.mu.Unlock()
	s.report.estimated(ctx, estimate)
}

// recordDecline puts a decline in the state, the log and the metrics.
func (s *Store) recordDecline(ctx context.Context, trigger Trigger, decision Decision) {
	s.mu.Lock()
	s.lastDecline = &LastDecline{Trigger: trigger, Time: time.Now(), Reason: decision.Reason, Detail: decision.Detail}
	s.mu.Unlock()
	s.report.declined(ctx, trigger, decision)
}

// cloneResult returns a copy that shares no list with result, or nil if result is nil.
func cloneResult(result *store.Result) *store.Result {
	if result == nil {
		return nil
	}
	copied := *result
	copied.Notes = slices.Clone(result.Notes)
	return &copied
}
