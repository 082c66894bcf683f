package progress

import (
	"sync"
	"time"

	"github.com/tamp/tamp/pkg/store"
)

const (
	// pollInterval is how often a Poller reads its counter.
	pollInterval = 100 * time.Millisecond
	// maxPolledShare is the most of a phase that a counter can complete, because the rise
	// that is expected of it is only an estimate.
	maxPolledShare = 0.99
)

// Poller is a meter that is safe for concurrent use, and that can follow a counter while
// the job is blocked in a long call. Its reports never overlap.
type Poller struct {
	stop chan struct{}

	mu    sync.Mutex
	meter *Meter
	// polledBytes estimates the phase's finished bytes. It is nil if the phase has no counter.
	polledBytes func() int64
	stopped     bool
}

// StartPoller returns a running Poller. The caller must call Stop, once.
func StartPoller(report func(store.Progress)) *Poller {
	p := &Poller{meter: New(report), stop: make(chan struct{})}
	go p.poll()
	return p
}

// poll reads the counter at every interval until Stop is called.
func (p *Poller) poll() {
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			p.Reach(0)
		case <-p.stop:
			return
		}
	}
}

// Begin starts and reports a phase of total bytes, which only Reach advances.
func (p *Poller) Begin(phase store.Phase, total int64) {
	p.BeginPolling(phase, total, nil, 0)
}

// BeginPolling starts and reports a phase of total bytes that also advances with counter,
// which is expected to rise by expectedRise during the phase. Only Reach can complete the
// phase. The counter is called from another goroutine, and is ignored if it is nil or no
// rise is expected.
func (p *Poller) BeginPolling(phase store.Phase, total int64, counter func() int64, expectedRise int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.stopped {
		return
	}
	p.polledBytes = nil
	if counter != nil && expectedRise > 0 {
		start := counter()
		p.polledBytes = func() int64 {
			share := float64(counter()-start) / float64(expectedRise)
			return int64(min(share, maxPolledShare) * float64(total))
		}
	}
	p.meter.Begin(phase, total)
}

// Reach records that at least done bytes of the phase are finished. It reports only if
// that, or the counter, is ahead of the last report.
func (p *Poller) Reach(done int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.stopped {
		return
	}
	if p.polledBytes != nil {
		done = max(done, p.polledBytes())
	}
	current := p.meter.Current()
	if gained := min(done, current.Total) - current.Done; gained > 0 {
		p.meter.Add(gained)
	}
}

// Wait is like [Meter.Wait].
func (p *Poller) Wait(reason string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.stopped {
		p.meter.Wait(reason)
	}
}

// Stop waits for a running report to return. Nothing is reported afterwards.
func (p *Poller) Stop() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stopped = true
	close(p.stop)
}
