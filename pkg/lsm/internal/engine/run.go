package engine

import (
	"context"
	"fmt"

	"github.com/tamp/tamp/pkg/store"
)

// Job runs a plan on a database whose memtables have been flushed.
type Job struct {
	DB      DB
	Planner Planner
	// Cramped trades speed for small steps.
	Cramped bool
	// Force puts a flushed write that changes no content into each table's span,
	// so that compacting the span rewrites the table. It returns the span of those
	// writes. What is safe to write depends on who else has the database open.
	Force func(tables []Table) (Span, error)
	// Free is the free disk space, and Reserve the part of it that no step uses.
	Free    func() (int64, error)
	Reserve int64
	// OnStep hears the bytes done and in total, at the start and after each step.
	OnStep func(done, total int64)

	done, total int64
}

// Run compacts. The notes name what it could not do.
func (j *Job) Run(ctx context.Context) (notes []string, err error) {
	before, err := j.DB.Tables()
	if err != nil {
		return nil, err
	}
	j.total = Size(j.Planner.Work(before))
	j.OnStep(0, j.total)

	steps := j.Planner.Merges(before)
	if j.Cramped {
		steps = append(j.Planner.Splits(before), steps...)
	}
	if err := j.runSteps(ctx, steps); err != nil {
		return nil, err
	}

	// Plan again: merges have removed most garbage, and moved some to the bottom.
	merged, err := j.DB.Tables()
	if err != nil {
		return nil, err
	}
	old := ids(before)
	for i, t := range merged {
		if !old[t.ID] { // a new table has files of its own
			merged[i].SharedGarbage = 0
		}
	}
	if steps = j.Planner.Rewrites(merged); len(steps) > 0 {
		if err := j.runSteps(ctx, steps); err != nil {
			return nil, err
		}
		if notes, err = j.survivors(steps); err != nil {
			return nil, err
		}
	}
	j.OnStep(j.total, j.total)
	return notes, nil
}

func (j *Job) runSteps(ctx context.Context, steps []Step) error {
	for _, step := range steps {
		if err := ctx.Err(); err != nil {
			return err
		}
		free, err := j.Free()
		if err != nil {
			return err
		}
		if err := j.runStep(ctx, step); store.CodeOf(err) == store.CodeNoSpace {
			return j.noSpace(step, free, err)
		} else if err != nil {
			return err
		}
		j.done = min(j.done+step.Bytes, j.total)
		j.OnStep(j.done, j.total)
	}
	return nil
}

func (j *Job) runStep(ctx context.Context, step Step) error {
	span := step.Span
	if len(step.Force) > 0 {
		var err error
		if span, err = j.Force(step.Force); err != nil {
			return err
		}
	}
	// Compact stops one level below the lowest table it finds, so repeat it.
	for range Levels {
		if err := ctx.Err(); err != nil {
			return err
		}
		if above, err := j.DB.AboveBottom(span); err != nil || !above {
			return err
		}
		if err := j.DB.Compact(span, !j.Cramped); err != nil {
			return err
		}
	}
	return nil
}

// noSpace puts figures to a step that did not fit.
func (j *Job) noSpace(step Step, free int64, cause error) error {
	tables, err := j.DB.Tables()
	if err != nil {
		return cause
	}
	if need := j.Planner.Reach(tables, step.Span) + j.Reserve; need > free {
		return &store.NoSpaceError{Need: need, Free: free}
	}
	return cause
}

// survivors names the forced tables that Pebble kept after all.
func (j *Job) survivors(steps []Step) ([]string, error) {
	after, err := j.DB.Tables()
	if err != nil {
		return nil, err
	}
	live := ids(after)
	var kept []Table
	for _, step := range steps {
		kept = append(kept, Select(step.Force, func(t Table) bool { return live[t.ID] })...)
	}
	if len(kept) == 0 {
		return nil, nil
	}
	return []string{fmt.Sprintf("Pebble did not rewrite %d bottom tables that hold garbage", len(kept))}, nil
}

func ids(tables []Table) map[uint64]bool {
	set := make(map[uint64]bool, len(tables))
	for _, t := range tables {
		set[t.ID] = true
	}
	return set
}
