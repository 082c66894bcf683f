//go:build linux

// Faults runs a cluster of real processes on loopback, under continuous writes and
// operations, and injures it at random. Then it checks every store against the writes that
// were acknowledged. The seed fixes the order of the faults, though not their timing.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"os/signal"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// roles are the other processes that this program can be.
var roles = map[string]func(context.Context, []string) error{"nats": runNATS, "owner": runOwner}

// tally is what the run has found.
type tally struct{ faults, operations, checked, lost atomic.Int64 }

// lose counts a broken promise.
func (t *tally) lose(format string, args ...any) {
	if t.lost.Add(1) <= 20 {
		log.Printf("LOST: "+format, args...)
	}
}

func main() {
	tamp := flag.String("tamp", "bin/tamp", "the tamp binary")
	seed := flag.Uint64("seed", 1, "what the faults are drawn from")
	duration := flag.Duration("duration", time.Minute, "how long faults go on")
	flag.Parse()
	log.SetFlags(log.Ltime)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	var err error
	if role := roles[flag.Arg(0)]; role != nil {
		err = role(ctx, flag.Args()[1:])
	} else {
		err = run(ctx, *tamp, *seed, *duration)
	}
	stop()
	if err != nil {
		os.Exit(1)
	}
}

func run(ctx context.Context, tamp string, seed uint64, duration time.Duration) (err error) {
	dir, err := os.MkdirTemp("", "tamp-faults-")
	if err != nil {
		log.Print(err)
		return err
	}
	var t tally
	c := &cluster{dir: dir, tamp: tamp, tally: &t}
	err = c.exercise(ctx, rand.New(rand.NewPCG(seed, 0)), duration)
	err = errors.Join(err, c.close())
	if err == nil && t.lost.Load() > 0 {
		err = errors.New("a promise was broken")
	}
	if err != nil {
		log.Printf("%v; the logs are in %s", err, dir)
	} else {
		err = os.RemoveAll(dir)
	}
	fmt.Printf("faults=%d operations=%d checked=%d lost=%d\n", t.faults.Load(), t.operations.Load(), t.checked.Load(), t.lost.Load())
	return err
}

func (c *cluster) exercise(ctx context.Context, random *rand.Rand, duration time.Duration) error {
	if err := c.start(ctx); err != nil {
		return fmt.Errorf("start: %w", err)
	}
	tables, err := c.createTables(ctx)
	if err != nil {
		return fmt.Errorf("create the tables: %w", err)
	}
	storm, calm := context.WithTimeout(ctx, duration)
	defer calm()
	var load sync.WaitGroup
	operator := &operator{cluster: c}
	load.Go(func() { operator.drive(storm) })
	for _, t := range tables {
		t.load(storm, &load)
	}
	c.injure(storm, random)
	load.Wait()

	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	if err := operator.finish(ctx); err != nil {
		return fmt.Errorf("after the faults: %w", err)
	}
	for _, t := range tables {
		if err := t.check(ctx); err != nil {
			return fmt.Errorf("check %s: %w", t.Definition().TableName, err)
		}
	}
	return c.checkRemains(ctx, tables)
}
