package compactor

import "sort"

// MinTableSize is the smallest size to which a job on a full disk has tables cut. Smaller
// ones would be thousands.
const MinTableSize = 32 << 10

// WithMargin is the room for writing about n bytes of tables. New tables can compress worse
// than the old ones, and each small one has an index and a partly used last block.
func WithMargin(n int64) int64 { return n + n/6 }

// MinScratch is the free space with which the plan can work if tables are cut as small as
// necessary on their way down. That is the most that a single compaction writes, since each
// frees its inputs when it ends.
func (p Plan) MinScratch(order Order) int64 {
	var most int64
	// What lies over a bottom table is merged into it at once, which leaves the live part.
	// Pebble can draw in neighbours of ten times the size to which it cuts.
	for _, c := range p.Cells {
		if c.Chosen && c.bottom != nil {
			most = max(most, c.live()+11*MinTableSize)
		}
	}
	if len(OnLevel(p.Tables, 0)) == len(p.Tables) && most == 0 {
		return WithMargin(p.Written())
	}
	// The tables above the bottom are as the owner has cut them. They go down whole, with
	// their garbage, together with all that they overlap on the next level.
	for _, group := range order.groups(OnLevel(p.Tables, 0)) {
		most = max(most, Size(group))
	}
	for level := 1; level < Bottom; level++ {
		var below []Table
		if level+1 < Bottom {
			below = order.sorted(OnLevel(p.Tables, level+1))
		}
		for _, t := range OnLevel(p.Tables, level) {
			most = max(most, t.Size+order.sizeUnder(t, below))
		}
	}
	// Tables are cut to a share of the room, and up to a quarter of it goes to their neighbours.
	return WithMargin(min(most+most/3, Size(p.Tables)))
}

// sizeUnder is the size of those tables that t overlaps. They are of one level, in key order.
func (o Order) sizeUnder(t Table, below []Table) (size int64) {
	first := sort.Search(len(below), func(i int) bool { return !o.endsBefore(below[i], t.Start) })
	for i := first; i < len(below) && o.touches(below[i], t.Span); i++ {
		size += below[i].Size
	}
	return size
}
