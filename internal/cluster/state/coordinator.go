package state

import (
	"context"
	"errors"

	"github.com/tamp/tamp/internal/jetstream/kv"
	"github.com/tamp/tamp/internal/jetstream/lease"
	"github.com/tamp/tamp/pkg/store"
)

const coordinatorKey = "coordinator"

// ErrDeposed means that another planner has raised the epoch.
var ErrDeposed = store.Errorf(store.CodeUnavailable, "another planner has taken over; ask again")

// Term is one planner's time as the coordinator.
type Term struct {
	// Term is the time for which one planner leads. Its Epoch is the coordinator epoch.
	Epoch   uint64 `json:"epoch"`
	Planner string `json:"planner"`
	// revision fences the term's writes.
	revision uint64
}

// BeginTerm raises the coordinator epoch for the holder of the planners' lease.
func (s *State) BeginTerm(ctx context.Context, planner string, held *lease.Lease) (Term, error) {
	for {
		last, revision, err := read[Term](ctx, s.ops, coordinatorKey)
		if err != nil {
			return Term{}, err
		}
		// The lease is checked between the read and the write, so that a planner that was frozen at
		// any point cannot replace its successor.
		if !held.Held() {
			return Term{}, lease.ErrLost
		}
		term := Term{Epoch: 1, Planner: planner}
		if last != nil {
			term.Epoch = last.Epoch + 1
		}
		term.revision, err = update(ctx, s.ops, coordinatorKey, term, revision)
		if !errors.Is(err, kv.ErrConflict) {
			return term, err
		}
	}
}

// CheckTerm returns ErrDeposed if the term is over.
func (s *State) CheckTerm(ctx context.Context, term Term) error {
	entry, err := s.ops.Get(ctx, coordinatorKey)
	if err == nil && entry.Revision != term.revision {
		return ErrDeposed
	}
	return err
}
