package trim

import (
	"bytes"
	"slices"
	"sort"

	"github.com/tamp/tamp/internal/format/pebbledir"
)

// olderValues holds the ranges of keys in which an older table may still have a value that one
// table's tombstones hide. They are in order, and do not overlap.
type olderValues []pebbledir.Bounds

// olderValuesUnder finds where t's tombstones must stay. That is over every older table, unless
// it has been scanned against t itself, and either had no dead value or has a replacement. It also
// returns the tables of the last kind, without whose replacements t's cannot be applied.
func (j *job) olderValuesUnder(t pebbledir.Table) (older olderValues, needs []uint64) {
	var unsettled []pebbledir.Table
	for _, under := range j.levels.olderThan(t) {
		replacement, replaced := j.replaced[under.Number]
		survey, surveyed := j.surveys[under.Number]
		switch {
		case surveyed && survey.deadValues == 0 && slices.Contains(survey.against, t.Number):
		case replaced && slices.Contains(replacement.Against, t.Number):
			needs = append(needs, under.Number)
		default:
			unsettled = append(unsettled, under)
		}
	}
	slices.SortFunc(unsettled, byFirstPoint)
	for _, under := range unsettled {
		last := len(older) - 1
		switch {
		case last < 0 || older[last].EndsBefore(under.Points.Smallest.User):
			older = append(older, *under.Points)
		case under.Points.Largest.Compare(older[last].Largest) > 0:
			older[last].Largest = under.Points.Largest
		}
	}
	return older, needs
}

// from returns the first range that does not end before key.
func (o olderValues) from(key []byte) (pebbledir.Bounds, bool) {
	i := sort.Search(len(o), func(i int) bool { return !o[i].EndsBefore(key) })
	if i == len(o) {
		return pebbledir.Bounds{}, false
	}
	return o[i], true
}

// mayHold reports whether an older value of key may be left.
func (o olderValues) mayHold(key []byte) bool {
	bounds, found := o.from(key)
	return found && bytes.Compare(bounds.Smallest.User, key) <= 0
}

// mayLieIn reports whether an older value may be left from start up to end.
func (o olderValues) mayLieIn(start, end []byte) bool {
	bounds, found := o.from(start)
	return found && bytes.Compare(bounds.Smallest.User, end) < 0
}
