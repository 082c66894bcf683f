package compactor

import (
	"slices"
	"sort"
)

// Order compares two keys as a database's comparer does.
type Order func(a, b []byte) int

// endsBefore reports whether all of the table's keys come before key.
func (o Order) endsBefore(t Table, key []byte) bool {
	order := o(t.End, key)
	return order < 0 || order == 0 && t.EndExcluded
}

// touches reports whether the table's range overlaps span.
func (o Order) touches(t Table, span Span) bool {
	return o(t.Start, span.End) <= 0 && !o.endsBefore(t, span.Start)
}

// touching returns the tables whose ranges overlap span.
func (o Order) touching(tables []Table, span Span) []Table {
	return Select(tables, func(t Table) bool { return o.touches(t, span) })
}

// sorted returns a copy of tables in the order of their first keys.
func (o Order) sorted(tables []Table) []Table {
	tables = slices.Clone(tables)
	slices.SortStableFunc(tables, func(a, b Table) int { return o(a.Start, b.Start) })
	return tables
}

// join returns the smallest span that holds both a and b.
func (o Order) join(a, b Span) Span {
	if o(b.Start, a.Start) < 0 {
		a.Start = b.Start
	}
	if o(b.End, a.End) > 0 {
		a.End = b.End
	}
	return a
}

// widen returns the smallest span that holds span and all the tables.
func (o Order) widen(span Span, tables []Table) Span {
	for _, t := range tables {
		span = o.join(span, t.Span)
	}
	return span
}

// groups divides tables into groups, in key order, so that no two groups overlap.
func (o Order) groups(tables []Table) (groups [][]Table) {
	var furthest Table
	for _, t := range o.sorted(tables) {
		if len(groups) == 0 || o.endsBefore(furthest, t.Start) {
			groups = append(groups, nil)
			furthest = t
		} else if order := o(t.End, furthest.End); order > 0 || order == 0 && !t.EndExcluded {
			furthest = t
		}
		groups[len(groups)-1] = append(groups[len(groups)-1], t)
	}
	return groups
}

// cellOf returns the index of the cell that holds key. Keys before the first cell belong
// to the first, and keys after the last cell to the last.
func (o Order) cellOf(cells []Cell, key []byte) int {
	return sort.Search(len(cells)-1, func(i int) bool { return o(key, cells[i+1].Start) < 0 })
}

// cellsOf finds the first and the last cell that t touches.
func (o Order) cellsOf(cells []Cell, t Table) (first, last int) {
	first = o.cellOf(cells, t.Start)
	last = o.cellOf(cells, t.End)
	if last > first && o.endsBefore(t, cells[last].Start) {
		last--
	}
	return first, last
}

// Bytewise is the name of Pebble's default comparer.
const Bytewise = "leveldb.BytewiseComparator"

// Successor returns the next key in bytewise order.
func Successor(key []byte) []byte { return append(slices.Clip(key), 0) }

// Widen extends a span of one key as little as possible, because Pebble refuses to compact
// such a span. Under a custom comparer tamp cannot make up a key, so it extends the span
// to the nearest bound of a table.
func Widen(db DB, span Span, comparer string) (Span, error) {
	order := Order(db.Compare)
	if order(span.Start, span.End) < 0 {
		return span, nil
	}
	if comparer == Bytewise {
		return Span{Start: span.Start, End: Successor(span.End)}, nil
	}
	tables, err := db.Outline()
	var keys [][]byte
	for _, t := range tables {
		keys = append(keys, t.Start, t.End)
	}
	slices.SortFunc(keys, order)
	if i := sort.Search(len(keys), func(i int) bool { return order(keys[i], span.End) > 0 }); i < len(keys) {
		span.End = keys[i]
	} else if i := sort.Search(len(keys), func(i int) bool { return order(keys[i], span.Start) >= 0 }); i > 0 {
		span.Start = keys[i-1]
	}
	return span, err
}
