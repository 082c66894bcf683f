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

// A fault strikes about once a second. Services are often left to run for longer than
// their lease, and NATS for longer than an election, or nothing would get done.
const (
	faultEvery  = time.Second
	longestHold = 7 * time.Second
	natsRest    = 12 * time.Second
)

// injure returns when ctx has ended and every fault is healed.
func (c *cluster) injure(ctx context.Context, random *rand.Rand) {
	var healing sync.WaitGroup
	defer healing.Wait()
	var injured sync.Map
	for wait.Sleep(ctx, faultEvery/4+time.Duration(random.Int64N(int64(faultEvery)))) == nil {
		target, what, strike := c.draw(random)
		hold, rest := time.Duration(random.Int64N(int64(time.Second))), time.Duration(0)
		if random.IntN(4) == 0 {
			hold = time.Duration(random.Int64N(int64(longestHold)))
		}
		if target == "nats" {
			rest = natsRest
		}
		if _, already := injured.LoadOrStore(target, true); already {
			continue
		}
		c.faults.Add(1)
		log.Printf("%s for %v", what, hold.Round(10*time.Millisecond))
		heal := strike()
		healing.Go(func() {
			defer injured.Delete(target)
			_ = wait.Sleep(ctx, hold)
			heal()
			_ = wait.Sleep(ctx, rest)
		})
	}
}

func (c *cluster) draw(random *rand.Rand) (target, what string, strike func() (heal func())) {
	p, kind, scope := c.services[random.IntN(len(c.services))], random.IntN(4), random.IntN(40)
	target = p.name
	switch {
	case scope == 0:
		return "nats", "kill everything", c.killAll
	case scope < 3 && c.smallDisk != "":
		return "disk", "fill a disk", c.fillDisk
	case scope < 10:
		target, p = "nats", c.nodes[scope%len(c.nodes)]
	}
	switch kind {
	case 0:
		return target, "kill " + p.name, func() func() { return p.hold(syscall.SIGKILL) }
	case 1:
		return target, "stop " + p.name, func() func() { return p.hold(syscall.SIGTERM) }
	case 2:
		return target, "cut off " + p.name, func() func() { return c.network.partition(p.name) }
	}
	return target, "freeze " + p.name, func() func() {
		p.signal(syscall.SIGSTOP)
		return func() { p.signal(syscall.SIGCONT) }
	}
}

func (c *cluster) killAll() func() {
	var releases []func()
	for _, p := range slices.Concat(c.nodes, c.services) {
		releases = append(releases, p.hold(syscall.SIGKILL))
	}
	return func() {
		for _, release := range releases {
			release()
		}
	}
}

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
