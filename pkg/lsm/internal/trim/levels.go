package trim

import (
	"bytes"
	"cmp"
	"slices"
	"sort"

	"github.com/tamp/tamp/internal/format/pebbledir"
)

// levels holds a version's tables that have point keys or range deletes. Each level is in key order.
type levels [pebbledir.Levels][]pebbledir.Table

// levelsOf sorts a version's tables into levels. It refuses a version that staging does not understand.
func levelsOf(version pebbledir.Version) (l levels, err error) {
	for _, t := range version.SortedTables() {
		if t.Transformed {
			return l, unsupported("table %06d has a synthetic prefix or suffix", t.Number)
		}
		if t.Points == nil {
			continue
		}
		if before := l[t.Level]; t.Level > 0 && len(before) > 0 && !before[len(before)-1].Points.EndsBefore(t.Points.Smallest.User) {
			return l, unsupported("the versions of one key are split over two tables, as only very old versions of Pebble did")
		}
		l[t.Level] = append(l[t.Level], t)
	}
	return l, nil
}

// oldestFirst lists the tables from the bottom level up, and those of level 0 by age.
func (l *levels) oldestFirst() (tables []pebbledir.Table) {
	for _, level := range slices.Backward(l[1:]) {
		tables = append(tables, level...)
	}
	byAge := func(a, b pebbledir.Table) int { return cmp.Compare(a.NewestSeq, b.NewestSeq) }
	return append(tables, slices.SortedStableFunc(slices.Values(l[0]), byAge)...)
}

// newerThan lists the tables that may hold a newer write than t for one of its keys.
func (l *levels) newerThan(t pebbledir.Table) []pebbledir.Table {
	return slices.DeleteFunc(l.overlapping(t, 0, t.Level), func(other pebbledir.Table) bool { return other.NewestSeq <= t.OldestSeq })
}

// olderThan lists the tables that may hold an older write than t for one of its keys.
func (l *levels) olderThan(t pebbledir.Table) []pebbledir.Table {
	return slices.DeleteFunc(l.overlapping(t, t.Level, pebbledir.Levels-1), func(other pebbledir.Table) bool { return t.NewestSeq <= other.OldestSeq })
}

// overlapping lists the other tables, on the levels from first to last, whose bounds overlap t's.
func (l *levels) overlapping(t pebbledir.Table, first, last int) (found []pebbledir.Table) {
	start, end := t.Points.Smallest.User, t.Points.Largest.User
	for level := first; level <= last; level++ {
		tables := l[level]
		if level > 0 {
			tables = tables[:sort.Search(len(tables), func(i int) bool { return bytes.Compare(tables[i].Points.Smallest.User, end) > 0 })]
			tables = tables[sort.Search(len(tables), func(i int) bool { return !tables[i].Points.EndsBefore(start) }):]
		}
		for _, other := range tables {
			if other.Number != t.Number && !other.Points.EndsBefore(start) && !t.Points.EndsBefore(other.Points.Smallest.User) {
				found = append(found, other)
			}
		}
	}
	return found
}
