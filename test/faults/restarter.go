//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"path/filepath"
	"time"

	"github.com/tamp/tamp/internal/base/wait"
)

// restartPause is how long a store stays closed after a job. The next write would sync what the
// job has left unsynced, so a power cut needs this time to find a missing sync.
const restartPause = 300 * time.Millisecond

// runRestarter runs a program that writes to one store, closes it for a compaction, and starts
// over. Its arguments are the name of a method and the store's path. It prints what it has
// written, as runOwner does. Its disk is never full, so any error means that the store is harmed.
func runRestarter(ctx context.Context, args []string) error {
	name, path := args[0], args[1]
	dieBeforeSyncOnSignal()
	for ctx.Err() == nil {
		if err := writeAndCompact(ctx, name, path); err != nil && ctx.Err() == nil {
			log.Print(err)
			return err
		}
		_ = wait.Sleep(ctx, restartPause)
	}
	return nil
}

// writeAndCompact opens and verifies a store, adds steps to it, and compacts it once.
func writeAndCompact(ctx context.Context, name, path string) error {
	m := methods[name]
	j, err := m.open(path)
	if err != nil {
		return err
	}
	w, err := resumeJournal(name, j)
	if err == nil {
		err = w.writeSteps(m.steps/2 + rand.IntN(m.steps))
	}
	if err == nil && m.whileOpen != nil {
		err = m.whileOpen(ctx, path, w)
	}
	if err := errors.Join(err, j.Close()); err != nil {
		return err
	}
	rewritten, err := m.compact(ctx, path)
	if err == nil && rewritten {
		fmt.Println(name, "compacted", 1)
	}
	return err
}

// restarter is what the parent process knows of a program that runs runRestarter. The process
// has the name of its method.
type restarter struct {
	*ledger
	process *process
}

func (r *restarter) path() string { return filepath.Join(r.dir, "store") }

// check verifies the journal of a restarter that has stopped.
func (r *restarter) check() error {
	j, err := methods[r.process.name].open(r.path())
	if err != nil {
		return err
	}
	return errors.Join(r.verify(r.process.name, j), j.Close())
}
