package compactor

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/dustin/go-humanize"
	"golang.org/x/sync/errgroup"

	"github.com/tamp/tamp/internal/format/pebbledir"
	"github.com/tamp/tamp/pkg/store"
)

// Effort says how much data planning may read.
type Effort int

// The efforts.
const (
	// PropertiesOnly scans nothing, and therefore misses overwritten keys.
	PropertiesOnly Effort = iota
	// ScanUntilDecided scans a cell only until it is known to be worth rewriting.
	ScanUntilDecided
	// ScanFully scans such cells to their end, to measure their garbage.
	ScanFully
)

// Goal says what a job is to achieve, and what restricts it.
type Goal struct {
	Mode store.Mode
	// Target is the layout of a migration.
	Target *Target
	// NoForce is the reason why Pebble cannot be forced to rewrite a table. It is empty if
	// it can.
	NoForce string
	// Snapshot is the sequence number of the oldest open snapshot, or 0.
	Snapshot uint64
}

// neededBySnapshot reports whether a snapshot may still need a table's garbage.
func (g Goal) neededBySnapshot(t Table) bool { return g.Snapshot != 0 && t.NewestSeq >= g.Snapshot }

// PlanInput holds what Plan needs to choose the key ranges to compact.
type PlanInput struct {
	DB     DB
	Tables []Table
	Goal   Goal
	Effort Effort
	// Unflushed, if set, visits the writes that are in no table yet. UnlistedWrites is set
	// when there are such writes and they cannot be listed.
	Unflushed      func(visit func(pebbledir.Write)) error
	UnlistedWrites bool
	// Cuttable is set when the job may choose how tables are cut on their way down.
	Cuttable bool
	// OnCell, if set, is called after each cell with the size of all cells measured so
	// far. Calls may be concurrent.
	OnCell func(done int64)
}

// EffortFor returns the least effort that is enough to decide on a request.
func EffortFor(req store.Request) Effort {
	switch {
	case req.Mode == store.Migrate:
		return PropertiesOnly
	case req.MinGarbage > 0:
		return ScanFully
	case req.Mode == store.Optimize:
		return PropertiesOnly
	}
	return ScanUntilDecided
}

// Plan is what a job will rewrite. Sizes are bytes on disk.
type Plan struct {
	Goal
	Cells []Cell
	// Bytes is the size of the chosen cells, and Freed their garbage.
	Bytes, Freed int64
	// Garbage is that of all cells. Pinned is the part that open snapshots need,
	// and Unreachable the part that only forcing could reach.
	Garbage, Pinned, Unreachable int64
	// Tables are those that the chosen cells touch, and Mismatched the number of
	// tables that differ from a migration's target.
	Tables     []Table
	Mismatched int
	// Linked is the size of the tables to be replaced that links keep on a disk, and
	// LinkedCost the free space that the job uses up for that reason.
	Linked, LinkedCost int64
	// Scratch is the least free space that the job needs if tables are cut as the options say.
	Scratch int64

	// neighbourBytes is the live size of the cells that are rewritten without having been chosen.
	neighbourBytes int64
}

// Written estimates the bytes that the job will write.
func (p Plan) Written() int64 { return max(p.Bytes-p.Freed, 0) + p.neighbourBytes }

// Plan divides the store into cells, estimates their garbage, and chooses those to
// compact. It writes nothing.
func (in PlanInput) Plan(ctx context.Context) (Plan, error) {
	order := Order(in.DB.Compare)
	plan := Plan{Goal: in.Goal, Cells: order.divide(in.Tables)}
	for _, t := range in.Tables {
		if t.Level != Bottom {
			if err := order.apportion(ctx, plan.Cells, t); err != nil {
				return Plan{}, err
			}
		}
	}
	if in.Unflushed != nil {
		if err := in.Unflushed(func(w pebbledir.Write) { plan.Cells = order.addUnflushed(plan.Cells, w) }); err != nil {
			return Plan{}, err
		}
	}
	shares, err := in.measure(ctx, plan.Cells)
	if err != nil {
		return Plan{}, err
	}
	for i := range plan.Cells {
		plan.chooseCell(&plan.Cells[i], shares[i], in.UnlistedWrites)
	}
	if in.Goal.Mode == store.Migrate {
		if err := plan.chooseMismatched(ctx, order, in.Tables); err != nil {
			return Plan{}, err
		}
	}
	outline := in.Tables
	switch {
	case in.Cuttable:
		outline = Select(in.Tables, func(t Table) bool { return t.Level >= Bottom-1 })
	case in.UnlistedWrites && len(plan.Cells) > 0: // the flush may well span all keys
		outline = append(slices.Clip(in.Tables), Table{Span: Span{Start: plan.Cells[0].Start, End: plan.Cells[len(plan.Cells)-1].End}})
	}
	index := order.index(in.DB.Shape(), outline)
	plan.countNeighbours(index)
	plan.Scratch = index.scratch(plan.Cells)
	plan.sumUp(order, in.Tables)
	return plan, nil
}

