package planner

import (
	"context"

	"github.com/tamp/tamp/pkg/messages"
)

// grid returns the states of an operation's or dry run's buckets as a messages.Grid.
func (r *resultPager) grid(ctx context.Context, req messages.OperationRequest) (grid messages.Grid, err error) {
	id, err := parseID(req.ID)
	if err != nil {
		return grid, err
	}
	if s := r.dryRuns.byID(id); s != nil {
		return gridOf(len(s.plan.Entries), func(index int) messages.State { return s.status(index).State }), nil
	}
	err = r.withResults(ctx, id, func(known *results) { grid = gridOf(len(known.view.Plan.Entries), known.state) })
	return grid, err
}

// gridOf groups total buckets into at most messages.MaxGridCells cells.
func gridOf(total int, state func(index int) messages.State) messages.Grid {
	perCell := max(1, (total+messages.MaxGridCells-1)/messages.MaxGridCells)
	cells := make([]byte, 0, messages.MaxGridCells)
	seen := map[messages.State]bool{}
	for from := 0; from < total; from += perCell {
		clear(seen)
		for index := from; index < min(from+perCell, total); index++ {
			seen[state(index)] = true
		}
		cells = append(cells, cellOf(seen))
	}
	return messages.Grid{Total: total, PerCell: perCell, Cells: string(cells)}
}

// cellOf returns the letter of a cell whose buckets have the given states.
func cellOf(seen map[messages.State]bool) byte {
	switch {
	case seen[messages.Failed]:
		return messages.CellFailed
	case seen[messages.Running]:
		return messages.CellRunning
	case seen[messages.Cancelled]:
		return messages.CellCancelled
	case !seen[messages.Pending]:
		return messages.CellSucceeded
	case seen[messages.Succeeded]:
		return messages.CellPartial
	}
	return messages.CellPending
}
