package hooks

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/tamp/tamp/internal/base/wait"
)

const (
	// firstReminder is how long a service may take to come back without a word from tamp.
	firstReminder = 2 * time.Second
	remindEvery   = 10 * time.Second

	awaitingStart = "the start command has not ended yet"
	awaitingReady = "the ready command has not ended yet"
)

// reminder says again and again what tamp waits for. It keeps its own time, because
// the command that is waited for may hang.
type reminder struct {
	// stop returns when nothing more will be said.
	stop func()

	mu             sync.Mutex
	reason, output string
}

func (s Service) remind(reason string) *reminder {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	r := &reminder{reason: reason, stop: func() {
		cancel()
		running.Wait()
	}}
	began := time.Now()
	running.Go(func() {
		for delay := firstReminder; wait.Sleep(ctx, delay) == nil; delay = remindEvery {
			reason, output := r.get()
			s.Tell(fmt.Sprintf("%s; waited %v of at most %v", reason, time.Since(began).Round(time.Second), s.readyTimeout()))
			if output != "" {
				s.Show(output)
			}
		}
	})
	return r
}

func (r *reminder) set(reason, output string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.reason, r.output = reason, output
}

func (r *reminder) get() (reason, output string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.reason, r.output
}

// watchDowntime says when the downtime limit passes, unless end is called before that.
func (s Service) watchDowntime() (end func()) {
	if s.MaxDowntime == 0 {
		return func() {}
	}
	reported := make(chan struct{})
	timer := time.AfterFunc(s.MaxDowntime, func() {
		defer close(reported)
		s.Tell(fmt.Sprintf("the downtime limit of %v has passed, and the service is not known to be back", s.MaxDowntime))
	})
	return func() {
		if !timer.Stop() {
			<-reported
		}
	}
}
