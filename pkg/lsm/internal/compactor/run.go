package compactor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tamp/tamp/internal/base/wait"
	"github.com/tamp/tamp/pkg/internal/progress"
	"github.com/tamp/tamp/pkg/store"
)

const (
	// minStep keeps the cuts between steps rare, since each may cost one table
	// written twice. maxStep bounds what a cancel waits for, or wastes.
	minStep = 16 << 20
	maxStep = 1 << 30
	// spacePatience is how long a job waits for room. Pebble deletes the tables
	// that a step has replaced in the background.
	spacePatience = 2 * time.Second
	pollEvery     = 20 * time.Millisecond
)

// Host is what a job needs of whoever has the database open.
type Host interface {
	// Force puts a flushed write that changes no content into each table's span,
	// so that compacting it rewrites the table. The tables are in key order. It
	// returns the span of those writes.
	Force(ctx context.Context, tables []Table) (Span, error)
	// Free is the free disk space, and the part of it that no step may use.
	Free() (free, reserve int64, err error)
	// Pressure is why no step should start now, or empty.
	Pressure() string
	// Writing reports whether the owner has written since the last call.
	Writing() bool
	// Compact is DB.Compact of a step that writes about need bytes. It returns when
	// Pebble's work on it has ended, and has been paid for at the rate.
	Compact(ctx context.Context, span Span, need int64) error
}

// Job runs a plan on a database whose memtables have been flushed.
type Job struct {
	DB    DB
	Host  Host
	Plan  Plan
	Meter *progress.Poller
	// Rate, if set, keeps steps to about half a second.
	Rate int64
	// Paced is set when the host paces and stops writes within a step, and Guarded
	// when it also fails them before the disk is full.
	Paced, Guarded bool
	// MaxDraw is the most bottom data that one table above may draw into a step.
	// The default allows for what Pebble's own cuts leave.
	MaxDraw int64

	order     Order
	shape     Shape
	size, gap int64
	// horizon is the newest sequence number at the start. What the owner writes
	// after that is not this job's concern.
	horizon     uint64
	done, freed int64
}

// Run compacts. The notes name what it could not do.
func (j *Job) Run(ctx context.Context) (notes []string, err error) {
	j.order, j.shape = j.DB.Compare, j.DB.Shape()
	before, err := j.DB.Outline()
	if err != nil {
		return nil, err
	}
	j.size, j.gap = Size(before), j.shape.Cut(before)
	for _, t := range before {
		j.horizon = max(j.horizon, t.NewestSeq)
	}
	q := newQueue(j.Plan.Cells)
	if err := j.split(ctx, before, q); err != nil {
		return nil, err
	}
	if err := j.drain(ctx, q); err != nil {
		return nil, err
	}
	return j.finish(ctx, before)
}

