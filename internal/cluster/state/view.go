package state

import (
	"context"

	"github.com/tamp/tamp/internal/operation/plan"
	"github.com/tamp/tamp/pkg/messages"
)

// View is an operation's whole state, as of one revision of its record.
type View struct {
	Record   messages.Operation
	Revision uint64
	Plan     *plan.Plan
	Outcomes plan.Outcomes
	// OnResult, if set, sees every result at least once.
	OnResult func(messages.BucketStatus)
}

// Refresh brings view up to date with operation id, reading only what is new.
// The zero View reads everything.
func (s *State) Refresh(ctx context.Context, id messages.OperationID, view *View) error {
	op, revision, err := s.Record(ctx, id)
	if err != nil || revision <= view.Revision {
		return err
	}
	if view.Plan == nil {
		if view.Plan, err = s.plan(ctx, op); err != nil {
			return err
		}
		view.Outcomes = make(plan.Outcomes, len(view.Plan.Entries))
	}
	err = s.Results(ctx, op, view.Record.Fold.Deltas, func(result messages.BucketStatus) {
		view.Outcomes.Note(result)
		if view.OnResult != nil {
			view.OnResult(result)
		}
	})
	if err == nil {
		view.Record = op
		view.Revision = revision
	}
	return err
}
