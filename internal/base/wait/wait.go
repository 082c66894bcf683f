// Package wait holds the ways in which tamp waits: for a time, for longer after each
// attempt, or for a signal from another goroutine.
package wait

import (
	"context"
	"time"
)

// Sleep blocks for d, or fails with ctx's error as soon as that ends.
func Sleep(ctx context.Context, d time.Duration) error {
	if d > 0 {
		timer := time.NewTimer(d)
		defer timer.Stop()
		select {
		case <-ctx.Done():
		case <-timer.C:
		}
	}
	return ctx.Err()
}

// Backoff gives the delays between attempts. Each is twice the one before, from
// First up to Max. It is not safe for concurrent use.
type Backoff struct {
	First, Max time.Duration

	last time.Duration
}

// Next returns the next delay.
func (b *Backoff) Next() time.Duration {
	b.last = min(max(2*b.last, b.First), b.Max)
	return b.last
}

// Sleep blocks for the next delay, or fails with ctx's error as soon as ctx ends.
func (b *Backoff) Sleep(ctx context.Context) error { return Sleep(ctx, b.Next()) }

// Reset makes the next delay First again, as after a success.
func (b *Backoff) Reset() { b.last = 0 }

// Signal wakes one waiter, and remembers one wake-up that nobody waited for.
type Signal chan struct{}

// NewSignal makes a Signal that is not set.
func NewSignal() Signal { return make(Signal, 1) }

// Set wakes the waiter, now or when it next waits. It never blocks.
func (s Signal) Set() {
	select {
	case s <- struct{}{}:
	default:
	}
}
