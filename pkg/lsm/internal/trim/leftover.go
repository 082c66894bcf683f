package trim

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/tamp/tamp/pkg/lsm/internal/compactor"
	"github.com/tamp/tamp/pkg/store"
)

// maxNamed is the most tables that one note names.
const maxNamed = 5

// leftOver describes the tables that are worth replacing and have no replacement.
type leftOver struct {
	// garbage is that of the tables which a later round can take, and smallest the least room
	// that one of them needs.
	garbage, smallest int64
	// hindered holds the others, by their obstacles.
	hindered map[string]hinderedTables
}

// hinderedTables are the tables that one obstacle keeps from being replaced.
type hinderedTables struct {
	names   []string
	garbage int64
}

func (j *job) leftOver() leftOver {
	left := leftOver{smallest: math.MaxInt64, hindered: map[string]hinderedTables{}}
	var tombstones int64
	for _, t := range j.levels.oldestFirst() {
		s, surveyed := j.surveys[t.Number]
		tombstones += s.bytesOf(s.keptTombstones)
		if !surveyed || j.isReplaced(t.Number) || s.overrated || !s.worthReplacing(s.remaining()) {
			continue
		}
		if obstacle := j.obstacle(t); obstacle != "" {
			tables := left.hindered[obstacle]
			tables.names = append(tables.names, fmt.Sprintf("%06d", t.Number))
			tables.garbage += s.size - s.remaining()
			left.hindered[obstacle] = tables
			continue
		}
		left.garbage += s.size - s.remaining()
		left.smallest = min(left.smallest, s.remaining())
	}
	if left.garbage > 0 {
		left.garbage += tombstones // They can go together with the values that they hide.
	}
	return left
}

// notes names the tables that cannot be replaced, and a budget that is too small for any table.
func (l leftOver) notes(report store.Staging) (notes []string) {
	for _, obstacle := range slices.Sorted(maps.Keys(l.hindered)) {
		tables := l.hindered[obstacle]
		names := tables.names
		if len(names) > maxNamed {
			names = append(names[:maxNamed:maxNamed], fmt.Sprintf("%d more", len(names)-maxNamed))
		}
		notes = append(notes, fmt.Sprintf("about %s of garbage stays in tables that %s: %s",
			compactor.Bytes(tables.garbage), obstacle, strings.Join(names, ", ")))
	}
	if l.garbage > 0 && l.smallest > report.Budget {
		notes = append(notes, fmt.Sprintf("the budget of %s is too small for the tables that are left, of which the smallest needs %s; "+
			"raise the budget, or make room, since staging takes at most half of the free space", compactor.Bytes(report.Budget), compactor.Bytes(l.smallest)))
	}
	return notes
}
