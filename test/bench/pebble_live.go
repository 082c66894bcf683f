package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/tamp/tamp/internal/base/wait"
	"github.com/tamp/tamp/pkg/store"
)

func pebbleCancel(ctx context.Context, b *bench, s *pebbleStore) error {
	attach := byAttach(store.Request{})
	times, err := runInTurns(s.runs, func(runs []time.Duration) time.Duration { return quantile(runs, 0.5).Round(time.Millisecond) },
		s.timeCancellation(ctx, attach.withPrepare()), s.timeCancellation(ctx, attach), s.longestStep(ctx),
		s.timeCancellation(ctx, byPebble(false)), s.timeCancellation(ctx, byPebble(true)))
	if err != nil {
		return err
	}
	prepared, plain, step := times[0], times[1], times[2]
	peer := fmt.Sprintf(" against %v, or %v in parallel", times[3], times[4])
	b.report("cancel until idle, with Prepare", prepared.String()+peer, "250ms", prepared <= 250*time.Millisecond)
	b.report("cancel until idle, without", plain.String()+peer, "one step, "+step.String(), plain <= step)
	return nil
}

// manualOnly returns options without automatic compactions, whose work would be counted as
// a side's.
func manualOnly() *pebble.Options {
	opts := pebbleOptions()
	opts.DisableAutomaticCompactions = true
	return opts
}

// timeCancellation cancels a side once it has written a twentieth of the store's size, and
// measures the time until it has returned and Pebble is idle.
func (s *pebbleStore) timeCancellation(ctx context.Context, side pebbleSide) func() (time.Duration, error) {
	return func() (took time.Duration, err error) {
		err = s.withCopy(func(dir string) error {
			return s.open(dir, side, manualOnly(), func(o openPebble) error {
				job, cancel := context.WithCancel(ctx)
				defer cancel()
				returned := make(chan error, 1)
				go func() { returned <- o.compact(job) }()
				busy := func() bool { return o.db.Metrics().Compact.NumInProgress > 0 }
				for compactedBytes(o.db) < s.size/20 || !busy() {
					select {
					case err := <-returned:
						return errors.Join(errors.New("the compaction ended before it could be cancelled"), err)
					case <-time.After(2 * time.Millisecond):
					}
				}
				start := time.Now()
				cancel()
				err := <-returned
				for busy() {
					time.Sleep(time.Millisecond)
				}
				took = time.Since(start)
				if errors.Is(err, context.Canceled) || errors.Is(err, store.CodeCancelled) {
					return ctx.Err()
				}
				return err
			})
		})
		return took, err
	}
}

// longestStep measures the longest single compaction of a whole job.
func (s *pebbleStore) longestStep(ctx context.Context) func() (time.Duration, error) {
	return func() (longest time.Duration, err error) {
		opts := manualOnly()
		// Pebble calls this under its own lock.
		opts.EventListener = &pebble.EventListener{CompactionEnd: func(info pebble.CompactionInfo) { longest = max(longest, info.TotalDuration) }}
		err = s.withCopy(func(dir string) error {
			return s.open(dir, byAttach(store.Request{}), opts, func(o openPebble) error { return o.compact(ctx) })
		})
		return longest, err
	}
}

// pebbleP99 is the latency of random reads and of synced writes.
type pebbleP99 struct{ read, write time.Duration }

func medianP99(runs []pebbleP99) pebbleP99 {
	return pebbleP99{
		read:  medianBy(runs, func(p pebbleP99) time.Duration { return p.read }).Round(time.Microsecond),
		write: medianBy(runs, func(p pebbleP99) time.Duration { return p.write }).Round(time.Microsecond),
	}
}

func pebbleLatency(ctx context.Context, b *bench, s *pebbleStore) error {
	const rate = 20e6
	rest := pebbleSide{compact: func(ctx context.Context, _ *pebble.DB, _ *pebble.Options) error {
		return wait.Sleep(ctx, 3*time.Second)
	}}
	p99, err := runInTurns(s.runs, medianP99,
		s.foreground(ctx, rest, manualOnly),
		s.foreground(ctx, byPebble(false), pebbleOptions),
		s.foreground(ctx, byPebble(true), pebbleOptions),
		s.foreground(ctx, byAttach(store.Request{}), pebbleOptions),
		s.foreground(ctx, byAttach(store.Request{Rate: rate}).withPrepare(), pebbleOptions),
		s.foreground(ctx, byPebble(false), manualOnly),
		s.foreground(ctx, byAttach(store.Request{}), manualOnly))
	if err != nil {
		return err
	}
	report := func(work string, idle, serial, parallel, tamp, paced time.Duration) {
		b.report(work, fmt.Sprintf("%v against %v, or %v in parallel", tamp, serial, parallel), "no worse than either", tamp <= min(serial, parallel))
		b.report(work+" with Prepare, at "+inMB(rate)+" a second", fmt.Sprintf("%v against %v when idle", paced, idle), "at most 1.5 times", 2*paced <= 3*idle)
	}
	report("read p99", p99[0].read, p99[1].read, p99[2].read, p99[3].read, p99[4].read)
	report("synced write p99", p99[0].write, p99[1].write, p99[2].write, p99[3].write, p99[4].write)
	fmt.Printf("          with Pebble's own compactions off: reads %v against %v, and writes %v against %v\n", p99[6].read, p99[5].read, p99[6].write, p99[5].write)
	return nil
}

// foreground reads and writes up to once a millisecond each, while a side works.
func (s *pebbleStore) foreground(ctx context.Context, side pebbleSide, options func() *pebble.Options) func() (pebbleP99, error) {
	return func() (p99 pebbleP99, err error) {
		err = s.withCopy(func(dir string) error {
			return s.open(dir, side, options(), func(o openPebble) error {
				reader := pebbleRandom(4)
				writer := pebbleRandom(5)
				stopReads := timeCalls(&p99.read, func() error {
					_, value, err := o.db.Get(pebbleKey(reader.IntN(s.keys()) | 1)) // the odd keys live
					if err != nil {
						return err
					}
					return value.Close()
				})
				stopWrites := timeCalls(&p99.write, func() error {
					return o.db.Set(pebbleKey(writer.IntN(s.keys())), pebbleValue(writer), pebble.Sync)
				})
				return errors.Join(o.compact(ctx), stopReads(), stopWrites())
			})
		})
		return p99, err
	}
}

// timeCalls repeats call until stop is called, which sets p99 to the 99th percentile of
// its times.
func timeCalls(p99 *time.Duration, call func() error) (stop func() error) {
	var times []time.Duration
	stopCalls := repeatEvery(time.Millisecond, func() error {
		start := time.Now()
		err := call()
		times = append(times, time.Since(start))
		return err
	})
	return func() error {
		err := stopCalls()
		*p99 = quantile(times, 0.99)
		return err
	}
}
