package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/tamp/tamp/pkg/lsm"
	"github.com/tamp/tamp/pkg/store"
)

// The arguments that make this program Pebble's side of a comparison of whole
// processes. The store's directory follows.
const (
	pebblePeerSerial   = "peer-pebble-serial"
	pebblePeerParallel = "peer-pebble-parallel"
)

func pebblePeer(options func() *pebble.Options, parallel bool) func(ctx context.Context, dir string) error {
	return func(ctx context.Context, dir string) error {
		opts := options()
		opts.ErrorIfNotExists = true
		db, err := pebble.Open(dir, opts)
		if err != nil {
			return err
		}
		return errors.Join(compactWhole(ctx, db, parallel), db.Close())
	}
}

func compactWhole(ctx context.Context, db *pebble.DB, parallel bool) error {
	if err := db.Flush(); err != nil {
		return err
	}
	return db.Compact(ctx, []byte{0}, bytes.Repeat([]byte{0xff}, 17), parallel)
}

// pebbleSide is one way to compact an open store.
type pebbleSide struct {
	prepared bool
	compact  func(context.Context, *pebble.DB, *pebble.Options) error
}

func byPebble(parallel bool) pebbleSide {
	return pebbleSide{compact: func(ctx context.Context, db *pebble.DB, _ *pebble.Options) error {
		return compactWhole(ctx, db, parallel)
	}}
}

func byAttach(req store.Request) pebbleSide {
	return pebbleSide{compact: func(ctx context.Context, db *pebble.DB, opts *pebble.Options) error {
		shard, err := lsm.Attach(db, opts)
		if err == nil {
			_, err = shard.Compact(ctx, req)
		}
		return err
	}}
}

func (side pebbleSide) withPrepare() pebbleSide {
	side.prepared = true
	return side
}

// openPebble is an open copy of a store, and the side that is to compact it.
type openPebble struct {
	db      *pebble.DB
	compact func(context.Context) error
}

// open opens the copy in dir, with its garbage still there, and calls use with it.
func (s *pebbleStore) open(dir string, side pebbleSide, opts *pebble.Options, use func(openPebble) error) error {
	if side.prepared {
		opts = lsm.Prepare(opts)
	}
	db, err := pebble.Open(dir, opts)
	if err != nil {
		return err
	}
	if err = s.checkGarbage(db); err == nil {
		err = use(openPebble{db, func(ctx context.Context) error { return side.compact(ctx, db, opts) }})
	}
	return errors.Join(err, db.Close())
}

// compactedBytes is what compactions have written, the running ones included.
func compactedBytes(db *pebble.DB) int64 {
	metrics := db.Metrics()
	total := metrics.Compact.InProgressBytes
	for _, level := range metrics.Levels {
		total += int64(level.TableBytesCompacted)
	}
	return total
}

// pebbleCost holds the figures of one compaction.
type pebbleCost struct {
	time                 time.Duration
	written, freed, peak int64
}

// costOf runs work on a copy of the store, and adds the sizes of the copy's directory to
// the figures that work sets.
func (s *pebbleStore) costOf(work func(dir string, cost *pebbleCost) error) (cost pebbleCost, err error) {
	err = s.withCopy(func(dir string) error {
		stop := repeatEvery(10*time.Millisecond, func() error {
			cost.peak = max(cost.peak, directorySize(dir)-s.size)
			return nil
		})
		err := errors.Join(work(dir, &cost), stop())
		cost.freed = s.size - directorySize(dir)
		return err
	})
	return cost, err
}

// asProcess measures a program that takes the store as its last argument.
func (s *pebbleStore) asProcess(ctx context.Context, program, command string) func() (pebbleCost, error) {
	return func() (pebbleCost, error) {
		return s.costOf(func(dir string, cost *pebbleCost) error {
			before, err := writtenWithChildren()
			if err != nil {
				return err
			}
			took, output, err := timeProcess(ctx, program, command, dir)
			if err != nil {
				return err
			}
			after, err := writtenWithChildren()
			cost.time = took
			cost.written = after - before - int64(len(output))
			return err
		})
	}
}

// whileOpen measures a side while writesPerSecond random keys are overwritten each second.
func (s *pebbleStore) whileOpen(ctx context.Context, side pebbleSide, writesPerSecond int) func() (pebbleCost, error) {
	return func() (pebbleCost, error) {
		return s.costOf(func(dir string, cost *pebbleCost) error {
			return s.open(dir, side, pebbleOptions(), func(o openPebble) error {
				random := pebbleRandom(3)
				start := time.Now()
				done := 0
				stop := repeatEvery(10*time.Millisecond, func() error {
					// The writer makes up for lost time, so that a side gains nothing by starving it.
					due := int(time.Since(start).Seconds()*float64(writesPerSecond)) - done
					done += due
					return overwrite(ctx, o.db, random, s.keys(), due)
				})
				err := o.compact(ctx)
				cost.time = time.Since(start)
				cost.written = compactedBytes(o.db)
				return errors.Join(err, stop())
			})
		})
	}
}

// writtenWithChildren is the kernel's count of the bytes written by this
// process, and by the descendants that have ended.
func writtenWithChildren() (written int64, err error) {
	counts, _ := os.ReadFile("/proc/self/io")
	_, rest, _ := strings.Cut(string(counts), "wchar:")
	if _, err := fmt.Sscan(rest, &written); err != nil || written == 0 {
		return 0, errors.New("counting the bytes that a process writes needs Linux's /proc/self/io")
	}
	return written, nil
}

// repeatEvery calls step now and at each interval, until it fails or stop is called.
func repeatEvery(interval time.Duration, step func() error) (stop func() error) {
	stopped := make(chan struct{})
	result := make(chan error, 1)
	go func() {
		defer close(result)
		ticker := time.NewTicker(interval)
		defer ticker.Stop()
		for {
			if err := step(); err != nil {
				result <- err
				return
			}
			select {
			case <-stopped:
				return
			case <-ticker.C:
			}
		}
	}()
	return func() error {
		close(stopped)
		return <-result
	}
}

// runInTurns runs the sides in turns, so that a change in the machine's load affects all
// alike. It returns a summary of the runs of each side.
func runInTurns[T any](runs int, summarize func([]T) T, sides ...func() (T, error)) ([]T, error) {
	samples := make([][]T, len(sides))
	for range runs {
		for i, side := range sides {
			sample, err := side()
			if err != nil {
				return nil, err
			}
			samples[i] = append(samples[i], sample)
		}
	}
	results := make([]T, len(sides))
	for i := range results {
		results[i] = summarize(samples[i])
	}
	return results, nil
}

func medianBy[T any, N ~int64](samples []T, figure func(T) N) N {
	var figures []N
	for _, sample := range samples {
		figures = append(figures, figure(sample))
	}
	slices.Sort(figures)
	return figures[len(figures)/2]
}

func medianCost(costs []pebbleCost) pebbleCost {
	return pebbleCost{
		time:    medianBy(costs, func(c pebbleCost) time.Duration { return c.time }),
		written: medianBy(costs, func(c pebbleCost) int64 { return c.written }),
		freed:   medianBy(costs, func(c pebbleCost) int64 { return c.freed }),
		peak:    medianBy(costs, func(c pebbleCost) int64 { return c.peak }),
	}
}
