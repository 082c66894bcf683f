package online

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tamp/tamp/internal/base/disk"
	"github.com/tamp/tamp/internal/base/ratelimit"
)

// MinSlots is the least number of compactions that prepared options allow at once.
const MinSlots = 2

// Also is an event handler that calls the owner's, if there is one, and then ours.
func Also[Info any](owners, ours func(Info)) func(Info) {
	return func(info Info) {
		if owners != nil {
			owners(info)
		}
		ours(info)
	}
}

// Gates are those of all databases that share one prepared Options value.
type Gates struct {
	mu    sync.Mutex
	byDir map[string]*Gate
	// running counts the compactions under each job number. Databases number
	// theirs apart, and events do not say whose they are.
	running map[int]int
}

// For is the gate of the database in dir.
func (g *Gates) For(dir string) *Gate {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.byDir == nil {
		g.byDir = map[string]*Gate{}
	}
	if g.byDir[dir] == nil {
		g.byDir[dir] = &Gate{gates: g}
	}
	return g.byDir[dir]
}

// Began hears that a compaction has started.
func (g *Gates) Began(job int) { g.count(job, 1) }

// Ended hears that a compaction has ended.
func (g *Gates) Ended(job int) { g.count(job, -1) }

func (g *Gates) count(job, change int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.running == nil {
		g.running = map[int]int{}
	}
	if g.running[job] += change; g.running[job] <= 0 {
		delete(g.running, job)
	}
}

func (g *Gates) jobs() []int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Collect(maps.Keys(g.running))
}

// Gate stands before every write of one database's compactions. It lets all pass
// unless a job is running. Flushes and the log never meet it.
type Gate struct {
	gates *Gates
	job   atomic.Pointer[gateJob]
	// unpaced lifts the rate.
	unpaced atomic.Bool
}

type gateJob struct {
	ctx   context.Context
	pacer *ratelimit.Pacer
	// slice is the most bytes in one wait, so that hurry soon takes effect.
	slice int
}

func (g *Gate) open(ctx context.Context, rate int64) {
	g.unpaced.Store(false)
	g.job.Store(&gateJob{ctx: ctx, pacer: ratelimit.New(rate), slice: int(min(max(cmp.Or(rate, math.MaxInt32)/50, 1), 1<<20))})
}

func (g *Gate) close() { g.job.Store(nil) }

// File is what a gate needs of either version's vfs.File.
type File interface {
	Write(p []byte) (int, error)
	Fd() uintptr
}

// Write writes bytes that Admit has let through to a compaction's file. While a job with
// a rate runs, it also hands the file to the disk in small pieces, which writeback counts.
// The owner's syncs queue behind those pieces, and Pebble's own are four times as large.
func (g *Gate) Write(file File, writeback *disk.Writeback, p []byte) (int, error) {
	const pieceSize = 128 << 10
	n, err := file.Write(p)
	if job := g.job.Load(); job != nil && job.pacer != nil {
		writeback.Wrote(file.Fd(), n, pieceSize)
	}
	return n, err
}

// Admit holds a write of n bytes to the job's rate, and refuses it once the job
// is cancelled. Pebble starts an automatic compaction that was refused again.
func (g *Gate) Admit(n int) bool {
	for n > 0 {
		job := g.job.Load()
		switch {
		case job == nil:
			return true
		case g.unpaced.Load():
			return job.ctx.Err() == nil
		case job.pacer.Wait(job.ctx, min(n, job.slice)) != nil:
			return g.job.Load() != job
		}
		n -= job.slice
	}
	return true
}

// quiesce waits for the compactions that were running when the job was cancelled.
// Pebble v2's Compact does not.
func (g *Gate) quiesce(db DB) {
	var cancelledJobs []int
	listed := false
	// The limit is for compactions of other databases that share the options.
	for start := time.Now(); time.Since(start) < time.Minute; time.Sleep(time.Millisecond) {
		active := db.Stats().Compactions
		running := g.gates.jobs()
		switch {
		case active == 0:
			return
		case active > len(running): // one has yet to announce its start, or is clearing up
		case !listed:
			cancelledJobs, listed = running, true
		case !slices.ContainsFunc(cancelledJobs, func(job int) bool { return slices.Contains(running, job) }):
			return
		}
	}
}
