package offline

import (
	"context"
	"fmt"

	"github.com/tamp/tamp/internal/format/pebbledir"
	"github.com/tamp/tamp/pkg/lsm/internal/compactor"
	"github.com/tamp/tamp/pkg/store"
)

// decision is a plan together with what it means for a closed store.
type decision struct {
	compactor.Plan
	// skipped is the reason why no table is rewritten. It is empty if some are.
	skipped string
	// removesObsolete is set when the store is worth opening for its obsolete files alone.
	removesObsolete bool
	// changesOptions is set when a migration changes the options and no table.
	changesOptions bool
	freed, written int64
	// need is the least free space that the job can work in.
	need int64
}

// writes reports whether the store must be opened for writing.
func (d decision) writes() bool { return d.skipped == "" || d.removesObsolete || d.changesOptions }

// noSpace returns the error for a job that needs more than the free bytes.
func (d decision) noSpace(free int64) error {
	err := &store.NoSpaceError{Need: d.need, Free: free}
	if d.skipped == "" && d.Linked > 0 {
		return fmt.Errorf("%w; %s", err, compactor.LinkedNote(d.Linked))
	}
	return err
}

// reserve returns the space to keep free for a new MANIFEST, its growth, and other small
// files.
func (s inventory) reserve() int64 {
	size := int64(256 << 10)
	for _, t := range s.tables {
		size += 2 * int64(len(t.Start)+len(t.End)+64)
	}
	return size
}

// decide plans a request. The store is open read-only, so the writes in its logs are read
// from their files.
func (s *storeHandle) decide(ctx context.Context, db DB, req store.Request, found inventory, effort compactor.Effort) (decision, error) {
	input := compactor.PlanInput{DB: db, Tables: found.tables, Goal: compactor.Goal{Mode: req.Mode}, Effort: effort, Cuttable: true}
	input.Unflushed = func(visit func(pebbledir.Write)) error {
		for _, path := range found.logs {
			if _, err := pebbledir.ReadLog(path, visit); err != nil {
				return err
			}
		}
		return nil
	}
	if req.Mode == store.Migrate {
		var err error
		if input.Goal.Target, err = targetOf(db.Shape(), req.Layout); err != nil {
			return decision{}, err
		}
	}
	plan, err := input.Plan(ctx)
	d := newDecision(plan, db.Compare, req, s.size, found)
	if s.optionsChanged && !d.writes() {
		d.changesOptions = true
		d.need = found.reserve() + found.unflushed
	}
	return d, err
}

// newDecision works out whether the plan runs, what it frees, and how much free space it
// needs.
func newDecision(plan compactor.Plan, order compactor.Order, req store.Request, size int64, found inventory) decision {
	d := decision{Plan: plan, skipped: plan.Skipped(req, size, found.obsolete), need: found.reserve() + found.unflushed}
	switch obsolete := float64(found.obsolete) / float64(max(size, 1)); {
	case d.skipped == "":
		d.need += max(plan.MinScratch(order)+plan.LinkedCost-found.obsolete, 0)
		d.freed = plan.Freed - plan.Linked + found.obsolete
		d.written = plan.Written()
	// Opening writes a MANIFEST, which must not cost more than it gains.
	case req.Mode != store.Migrate && obsolete >= max(store.WorthRewriting, req.MinGarbage) && found.obsolete > found.reserve():
		d.removesObsolete = true
		d.freed = found.obsolete
	default:
		d.need = 0
	}
	return d
}
