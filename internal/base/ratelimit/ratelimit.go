// Package ratelimit limits a job to a number of bytes a second.
package ratelimit

import (
	"context"
	"sync"
	"time"

	"github.com/tamp/tamp/internal/base/wait"
)

// maxCatchUp is how much unused time a job may make up for, so that a pause is not
// followed by a long burst.
const maxCatchUp = 50 * time.Millisecond

// Pacer delays its callers to keep them to a rate. It is safe for concurrent use. A nil
// Pacer never waits.
type Pacer struct {
	rate float64

	mu  sync.Mutex
	due time.Time // due is when the rate allows all the bytes counted so far.
}

// New returns a Pacer for rate bytes a second. It returns nil, which sets no limit, unless
// rate is positive.
func New(rate int64) *Pacer {
	if rate <= 0 {
		return nil
	}
	return &Pacer{rate: float64(rate)}
}

// Wait counts n bytes and blocks until the rate allows them. It fails only with ctx's
// error.
func (p *Pacer) Wait(ctx context.Context, n int) error {
	if p == nil {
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
	return wait.Sleep(ctx, delay)
}
