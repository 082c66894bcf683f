package planner

import (
	"strings"
	"testing"

	"github.com/tamp/tamp/pkg/messages"
)

func TestGridCellTakesTheStateThatMattersMost(t *testing.T) {
	states := map[byte]messages.State{
		'p': messages.Pending, 'r': messages.Running, 's': messages.Succeeded, 'f': messages.Failed, 'c': messages.Cancelled,
	}
	const idle = messages.MaxGridCells
	for buckets, want := range map[string]messages.Grid{
		"":                        {PerCell: 1},
		"prsfc":                   {Total: 5, PerCell: 1, Cells: "prsfc"},
		strings.Repeat("p", idle): {Total: idle, PerCell: 1, Cells: strings.Repeat("p", idle)},
		strings.Repeat("p", idle) + "ss" + "sp" + "sr" + "rf" + "sc" + "cf" + "s": {
			Total: idle + 13, PerCell: 2, Cells: strings.Repeat("p", idle/2) + "shrfcfs",
		},
	} {
		if got := gridOf(len(buckets), func(i int) messages.State { return states[buckets[i]] }); got != want {
			t.Errorf("%d buckets gave %+v, want %+v", len(buckets), got, want)
		}
	}
}
