package bolt

import "github.com/tamp/tamp/pkg/store"

// meter turns counted bytes into a report for every thousandth of a phase, or
// every mebibyte of a long one.
type meter struct {
	report   func(store.Progress)
	now      store.Progress
	reported int64
}

func (m *meter) start(phase store.Phase, total int64) {
	m.now, m.reported = store.Progress{Phase: phase, Total: total}, 0
	m.report(m.now)
}

func (m *meter) add(n int64) {
	m.now.Done = min(m.now.Done+n, m.now.Total)
	step := min(m.now.Total/1000, 1<<20)
	if gained := m.now.Done - m.reported; gained > step || gained > 0 && m.now.Done == m.now.Total {
		m.reported = m.now.Done
		m.report(m.now)
	}
}

func (m *meter) finish() { m.add(m.now.Total) }

// wait reports why the job does not get on, until the next phase.
func (m *meter) wait(reason string) {
	if m.now.Waiting != reason {
		m.now.Waiting = reason
		m.report(m.now)
	}
}
