package compactor

import "sort"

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

// levelIndex finds what Pebble rewrites when it compacts a span, without a pass over all tables.
type levelIndex struct {
	order Order
	base  int
	cut   int64
	// levels holds the inputs of each level above the bottom, in key order.
	levels [Bottom][]input
}

// input is what Pebble takes as a whole: a table, or on level 0 a group of overlapping tables.
type input struct {
	Span
	endExcluded bool
	// sizeBefore is the size of the level's earlier inputs.
	size, sizeBefore int64
}

// index returns the levelIndex of the tables.
func (o Order) index(shape Shape, tables []Table) *levelIndex {
	x := &levelIndex{order: o, base: shape.BaseLevel(tables), cut: shape.Cut(tables)}
	for level := range x.levels {
		var sizeBefore int64
		for _, group := range o.groups(OnLevel(tables, level)) {
			in := input{Span: o.widen(group[0].Span, group), endExcluded: true, size: Size(group), sizeBefore: sizeBefore}
			for _, t := range group {
				in.endExcluded = in.endExcluded && o.endsBefore(t, in.End)
			}
			x.levels[level] = append(x.levels[level], in)
			sizeBefore += in.size
		}
	}
	return x
}

// drawn returns the size of one level's inputs when span is compacted, and span widened to hold them.
func (x *levelIndex) drawn(level int, span Span) (size int64, extent Span) {
	o := x.order
	inputs := x.levels[level]
	first := sort.Search(len(inputs), func(i int) bool {
		return !o.endsBefore(Table{Span: inputs[i].Span, EndExcluded: inputs[i].endExcluded}, span.Start)
	})
	last := sort.Search(len(inputs), func(i int) bool { return o(inputs[i].Start, span.End) > 0 }) - 1
	if last < first {
		return 0, span
	}
	size = inputs[last].sizeBefore + inputs[last].size - inputs[first].sizeBefore
	return size, o.join(span, Span{Start: inputs[first].Start, End: inputs[last].End})
}

// stepInputs describes what Pebble rewrites when it compacts one span.
type stepInputs struct {
	// first and last are the cells whose bottom tables it rewrites.
	first, last int
	// above is the size of its largest compaction between upper levels.
	above int64
}

// inputsOf predicts what Pebble rewrites when it compacts span.
func (x *levelIndex) inputsOf(cells []Cell, span Span) (d stepInputs) {
	o := x.order
	reach := span
	for level := range Bottom - 1 {
		size, extent := x.drawn(level, span)
		reach = o.join(reach, extent)
		if into := max(level+1, x.base); size > 0 && into < Bottom {
			below, _ := x.drawn(into, extent)
			d.above = max(d.above, size+below)
		}
	}
	if x.base == Bottom {
		d.first = o.cellOf(cells, reach.Start)
		d.last = o.cellOf(cells, reach.End)
		return d
	}
	// Higher tables are cut on their way down, but a piece may stick out on either side.
	_, within := x.drawn(Bottom-1, span)
	d.first = o.cellOf(cells, within.Start)
	d.last = o.cellOf(cells, within.End)
	for left, edge := x.cut, o.cellOf(cells, reach.Start); left > 0 && d.first > edge; left -= cells[d.first].Size {
		d.first--
	}
	for left, edge := x.cut, o.cellOf(cells, reach.End); left > 0 && d.last < edge; left -= cells[d.last].Size {
		d.last++
	}
	return d
}

// need estimates the most that compacting span writes before it frees anything. That is
// the output of its largest single compaction, since each one frees its inputs.
func (x *levelIndex) need(cells []Cell, span Span) int64 {
	d := x.inputsOf(cells, span)
	var live int64
	for _, c := range cells[d.first : d.last+1] {
		live += c.live()
	}
	return max(live, d.above)
}
