package engine

import (
	"slices"
	"sort"

	"github.com/tamp/tamp/pkg/store"
)

// The limits of a step. Each cut between steps may cost one table written twice,
// so steps are small only where the disk demands it.
const (
	minRoomyStep = 64 << 20
	maxStep      = 1 << 30
)

// Step is one call of Pebble's Compact.
type Step struct {
	Span
	// Bytes is the size of the tables that the step accounts for.
	Bytes int64
	// Force lists tables that Pebble would leave as they are.
	Force []Table
}

// Planner decides what to rewrite, and in which steps.
type Planner struct {
	Compare func(a, b []byte) int
	Mode    store.Mode
	// Room is the disk space that a step may fill.
	Room int64
}

// Work lists the tables that the job merges, moves or rewrites.
func (p Planner) Work(tables []Table) (work []Table) {
	for _, group := range p.groups(tables) {
		if p.mustMerge(group) {
			work = append(work, group...)
		} else {
			work = append(work, Select(group, p.mustRewrite)...)
		}
	}
	return work
}

// Merges plans bringing tables down to the bottom level, in key order.
func (p Planner) Merges(tables []Table) (steps []Step) {
	limit := p.stepSize(tables)
	adjacent := false
	for _, group := range p.groups(tables) {
		if !p.mustMerge(group) {
			adjacent = false
			continue
		}
		for _, t := range group {
			switch last := len(steps) - 1; {
			case !adjacent:
				steps = append(steps, Step{Span: Span{Start: t.Start}})
			case steps[last].Bytes+t.Size > limit:
				// Spans leave no gap, for Pebble cuts tables anew on their way down.
				steps = append(steps, Step{Span: Span{Start: steps[last].End}})
			}
			adjacent = true
			step := &steps[len(steps)-1]
			step.End = t.Start
			step.Bytes += t.Size
		}
		steps[len(steps)-1].End = p.extent(group).End
	}
	return steps
}

// Rewrites plans rewriting the bottom tables that hold garbage of their own,
// which no merge would touch.
func (p Planner) Rewrites(tables []Table) (steps []Step) {
	limit := p.stepSize(tables)
	adjacent := false
	for _, t := range p.sorted(OnLevel(tables, Bottom)) {
		if !p.mustRewrite(t) {
			adjacent = false
			continue
		}
		if !adjacent || steps[len(steps)-1].Bytes+t.Size > limit {
			steps = append(steps, Step{Span: t.Span})
		}
		adjacent = true
		step := &steps[len(steps)-1]
		step.End = t.End
		step.Bytes += t.Size
		step.Force = append(step.Force, t)
	}
	return steps
}

// Cramped reports whether merging tables as they are cut now could overfill the
// disk. Pebble never merges part of a table, so one wide table draws everything
// under it into one step.
func (p Planner) Cramped(tables []Table) bool {
	return Size(tables) > p.Room && len(OnLevel(tables, Bottom)) > 0
}

// Splits plans cutting up the tables just above the bottom that are too wide to
// merge in the room there is. Rewriting one in place makes Pebble cut it by what
// lies under it; tables on higher levels are cut on their way down.
func (p Planner) Splits(tables []Table) (steps []Step) {
	bottom := p.sorted(OnLevel(tables, Bottom))
	for _, t := range p.sorted(OnLevel(tables, Bottom-1)) {
		from := sort.Search(len(bottom), func(i int) bool { return p.Compare(bottom[i].End, t.Start) >= 0 })
		to := sort.Search(len(bottom), func(i int) bool { return p.Compare(bottom[i].Start, t.End) > 0 })
		if to-from > 1 && Size(bottom[from:to]) > p.Room/4 {
			steps = append(steps, Step{Span: Span{Start: t.Start, End: t.Start}, Force: []Table{t}})
		}
	}
	return steps
}

// Indivisible is the size of the largest piece of work that no step can divide:
// one table, or level-0 tables that overlap.
func (p Planner) Indivisible(work []Table) (size int64) {
	for _, t := range work {
		size = max(size, t.Size)
	}
	for _, group := range p.groups(OnLevel(work, 0)) {
		size = max(size, Size(group))
	}
	return size
}

// Reach is the size of all tables that compacting span can draw in, and so the
// most that it can need.
func (p Planner) Reach(tables []Table, span Span) (size int64) {
	for level := range Levels {
		drawn := []Table{{Span: span}}
		for _, group := range p.groups(OnLevel(tables, level)) {
			if e := p.extent(group); p.Compare(e.Start, span.End) <= 0 && p.Compare(span.Start, e.End) <= 0 {
				drawn = append(drawn, group...)
			}
		}
		size += Size(drawn)
		span = p.extent(drawn)
	}
	return size
}

func (p Planner) stepSize(tables []Table) int64 {
	return min(max(Size(tables)/8, minRoomyStep), maxStep, p.Room/4)
}

// mustMerge judges a group. Tables that overlap may hold overwritten versions,
// of which their properties say nothing.
func (p Planner) mustMerge(group []Table) bool {
	if !slices.ContainsFunc(group, func(t Table) bool { return t.Level != Bottom }) {
		return false
	}
	return p.Mode == store.Optimize || len(group) > 1 || p.mustRewrite(group[0])
}

// mustRewrite judges a table on its own.
func (p Planner) mustRewrite(t Table) bool {
	dead := t.Tombstones + t.Pinned
	switch {
	case t.SharedGarbage > 0, t.RangeDeletes > 0:
		return true
	case dead == 0, p.Mode == store.Optimize:
		return dead > 0
	}
	return float64(dead) >= store.WorthRewriting*float64(t.Entries) ||
		float64(t.TombstoneSize+t.PinnedSize) >= store.WorthRewriting*float64(t.RawSize)
}

// groups parts tables, in key order, so that no two groups share a key.
func (p Planner) groups(tables []Table) (groups [][]Table) {
	var furthest Table
	for _, t := range p.sorted(tables) {
		if len(groups) == 0 || p.endsBefore(furthest, t.Start) {
			groups, furthest = append(groups, nil), t
		} else if order := p.Compare(t.End, furthest.End); order > 0 || order == 0 && !t.EndExcluded {
			furthest = t
		}
		groups[len(groups)-1] = append(groups[len(groups)-1], t)
	}
	return groups
}

func (p Planner) endsBefore(t Table, key []byte) bool {
	order := p.Compare(t.End, key)
	return order < 0 || order == 0 && t.EndExcluded
}

func (p Planner) sorted(tables []Table) []Table {
	return slices.SortedStableFunc(slices.Values(tables), func(a, b Table) int { return p.Compare(a.Start, b.Start) })
}

func (p Planner) extent(tables []Table) Span {
	return Span{
		Start: slices.MinFunc(tables, func(a, b Table) int { return p.Compare(a.Start, b.Start) }).Start,
		End:   slices.MaxFunc(tables, func(a, b Table) int { return p.Compare(a.End, b.End) }).End,
	}
}
