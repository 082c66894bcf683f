// Package ratelimit limits a job to a number of bytes a second.
package ratelimit

import (
	"context"
	"sync"
	"time"
)

// maxCatchUp is how much unused time a job may make up for, so that a pause is not
// followed by a long burst.
const maxCatchUp = 50 * time.Millisecond

// Pacer delays its callers to keep them to a rate. It is safe for concurrent use. A nil
// Pacer never waits.
type Pacer struct {
	rate float64
	// lifted ends when the limit does.
	lifted context.Context
	lift   context.CancelFunc

	mu  sync.Mutex
	due time.Time // due is when the rate allows all the bytes counted so far.
}

// New returns a Pacer for rate bytes a second. It returns nil, which sets no limit, unless
// rate is positive.
func New(rate int64) *Pacer {
	if rate <= 0 {
		return nil
	}
	p := &Pacer{rate: float64(rate)}
	p.lifted, p.lift = context.WithCancel(context.Background())
	return p
}

// Lift removes the limit for good, and wakes the callers that are waiting. The Pacer must not be nil.
func (p *Pacer) Lift() { p.lift() }

// Lifted reports whether there is no limit.
func (p *Pacer) Lifted() bool { return p == nil || p.lifted.Err() != nil }

// Wait counts n bytes and blocks until the rate allows them. It fails only with ctx's
// error.
func (p *Pacer) Wait(ctx context.Context, n int) error {
	if p.Lifted() {
		return ctx.Err()
	}
	p.mu.Lock()
	now := time.Now()
	if oldest := now.Add(-maxCatchUp); p.due.Before(oldest) {
		p.due = oldest
	}
	p.due = p.due.Add(time.Duration(float64(n) / p.rate * float64(time.Second)))
	delay := p.due.Sub(now)
	p.mu.Unlock()
	if delay > 0 {
		select {
		case <-time.After(delay):
		case <-p.lifted.Done():
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}
