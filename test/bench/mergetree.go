package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"time"

	"github.com/tamp/tamp/internal/base/disk"
	"github.com/tamp/tamp/pkg/row"
)

// Both sides get these, Snappy and a 10-bit bloom filter.
const (
	treeBuffer = 32 << 20
	treeCache  = 128 << 20
)

func treeBenchmarks() (all []benchmark) {
	for _, scale := range []struct {
		name       string
		rows, runs int
	}{{"2M", 2_000_000, 5}, {"20M", 20_000_000, 1}} {
		load := upserts(scale.rows)
		all = append(all,
			benchmark{"mergetree/" + scale.name + "/ingest", func(ctx context.Context, b *bench) error { return load.ingest(ctx, b, scale.runs) }},
			benchmark{"mergetree/" + scale.name + "/full", func(ctx context.Context, b *bench) error { return load.full(ctx, b, scale.runs) }})
	}
	return append(all, combiningBenchmarks()...)
}

// upserts is a workload of that many writes. Its 16-byte keys are drawn at random from as
// many keys, and its 100-byte values compress to about two thirds.
type upserts int

// fillKey sets key to the nth key. The keys for odd n are never written, so reads of them
// miss.
func fillKey(key []byte, n int) {
	x := uint64(n) * 0x9e3779b97f4a7c15
	binary.BigEndian.PutUint64(key, x^x>>29)
	binary.BigEndian.PutUint64(key[8:], x*x)
}

// write divides the workload into equal parts, and writes one of them in batches of 100.
func (u upserts) write(ctx context.Context, to keyValueStore, part, parts int) error {
	random := rand.New(rand.NewPCG(uint64(part), 0))
	batch := make([]row.Row, 100)
	for i := range batch {
		batch[i] = row.Row{Key: make([]byte, 16), Value: make([]byte, 100)}
	}
	for range int(u) / parts / len(batch) {
		for _, r := range batch {
			fillKey(r.Key, 2*random.IntN(int(u)))
			for at := 0; at < 56; at += 8 {
				binary.LittleEndian.PutUint64(r.Value[at:], random.Uint64())
			}
		}
		if err := errors.Join(to.write(ctx, batch), ctx.Err()); err != nil {
			return err
		}
	}
	return nil
}

type ingested struct {
	written           int64
	took, hit, missed time.Duration
}

func (u upserts) ingest(ctx context.Context, b *bench, runs int) error {
	side := func(open opener) func() (ingested, error) {
		return func() (got ingested, err error) {
			err = inFreshStore(b, open, func(s keyValueStore, counted *countingDisk) (err error) {
				start := time.Now()
				if err := errors.Join(u.write(ctx, s, 0, 1), s.settle(ctx)); err != nil {
					return err
				}
				got.took = time.Since(start)
				got.written = counted.written.Load()
				got.hit, got.missed, err = u.read(s)
				return err
			})
			return got, err
		}
	}
	sides, err := runInTurns(runs, func(all []ingested) ingested {
		return ingested{
			written: medianBy(all, func(i ingested) int64 { return i.written }), took: medianBy(all, func(i ingested) time.Duration { return i.took }),
			hit: medianBy(all, func(i ingested) time.Duration { return i.hit }), missed: medianBy(all, func(i ingested) time.Duration { return i.missed }),
		}
	}, side(treeWith(nil)), side(pebbleWith(true)))
	if err != nil {
		return err
	}
	tree, peer := sides[0], sides[1]
	share := float64(tree.written) / float64(peer.written)
	b.report("bytes written", fmt.Sprintf("%s against %s, %.2f times as much", inMB(tree.written), inMB(peer.written), share), "at most 0.5", share <= 0.5)
	if share > 0.5 {
		if err := u.explainWritten(ctx, b, tree.written, peer.written); err != nil {
			return err
		}
	}
	b.reportFaster("ingest, compaction included", tree.took, peer.took, 1.5)
	b.reportSlower("100,000 reads that hit, processor time", tree.hit, peer.hit, 1.5)
	b.reportSlower("100,000 reads that miss, processor time", tree.missed, peer.missed, 1.5)
	return nil
}

