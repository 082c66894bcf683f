// Package ratelimit holds a job to a number of bytes a second.
package ratelimit

import (
	"context"
	"sync"
	"time"

	"github.com/tamp/tamp/internal/base/wait"
)

// credit is how much unused time a job may make up for, so that a pause is not
// followed by a long burst.
const credit = 50 * time.Millisecond

// Pacer is safe for concurrent use. A nil Pacer never waits.
type Pacer struct {
	rate float64

	mu   sync.Mutex
	paid time.Time // when the bytes counted so far are due
}

// New paces to rate bytes a second, or not at all if rate is 0.
func New(rate int64) *Pacer {
	if rate <= 0 {
		return nil
	}
	return &Pacer{rate: float64(rate)}
}

// Wait counts n bytes and blocks until they are due. It fails only with ctx's
// error.
func (p *Pacer) Wait(ctx context.Context, n int) error {
	if p == nil {
		return ctx.Err()
	}
	p.mu.Lock()
	now := time.Now()
	if oldest := now.Add(-credit); p.paid.Before(oldest) {
		p.paid = oldest
	}
	p.paid = p.paid.Add(time.Duration(float64(n) / p.rate * float64(time.Second)))
	delay := p.paid.Sub(now)
	p.mu.Unlock()
	return wait.Sleep(ctx, delay)
}
