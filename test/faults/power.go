//go:build linux

package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
)

// powerCut says what reaches a disk in the last moment before its power goes. The zero powerCut
// loses everything that was not synced.
type powerCut struct {
	// keepsSomeBlocks lets a random half of the unsynced blocks survive.
	keepsSomeBlocks bool
	// keepsNames lets unsynced creations, renames and removals survive, without the files' content.
	keepsNames bool
}

func choosePowerCut(random *rand.Rand) powerCut {
	return powerCut{keepsSomeBlocks: random.IntN(2) == 0, keepsNames: random.IntN(3) == 0}
}

// apply shuts a disk down and mounts it again.
func (cut powerCut) apply(d *disk) error {
	if cut.keepsSomeBlocks {
		writeBackSome(d.dir)
	}
	if cut.keepsNames {
		if err := d.commitJournal(); err != nil {
			return err
		}
	}
	return errors.Join(shutDown(d.dir), d.remount())
}

// cutPower kills the processes and cuts the power of their disks. It returns the function that
// lets them start again. The kill comes first, because a machine without power does not live to
// see its disk fail.
func (c *cluster) cutPower(cut powerCut, processes ...*process) (repair func(), err error) {
	repair = keepAllDown(syscall.SIGKILL, processes)
	var cuts errgroup.Group
	for _, p := range processes {
		if d := c.disks[p.name]; d != nil {
			cuts.Go(func() error { return cut.apply(d) })
		}
	}
	if err := cuts.Wait(); err != nil {
		return nil, fmt.Errorf("cut the power: %w", err)
	}
	c.powerCuts.Add(1)
	return repair, nil
}

// cutPowerBeforeSync is cutPower at the moment when a restarter next calls a sync. If that takes
// over two seconds, the cut comes then.
func (c *cluster) cutPowerBeforeSync(cut powerCut, p *process) (repair func(), err error) {
	release := p.keepDown(beforeSyncSignal)
	defer release()
	p.awaitExit(2 * time.Second)
	return c.cutPower(cut, p)
}
