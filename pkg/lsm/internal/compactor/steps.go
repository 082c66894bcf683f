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
	hasBottom   bool
}

// limit is the largest size of a step, in all bytes and in live bytes. A step of one cell
// may exceed it.
type limit struct{ bytes, live int64 }

// queue hands out the chosen cells as steps, beginning with the cells that have the
// largest share of garbage.
type queue struct {
	cells   []Cell
	pending []bool
	// ranked lists the pending cells, the most profitable first. It may also list some that are no longer pending.
	ranked []int
	// count is the number of pending cells, and live their live bytes.
	count int
	live  int64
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
		if c.Chosen {
			q.ranked = append(q.ranked, i)
			q.count++
			q.live += c.live()
		}
	}
	slices.SortStableFunc(q.ranked, func(a, b int) int { return q.profit(b) - q.profit(a) })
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
	if q.count == 0 {
		return Step{}, false
	}
	best := slices.IndexFunc(q.ranked, func(i int) bool { return q.pending[i] && apart(i) })
	seedApart := best >= 0
	if !seedApart {
		best = slices.IndexFunc(q.ranked, func(i int) bool { return q.pending[i] })
	}
	seed := q.ranked[best]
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
		step.hasBottom = step.hasBottom || c.bottom != nil
	}
	return step, true
}

// take removes a step's cells from the queue.
func (q *queue) take(step Step) {
	for i := step.first; i <= step.last; i++ {
		q.remove(i)
	}
}

// remove takes one pending cell out of the queue.
func (q *queue) remove(i int) {
	q.pending[i] = false
	q.count--
	q.live -= q.cells[i].live()
}

// dropDone removes the cells that need no more work, and returns their size and their
// garbage. Such a cell has no table to force, and no table above the bottom with writes
// from before the job's start.
func (o Order) dropDone(q *queue, tables []Table, live map[uint64]bool, startSeq uint64) (bytes, dead int64) {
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
			q.remove(i)
			bytes += c.Size
			dead += c.Dead
		}
	}
	q.ranked = slices.DeleteFunc(q.ranked, func(i int) bool { return !q.pending[i] })
	return bytes, dead
}

// tooWide lists the tables just above the bottom that lie over more than most
// bytes of cells, some of them chosen. Merging one would rewrite all of those.
func (o Order) tooWide(tables []Table, q *queue, most int64) []Table {
	return Select(OnLevel(tables, Bottom-1), func(t Table) bool {
		first, last := o.cellsOf(q.cells, t)
		return last > first && q.offsets[last+1]-q.offsets[first]-t.Size > most && slices.Contains(q.pending[first:last+1], true)
	})
}

// scratch estimates the least free space that the chosen cells need if tables are cut as the
// options say. It looks at a sample of them.
func (x *levelIndex) scratch(cells []Cell) (need int64) {
	const samples = 32
	var chosen []Span
	for _, c := range cells {
		if c.Chosen {
			chosen = append(chosen, c.Span)
		}
	}
	for i := 0; i < len(chosen); i += len(chosen)/samples + 1 {
		need = max(need, x.need(cells, chosen[i]))
	}
	return need
}
