// Package progress turns the bytes that a job has handled into calls of
// [store.Request.OnProgress].
//
// A job that counts its own bytes on one goroutine uses a [Meter]. A job whose work
// happens on other goroutines, as Pebble's compactions do, uses a [Poller], which is a
// Meter with a lock and a timer.
package progress

import "github.com/tamp/tamp/pkg/store"

// A throttled meter reports after each thousandth of a phase, or after each mebibyte if
// that is less.
const (
	reportsPerPhase = 1000
	maxUnreported   = 1 << 20
)

// Meter holds a job's progress and reports its changes. It takes no lock, so that Add is
// cheap enough to call for every page, and is therefore not safe for concurrent use.
type Meter struct {
	report    func(store.Progress)
	throttled bool

	current store.Progress
	// nextReport is the value of current.Done from which Add reports again.
	nextReport int64
}

// New returns a meter that reports on every call of Add.
func New(report func(store.Progress)) *Meter {
	return &Meter{report: report}
}

// NewThrottled returns a meter for a job that calls Add very often. It reports after each
// thousandth of a phase or each mebibyte, whichever is less, and when the phase is done.
func NewThrottled(report func(store.Progress)) *Meter {
	return &Meter{report: report, throttled: true, nextReport: 1}
}

// Begin starts and reports a phase of total bytes. It clears the reason given to Wait.
func (m *Meter) Begin(phase store.Phase, total int64) {
	m.current = store.Progress{Phase: phase, Total: total}
	m.reportDone()
}

// Add counts n more bytes as done. The count never passes the phase's total, which may be
// an estimate.
func (m *Meter) Add(n int64) {
	m.current.Done = min(m.current.Done+n, m.current.Total)
	if m.current.Done >= m.nextReport {
		m.reportDone()
	}
}

// Finish counts the rest of the phase as done.
func (m *Meter) Finish() {
	m.Add(m.current.Total)
}

// Wait reports why the job is not advancing. An empty reason reports that it advances
// again. A reason that has not changed is not reported twice.
func (m *Meter) Wait(reason string) {
	if m.current.Waiting != reason {
		m.current.Waiting = reason
		m.report(m.current)
	}
}

// Current returns the progress so far, including bytes that have not been reported yet.
func (m *Meter) Current() store.Progress {
	return m.current
}

// reportDone reports the progress, and decides when a throttled meter reports next.
func (m *Meter) reportDone() {
	if m.throttled {
		done, total := m.current.Done, m.current.Total
		step := min(total/reportsPerPhase, maxUnreported)
		// The end of the phase is always reported, but only once.
		m.nextReport = max(min(done+step+1, total), done+1)
	}
	m.report(m.current)
}
