package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	pebblev1 "github.com/cockroachdb/pebble"

	"github.com/tamp/tamp/internal/base/wait"
	"github.com/tamp/tamp/pkg/store"
)

const (
	// wholeBudget lets staging take every table that is worth it.
	wholeBudget = "--budget=100%"
	// stagingMemory is the most memory that staging or an apply may take.
	stagingMemory = 256e6
)

// prunedInput returns a pruned store, which it builds when it is first asked.
type prunedInput func(context.Context, *bench) (*prunedStore, error)

func stagingBenchmarks() []benchmark {
	pruned := func(scale pebbleScale) prunedInput {
		return input("pruned"+scale.name, func(ctx context.Context, dir string) (*prunedStore, error) {
			return buildPruned(ctx, dir, scale)
		})
	}
	small := pruned(pebbleScale{name: "300MB", bytes: 300e6, tableSize: 8 << 20, runs: 3})
	// At this size the node's own compactions collect much of the garbage, and about 3 GB remain.
	large := pruned(pebbleScale{name: "3GB", bytes: 5.4e9, tableSize: 16 << 20, runs: 1})
	return []benchmark{
		{"staging/downtime", stagingDowntime(small, large)},
		{"staging/freed/300MB", small.measuredBy(stagingFreed)},
		{"staging/freed/3GB", large.measuredBy(stagingFreed)},
		{"staging/latency/300MB", small.measuredBy(stagingLatency)},
		{"staging/latency/3GB", large.measuredBy(stagingLatency)},
		{"staging/many-tables", applyManyTables},
	}
}

func (pruned prunedInput) measuredBy(run func(context.Context, *bench, *prunedStore) error) func(context.Context, *bench) error {
	return func(ctx context.Context, b *bench) error {
		s, err := pruned(ctx, b)
		if err != nil {
			return err
		}
		fmt.Printf("  a pruned store of %s\n", inMB(s.size))
		return run(ctx, b, s)
	}
}

// outage is one way to compact a store, seen from an owner that is down meanwhile.
type outage struct {
	time time.Duration
	// These are set only for `tamp stage` with `tamp apply`.
	stageTime                time.Duration
	stageMemory, applyMemory int64
}

// summarizeOutages returns the median of the times, and the most memory.
func summarizeOutages(runs []outage) (summary outage) {
	summary.time = medianBy(runs, func(o outage) time.Duration { return o.time }).Round(time.Millisecond)
	summary.stageTime = medianBy(runs, func(o outage) time.Duration { return o.stageTime }).Round(time.Millisecond)
	for _, run := range runs {
		summary.stageMemory = max(summary.stageMemory, run.stageMemory)
		summary.applyMemory = max(summary.applyMemory, run.applyMemory)
	}
	return summary
}

func stagingDowntime(small, large prunedInput) func(context.Context, *bench) error {
	return func(ctx context.Context, b *bench) error {
		_, smallHooked, smallApply, err := b.outages(ctx, small)
		if err != nil {
			return err
		}
		closed, hooked, apply, err := b.outages(ctx, large)
		if err != nil {
			return err
		}
		report := func(work string, small, large time.Duration) {
			b.report(work, fmt.Sprintf("%v against %v, 1/%.0f", large, closed.time, float64(closed.time)/float64(large)),
				"at most 1/20", 20*large <= closed.time)
			b.report(work+", for ten times the bytes", fmt.Sprintf("%v against %v", large, small),
				"no growth, taken as at most 1.5 times", 2*large <= 3*small)
		}
		report("downtime of compact --staged", smallHooked.time, hooked.time)
		report("apply, whole process", smallApply.time, apply.time)
		b.reportStagingMemory(apply)
		return nil
	}
}

