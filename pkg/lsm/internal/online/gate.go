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

// Also returns an event handler that calls the owner's handler, if there is one, and then
// ours.
func Also[Info any](owners, ours func(Info)) func(Info) {
	return func(info Info) {
		if owners != nil {
			owners(info)
		}
		ours(info)
	}
}

// Gates holds the gates of all databases that were opened with one prepared Options value.
type Gates struct {
	mu    sync.Mutex
	byDir map[string]*Gate
	// running counts the compactions that have each job number. Every database numbers its
	// own jobs, and events do not say which database they come from.
	running map[int]int
}

// For returns the gate of the database in dir.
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

// Began records that a compaction has started.
func (g *Gates) Began(job int) { g.count(job, 1) }

// Ended records that a compaction has ended.
func (g *Gates) Ended(job int) { g.count(job, -1) }

func (g *Gates) count(job, change int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.running == nil {
		g.running = map[int]int{}
	}
	g.running[job] += change
	if g.running[job] <= 0 {
		delete(g.running, job)
	}
}

// jobs returns the numbers of the running compactions.
func (g *Gates) jobs() []int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Collect(maps.Keys(g.running))
}

// Gate paces and stops the writes of one database's compactions while a job is running. At
// other times it lets every write through. Flushes and log writes do not pass through it.
type Gate struct {
	gates *Gates
	job   atomic.Pointer[gateJob]
	// unpaced suspends the rate while the owner's writes are close to stalling.
	unpaced atomic.Bool
}

// gateJob holds the context and the rate of the running job.
type gateJob struct {
	ctx   context.Context
	pacer *ratelimit.Pacer
	// slice is the most bytes to wait for at once, so that unpaced soon takes effect.
	slice int
}

// open subjects the compactions' writes to ctx and to the rate, until close is called.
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

// Admit waits until the job's rate allows a write of n bytes. It returns false once the
// job is cancelled. If that stops an automatic compaction, Pebble starts it again.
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
			cancelledJobs = running
			listed = true
		case !slices.ContainsFunc(cancelledJobs, func(job int) bool { return slices.Contains(running, job) }):
			return
		}
	}
}
