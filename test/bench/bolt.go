package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"go.etcd.io/bbolt"

	"github.com/tamp/tamp/pkg/bolt"
	"github.com/tamp/tamp/pkg/store"
)

func boltBenchmarks() (all []benchmark) {
	rows := []struct {
		name string
		run  func(context.Context, *bench, *boltStore) error
	}{
		{"write", new(boltWrite).run},
		{"closed", boltClosed},
		{"copy", boltCopy},
		{"overhead", boltOverhead},
	}
	for _, scale := range []boltScale{{"200MB", 200e6, 7, 1}, {"2GB", 2e9, 3, 300}} {
		file := input(scale.name+".db", func(ctx context.Context, path string) (*boltStore, error) { return buildBolt(ctx, path, scale) })
		for _, row := range rows {
			all = append(all, benchmark{"bolt/" + scale.name + "/" + row.name, func(ctx context.Context, b *bench) error {
				s, err := file(ctx, b)
				if err != nil {
					return err
				}
				fmt.Printf("  a file of %s; median of %d\n", inMB(s.size), scale.runs)
				return row.run(ctx, b, s)
			}})
		}
	}
	return append(all, benchmark{"bolt/large-commits", boltLargeCommits})
}

const boltPeerCommand = "bbolt-compact"

// boltPeer does what `bbolt compact -o PATH.new PATH` of v1.5.0 does.
func boltPeer(_ context.Context, path string) (err error) {
	const defaultTxMaxSize = 65536
	src, err := bbolt.Open(path, 0o400, &bbolt.Options{ReadOnly: true})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, src.Close()) }()
	dst, err := bbolt.Open(path+boltPeerSuffix, 0o600, &bbolt.Options{})
	if err != nil {
		return err
	}
	return errors.Join(bbolt.Compact(dst, src, defaultTxMaxSize), dst.Close())
}

func medianTime(runs []time.Duration) time.Duration { return quantile(runs, 0.5) }

func formatComparison(a, b time.Duration) string {
	return fmt.Sprintf("%v against %v", a.Round(10*time.Microsecond), b.Round(10*time.Microsecond))
}

func boltClosed(ctx context.Context, b *bench, s *boltStore) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	times, err := runInTurns(s.runs, medianTime, s.asProcess(ctx, b.tamp, "compact", ""), s.asProcess(ctx, self, boltPeerCommand, boltPeerSuffix), s.timeRemoval)
	if err != nil {
		return err
	}
	ratio := float64(times[1]) / float64(times[0])
	b.report("whole process, check included", fmt.Sprintf("%s, %.2f times as fast", formatComparison(times[0], times[1]), ratio), "at least 3", ratio >= 3)
	fmt.Printf("          deleting the old file, which the peer leaves to its user, takes %v\n", times[2].Round(time.Millisecond))
	return nil
}

func (s *boltStore) timeRemoval() (took time.Duration, err error) {
	err = s.withCopy(func(path string) error {
		start := time.Now()
		defer func() { took = time.Since(start) }()
		return os.Remove(path)
	})
	return took, err
}

// asProcess times a program whose output is the store's path plus suffix.
func (s *boltStore) asProcess(ctx context.Context, program, command, suffix string) func() (time.Duration, error) {
	return func() (took time.Duration, err error) {
		err = s.withCopy(func(path string) error {
			if err := recycleMemory(path, s.size/2); err != nil {
				return err
			}
			if took, _, err = timeProcess(ctx, program, command, path); err != nil {
				return err
			}
			return s.checkShrunk(path + suffix)
		})
		return took, err
	}
}

func boltCopy(ctx context.Context, b *bench, s *boltStore) error {
	type pair struct{ tamp, cp time.Duration }
	runs := make([]pair, s.runs)
	for i := range runs {
		err := s.withCopy(func(path string) (err error) {
			if runs[i].tamp, err = timeCopyPhase(ctx, path, s.size/2); err != nil {
				return err
			}
			if err := recycleMemory(path, s.size/2); err != nil {
				return err
			}
			// The compacted file is as many bytes, and is cached as the source was.
			runs[i].cp, err = copyAndSync(ctx, path, path+boltPeerSuffix)
			return errors.Join(err, s.checkShrunk(path))
		})
		if err != nil {
			return err
		}
	}
	tamp := medianBy(runs, func(p pair) time.Duration { return p.tamp })
	cp := medianBy(runs, func(p pair) time.Duration { return p.cp })
	ratio := float64(tamp) / float64(cp)
	b.report("the copy, until durable", fmt.Sprintf("%s, %.2f times as long", formatComparison(tamp, cp), ratio), "at most 2", ratio <= 2)
	return nil
}

// timeCopyPhase times the copy phase of a compaction. It syncs the copy itself as soon as
// that is written, because tamp would verify the copy first.
func timeCopyPhase(ctx context.Context, path string, most int64) (took time.Duration, err error) {
	var start time.Time
	var errRecycle error
	errSync := errors.New("the end of the copy was not seen")
	_, err = bolt.Closed(path).Compact(ctx, store.Request{OnProgress: func(p store.Progress) {
		switch {
		case p.Phase != store.PhaseCompact:
		case start.IsZero():
			errRecycle = recycleMemory(path, most)
			start = time.Now()
		case p.Done == p.Total:
			if copies, _ := filepath.Glob(filepath.Join(filepath.Dir(path), ".tamp-*.tmp")); len(copies) == 1 {
				errSync = syncFile(copies[0])
				took = time.Since(start)
			}
		}
	}})
	return took, errors.Join(err, errRecycle, errSync)
}

func copyAndSync(ctx context.Context, from, to string) (time.Duration, error) {
	start := time.Now()
	if _, _, err := timeProcess(ctx, "cp", from, to); err != nil {
		return 0, err
	}
	err := syncFile(to)
	return time.Since(start), err
}

func syncFile(path string) error {
	f, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}
