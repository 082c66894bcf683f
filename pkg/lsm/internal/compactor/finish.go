package compactor

import (
	"context"
	"fmt"
	"slices"

	"github.com/tamp/tamp/pkg/store"
)

// maxPasses limits how often a job compacts again what its steps have left.
const maxPasses = 3

// finish compacts what no plan can foresee: pieces of a wide table that fell between two
// steps, and tables that Pebble moved down without rewriting them. It returns notes on
// what still remains. original holds the IDs of the tables that existed when the job began.
func (j *Job) finish(ctx context.Context, original map[uint64]bool) (notes []string, err error) {
	tried := map[tableOnLevel]bool{}
	for pass := 0; ; pass++ {
		tables, err := j.DB.Tables()
		if err != nil {
			return nil, err
		}
		left, err := j.leftovers(ctx, Select(tables, func(t Table) bool { return t.OldestSeq <= j.startSeq }), original)
		if err != nil {
			return nil, err
		}
		untried := Select(left, func(t Table) bool {
			return !tried[tableOnLevel{t.ID, t.Level}] && (t.Level != Bottom || j.Plan.NoForce == "")
		})
		if len(untried) == 0 || pass == maxPasses {
			return j.describeLeftovers(left)
		}
		cells := j.order.divide(tables)
		for _, t := range untried {
			tried[tableOnLevel{t.ID, t.Level}] = true
			first, last := j.order.cellsOf(cells, t)
			if j.Plan.NoForce == "" && (t.Level == Bottom || j.Plan.Mode == store.Migrate) {
				last = first
				cells[first].Force = append(cells[first].Force, t)
			}
			for i := first; i <= last; i++ {
				cells[i].Chosen = true
			}
		}
		if err := j.runSteps(ctx, newQueue(cells)); err != nil {
			return nil, err
		}
	}
}

// leftovers lists the tables that must still be rewritten to reach the job's goal.
func (j *Job) leftovers(ctx context.Context, tables []Table, original map[uint64]bool) ([]Table, error) {
	if j.Plan.Mode == store.Migrate {
		return j.Plan.Target.Mismatched(ctx, tables)
	}
	cells := j.Plan.Cells
	return Select(tables, func(t Table) bool {
		if t.Level == Bottom {
			return original[t.ID] && hasOwnGarbage(t, j.Plan.Mode) && !j.Plan.neededBySnapshot(t)
		}
		first, last := j.order.cellsOf(cells, t)
		return j.Plan.Mode == store.Optimize || !slices.ContainsFunc(cells[first:last+1], func(c Cell) bool { return !c.Chosen })
	}), nil
}

// describeLeftovers returns the notes on the tables that remain at the end. It fails if a
// migration was able to rewrite them and they still differ from the target.
func (j *Job) describeLeftovers(left []Table) ([]string, error) {
	bottom := OnLevel(left, Bottom)
	switch {
	case j.Plan.Mode == store.Migrate && len(left) > 0 && j.Plan.NoForce == "":
		return nil, store.Errorf(store.CodeDrift, "%d tables, %06d among them, still differ from the target after being rewritten; "+
			"an open store must be attached with the very options that opened it", len(left), left[0].File)
	case j.Plan.Mode == store.Migrate && len(left) > 0:
		return []string{j.Plan.UnmigratedNote(len(left))}, nil
	case len(bottom) == 0:
		return nil, nil
	case j.Plan.NoForce != "":
		var dead float64
		for _, t := range bottom {
			dead += float64(t.Size) * ownDeadSize(&t) / float64(max(t.RawSize, 1))
		}
		return []string{j.Plan.UnreclaimedNote(int64(dead))}, nil
	}
	return []string{fmt.Sprintf("Pebble did not rewrite %d bottom tables that hold garbage", len(bottom))}, nil
}

// UnmigratedNote returns the result's note on tables that a migration had to skip.
func (g Goal) UnmigratedNote(tables int) string {
	return fmt.Sprintf("skipped %d tables that keep their old layout: %s", tables, g.NoForce)
}

// UnreclaimedNote returns the result's note on garbage that a job had to skip.
func (g Goal) UnreclaimedNote(dead int64) string {
	return fmt.Sprintf("skipped about %s of garbage on the bottom level: %s", Bytes(dead), g.NoForce)
}
