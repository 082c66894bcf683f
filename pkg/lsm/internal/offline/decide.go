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
	// kept is the free space that the job uses for other things than a step's new tables. It is
	// negative where the obsolete files make up for more than that.
	kept int64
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

// decideWithin is decide with the least effort that serves the request, unless the job would then
// need more than the free bytes. The more of a store is known to be garbage, the less it needs.
func (s *storeHandle) decideWithin(ctx context.Context, db DB, req store.Request, found inventory, free int64) (decision, error) {
	d, err := s.decide(ctx, db, req, found, compactor.EffortFor(req))
	if err == nil && d.need > free {
		d, err = s.decide(ctx, db, req, found, compactor.ScanFully)
	}
	if err == nil && d.need > free {
		err = d.noSpace(free)
	}
	return d, err
}

// decide plans a request. The store is open read-only, so the writes in its logs are read
// from their files.
func (s *storeHandle) decide(ctx context.Context, db DB, req store.Request, found inventory, effort compactor.Effort) (decision, error) {
	input := compactor.PlanInput{DB: db, Tables: found.tables, Goal: compactor.Goal{Mode: req.Mode}, Effort: effort, Cuttable: true}
	input.Unflushed = func(visit func(pebbledir.Write)) error {
		for _, path := range found.logs {
			if _, err := pebbledir.ReadLog(ctx, path, visit); err != nil {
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
	return s.decisionFor(plan, db.Compare, req, found), err
}

// decisionFor works out what a plan means for this store, and for the disk that its result goes to.
func (s *storeHandle) decisionFor(plan compactor.Plan, order compactor.Order, req store.Request, found inventory) decision {
	d := newDecision(plan, order, req, s.size, found)
	if s.optionsChanged && !d.writes() {
		d.changesOptions = true
		d.need = max(found.needToOpen(), 0)
	}
	if s.output != nil {
		d.aimAtOutput(order, s.size, found)
	}
	return d
}

// aimAtOutput changes the figures to those of a job that writes the store elsewhere. That
// disk takes every table that is left, and gains nothing from the obsolete files.
func (d *decision) aimAtOutput(order compactor.Order, size int64, found inventory) {
	d.written = compactor.Size(found.tables) + found.unflushed
	d.kept = found.reserve() + found.flushRoom + d.written
	d.need = d.kept
	if d.skipped == "" {
		d.written = max(d.written-d.Freed, 0)
		d.kept = found.reserve() + found.flushRoom + d.written + d.Written()/10
		d.need = d.kept + d.MinScratch(order)
	}
	d.freed = size - d.written
}

// needToOpen is the free space that it takes to open the store, which flushes its logs. The
// obsolete files are deleted first, so it may be negative.
func (s inventory) needToOpen() int64 { return s.reserve() + s.flushRoom - s.releasable }

// newDecision works out whether the plan runs, what it frees, and how much free space it
// needs.
func newDecision(plan compactor.Plan, order compactor.Order, req store.Request, size int64, found inventory) decision {
	d := decision{Plan: plan, skipped: plan.Skipped(req, size, found.obsolete), need: max(found.needToOpen(), 0)}
	switch obsolete := float64(found.obsolete) / float64(max(size, 1)); {
	case d.skipped == "":
		d.kept = found.needToOpen() + plan.LinkedCost
		d.need = max(d.kept+plan.MinScratch(order), 0)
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
