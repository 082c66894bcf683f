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
	// spaceTimeout is how long a job waits for room. Pebble deletes the tables
	// that a step has replaced in the background.
	spaceTimeout = 2 * time.Second
	pollInterval = 20 * time.Millisecond
)

// StepRunner carries out a job's steps, and reports the conditions under which they run.
// Package online implements it for a database that serves, and package offline for a
// closed store.
type StepRunner interface {
	// Force puts a flushed write that changes no content into each table's span,
	// so that compacting it rewrites the table. The tables are in key order. It
	// returns the span of those writes.
	Force(ctx context.Context, tables []Table) (Span, error)
	// Free returns the free disk space, and the part of it that no step may use.
	Free() (free, reserve int64, err error)
	// Pressure returns why no step should start now, or the empty string.
	Pressure() string
	// Writing reports whether the owner has written since the last call.
	Writing() bool
	// Compact calls DB.Compact for a step that writes about need bytes. It returns when
	// Pebble's work has ended and the job's rate allows the next step.
	Compact(ctx context.Context, span Span, need int64) error
}

// Job runs a plan on a database whose memtables have been flushed.
type Job struct {
	DB     DB
	Runner StepRunner
	Plan   Plan
	Meter  *progress.Poller
	// Rate, if set, keeps steps to about half a second.
	Rate int64
	// Paced is set when the runner can slow and stop writes within a step. Guarded is set
	// when it also fails them before the disk is full.
	Paced, Guarded bool
	// MaxDraw is the most bottom data that one table above may pull into a step. The
	// default allows for the tables that Pebble itself cuts.
	MaxDraw int64

	order Order
	shape Shape
	// size is that of all tables at the start. gap is the distance, in bytes of cells,
	// that concurrent steps try to keep.
	size, gap int64
	// startSeq is the newest sequence number at the start. The job ignores later writes.
	startSeq uint64
	// done is the size of the finished cells, and freed their garbage.
	done, freed int64
	listing     listing
}

// listing is what the job knows of the live tables. It serves several steps, because listing
// all tables before every step would take quadratic time.
type listing struct {
	index *levelIndex
	live  map[uint64]bool
	made  time.Time
	// cellsDone counts the cells of the steps that have ended since.
	cellsDone int
}

// due reports whether to list the tables again. A small store is listed before every step.
func (l listing) due() bool {
	const tablesPerCell, maxAge = 128, time.Second
	return len(l.live) <= tablesPerCell*(1+l.cellsDone) || time.Since(l.made) > maxAge
}

// list renews the listing, and drops from the queue what earlier steps or Pebble's own compactions have done.
func (j *Job) list(q *queue) error {
	tables, err := j.DB.Outline()
	if err != nil {
		return err
	}
	j.listing = listing{index: j.order.index(j.shape, tables), live: ids(tables), made: time.Now()}
	bytes, dead := j.order.dropDone(q, tables, j.listing.live, j.startSeq)
	j.done += bytes
	j.freed += dead
	return nil
}

// Run carries out the plan. The notes say what it could not do.
func (j *Job) Run(ctx context.Context) (notes []string, err error) {
	j.order = j.DB.Compare
	j.shape = j.DB.Shape()
	before, err := j.DB.Outline()
	if err != nil {
		return nil, err
	}
	j.size = Size(before)
	j.gap = j.shape.Cut(before)
	for _, t := range before {
		j.startSeq = max(j.startSeq, t.NewestSeq)
	}
	q := newQueue(j.Plan.Cells)
	if err := j.split(ctx, before, q); err != nil {
		return nil, err
	}
	original := ids(before)
	if err := j.runSteps(ctx, q); err != nil {
		return nil, err
	}
	return j.finish(ctx, original)
}

