// Bench measures the speed, memory and pauses of tamp, and prints each figure beside its
// target. It produces the figures of docs/design/performance.md.
//
// Most figures are ratios against a peer, which is the usual way to do the same work without
// tamp, such as Pebble's own Compact or `bbolt compact`. tamp and the peer are the two sides
// of a comparison. They take turns in one run on one machine, so that a ratio depends little
// on the hardware. A missed target is printed as MISSED, and does not fail the run.
//
// Run all benchmarks, or those whose names start with a prefix, from the root of the
// repository:
//
//	make bench
//	make bench BENCH=cost/start
//
// The whole run needs a quiet machine, 30 GB on a real disk, and about an hour.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// benchmark is one named measurement.
type benchmark struct {
	name string
	run  func(context.Context, *bench) error
}

func benchmarks() []benchmark {
	return slices.Concat(
		costBenchmarks(),
		pebbleBenchmarks(),
		manyTableBenchmarks(),
		boltBenchmarks(),
		inPlaceBenchmarks(),
		inUseBenchmarks(),
		stagingBenchmarks(),
		etcdBenchmarks(),
		serviceBenchmarks(),
		treeBenchmarks(),
		tableBenchmarks(),
	)
}

// peers holds the programs that the tamp binary is measured against. This program runs as
// one of them when its arguments are that name and a store's path.
var peers = map[string]func(ctx context.Context, path string) error{
	pebblePeerSerial:      pebblePeer(pebbleOptions, false),
	pebblePeerParallel:    pebblePeer(pebbleOptions, true),
	pebblePeerSmallTables: pebblePeer(smallTableOptions, false),
	boltPeerCommand:       boltPeer,
}

// bench is what a running benchmark works with.
type bench struct {
	// tamp is the binary under test.
	tamp string
	// dir is empty at the start, and removed afterwards.
	dir string
	// inputs lasts for the whole run, and holds the stores that benchmarks copy.
	inputs string
}

// input returns a function that builds a store when a benchmark first asks for it, and
// returns the same store after that.
func input[S any](name string, build func(ctx context.Context, path string) (*S, error)) func(context.Context, *bench) (*S, error) {
	var built *S
	return func(ctx context.Context, b *bench) (_ *S, err error) {
		if built == nil {
			built, err = build(ctx, filepath.Join(b.inputs, name))
		}
		return built, err
	}
}

// report prints one figure beside its target. A miss does not fail the run.
func (b *bench) report(work, measured, target string, met bool) {
	verdict := "met"
	if !met {
		verdict = "MISSED"
	}
	fmt.Printf("  %-6s  %s: %s (target: %s)\n", verdict, work, measured, target)
}

func main() {
	tamp := flag.String("tamp", "bin/tamp", "the tamp binary")
	scratch := flag.String("dir", os.TempDir(), "where to build stores; it needs 30 GB on a real disk")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	var err error
	if peer := peers[flag.Arg(0)]; peer != nil {
		err = peer(ctx, flag.Arg(1))
	} else {
		err = runAll(ctx, *tamp, *scratch, flag.Args())
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

// runAll runs the benchmarks whose names start with one of the prefixes, or all if there
// is none.
func runAll(ctx context.Context, tamp, scratch string, prefixes []string) error {
	tamp, err := filepath.Abs(tamp)
	if err != nil {
		return err
	}
	if scratch, err = os.MkdirTemp(scratch, "tamp-bench-"); err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(scratch) }()
	var names []string
	ran := false
	for _, each := range benchmarks() {
		names = append(names, each.name)
		if len(prefixes) > 0 && !slices.ContainsFunc(prefixes, func(p string) bool { return strings.HasPrefix(each.name, p) }) {
			continue
		}
		ran = true
		fmt.Println(each.name)
		if err := runOne(ctx, each, tamp, scratch); err != nil {
			return fmt.Errorf("%s: %w", each.name, err)
		}
	}
	if !ran {
		return fmt.Errorf("no such benchmark; there are %s", strings.Join(names, ", "))
	}
	return nil
}

func runOne(ctx context.Context, each benchmark, tamp, scratch string) error {
	dir, err := os.MkdirTemp(scratch, "run-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	return each.run(ctx, &bench{tamp: tamp, dir: dir, inputs: scratch})
}