// outages measures a closed `tamp compact`, `tamp compact --staged` and `tamp apply`.
func (b *bench) outages(ctx context.Context, pruned prunedInput) (closed, hooked, apply outage, err error) {
	s, err := pruned(ctx, b)
	if err != nil {
		return closed, hooked, apply, err
	}
	all, err := runInTurns(s.runs, summarizeOutages,
		onCopy(&s.pebbleStore, func(dir string) (outage, error) {
			_, took, err := b.compact(ctx, dir)
			return outage{time: took}, err
		}),
		onCopy(&s.pebbleStore, func(dir string) (outage, error) {
			status, _, err := b.compact(ctx, dir, "--staged", wholeBudget, "--stop=true", "--start=true")
			if err != nil || status.Result == nil || status.Result.Freed() <= 0 {
				return outage{}, errors.Join(errors.New("the staged compaction freed nothing"), err)
			}
			return outage{time: status.Result.Downtime}, nil
		}),
		onCopy(&s.pebbleStore, func(dir string) (outage, error) { return b.stageAndApply(ctx, dir, 1) }))
	if err != nil {
		return closed, hooked, apply, err
	}
	fmt.Printf("  a pruned store of %s; median of %d: closed %v, staged downtime %v, apply %v after %v of staging\n",
		inMB(s.size), s.runs, all[0].time, all[1].time, all[2].time, all[2].stageTime)
	return all[0], all[1], all[2], nil
}

// onCopy returns a side that measures a fresh copy of the store.
func onCopy[T any](s *pebbleStore, measure func(dir string) (T, error)) func() (T, error) {
	return func() (result T, err error) {
		err = s.withCopy(func(dir string) error {
			result, err = measure(dir)
			return err
		})
		return result, err
	}
}

// stageAndApply measures the two commands. It fails unless they replace at least that many tables.
func (b *bench) stageAndApply(ctx context.Context, dir string, tables int) (o outage, err error) {
	start := time.Now()
	if o.stageMemory, err = peakMemory(ctx, b.tamp, "stage", dir, wholeBudget); err != nil {
		return o, err
	}
	o.stageTime = time.Since(start)
	before := tableBytes(dir)
	info, _, err := b.inspect(ctx, dir)
	if err != nil || info.Staged == nil || info.Staged.Tables < tables {
		return o, errors.Join(fmt.Errorf("fewer than %d tables are staged: %+v", tables, info.Staged), err)
	}
	start = time.Now()
	o.applyMemory, err = peakMemory(ctx, b.tamp, "apply", dir)
	o.time = time.Since(start)
	// The replaced tables stay until the owner starts, so an apply adds to the tables.
	if err == nil && tableBytes(dir) <= before {
		err = errors.New("nothing was applied")
	}
	return o, err
}

func (b *bench) reportStagingMemory(o outage) {
	target := "under " + inMB(stagingMemory)
	b.report("stage, peak memory", inMB(o.stageMemory), target, o.stageMemory < stagingMemory)
	b.report("apply, peak memory", inMB(o.applyMemory), target, o.applyMemory < stagingMemory)
}

// applyManyTables measures a store in which every table has garbage, and none can simply be dropped.
func applyManyTables(ctx context.Context, b *bench) error {
	const tables = 10000
	s, err := buildPebble(ctx, filepath.Join(b.dir, "store"), pebbleScale{bytes: 375e6, tableSize: 37 << 10}, aThirdOverwritten)
	if err != nil {
		return err
	}
	o, err := b.stageAndApply(ctx, s.dir, tables)
	if err != nil {
		return err
	}
	fmt.Printf("  a store of %s with at least %d tables to replace, staged in %v\n", inMB(s.size), tables, o.stageTime.Round(time.Second))
	b.report("apply, whole process", o.time.Round(time.Millisecond).String(), "under 1s", o.time < time.Second)
	b.reportStagingMemory(o)
	return nil
}

func stagingFreed(ctx context.Context, b *bench, s *prunedStore) error {
	closed, err := onCopy(&s.pebbleStore, func(dir string) (int64, error) {
		_, err := b.freedByCompaction(ctx, dir)
		return s.tables - tableBytes(dir), err
	})()
	if err != nil {
		return err
	}
	report := func(work string, freed, peer int64) {
		b.report(work, fmt.Sprintf("%s against %s, %.1f%%", inMB(freed), inMB(peer), 100*float64(freed)/float64(peer)),
			"at least 90%", peer > 0 && 10*freed >= 9*peer)
	}
	idle, err := s.freedByApply(ctx, b, func(*blockOwner) error { return nil })
	if err != nil {
		return err
	}
	report("an idle owner, against a closed compaction", idle, closed)
	writers := []struct {
		name  string
		write func(*blockOwner) error
	}{
		{"adds and prunes", (*blockOwner).advance},
		{"rewrites random", (*blockOwner).rewrite},
	}
	for _, writer := range writers {
		freed, err := s.freedByApply(ctx, b, writer.write)
		if err != nil {
			return err
		}
		report("an owner that "+writer.name+" blocks for 1% of the store, against the idle one", freed, idle)
	}
	return nil
}