// measure returns the dead share of each cell. It measures as many cells at once as the
// database may run compactions.
func (in PlanInput) measure(ctx context.Context, cells []Cell) ([]float64, error) {
	shape := in.DB.Shape()
	shares := make([]float64, len(cells))
	var done atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(shape.Slots)
	for i, cell := range cells {
		estimator := garbageEstimator{Cell: cell, blockSize: shape.Layouts[Bottom].BlockSize, effort: in.Effort, unlistedWrites: in.UnlistedWrites}
		if i > 0 {
			estimator.lower = cell.Start
		}
		if i+1 < len(cells) {
			estimator.upper = cells[i+1].Start
		}
		group.Go(func() error {
			return CatchPanic(func() (err error) {
				if err = ctx.Err(); err == nil {
					shares[i], err = estimator.deadShare(ctx, in.DB)
					cells[i] = estimator.Cell
				}
				if in.OnCell != nil {
					in.OnCell(done.Add(cell.Size))
				}
				return err
			})
		})
	}
	return shares, group.Wait()
}

// chooseCell decides whether to compact a cell, given the share of it that is dead. It
// adds the cell's garbage to the plan's totals.
func (p *Plan) chooseCell(c *Cell, share float64, unlistedWrites bool) {
	c.Dead = c.deadBytes(share)
	p.Garbage += c.Dead
	switch b := c.bottom; {
	case b == nil:
	case p.neededBySnapshot(*b):
		own := ownDeadSize(b) / max(c.raw(), 1)
		pinned := min(c.deadBytes(own)-b.SharedGarbage, c.Dead)
		share -= own
		c.Dead -= pinned
		p.Pinned += pinned
	case p.Snapshot != 0 && c.above.oldest > p.Snapshot && c.above.raw <= 1.1*float64(b.RawSize) && !hasOwnGarbage(*b, p.Mode):
		// Everything above is newer than a snapshot that sees everything below.
		share, c.Dead, p.Pinned = 0, 0, p.Pinned+c.Dead
	case p.Mode != store.Migrate && hasOwnGarbage(*b, p.Mode) && p.NoForce == "":
		c.Chosen = true
		c.Force = []Table{*b}
	}
	// A scan does not see range keys. If the bottom table has many, assume that those above replace them.
	if b := c.bottom; b != nil && c.above.rangeKeys && float64(b.RangeKeySize) >= store.WorthRewriting*float64(b.RawSize) {
		share = max(share, store.WorthRewriting)
	}
	merges := c.hasAbove() || unlistedWrites && share > ownDeadSize(c.bottom)/max(c.raw(), 1)
	switch {
	case p.Mode == store.Migrate:
	case merges && (p.Mode == store.Optimize || share >= store.WorthRewriting):
		c.Chosen = true
	case !c.Chosen && share >= store.WorthRewriting:
		p.Unreachable += c.Dead
	}
}

// chooseMismatched chooses the cells of the tables that differ from the target.
func (p *Plan) chooseMismatched(ctx context.Context, order Order, tables []Table) error {
	mismatched, err := p.Target.Mismatched(ctx, tables)
	p.Mismatched = len(mismatched)
	for _, t := range mismatched {
		c := &p.Cells[order.cellOf(p.Cells, t.Start)]
		switch {
		case p.NoForce == "":
			c.Chosen = true
			c.Force = append(c.Force, t)
		case t.Level != Bottom: // merging rewrites it, unless Pebble only moves it
			c.Chosen = true
		}
	}
	return err
}

