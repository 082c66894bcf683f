package offline

import (
	"sync"
	"time"

	"github.com/tamp/tamp/pkg/store"
)

const progressInterval = 100 * time.Millisecond

// progress reports a job's phases. Within one it goes by the table bytes read,
// which keep moving in mid-step, and even where nothing is left to write.
type progress struct {
	report func(store.Progress)
	stop   chan struct{}

	mu      sync.Mutex
	now     store.Progress
	disk    *Disk
	start   int64 // the disk's count when the phase began
	stopped bool
}

func startProgress(report func(store.Progress)) *progress {
	p := &progress{report: report, stop: make(chan struct{})}
	go func() {
		ticker := time.NewTicker(progressInterval)
		defer ticker.Stop()
		for {
			select {
			case <-ticker.C:
				p.reach(0)
			case <-p.stop:
				return
			}
		}
	}()
	return p
}

// begin starts a phase that reads about total bytes from d.
func (p *progress) begin(phase store.Phase, total int64, d *Disk) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.stopped || p.now.Phase == phase {
		return
	}
	p.now, p.disk, p.start = store.Progress{Phase: phase, Total: total}, d, d.read.Load()
	p.report(p.now)
}

// reach reports that at least done bytes are done. Reads alone never finish a
// phase, since some tables are read twice.
func (p *progress) reach(done int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.stopped || p.disk == nil {
		return
	}
	read := min(p.disk.read.Load()-p.start, p.now.Total-p.now.Total/100)
	if done = min(max(done, read), p.now.Total); done > p.now.Done {
		p.now.Done = done
		p.report(p.now)
	}
}

// end returns once no report is running, and none follows.
func (p *progress) end() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stopped = true
	close(p.stop)
}