// explainWritten shows how much of the tree's bytes its strategy decides.
func (u upserts) explainWritten(ctx context.Context, b *bench, tree, peer int64) error {
	written := func(option, value string, finish func(keyValueStore, context.Context) error) (n int64, err error) {
		err = inFreshStore(b, treeWith(map[string]string{option: value}), func(s keyValueStore, counted *countingDisk) error {
			defer func() { n = counted.written.Load() }()
			return errors.Join(u.write(ctx, s, 0, 1), finish(s, ctx))
		})
		return n, err
	}
	flushed, errFlushed := written("write-only", "true", keyValueStore.flush)
	lazier, errLazier := written("num-sorted-run.compaction-trigger", "20", keyValueStore.settle)
	if err := errors.Join(errFlushed, errLazier); err != nil {
		return err
	}
	fmt.Printf("          flushes alone write %.2f times the peer's bytes, and each row is written %.1f times; with a trigger of 20 runs, %.2f times the peer's\n",
		float64(flushed)/float64(peer), float64(tree)/float64(flushed), float64(lazier)/float64(peer))
	return nil
}

// read measures reads that hit and reads that miss, once the cache is warm. Nothing then
// waits for the disk, so it measures processor time, which a busy machine disturbs less.
func (u upserts) read(s keyValueStore) (hit, missed time.Duration, err error) {
	const reads = 100_000
	written := rand.New(rand.NewPCG(0, 0))
	key := make([]byte, 16)
	known := make([]int, 0, 2*reads)
	for i := range int(u) {
		if n := written.IntN(int(u)); i%(int(u)/cap(known)) == 0 {
			known = append(known, 2*n)
		}
		for range 7 { // the value's share of the sequence
			written.Uint64()
		}
	}
	written.Shuffle(len(known), func(i, j int) { known[i], known[j] = known[j], known[i] })
	var took [2]time.Duration
	for round := range 4 {
		miss := round % 2
		start := processorTime()
		for _, n := range known[round/2*reads:][:reads] {
			fillKey(key, n+miss)
			if found, err := s.has(key); err != nil || found == (miss == 1) {
				return 0, 0, errors.Join(err, fmt.Errorf("key %d: found is %v", n+miss, found))
			}
		}
		took[miss] = processorTime() - start
	}
	return took[0], took[1], nil
}

func (u upserts) full(ctx context.Context, b *bench, runs int) error {
	// The oldest run is at the bottom, as in a table that has been compacted before.
	side := func(open opener) func() (time.Duration, error) {
		return func() (took time.Duration, err error) {
			err = inFreshStore(b, open, func(s keyValueStore, _ *countingDisk) (err error) {
				for part := 0; part < 5 && err == nil; part++ {
					err = errors.Join(u.write(ctx, s, part, 5), s.flush(ctx))
					if part == 0 {
						err = errors.Join(err, s.compact(ctx))
					}
				}
				const mostPerRow = 200 // bytes, of data and changelog
				err = errors.Join(err, recycleMemory(filepath.Join(b.dir, "memory"), mostPerRow*int64(u)))
				start := time.Now()
				err = errors.Join(err, s.compact(ctx))
				took = time.Since(start)
				return err
			})
			return took, err
		}
	}
	manual := func(producer string) opener {
		return treeWith(map[string]string{
			"changelog-producer": producer, "num-sorted-run.compaction-trigger": "1000", "write-buffer-size": "1gb",
			"full-compaction.delta-commits": "2",
		})
	}
	times, err := runInTurns(runs, medianTime, side(manual("none")), side(manual("full-compaction")), side(pebbleWith(false)))
	if err != nil {
		return err
	}
	b.reportFaster("full compaction of five runs", times[0], times[2], 1.5)
	b.reportSlower("the same with a changelog, against without", times[1], times[0], 1.5)
	return nil
}

func (b *bench) reportFaster(work string, tampTime, peerTime time.Duration, least float64) {
	ratio := float64(peerTime) / float64(tampTime)
	b.report(work, fmt.Sprintf("%s, %.2f times as fast", formatComparison(tampTime, peerTime), ratio), fmt.Sprint("at least ", least), ratio >= least)
}

func (b *bench) reportSlower(work string, tampTime, peerTime time.Duration, most float64) {
	ratio := float64(tampTime) / float64(peerTime)
	b.report(work, fmt.Sprintf("%s, %.2f times as long", formatComparison(tampTime, peerTime), ratio), fmt.Sprint("at most ", most), ratio <= most)
}

func inFreshStore(b *bench, open opener, use func(keyValueStore, *countingDisk) error) error {
	path := filepath.Join(b.dir, "store")
	counted := newCountingDisk()
	s, err := open(path, counted)
	if err != nil {
		return err
	}
	return errors.Join(use(s, counted), s.Close(), os.RemoveAll(path), disk.SyncDir(b.dir))
}
