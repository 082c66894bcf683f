package stagetest

import (
	"context"
	"errors"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/tamp/tamp/pkg/lsm"
	"github.com/tamp/tamp/pkg/store"
)

// round is the life of one store, as one seed decides it.
type round struct {
	t       *testing.T
	random  *rand.Rand
	owner   owner
	process *process
	counts  counts
}

// counts says how often each thing has happened.
type counts map[string]int

func newRound(t *testing.T, seed uint64) *round {
	r := &round{t: t, random: rand.New(rand.NewPCG(seed, 1)), owner: owners[seed%uint64(len(owners))], counts: counts{}}
	o := &r.owner
	o.Root = t.TempDir()
	o.Zstd = r.oneIn(6) && (o.Library == 2 || !cgo) // With cgo, Pebble v1 cannot read zstd beside v2.
	o.Filters = r.oneIn(2)
	o.LogsApart = r.oneIn(4)
	o.Blobs = r.oneIn(2) && o.Format >= formatBlobs
	o.Compacts = r.oneIn(2)
	o.TableSize = 2 << 10 << r.random.IntN(3)
	o.BlockSize = 256 << r.random.IntN(4)
	if o.Zstd {
		o.BlockSize = 4 << 10 // Each block costs a new encoder.
	}
	if r.oneIn(8) {
		o.ManifestSize = 4 << 10
	}
	return r
}

func (r *round) oneIn(n int) bool { return r.random.IntN(n) == 0 }

// play stages and applies once, or sometimes twice, so that replacements are replaced in turn.
func (r *round) play() {
	r.cycle(600 + r.random.IntN(600))
	if r.oneIn(6) {
		r.cycle(200)
	}
	r.counts["rounds"]++
	r.counts["rounds on "+r.owner.name()]++
	r.countIf(r.owner.Zstd, "rounds with zstd")
	r.countIf(r.owner.LogsApart, "rounds with logs apart")
}

// cycle has the owner write before, during and after staging, and then applies and compares.
func (r *round) cycle(steps int) {
	r.process = r.owner.start(r.t)
	r.write(steps)
	r.process.wait()
	if r.oneIn(3) {
		r.restart()
		r.write(300)
		r.process.wait()
	}
	if r.oneIn(4) {
		r.stage(1 + r.random.IntN(150))
		r.write(r.random.IntN(60))
	}
	r.stage(0)
	r.write(r.random.IntN(60))
	if r.oneIn(4) {
		r.restart()
		r.write(r.random.IntN(30))
	}
	r.end()
	r.count(r.owner.applyAndCompare(r.t, r.random.Uint64()))
}

func (r *round) write(steps int) { r.process.write(r.random.Uint64(), steps) }

// end stops the owner, or kills it while it writes.
func (r *round) end() {
	if r.oneIn(2) {
		r.process.stop()
		return
	}
	r.process.wait()
	r.write(100)
	time.Sleep(time.Duration(r.random.IntN(3000)) * time.Microsecond)
	r.process.kill()
	r.counts["kills"]++
}

func (r *round) restart() {
	r.end()
	r.owner.Compacts = r.oneIn(3)
	r.process = r.owner.start(r.t)
	r.counts["restarts"]++
}

// steppedContext calls step whenever staging looks for a cancel, which it does at each table.
type steppedContext struct {
	context.Context
	step func()
}

func (c steppedContext) Err() error {
	c.step()
	return c.Context.Err()
}

// stage stages the store while its owner writes. It is cancelled at the given step, unless that is 0.
func (r *round) stage(cancelAt int) {
	request := store.StageRequest{Budget: store.Budget{Share: 1}}
	if r.oneIn(2) {
		request.Budget = store.Budget{Bytes: 1 + r.random.Int64N(24<<10)}
	}
	ctx, cancel := context.WithCancel(r.t.Context())
	defer cancel()
	// The number of steps depends on timing, so they must not draw on the round's own numbers.
	random := rand.New(rand.NewPCG(r.random.Uint64(), 2))
	steps := 0
	_, err := lsm.Closed(r.owner.dir()).Stage(steppedContext{ctx, func() {
		steps++
		if steps == cancelAt {
			cancel()
		}
		if random.IntN(40) == 0 {
			r.process.write(random.Uint64(), random.IntN(50))
			if random.IntN(2) == 0 {
				r.process.wait()
			}
		}
	}}, request)
	switch {
	case errors.Is(err, context.Canceled) && ctx.Err() != nil:
		r.counts["cancelled stagings"]++
	case errors.Is(err, store.CodeBusy) && r.owner.ManifestSize > 0 && strings.Contains(err.Error(), "descend"):
		r.counts["stagings that lost track of the MANIFEST"]++
	case err != nil:
		r.t.Fatalf("want staging to succeed, got %v", err)
	}
}

// count records what an apply has met and done.
func (r *round) count(o outcome) {
	r.counts["applies"]++
	r.countIf(o.Tables > 0, "applies that swapped")
	r.countIf(o.Stale != "", "applies of stale work")
	r.counts["swaps"] += o.Tables
	r.counts["swaps on "+r.owner.name()] += o.Tables
	r.counts["swaps for a new file"] += len(o.after.Tables) - len(o.before.Tables) + o.Tables
	for _, t := range o.gone() {
		r.countIf(t.Level == 0, "swaps in level 0")
		r.countIf(t.RangeKeys != nil, "swaps with range keys")
		r.countIf(t.OldestSeq == t.NewestSeq && t.OldestSeq > 0, "swaps with one sequence number")
	}
	if o.Tables > 0 {
		r.countIf(len(o.before.Backings) > 0, "applies beside virtual tables")
		r.countIf(len(o.before.Blobs) > 0, "applies beside blob files")
	}
}

func (r *round) countIf(happened bool, what string) {
	if happened {
		r.counts[what]++
	}
}
