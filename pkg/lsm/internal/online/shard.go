// Package online compacts a Pebble database that its owner has open, while the
// owner reads and writes. All that differs between Pebble v1 and v2 is behind DB.
package online

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/tamp/tamp/pkg/internal/progress"
	"github.com/tamp/tamp/pkg/lsm/internal/compactor"
	"github.com/tamp/tamp/pkg/store"
)

// DB is an owner's open database. It is implemented in pkg/lsm/attach.go and
// pkg/lsm/lsmv1/attach.go.
type DB interface {
	compactor.DB
	// Ready fails if the database is closed or read-only.
	Ready() error
	Stats() Stats
	// StartFlush gives a channel that is closed when the memtables are in tables.
	StartFlush() (<-chan struct{}, error)
	// WhyNoForce returns why WriteNoOps must not be called, or the empty string.
	WhyNoForce(tables []compactor.Table) string
	// WriteNoOps unsets a range key that nobody sets, from each key to the next possible
	// key.
	WriteNoOps(keys [][]byte) error
	// Snapshot keeps the present content readable until release.
	Snapshot() (content compactor.Source, release func() error)
	// Files is the file system. Dir is the store's directory in it.
	Files() Files
	Dir() string
}

// Stats holds what a job needs of Pebble's metrics and options.
type Stats struct {
	// Compacted counts the bytes that compactions have written, running ones too.
	Compacted int64
	// Received rises with every write of the owner's.
	Received int64
	// FlushAttempts counts flushes, failed ones too.
	FlushAttempts int64
	// Unflushed is set when the memtables may hold writes.
	Unflushed bool
	// Snapshot is the sequence number of the oldest open snapshot, or 0.
	Snapshot uint64
	// Zombies is the size of replaced files that iterators hold, and Logs that of the WAL.
	Zombies, Logs int64
	// BlobGarbage is the dead space in blob files, where it is worth a mention.
	BlobGarbage int64
	HasBlobs    bool
	// Compactions and Flushes are those running now.
	Compactions, Flushes int
	// Level0 is that level's depth. Writes stop at Level0Stop.
	Level0, Level0Stop int
	// MemTables is their size. Writes stop at MemTableStop.
	MemTables, MemTableStop int64
	MemTableSize            int64
}

// Shard is a store.Store on an open database.
type Shard struct {
	lifetime
	db DB
	// gates is nil unless the options were prepared.
	gates      *Gates
	compacting atomic.Bool
}

// New returns the shard of db. It fails if a table cannot be read with the comparer and
// the merger in the options, as when those are not the options that opened the database.
func New(db DB, comparer string, gates *Gates, guard CloseGuard) (*Shard, error) {
	s := &Shard{lifetime: lifetime{guard: guard}, db: db, gates: gates}
	s.shardCtx, s.cancel = context.WithCancel(context.Background())
	err := s.use(context.Background(), db, func(call) error {
		tables, err := db.Outline()
		if err != nil || len(tables) == 0 {
			return err
		}
		// Opening a table checks its comparer, and its merger, against the options.
		file, err := tables[0].Open()
		switch {
		case err == nil:
			return file.Close()
		case store.CodeOf(err) == store.CodeNotFound:
			return nil
		}
		return store.Errorf(store.CodeInvalid, "the store's tables cannot be read with these options (comparer %q): %w; "+
			"attach it with the options that opened it", comparer, err)
	})
	if err != nil {
		return nil, err
	}
	return s, nil
}

// Compact implements store.Store.
func (s *Shard) Compact(ctx context.Context, req store.Request) (store.Result, error) {
	start := time.Now()
	req, err := req.Normalize()
	if err := errors.Join(err, ctx.Err()); err != nil {
		return store.Result{}, err
	}
	reports := &reporter{callback: req.OnProgress}
	job := &compaction{Shard: s, req: req}
	err = s.use(ctx, s.db, func(c call) error {
		if !s.compacting.CompareAndSwap(false, true) {
			return store.Errorf(store.CodeBusy, "the store is already being compacted; wait for that to end")
		}
		defer s.compacting.Store(false)
		job.meter = progress.StartPoller(func(p store.Progress) { reports.report(c.attachedCtx, p) })
		defer job.meter.Stop()
		return job.run(c.ctx, c.openCtx)
	})
	if err := cmp.Or(err, reports.wait()); err != nil {
		return store.Result{}, err
	}
	job.result.Duration = time.Since(start)
	return job.result, nil
}

// Estimate implements store.Store.
func (s *Shard) Estimate(ctx context.Context, req store.Request) (estimate store.Estimate, err error) {
	// Unflushed deletes could be anywhere, and only a scan of everything finds them.
	const mostToScan = 1 << 30
	if req, err = req.Normalize(); err != nil {
		return estimate, err
	}
	err = s.use(ctx, s.db, func(c call) error {
		input, usage, err := s.planInput(req)
		if err != nil {
			return err
		}
		stats := s.db.Stats()
		if req.Mode != store.Migrate {
			input.Effort = compactor.ScanFully
			input.UnlistedWrites = stats.Unflushed && compactor.Size(input.Tables) <= mostToScan
		}
		plan, err := input.Plan(c.ctx)
		estimate = store.Estimate{
			Before: usage.size, Live: max(usage.size-plan.Garbage, 0), Linked: plan.Linked,
			LowerBound: stats.Unflushed && !input.UnlistedWrites && req.Mode != store.Migrate,
		}
		if err == nil {
			estimate.FreeDisk, err = s.db.Files().Free(s.db.Dir())
		}
		if err == nil && plan.Skipped(req, usage.size, 0) == "" {
			estimate.Freed = plan.Freed - plan.Linked
			estimate.Written = plan.Written()
			estimate.Scratch = plan.Scratch + plan.LinkedCost + reserve(stats)
		}
		return err
	})
	return estimate, err
}

// goal returns the goal of a request. It fails for a migration to a layout that the
// database does not write.
func (s *Shard) goal(req store.Request) (goal compactor.Goal, err error) {
	goal = compactor.Goal{Mode: req.Mode, Snapshot: s.db.Stats().Snapshot}
	if req.Mode == store.Migrate {
		goal.Target, err = compactor.NewTarget(s.db.Shape(), req.Layout)
	}
	return goal, err
}

// planInput collects what the planner needs, and measures the database's files.
func (s *Shard) planInput(req store.Request) (input compactor.PlanInput, _ usage, err error) {
	input = compactor.PlanInput{DB: s.db, Effort: compactor.EffortFor(req)}
	if input.Goal, err = s.goal(req); err != nil {
		return input, usage{}, err
	}
	if input.Tables, err = s.db.Tables(); err != nil {
		return input, usage{}, err
	}
	input.Goal.NoForce = s.db.WhyNoForce(input.Tables)
	used, err := measure(s.db)
	compactor.ShareOutFiles(input.Tables, used.files)
	return input, used, err
}

// ErrClosed and ErrReadOnly are the failures of DB.Ready.
var (
	ErrClosed   = store.Errorf(store.CodeClosed, "the database is closed; open and attach it again to compact it")
	ErrReadOnly = store.Errorf(store.CodeInvalid, "the database is open read-only; open it for writing to compact it")
)