// split rewrites wide tables in place, which makes Pebble cut them by what lies
// under them. Tables on higher levels are cut on their way down.
func (j *Job) split(ctx context.Context, tables []Table, q *queue) error {
	if j.Plan.NoForce != "" {
		return nil
	}
	for _, t := range j.order.tooWide(tables, q, cmp.Or(j.MaxDraw, 3*j.gap)) {
		if free, reserve, err := j.Host.Free(); err != nil || !j.Guarded && free-reserve < t.Size+j.gap {
			return err // the steps will say what is needed
		}
		span, err := j.Host.Force(ctx, []Table{t})
		if err == nil {
			err = j.compact(ctx, Span{Start: span.Start, End: span.Start}, t.Size+j.gap)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// flight is a step that has been given room on the disk.
type flight struct {
	Step
	need int64
}

type landing struct {
	flight
	err error
}

// drain runs the queue's steps, as many at once as there are slots. It returns
// only when none is running.
func (j *Job) drain(ctx context.Context, q *queue) (err error) {
	var flying []flight
	landings := make(chan landing)
	for {
		if err == nil {
			var round []flight
			if round, err = j.nextRound(ctx, q, flying); err == nil {
				err = j.force(ctx, round)
			}
			for _, f := range round {
				if err == nil {
					flying = append(flying, f)
					go func() { landings <- landing{f, Guard(func() error { return j.compact(ctx, f.Span, f.need) })} }()
				}
			}
		}
		if len(flying) == 0 {
			return err
		}
		l := <-landings
		flying = slices.DeleteFunc(flying, func(f flight) bool { return f.first == l.first })
		if l.err == nil {
			j.done, j.freed = j.done+l.Bytes, j.freed+l.Bytes-l.Live
			j.Meter.Reach(j.done)
		} else if err == nil {
			err = j.explain(l)
		}
	}
}

// explain puts figures to a step that did not fit.
func (j *Job) explain(l landing) error {
	free, reserve, err := j.Host.Free()
	if need := l.need + reserve; err == nil && store.CodeOf(l.err) == store.CodeNoSpace && need > free {
		return &store.NoSpaceError{Need: need, Free: free}
	}
	return l.err
}

// nextRound takes the steps that may start now. With none flying, it waits until
// one may, or until none is left.
func (j *Job) nextRound(ctx context.Context, q *queue, flying []flight) ([]flight, error) {
	defer j.Meter.Wait("")
	for patience := spacePatience; slices.Contains(q.pending, true); {
		if err := ctx.Err(); err != nil {
			return nil, context.Cause(ctx)
		}
		reason := j.Host.Pressure()
		if reason == "" {
			round, err := j.admit(q, flying)
			full, isFull := errors.AsType[*store.NoSpaceError](err)
			if patience -= pollEvery; !isFull || patience < 0 {
				return round, err
			}
			reason = fmt.Sprintf("waiting for disk space: need %s, free %s", Bytes(full.Need), Bytes(full.Free))
		}
		if len(flying) > 0 {
			break
		}
		j.Meter.Wait(reason)
		_ = wait.Sleep(ctx, pollEvery) // the loop tests ctx
	}
	return nil, nil
}

func (j *Job) admit(q *queue, flying []flight) (round []flight, err error) {
	free, reserve, err := j.Host.Free()
	if err != nil {
		return nil, err
	}
	tables, err := j.DB.Outline()
	if err != nil {
		return nil, err
	}
	// Earlier steps, or Pebble's own compactions, may have done more than was planned.
	bytes, dead := j.order.dropDone(q, tables, j.horizon)
	j.done, j.freed = j.done+bytes, j.freed+dead
	room, slots := free-reserve, j.shape.Slots
	var running []Step
	for _, f := range flying {
		room, running = room-f.need, append(running, f.Step)
	}
	writing := j.Host.Writing()
	switch {
	case j.Rate > 0:
		slots = 1
	case writing: // one is left to the owner's own compactions
		slots = max(slots-1, 1)
	}
	// Each step flushes the memtable and brings it down through the upper levels.
	// Under a writer, steps therefore start together, and share that.
	together := writing && (j.Rate == 0 || j.Paced)
	most := j.limit(q, free-reserve, slots, j.Rate > 0 && !together)
	for len(running) < slots && (len(flying) == 0 || !together) {
		step, found := q.next(most, running, j.gap)
		// A failed flush cannot be told from a failed compaction, so none is made beside one.
		if !found || len(step.Force) > 0 && len(flying) > 0 {
			break
		}
		need := j.order.need(j.shape, tables, j.Plan.Cells, step.Span)
		switch {
		case need <= room:
		case len(running) > 0:
			return round, nil
		case step.last > step.first:
			most.bytes = step.Bytes / 2
			continue
		case !j.Guarded:
			return nil, &store.NoSpaceError{Need: need + reserve, Free: free}
		}
		q.take(step)
		room, running, round = room-need, append(running, step), append(round, flight{step, need})
	}
	return round, nil
}

// limit makes steps as large as the disk allows, and so that it holds at most a
// sixth more than at the start.
func (j *Job) limit(q *queue, room int64, slots int, brief bool) limit {
	n := int64(slots)
	most := limit{
		bytes: max(j.size/4, minStep),
		// Nor does one step take most of what is left, while other slots idle.
		live: min(room/(2*n), max(j.size/6+j.freed, minStep)/n, max(q.left()/n, minStep/2), maxStep),
	}
	if brief {
		most.live = min(most.live, j.Rate/2)
	}
	return most
}

// force marks the tables that a round must rewrite and that are still there.
func (j *Job) force(ctx context.Context, round []flight) error {
	for i, f := range round {
		if len(f.Force) == 0 {
			continue
		}
		tables, err := j.DB.Outline()
		if err != nil {
			return err
		}
		live := ids(tables)
		if force := Select(f.Force, func(t Table) bool { return live[t.ID] }); len(force) > 0 {
			span, err := j.Host.Force(ctx, j.order.sorted(force))
			if err != nil {
				return err
			}
			round[i].Span = j.order.join(f.Span, span)
		}
	}
	return nil
}

// compact brings a span down to the bottom.
func (j *Job) compact(ctx context.Context, span Span, need int64) error {
	// Pebble stops one level below the lowest table that it finds.
	for range Levels {
		tables, err := j.DB.Outline()
		if err != nil {
			return err
		}
		tables = j.order.touching(tables, span)
		grounded := len(OnLevel(tables, Bottom))
		if grounded == len(tables) {
			return nil
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err := j.Host.Compact(ctx, span, need); err != nil || grounded > 0 {
			return err
		}
	}
	return nil
}

func ids(tables []Table) map[uint64]bool {
	set := make(map[uint64]bool, len(tables))
	for _, t := range tables {
		set[t.ID] = true
	}
	return set
}
