//go:build linux

// Faults checks that a cluster loses no acknowledged write while its parts fail.
//
// It runs NATS and the services as real processes on loopback, under continuous writes and
// operations. About once a second it kills, stops, freezes or cuts off a process, cuts its power,
// does that to all at once, or fills a disk. Afterwards it reads every store with the upstream
// libraries, checks the reads and the sums of the hosted tables, and replays their changelogs.
//
// Run it from the root of the repository:
//
//	make faults SEED=1 DURATION=60s
//
// It needs Linux, and cuts power and fills disks only if it may mount them. The seed fixes the
// order of the faults, though not their timing. The last two lines are "power_cuts=N" and
// "faults=N operations=N checked=N lost=N". Any loss fails the run, and a failed run keeps the
// logs of its processes and the images of their disks.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"maps"
	"math/rand/v2"
	"os"
	"os/signal"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// roles holds the child processes that this program can run as, by their first argument.
var roles = map[string]func(context.Context, []string) error{"nats": runNATS, "owner": runOwner, "restarter": runRestarter}

// totals counts what the run has done and found.
type totals struct{ faults, powerCuts, operations, checked, lost atomic.Int64 }

var errLoss = errors.New("a promise was broken")

// reportLoss counts a broken promise. Only the first 20 are logged.
func (t *totals) reportLoss(format string, args ...any) {
	if t.lost.Add(1) <= 20 {
		log.Printf("LOST: "+format, args...)
	}
}

func main() {
	seed := flag.Uint64("seed", 1, "what the faults are drawn from")
	duration := flag.Duration("duration", time.Minute, "how long faults go on")
	c := &cluster{}
	flag.StringVar(&c.tamp, "tamp", "bin/tamp", "the tamp binary")
	flag.Func("only", "a restarter to run alone, so that it gets every fault", func(name string) error {
		if _, found := methods[name]; !found {
			return fmt.Errorf("use one of %v", slices.Sorted(maps.Keys(methods)))
		}
		c.only = name
		return nil
	})
	isolated := flag.Bool("isolated", false, "the process has a mount namespace of its own already")
	flag.Parse()
	log.SetFlags(log.Ltime)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	var err error
	if role := roles[flag.Arg(0)]; role != nil {
		err = role(ctx, flag.Args()[1:])
	} else if *isolated {
		err = run(ctx, c, *seed, *duration)
	} else if child, refusal := startInNamespace(ctx, append([]string{"-isolated"}, os.Args[1:]...)); refusal == nil {
		err = child.Wait()
	} else {
		c.mountRefusal = refusal
		err = run(ctx, c, *seed, *duration)
	}
	stop()
	if err != nil {
		os.Exit(1)
	}
}

// run runs a cluster in a temporary directory, and prints the totals. It keeps the
// directory after a failure, for the sake of the logs.
func run(ctx context.Context, c *cluster, seed uint64, duration time.Duration) (err error) {
	dir, err := os.MkdirTemp("", "tamp-faults-")
	if err != nil {
		log.Print(err)
		return err
	}
	var t totals
	c.dir = dir
	c.totals = &t
	random := rand.New(rand.NewPCG(seed, 0))
	if c.only == "" {
		err = c.runWithFaults(ctx, random, duration)
	} else {
		err = c.runOneRestarter(ctx, random, duration)
	}
	err = errors.Join(err, c.close())
	if err == nil && t.lost.Load() > 0 {
		err = errLoss
	}
	if err != nil {
		log.Printf("%v; the logs are in %s", err, dir)
	} else {
		err = os.RemoveAll(dir)
	}
	fmt.Printf("power_cuts=%d\n", t.powerCuts.Load())
	fmt.Printf("faults=%d operations=%d checked=%d lost=%d\n", t.faults.Load(), t.operations.Load(), t.checked.Load(), t.lost.Load())
	return err
}

// runWithFaults starts the cluster, injects faults under load for the given duration, and
// then checks the operations, the tables and the stores.
func (c *cluster) runWithFaults(ctx context.Context, random *rand.Rand, duration time.Duration) error {
	if err := c.start(ctx); err != nil {
		return fmt.Errorf("start: %w", err)
	}
	tables, err := c.createTables(ctx)
	if err != nil {
		return fmt.Errorf("create the tables: %w", err)
	}
	if err := c.settle(ctx); err != nil {
		return fmt.Errorf("wait for the first writes: %w", err)
	}
	faultCtx, stopFaults := context.WithTimeout(ctx, duration)
	defer stopFaults()
	var load sync.WaitGroup
	operator := &operator{cluster: c}
	load.Go(func() { operator.runUntilCancelled(faultCtx) })
	for _, t := range tables {
		t.load(faultCtx, &load)
	}
	err = c.injectFaults(faultCtx, random)
	stopFaults()
	load.Wait()
	if err != nil {
		return err
	}
	// The last checks would wait minutes for a process whose store is damaged.
	if c.lost.Load() > 0 {
		return errLoss
	}

	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	if err := operator.finish(ctx); err != nil {
		return fmt.Errorf("after the faults: %w", err)
	}
	for _, t := range tables {
		if err := t.check(ctx); err != nil {
			return fmt.Errorf("check %s: %w", t.name(), err)
		}
	}
	return c.verifyStores(ctx, tables)
}

// runOneRestarter is runWithFaults for the restarter c.only alone.
func (c *cluster) runOneRestarter(ctx context.Context, random *rand.Rand, duration time.Duration) error {
	names := []string{c.only}
	if err := c.createDisks(nil, names); err != nil {
		return err
	}
	if err := c.startRestarters(names); err != nil {
		return err
	}
	if err := c.settle(ctx); err != nil {
		return fmt.Errorf("wait for the first writes: %w", err)
	}
	faultCtx, stopFaults := context.WithTimeout(ctx, duration)
	defer stopFaults()
	if err := c.injectFaults(faultCtx, random); err != nil {
		return err
	}
	if c.lost.Load() > 0 {
		return errLoss
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	return c.verifyRestarters(ctx)
}
