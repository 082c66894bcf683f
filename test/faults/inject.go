//go:build linux

package main

import (
	"context"
	"fmt"
	"log"
	"math/rand/v2"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/tamp/tamp/internal/base/wait"
)

// A fault is injected about once a second. Services are often left to run for longer than
// their lease, NATS for longer than an election, and a restarter for longer than one round,
// because otherwise no work would finish.
const (
	faultInterval         = time.Second
	maxFaultDuration      = 7 * time.Second
	natsRecoveryTime      = 12 * time.Second
	restarterRecoveryTime = 2 * time.Second
)

// natsTarget is the target of every fault that affects a NATS node. The nodes count as one
// target, so that the others keep a quorum while one is faulty.
const natsTarget = "nats"

// fault is one way to harm the cluster.
type fault struct {
	target, description string
	inject              func() (repair func(), err error)
}

// injectFaults injects random faults, at most one at a time on each target. It returns
// when ctx has ended or something is lost, and every fault is repaired.
func (c *cluster) injectFaults(ctx context.Context, random *rand.Rand) error {
	var repairs sync.WaitGroup
	defer repairs.Wait()
	var faulty sync.Map
	for wait.Sleep(ctx, faultInterval/4+time.Duration(random.Int64N(int64(faultInterval)))) == nil && c.lost.Load() == 0 {
		f := c.chooseFault(random)
		duration := time.Duration(random.Int64N(int64(time.Second)))
		recovery := time.Duration(0)
		if random.IntN(4) == 0 {
			duration = time.Duration(random.Int64N(int64(maxFaultDuration)))
		}
		if f.target == natsTarget {
			recovery = natsRecoveryTime
		} else if _, isRestarter := methods[f.target]; isRestarter {
			recovery = restarterRecoveryTime
		}
		if _, already := faulty.LoadOrStore(f.target, true); already {
			continue
		}
		c.faults.Add(1)
		log.Printf("%s for %v", f.description, duration.Round(10*time.Millisecond))
		repair, err := f.inject()
		if err != nil {
			return err
		}
		repairs.Go(func() {
			defer faulty.Delete(f.target)
			_ = wait.Sleep(ctx, duration)
			repair()
			_ = wait.Sleep(ctx, recovery)
		})
	}
	return nil
}

// chooseFault picks a random fault.
func (c *cluster) chooseFault(random *rand.Rand) fault {
	if c.only != "" {
		return c.restarterFault(random, c.restarters[0].process)
	}
	switch scope := random.IntN(50); {
	case scope == 0:
		return fault{natsTarget, "kill everything", infallible(func() func() { return keepAllDown(syscall.SIGKILL, c.processes()) })}
	case scope < 3 && c.canCutPower:
		return c.powerFault(random, natsTarget, "everything", c.processes()...)
	case scope < 6 && len(c.fillable) > 0:
		name := c.fillable[random.IntN(len(c.fillable))]
		return fault{"disk", "fill the disk of " + name, infallible(c.disks[name].fill)}
	case scope < 13:
		return c.processFault(random, natsTarget, c.nodes[random.IntN(len(c.nodes))])
	case scope < 25:
		return c.restarterFault(random, c.restarters[random.IntN(len(c.restarters))].process)
	}
	p := c.services[random.IntN(len(c.services))]
	return c.processFault(random, p.name, p)
}

// restarterFault picks a random fault of a restarter. That has no connection and holds no lease,
// so only a sudden end can harm it.
func (c *cluster) restarterFault(random *rand.Rand, p *process) fault {
	kind := random.IntN(5)
	switch {
	case kind == 0 || !c.canCutPower:
		return signalFault(p.name, "kill", p, syscall.SIGKILL)
	case kind == 1:
		return c.powerFault(random, p.name, p.name, p)
	}
	cut := choosePowerCut(random)
	description := fmt.Sprintf("cut the power of %s before a sync %+v", p.name, cut)
	return fault{p.name, description, func() (func(), error) { return c.cutPowerBeforeSync(cut, p) }}
}

// processFault picks a random fault of a NATS node or a service.
func (c *cluster) processFault(random *rand.Rand, target string, p *process) fault {
	if c.canCutPower && c.disks[p.name] != nil && random.IntN(3) == 0 {
		return c.powerFault(random, target, p.name, p)
	}
	switch random.IntN(4) {
	case 0:
		return signalFault(target, "kill", p, syscall.SIGKILL)
	case 1:
		return signalFault(target, "stop", p, syscall.SIGTERM)
	case 2:
		return fault{target, "cut off " + p.name, infallible(func() func() { return c.network.partition(p.name) })}
	}
	return fault{target, "freeze " + p.name, infallible(p.freeze)}
}

func signalFault(target, verb string, p *process, sig syscall.Signal) fault {
	return fault{target, verb + " " + p.name, infallible(func() func() { return p.keepDown(sig) })}
}

func (c *cluster) powerFault(random *rand.Rand, target, name string, processes ...*process) fault {
	cut := choosePowerCut(random)
	return fault{target, fmt.Sprintf("cut the power of %s %+v", name, cut), func() (func(), error) { return c.cutPower(cut, processes...) }}
}

// infallible adapts an injection that cannot fail to the type of fault.inject.
func infallible(inject func() (repair func())) func() (func(), error) {
	return func() (func(), error) { return inject(), nil }
}

// processes returns every process of the run.
func (c *cluster) processes() []*process {
	all := slices.Concat(c.nodes, c.services)
	for _, r := range c.restarters {
		all = append(all, r.process)
	}
	return all
}
