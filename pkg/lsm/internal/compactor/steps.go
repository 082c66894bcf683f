package compactor

import (
	"math"
	"slices"
)

// Step is one call of Pebble's Compact, over neighbouring cells.
type Step struct {
	Span
	// Bytes is the size of its cells, and Live the part that it will write again.
	Bytes, Live int64
	Force       []Table

	first, last int
}

// limit is the largest size of a step, in all bytes and in live bytes. A step of one cell
// may exceed it.
type limit struct{ bytes, live int64 }

// queue hands out the chosen cells as steps, beginning with the cells that have the
// largest share of garbage.
type queue struct {
	cells   []Cell
	pending []bool
	// offsets[i] is the total size of the cells before cell i. The last entry is the size
	// of all cells.
	offsets []int64
}

// newQueue returns a queue in which the chosen cells are pending.
func newQueue(cells []Cell) *queue {
	q := &queue{cells: cells, pending: make([]bool, len(cells)), offsets: make([]int64, len(cells)+1)}
	for i, c := range cells {
		q.pending[i] = c.Chosen
		q.offsets[i+1] = q.offsets[i] + c.Size
	}
	return q
}

// profit ranks a cell by its share of garbage, from 0 to 3. The scale is coarse so that
// similar cells are compacted in key order.
func (q *queue) profit(i int) int {
	return int(math.Round(3 * float64(q.cells[i].Dead) / float64(max(q.cells[i].Size, 1))))
}

// next gives the best step without taking it. It keeps gap bytes away from the
// running steps if it can: neighbours share tables, and a compaction that waits
// for one holds up all that are queued behind it.
func (q *queue) next(most limit, running []Step, gap int64) (Step, bool) {
	apart := func(i int) bool {
		return !slices.ContainsFunc(running, func(s Step) bool {
			return q.offsets[i] < q.offsets[s.last+1]+gap && q.offsets[i+1] > q.offsets[s.first]-gap
		})
	}
	seed := -1
	seedApart := false
	for i, pending := range q.pending {
		if !pending || seed >= 0 && seedApart && q.profit(i) <= q.profit(seed) {
			continue
		}
		if isApart := apart(i); seed < 0 || isApart && !seedApart || isApart == seedApart && q.profit(i) > q.profit(seed) {
			seed = i
			seedApart = isApart
		}
	}
	if seed < 0 {
		return Step{}, false
	}
	step := Step{first: seed, last: seed, Bytes: q.cells[seed].Size, Live: q.cells[seed].live()}
	grow := func(i int) bool {
		if i < 0 || i == len(q.cells) || !q.pending[i] || q.profit(i) < q.profit(seed)-1 || seedApart && !apart(i) ||
			step.Bytes+q.cells[i].Size > most.bytes || step.Live+q.cells[i].live() > most.live {
			return false
		}
		step.Bytes += q.cells[i].Size
		step.Live += q.cells[i].live()
		return true
	}
	for grow(step.last + 1) {
		step.last++
	}
	for grow(step.first - 1) {
		step.first--
	}
	step.Span = Span{Start: q.cells[step.first].Start, End: q.cells[step.last].End}
	for _, c := range q.cells[step.first : step.last+1] {
		step.Force = append(step.Force, c.Force...)
	}
	return step, true
}

// take removes a step's cells from the queue.
func (q *queue) take(step Step) {
	clear(q.pending[step.first : step.last+1])
}

// dropDone removes the cells that need no more work, and returns their size and their
// garbage. Such a cell has no table to force, and no table above the bottom with writes
// from before the job's start.
func (o Order) dropDone(q *queue, tables []Table, startSeq uint64) (bytes, dead int64) {
	live := ids(tables)
	needed := make([]bool, len(q.cells))
	for _, t := range tables {
		if t.Level != Bottom && t.OldestSeq <= startSeq {
			for first, last := o.cellsOf(q.cells, t); first <= last; first++ {
				needed[first] = true
			}
		}
	}
	for i, c := range q.cells {
		if q.pending[i] && !needed[i] && !slices.ContainsFunc(c.Force, func(t Table) bool { return live[t.ID] }) {
			q.pending[i] = false
			bytes += c.Size
			dead += c.Dead
		}
	}
	return bytes, dead
}