// countNeighbours counts the cells that Pebble would rewrite along with each run of chosen
// cells. In Reclaim mode it drops a run whose garbage is too small a share of what it adds to the job.
func (p *Plan) countNeighbours(index *levelIndex) {
	// gainBefore[i] is the garbage of the cells before cell i, less the garbage that would justify their rewrite.
	// A neighbour needs twice the share, because Pebble draws in more than can be foreseen.
	gainBefore := make([]float64, len(p.Cells)+1)
	for i, c := range p.Cells {
		share := store.WorthRewriting
		if !c.Chosen {
			share *= 2
		}
		gainBefore[i+1] = gainBefore[i] + float64(c.Dead) - share*float64(c.Size)
	}
	drawn := make([]bool, len(p.Cells))
	// undrawn is the first cell after all those that the runs accepted so far rewrite.
	undrawn := 0
	for first := 0; first < len(p.Cells); first++ {
		if !p.Cells[first].Chosen {
			continue
		}
		last := first
		for last+1 < len(p.Cells) && p.Cells[last+1].Chosen {
			last++
		}
		d := index.inputsOf(p.Cells, Span{Start: p.Cells[first].Start, End: p.Cells[last].End})
		from := max(d.first, undrawn)
		to := max(d.last+1, undrawn)
		if p.Mode != store.Reclaim || from >= first && d.last == last || gainBefore[to] >= gainBefore[from] {
			for undrawn = from; undrawn < to; undrawn++ {
				drawn[undrawn] = true
			}
		} else {
			for i := first; i <= last; i++ {
				p.Cells[i].Chosen = false
			}
		}
		first = last
	}
	for i, c := range p.Cells {
		if drawn[i] && !c.Chosen {
			// Its garbage does not count as freed, because the job may yet avoid the cell.
			p.neighbourBytes += c.live()
			p.countLinked(c)
		}
	}
}

// sumUp totals the chosen cells, and lists the tables that they touch.
func (p *Plan) sumUp(order Order, tables []Table) {
	for _, c := range p.Cells {
		if c.Chosen {
			p.Bytes += c.Size
			p.Freed += c.Dead
			p.countLinked(c)
		}
	}
	p.Tables = Select(tables, func(t Table) bool {
		first, last := order.cellsOf(p.Cells, t)
		return slices.ContainsFunc(p.Cells[first:last+1], func(c Cell) bool { return c.Chosen })
	})
	// A table above the bottom may be written once more on its way down.
	above := Size(Select(p.Tables, func(t Table) bool { return t.Linked && t.Level != Bottom }))
	p.Linked += above
	p.LinkedCost += above
}

// Skipped returns why a store of size bytes should be left alone, or the empty string if
// the plan should run. obsolete is the size of the store's garbage outside tables.
func (p Plan) Skipped(req store.Request, size, obsolete int64) string {
	percent := func(part int64) float64 { return 100 * float64(part) / float64(max(size, 1)) }
	switch total := percent(p.Garbage - p.Pinned + obsolete); {
	case p.Mode != store.Migrate && total < 100*req.MinGarbage:
		return fmt.Sprintf("%.1f%% garbage is below the minimum of %.4g%%", total, 100*req.MinGarbage)
	case p.Mode == store.Reclaim && p.Linked > 0 && p.Linked >= p.Freed:
		return fmt.Sprintf("a rewrite would take %s more disk, because %s", Bytes(p.Linked-p.Freed), LinkedNote(p.Linked))
	case slices.ContainsFunc(p.Cells, func(c Cell) bool { return c.Chosen }):
		return ""
	case p.Mode == store.Migrate && p.Mismatched == 0:
		return "every table has the target layout"
	case p.Mode == store.Optimize:
		return "already one sorted run"
	case p.Mismatched > 0, p.Unreachable > 0:
		return "nothing that can be rewritten online"
	case p.Pinned > 0 && p.Pinned >= p.Garbage/2:
		return "open snapshots still need the garbage"
	case percent(p.Garbage) >= 0.05:
		return fmt.Sprintf("%.1f%% garbage is not worth a rewrite", percent(p.Garbage))
	}
	return "no garbage to reclaim"
}

// HasWideTable reports whether a table to be merged lies mostly over cells that were not chosen.
func (p Plan) HasWideTable(order Order) bool {
	q := newQueue(p.Cells)
	return slices.ContainsFunc(p.Tables, func(t Table) bool {
		first, last := order.cellsOf(p.Cells, t)
		return q.offsets[last+1]-q.offsets[first] > 2*p.Bytes
	})
}

// Bytes formats a size for messages.
func Bytes(n int64) string { return humanize.Bytes(uint64(max(n, 0))) }

// CatchPanic runs call, and returns a panic of Pebble's as an error. Pebble panics when a
// closed database is used, for example.
func CatchPanic(call func() error) (err error) {
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case error:
			err = fmt.Errorf("panic in Pebble: %w", cause)
		default:
			err = fmt.Errorf("panic in Pebble: %v", cause)
		}
	}()
	return call()
}
