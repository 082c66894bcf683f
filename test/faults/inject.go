//go:build linux

package main

import (
	"context"
	"log"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/tamp/tamp/internal/base/wait"
)

// A fault is injected about once a second. Services are often left to run for longer than
// their lease, and NATS for longer than an election, because otherwise no work would
// finish.
const (
	faultInterval    = time.Second
	maxFaultDuration = 7 * time.Second
	natsRecoveryTime = 12 * time.Second
)

// injectFaults injects random faults, at most one at a time on each target. It returns
// when ctx has ended and every fault is repaired.
func (c *cluster) injectFaults(ctx context.Context, random *rand.Rand) {
	var repairs sync.WaitGroup
	defer repairs.Wait()
	var faulty sync.Map
	for wait.Sleep(ctx, faultInterval/4+time.Duration(random.Int64N(int64(faultInterval)))) == nil {
		target, what, inject := c.chooseFault(random)
		duration := time.Duration(random.Int64N(int64(time.Second)))
		recovery := time.Duration(0)
		if random.IntN(4) == 0 {
			duration = time.Duration(random.Int64N(int64(maxFaultDuration)))
		}
		if target == "nats" {
			recovery = natsRecoveryTime
		}
		if _, already := faulty.LoadOrStore(target, true); already {
			continue
		}
		c.faults.Add(1)
		log.Printf("%s for %v", what, duration.Round(10*time.Millisecond))
		repair := inject()
		repairs.Go(func() {
			defer faulty.Delete(target)
			_ = wait.Sleep(ctx, duration)
			repair()
			_ = wait.Sleep(ctx, recovery)
		})
	}
}

// chooseFault picks a random fault. It returns the target, a description for the log, and
// the function that injects the fault. All NATS nodes count as one target, so that the
// others keep a quorum while one is faulty.
func (c *cluster) chooseFault(random *rand.Rand) (target, what string, inject func() (repair func())) {
	p := c.services[random.IntN(len(c.services))]
	kind := random.IntN(4)
	scope := random.IntN(40)
	target = p.name
	switch {
	case scope == 0:
		return "nats", "kill everything", c.killAll
	case scope < 3 && c.smallDisk != "":
		return "disk", "fill a disk", c.fillDisk
	case scope < 10:
		target = "nats"
		p = c.nodes[scope%len(c.nodes)]
	}
	switch kind {
	case 0:
		return target, "kill " + p.name, func() func() { return p.keepDown(syscall.SIGKILL) }
	case 1:
		return target, "stop " + p.name, func() func() { return p.keepDown(syscall.SIGTERM) }
	case 2:
		return target, "cut off " + p.name, func() func() { return c.network.partition(p.name) }
	}
	return target, "freeze " + p.name, func() func() {
		p.signal(syscall.SIGSTOP)
		return func() { p.signal(syscall.SIGCONT) }
	}
}

// killAll kills every process, and returns the function that lets them start again.
func (c *cluster) killAll() func() {
	var releases []func()
	for _, p := range slices.Concat(c.nodes, c.services) {
		releases = append(releases, p.keepDown(syscall.SIGKILL))
	}
	return func() {
		for _, release := range releases {
			release()
		}
	}
}

// fillDisk fills the small disk, and returns the function that frees the space.
func (c *cluster) fillDisk() func() {
	path := filepath.Join(c.smallDisk, "ballast")
	if file, err := os.Create(path); err == nil {
		for block := make([]byte, 1<<20); err == nil; {
			_, err = file.Write(block)
		}
		_ = file.Close()
	}
	return func() { _ = os.Remove(path) }
}
