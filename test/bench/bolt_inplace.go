package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"runtime/metrics"
	"sync"
	"time"

	"go.etcd.io/bbolt"

	"github.com/tamp/tamp/internal/base/wait"
	"github.com/tamp/tamp/internal/format/bolttest"
	"github.com/tamp/tamp/pkg/bolt"
	"github.com/tamp/tamp/pkg/store"
)

// inPlaceBenchmarks shrink each shape of bbolt file in place, beside `bbolt compact`.
func inPlaceBenchmarks() (all []benchmark) {
	for _, shape := range bolttest.Shapes {
		all = append(all, benchmark{"in-place/220MB/" + string(shape), func(ctx context.Context, b *bench) error {
			return benchInPlace(ctx, b, shape)
		}})
	}
	return append(all, benchmark{"in-place/4GB/heap", benchInPlaceHeap})
}

// firstFailure lets a test's helpers build a file outside a test.
type firstFailure struct{ err error }

func (*firstFailure) Helper() {}

func (f *firstFailure) Fatalf(format string, args ...any) {
	f.err = fmt.Errorf(format, args...)
	runtime.Goexit()
}

func makeShape(b *bench, shape bolttest.Shape, size int) (*boltStore, error) {
	path := filepath.Join(b.dir, "shape.db")
	var failure firstFailure
	var building sync.WaitGroup
	building.Go(func() { shape.Make(&failure, path, bbolt.Options{PageSize: 4096, InitialMmapSize: 2 * size}, size, 1) })
	building.Wait()
	if failure.err != nil {
		return nil, failure.err
	}
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	return &boltStore{path: path, size: info.Size()}, syncFile(path)
}

func benchInPlace(ctx context.Context, b *bench, shape bolttest.Shape) error {
	const runs = 3
	s, err := makeShape(b, shape, 220e6)
	if err != nil {
		return err
	}
	estimate, err := bolt.Closed(s.path).Estimate(ctx, store.Request{})
	if err != nil {
		return err
	}
	var result store.Result
	err = s.withCopy(func(path string) (err error) {
		result, err = bolt.Closed(path).InPlace().Compact(ctx, store.Request{})
		return err
	})
	if err != nil {
		return err
	}
	fmt.Printf("  a file of %s, whose copy has %s; median of %d\n", inMB(s.size), inMB(estimate.Live), runs)
	size := float64(result.After) / float64(estimate.Live)
	written := float64(result.Written) / float64(result.After)
	b.report("final size", fmt.Sprintf("%.3f times the copy's", size), "at most 1.02", size <= 1.02)
	if shape == bolttest.LongKeys {
		fmt.Printf("          written: %.2f times the final size\n", written)
	} else {
		b.report("written", fmt.Sprintf("%.2f times the final size", written), "at most 1.2", written <= 1.2)
	}

	self, err := os.Executable()
	if err != nil {
		return err
	}
	timeOnACopy := func(program string, args ...string) func() (time.Duration, error) {
		return func() (took time.Duration, err error) {
			err = s.withCopy(func(path string) (err error) {
				took, _, err = timeProcess(ctx, program, append(args, path)...)
				return err
			})
			return took, err
		}
	}
	times, err := runInTurns(runs, medianTime, timeOnACopy(b.tamp, "compact", "--in-place"), timeOnACopy(self, boltPeerCommand))
	if err != nil {
		return err
	}
	ratio := float64(times[1]) / float64(times[0])
	b.report("whole process", fmt.Sprintf("%s, %.2f times as fast", formatComparison(times[0], times[1]), ratio), "at least 1", ratio >= 1)
	return nil
}

// benchInPlaceHeap samples the memory that the heap holds, live or not, every few milliseconds.
func benchInPlaceHeap(ctx context.Context, b *bench) error {
	s, err := makeShape(b, bolttest.HalfFull, 4e9)
	if err != nil {
		return err
	}
	runtime.GC()
	samplingCtx, stop := context.WithCancel(ctx)
	var peak uint64
	var sampling sync.WaitGroup
	sampling.Go(func() {
		sample := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
		for wait.Sleep(samplingCtx, 5*time.Millisecond) == nil {
			metrics.Read(sample)
			peak = max(peak, sample[0].Value.Uint64())
		}
	})
	result, err := bolt.Closed(s.path).InPlace().Compact(ctx, store.Request{})
	stop()
	sampling.Wait()
	if err != nil {
		return err
	}
	fmt.Printf("  %s to %s in %v\n", inMB(result.Before), inMB(result.After), result.Duration.Round(time.Millisecond))
	b.report("peak heap", inMB(int64(peak)), "under 256 MB", peak < 256e6)
	return nil
}