// left returns the live bytes of the pending cells.
func (q *queue) left() (live int64) {
	for i, pending := range q.pending {
		if pending {
			live += q.cells[i].live()
		}
	}
	return live
}

// Cut returns the most bottom data that can lie under one new table of the level above.
// Pebble ends a table once it overlaps ten times its target size two levels down.
func (s Shape) Cut(tables []Table) int64 {
	return 10 * s.TableSizes[max(Bottom-s.BaseLevel(tables), 1)]
}

// BaseLevel returns the level that level 0 merges into, computed as Pebble does.
func (s Shape) BaseLevel(tables []Table) int {
	base := Bottom
	size := int64(0)
	for _, t := range tables {
		if t.Level > 0 {
			base = min(base, t.Level)
			size += t.Size
		}
	}
	size -= size / 10
	for range Bottom - base {
		size /= 10
	}
	for ; base > 1 && size > s.BaseSize; size /= 10 {
		base--
	}
	return base
}

// stepInputs describes what Pebble rewrites when it compacts one span.
type stepInputs struct {
	// first and last are the cells whose bottom tables it rewrites.
	first, last int
	// above is the size of its largest compaction between upper levels.
	above int64
}

// inputsOf predicts what Pebble rewrites when it compacts span.
func (o Order) inputsOf(shape Shape, tables []Table, cells []Cell, span Span) (d stepInputs) {
	base := shape.BaseLevel(tables)
	reach := span
	for level := range Bottom - 1 {
		drawn := o.drawn(tables, level, span)
		extent := o.widen(span, drawn)
		into := max(level+1, base)
		reach = o.join(reach, extent)
		if len(drawn) > 0 && into < Bottom {
			d.above = max(d.above, Size(drawn)+Size(o.drawn(tables, into, extent)))
		}
	}
	if base == Bottom {
		d.first = o.cellOf(cells, reach.Start)
		d.last = o.cellOf(cells, reach.End)
		return d
	}
	// Higher tables are cut on their way down, but a piece may stick out on either side.
	within := o.widen(span, o.drawn(tables, Bottom-1, span))
	d.first = o.cellOf(cells, within.Start)
	d.last = o.cellOf(cells, within.End)
	for left, edge := shape.Cut(tables), o.cellOf(cells, reach.Start); left > 0 && d.first > edge; left -= cells[d.first].Size {
		d.first--
	}
	for left, edge := shape.Cut(tables), o.cellOf(cells, reach.End); left > 0 && d.last < edge; left -= cells[d.last].Size {
		d.last++
	}
	return d
}

// need estimates the most that compacting span writes before it frees anything. That is
// the output of its largest single compaction, since each one frees its inputs.
func (o Order) need(shape Shape, tables []Table, cells []Cell, span Span) int64 {
	d := o.inputsOf(shape, tables, cells, span)
	var live int64
	for _, c := range cells[d.first : d.last+1] {
		live += c.live()
	}
	return max(live, d.above)
}

// tooWide lists the tables just above the bottom that lie over more than most
// bytes of cells, some of them chosen. Merging one would rewrite all of those.
func (o Order) tooWide(tables []Table, q *queue, most int64) []Table {
	return Select(OnLevel(tables, Bottom-1), func(t Table) bool {
		first, last := o.cellsOf(q.cells, t)
		return last > first && q.offsets[last+1]-q.offsets[first]-t.Size > most && slices.Contains(q.pending[first:last+1], true)
	})
}

// Scratch estimates the least free space that the plan needs if tables are cut as the
// options say. It looks at a sample of the chosen cells.
func (p Plan) Scratch(db DB) (need int64) {
	const samples = 32
	chosen := slices.DeleteFunc(slices.Clone(p.Cells), func(c Cell) bool { return !c.Chosen })
	for i := 0; i < len(chosen); i += len(chosen)/samples + 1 {
		need = max(need, Order(db.Compare).need(db.Shape(), p.outline, p.Cells, chosen[i].Span))
	}
	return need
}
