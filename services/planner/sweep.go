package planner

import (
	"context"
	"errors"
	"time"

	"github.com/oklog/ulid/v2"

	"github.com/tamp/tamp/internal/base/wait"
	"github.com/tamp/tamp/internal/cluster/state"
	"github.com/tamp/tamp/pkg/store"
)

const (
	// maxHistory is the most operations that are kept, even within their retention.
	maxHistory = 10_000
	// orphanAge is how old an object that nothing refers to must be before it is deleted. It is far
	// longer than any write takes.
	orphanAge = time.Hour
)

// sweepPeriodically calls sweep until ctx ends.
func (l *leader) sweepPeriodically(ctx context.Context) {
	for wait.Sleep(ctx, min(max(l.cfg.Retention/4, 250*time.Millisecond), time.Minute)) == nil {
		l.failures.Note(ctx, "cannot remove old operations; trying again", l.sweep(ctx, time.Now()))
	}
}

// reapPeriodically deletes the expired leases that the NATS server has kept, until ctx ends.
func (l *leader) reapPeriodically(ctx context.Context) {
	var ages state.LeaseAges
	for ctx.Err() == nil {
		var err error
		ages, err = l.clusterState.ReapLeases(ctx, ages)
		l.failures.Note(ctx, "cannot remove leases that have run out; trying again", err)
		_ = wait.Sleep(ctx, l.cfg.Lease/3) // The loop checks ctx.
	}
}

// sweep removes the operations that are past their retention or beyond maxHistory, and then the
// objects and events that nothing refers to.
func (l *leader) sweep(ctx context.Context, now time.Time) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	ids, err := l.clusterState.OperationIDs(ctx)
	if err != nil {
		return err
	}
	active, err := l.clusterState.Active(ctx) // after the ids, so none of them can become active later
	if err != nil {
		return err
	}
	cutoff := now.Add(-l.cfg.Retention)
	for i, id := range ids {
		surplus := len(ids)-i > maxHistory
		// An id holds its creation time, so younger records need no reading.
		if parsed, err := ulid.Parse(string(id)); err != nil || !surplus && parsed.Timestamp().After(cutoff) {
			continue
		}
		op, _, err := l.clusterState.Record(ctx, id)
		unreadable := errors.Is(err, store.CodeDamaged) || errors.Is(err, store.CodeNotFound)
		// An early revision of a removed record can come back after a crash of NATS.
		ended := op.State.Terminal() || id != active.ID
		if unreadable || err == nil && ended && (surplus || op.Ended.Before(cutoff)) {
			err = l.clusterState.Remove(ctx, id)
		}
		if err != nil {
			return err
		}
	}
	return l.clusterState.SweepOrphans(ctx, now.Add(-orphanAge))
}
