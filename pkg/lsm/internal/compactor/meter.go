package compactor

import (
	"sync"
	"time"

	"github.com/tamp/tamp/pkg/store"
)

const meterInterval = 100 * time.Millisecond

// Meter reports a job's progress, one call at a time.
type Meter struct {
	report func(store.Progress)
	stop   chan struct{}

	mu      sync.Mutex
	now     store.Progress
	gauge   func() int64
	stopped bool
}

// StartMeter reports until End.
func StartMeter(report func(store.Progress)) *Meter {
	m := &Meter{report: report, stop: make(chan struct{})}
	go func() {
		ticker := time.NewTicker(meterInterval)
		defer ticker.Stop()
		for {
			select {
			case <-ticker.C:
				m.Reach(0)
			case <-m.stop:
				return
			}
		}
	}()
	return m
}

// Begin starts a phase of total bytes. If there is a counter, its rise by
// expected means that the phase is done, which keeps progress moving in mid-step.
func (m *Meter) Begin(phase store.Phase, total int64, counter func() int64, expected int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.stopped {
		return
	}
	m.now, m.gauge = store.Progress{Phase: phase, Total: total}, func() int64 { return 0 }
	if counter != nil && expected > 0 {
		start := counter()
		// The counter alone never finishes a phase, since expected is a guess.
		m.gauge = func() int64 { return int64(min(float64(counter()-start)/float64(expected), 0.99) * float64(total)) }
	}
	m.report(m.now)
}

// Reach reports that at least done bytes are done.
func (m *Meter) Reach(done int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.stopped || m.gauge == nil {
		return
	}
	if done = min(max(done, m.gauge()), m.now.Total); done > m.now.Done {
		m.now.Done = done
		m.report(m.now)
	}
}

// Wait reports why the job stands still, or with no reason that it goes on.
func (m *Meter) Wait(reason string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.stopped && reason != m.now.Waiting {
		m.now.Waiting = reason
		m.report(m.now)
	}
}

// End returns once no report is running, and none follows.
func (m *Meter) End() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.stopped = true
	close(m.stop)
}
