package compactor

import (
	"context"

	"github.com/tamp/tamp/internal/format/pebbledir"
	"github.com/tamp/tamp/pkg/store"
)

// sampleGroups is the most groups of cells whose garbage a sample tells apart. Smaller
// groups would have too few keys for their share of garbage to mean much.
const sampleGroups = 256

// Sample is a random choice of a store's keys, in which each byte of its tables and unflushed
// logs had the same chance.
type Sample struct {
	// Tables are all the live tables. Only some have their properties.
	Tables []Table
	// Logs are the unflushed logs, by their paths.
	Logs map[string]pebbledir.Log
	// Keys are in ascending order.
	Keys []SampledKey
}

// SampledKey is one version of a key, and stands for others near it.
type SampledKey struct {
	Key []byte
	// Table is the ID of its table, or 0 for a log.
	Table uint64
	// Size is the bytes on disk that it stands for, and Dead those that a rewrite would drop.
	Size, Dead float64
}

// LogGarbage returns the bytes of the unflushed logs that a rewrite would drop.
func (s Sample) LogGarbage() int64 {
	var dead float64
	for _, k := range s.Keys {
		if k.Table == 0 {
			dead += k.Dead
		}
	}
	return int64(dead)
}

// Plan is PlanInput.Plan by the sample alone. The cells of a group share its size and its
// garbage equally.
func (s Sample) Plan(ctx context.Context, order Order, goal Goal) (Plan, error) {
	plan := Plan{Goal: goal, Cells: order.divide(s.Tables)}
	if len(plan.Cells) == 0 && len(s.Keys) > 0 {
		plan.Cells = []Cell{{Span: Span{Start: s.Keys[0].Key, End: s.Keys[len(s.Keys)-1].Key}}}
	}
	settled, err := s.settledTables(ctx, &plan)
	if err != nil {
		return Plan{}, err
	}
	var total, size, dead float64
	for _, k := range s.Keys {
		total += k.Size
	}
	first := 0
	unsettled := false
	for i, k := range s.Keys {
		size += k.Size
		dead += k.Dead
		unsettled = unsettled || !settled[k.Table] && (k.Table != 0 || goal.Mode != store.Migrate)
		// The group ends before the cell of the next key.
		end := len(plan.Cells)
		if i+1 < len(s.Keys) {
			end = order.cellOf(plan.Cells, s.Keys[i+1].Key)
			if size < total/sampleGroups || end == order.cellOf(plan.Cells, k.Key) {
				continue
			}
		}
		chosen := unsettled && goal.Mode != store.Reclaim || dead >= store.WorthRewriting*size && goal.Mode != store.Migrate
		for j := first; j < end; j++ {
			c := &plan.Cells[j]
			c.Size = int64(size) / int64(end-first)
			c.Dead = int64(dead) / int64(end-first)
			c.Chosen = chosen
			plan.Garbage += c.Dead
		}
		first = end
		size = 0
		dead = 0
		unsettled = false
	}
	if len(plan.Cells) > 0 {
		plan.sumUp(order, s.Tables)
	}
	return plan, nil
}

// settledTables returns the IDs of the tables that the plan's mode would leave alone if they
// had no garbage. For a migration it also counts the others.
func (s Sample) settledTables(ctx context.Context, plan *Plan) (map[uint64]bool, error) {
	settled := map[uint64]bool{}
	for _, t := range s.Tables {
		settled[t.ID] = t.Level == Bottom || plan.Mode == store.Migrate
	}
	if plan.Mode != store.Migrate {
		return settled, nil
	}
	mismatched, err := plan.Target.Mismatched(ctx, Select(s.Tables, Table.Described))
	plan.Mismatched = len(mismatched)
	for _, t := range mismatched {
		settled[t.ID] = false
	}
	return settled, err
}