// freedByApply returns by how much an apply and a restart shrink the tables. The owner calls write
// once for each hundred blocks. It does so after the staging, when that can spoil the most work.
func (s *prunedStore) freedByApply(ctx context.Context, b *bench, write func(*blockOwner) error) (freed int64, err error) {
	err = s.withCopy(func(dir string) error {
		err := s.withOwner(dir, func(o *blockOwner) error {
			staging, _, err := firstOf[store.Staging](ctx, b, "stores", "stage", dir, wholeBudget)
			if err != nil {
				return err
			}
			fmt.Printf("          %d tables staged in %s\n", staging.Tables, inMB(staging.Staged))
			return errors.Join(repeat(ctx, s.height/100, func() error { return write(o) }), o.settle(ctx))
		})
		if err != nil {
			return err
		}
		before := tableBytes(dir)
		if _, _, err := timeProcess(ctx, b.tamp, "apply", dir); err != nil {
			return err
		}
		// What the owner's compactions would free after the restart is not the apply's doing.
		db, err := pebblev1.Open(dir, &pebblev1.Options{Logger: quietV1Logger{pebblev1.DefaultLogger}, DisableAutomaticCompactions: true})
		if err != nil {
			return err
		}
		err = db.Close()
		freed = before - tableBytes(dir)
		fmt.Printf("          the owner had changed the size of its tables by %s\n", inMB(before-s.tables))
		return err
	})
	return freed, err
}

func stagingLatency(ctx context.Context, b *bench, s *prunedStore) error {
	var p99 []pebbleP99
	err := s.withCopy(func(dir string) error {
		return s.withOwner(dir, func(o *blockOwner) (err error) {
			// The owner is left alone for as long as the staging before has taken.
			var took time.Duration
			stage := o.foreground(func() (err error) {
				took, _, err = timeProcess(ctx, b.tamp, "stage", dir, wholeBudget, "--rate=20MB")
				return err
			})
			stageAndDiscard := func() (pebbleP99, error) {
				p99, err := stage()
				_, _, errDiscard := timeProcess(ctx, b.tamp, "stage", dir, "--discard")
				// The wait keeps the freeing of the staged files out of the next run.
				return p99, errors.Join(err, errDiscard, o.settle(ctx))
			}
			p99, err = runInTurns(s.runs, medianP99, stageAndDiscard, o.foreground(func() error { return wait.Sleep(ctx, took) }))
			return err
		})
	})
	if err != nil {
		return err
	}
	report := func(work string, with, without time.Duration) {
		b.report(fmt.Sprintf("%s, median of %d", work, s.runs), fmt.Sprintf("%v against %v, %.2f times", with, without, float64(with)/float64(without)),
			"at most 1.5", 2*with <= 3*without)
	}
	report("read p99", p99[0].read, p99[1].read)
	report("synced write p99", p99[0].write, p99[1].write)
	return nil
}

// foreground reads a random block and syncs a small write up to once a millisecond each, during work.
func (o *blockOwner) foreground(work func() error) func() (pebbleP99, error) {
	return func() (p99 pebbleP99, err error) {
		reader := pebbleRandom(o.random.Uint64())
		stopReads := timeCalls(&p99.read, func() error {
			_, value, err := o.db.Get(bodyKey(o.liveHeight(reader)))
			if err != nil {
				return err
			}
			return value.Close()
		})
		stopWrites := timeCalls(&p99.write, func() error { return o.db.Set([]byte("state"), pebbleValue(o.random), pebblev1.Sync) })
		err = errors.Join(work(), stopReads(), stopWrites())
		return p99, err
	}
}