// split rewrites wide tables in place, which makes Pebble cut them by what lies
// under them. Tables on higher levels are cut on their way down.
func (j *Job) split(ctx context.Context, tables []Table, q *queue) error {
	if j.Plan.NoForce != "" {
		return nil
	}
	for _, t := range j.order.tooWide(tables, q, cmp.Or(j.MaxDraw, 3*j.gap)) {
		if free, reserve, err := j.Runner.Free(); err != nil || !j.Guarded && free-reserve < t.Size+j.gap {
			return err // the steps will say what is needed
		}
		span, err := j.Runner.Force(ctx, []Table{t})
		if err == nil {
			err = j.compactOnce(ctx, Span{Start: span.Start, End: span.Start}, t.Size+j.gap)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// admittedStep is a step for which need bytes of disk space have been set aside.
type admittedStep struct {
	Step
	need int64
}

// stepResult says how a step ended.
type stepResult struct {
	admittedStep
	err error
}

// runSteps runs the queue's steps, as many at once as there are slots. After an error it
// starts no more. It returns only when no step is running.
func (j *Job) runSteps(ctx context.Context, q *queue) (err error) {
	j.listing = listing{}
	var inProgress []admittedStep
	results := make(chan stepResult)
	for {
		if err == nil {
			var round []admittedStep
			if round, err = j.nextRound(ctx, q, inProgress); err == nil {
				err = j.force(ctx, round)
			}
			for _, step := range round {
				if err == nil {
					inProgress = append(inProgress, step)
					go func() {
						results <- stepResult{step, CatchPanic(func() error { return j.compact(ctx, step) })}
					}()
				}
			}
		}
		if len(inProgress) == 0 {
			return err
		}
		result := <-results
		inProgress = slices.DeleteFunc(inProgress, func(step admittedStep) bool { return step.first == result.first })
		if result.err == nil {
			j.listing.cellsDone += result.last - result.first + 1
			j.done += result.Bytes
			j.freed = j.freed + result.Bytes - result.Live
			j.Meter.Reach(j.done)
		} else if err == nil {
			err = j.explain(result)
		}
	}
}

// explain returns a failed step's error. If the disk was too full, that error says how
// much space is needed and how much is free.
func (j *Job) explain(result stepResult) error {
	free, reserve, err := j.Runner.Free()
	if need := result.need + reserve; err == nil && store.CodeOf(result.err) == store.CodeNoSpace && need > free {
		return &store.NoSpaceError{Need: need, Free: free}
	}
	return result.err
}

// nextRound takes the steps that may start now. If no step is in progress, it waits until
// one may start or none is left.
func (j *Job) nextRound(ctx context.Context, q *queue, inProgress []admittedStep) ([]admittedStep, error) {
	defer j.Meter.Wait("")
	for timeLeft := spaceTimeout; q.count > 0; {
		if err := ctx.Err(); err != nil {
			return nil, context.Cause(ctx)
		}
		reason := j.Runner.Pressure()
		if reason == "" {
			round, err := j.admit(q, inProgress)
			full, isFull := errors.AsType[*store.NoSpaceError](err)
			timeLeft -= pollInterval
			if !isFull || timeLeft < 0 {
				return round, err
			}
			reason = fmt.Sprintf("waiting for disk space: need %s, free %s", Bytes(full.Need), Bytes(full.Free))
		}
		if len(inProgress) > 0 {
			break
		}
		j.Meter.Wait(reason)
		_ = wait.Sleep(ctx, pollInterval) // the loop tests ctx
	}
	return nil, nil
}

// admit takes from the queue as many steps as the free slots and the free space allow. It
// halves a step that does not fit, and fails if not even one cell fits, unless the job is
// Guarded.
func (j *Job) admit(q *queue, inProgress []admittedStep) (round []admittedStep, err error) {
	free, reserve, err := j.Runner.Free()
	if err != nil {
		return nil, err
	}
	if j.listing.due() {
		if err := j.list(q); err != nil {
			return nil, err
		}
	}
	room := free - reserve
	slots := j.shape.Slots
	var running []Step
	for _, step := range inProgress {
		room -= step.need
		running = append(running, step.Step)
	}
	writing := j.Runner.Writing()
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
	for len(running) < slots && (len(inProgress) == 0 || !together) {
		step, found := q.next(most, running, j.gap)
		// A failed flush cannot be told from a failed compaction, so none is made beside one.
		if !found || len(step.Force) > 0 && len(inProgress) > 0 {
			break
		}
		need := j.listing.index.need(j.Plan.Cells, step.Span)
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
		room -= need
		running = append(running, step)
		round = append(round, admittedStep{step, need})
	}
	return round, nil
}

// limit returns the largest size of a step. Steps are as large as the free space allows,
// but small enough that the store grows by at most a sixth. With brief, a step takes about
// half a second at the job's rate.
func (j *Job) limit(q *queue, room int64, slots int, brief bool) limit {
	n := int64(slots)
	most := limit{
		bytes: max(j.size/4, minStep),
		// Nor does one step take most of what is left, while other slots idle.
		live: min(room/(2*n), max(j.size/6+j.freed, minStep)/n, max(q.live/n, minStep/2), maxStep),
	}
	if brief {
		most.live = min(most.live, j.Rate/2)
	}
	return most
}

// force has the runner write into each table that the round must rewrite and that still
// exists. It widens the steps to include those writes.
func (j *Job) force(ctx context.Context, round []admittedStep) error {
	for i, step := range round {
		if force := Select(step.Force, func(t Table) bool { return j.listing.live[t.ID] }); len(force) > 0 {
			span, err := j.Runner.Force(ctx, j.order.sorted(force))
			if err != nil {
				return err
			}
			round[i].Span = j.order.join(step.Span, span)
		}
	}
	return nil
}

// compact compacts a step until its tables are on the bottom level.
func (j *Job) compact(ctx context.Context, step admittedStep) error {
	if step.hasBottom {
		return j.compactOnce(ctx, step.Span, step.need)
	}
	// Pebble stops one level below the lowest table that it finds.
	for range Levels {
		tables, err := j.DB.Outline()
		if err != nil {
			return err
		}
		tables = j.order.touching(tables, step.Span)
		onBottom := len(OnLevel(tables, Bottom))
		if onBottom == len(tables) {
			return nil
		}
		if err := j.compactOnce(ctx, step.Span, step.need); err != nil || onBottom > 0 {
			return err
		}
	}
	return nil
}

// compactOnce runs one compaction, unless the job is cancelled. Pebble would start work even then.
func (j *Job) compactOnce(ctx context.Context, span Span, need int64) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return j.Runner.Compact(ctx, span, need)
}

// ids returns the set of the tables' IDs.
func ids(tables []Table) map[uint64]bool {
	set := make(map[uint64]bool, len(tables))
	for _, t := range tables {
		set[t.ID] = true
	}
	return set
}
