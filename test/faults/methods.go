//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"go.etcd.io/bbolt"

	"github.com/tamp/tamp/pkg/bolt"
	"github.com/tamp/tamp/pkg/lsm"
	"github.com/tamp/tamp/pkg/lsm/mergetree"
	"github.com/tamp/tamp/pkg/store"
)

// method is a kind of store, and a way to compact it when its owner restarts.
type method struct {
	open func(path string) (closableJournal, error)
	// steps is the mean number of steps that are written between two compactions.
	steps int
	// whileOpen, if set, runs before the owner closes the store.
	whileOpen func(ctx context.Context, path string, w *journalWriter) error
	// compact runs while the owner has the store closed, and reports whether it changed the store.
	compact func(ctx context.Context, path string) (rewritten bool, err error)
}

type closableJournal interface {
	journal
	Close() error
}

// methods holds the method of each restarter, by name. The executors cannot stand in for these.
// They neither stage nor shrink a store with room to spare, and they keep a merge tree only as a
// cache, so they would download whatever a power cut took from it.
var methods = map[string]method{
	"bolt-copy": {open: openBolt, steps: 60, compact: func(ctx context.Context, path string) (bool, error) {
		return optimize(ctx, bolt.Closed(path))
	}},
	"bolt-in-place": {open: openBolt, steps: 60, compact: func(ctx context.Context, path string) (bool, error) {
		return optimize(ctx, bolt.Closed(path).InPlace())
	}},
	"pebble-staged": {open: openPebble, steps: 60, whileOpen: stage, compact: applyStaged},
	"merge-tree":    {open: openTree, steps: 10, compact: optimizeTree},
}

// optimize compacts a store. The rate makes the job last long enough for faults to interrupt it.
func optimize(ctx context.Context, s store.Store) (rewritten bool, err error) {
	result, err := s.Compact(ctx, store.Request{Mode: store.Optimize, Verify: rand.IntN(2) == 0, Rate: 400_000})
	return result.Written > 0, err
}

// closableBolt is a journal in a file that the bbolt library has open by itself.
type closableBolt struct {
	boltJournal
	*bbolt.DB
}

// openBolt opens a bbolt file and checks its pages, because reading the content would not show a
// wrong freelist.
func openBolt(path string) (closableJournal, error) {
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{Timeout: time.Second})
	if err != nil {
		return nil, err
	}
	err = db.View(func(tx *bbolt.Tx) (err error) {
		for problem := range tx.Check() {
			err = errors.Join(err, problem)
		}
		return err
	})
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return closableBolt{boltJournal{db}, db}, nil
}

// openPebble opens a Pebble store that compacts itself seldom, so that there is garbage to stage,
// and that some staged work still goes stale.
func openPebble(path string) (closableJournal, error) {
	db, err := pebble.Open(path, &pebble.Options{L0CompactionThreshold: 16, L0StopWritesThreshold: 1000, Logger: quietLogger{pebble.DefaultLogger}})
	return pebbleJournal{db}, err
}

// stage stages a Pebble store while its owner goes on writing.
func stage(ctx context.Context, path string, w *journalWriter) error {
	written := make(chan error, 1)
	go func() { written <- w.writeSteps(20) }()
	_, err := lsm.Closed(path).Stage(ctx, store.StageRequest{Budget: store.Budget{Share: 1}})
	if err != nil {
		err = fmt.Errorf("stage: %w", err)
	}
	return errors.Join(err, <-written)
}

func applyStaged(ctx context.Context, path string) (rewritten bool, err error) {
	applied, err := lsm.Closed(path).Apply(ctx, rand.IntN(2) == 0)
	return applied.Tables > 0, err
}

func openTree(path string) (closableJournal, error) {
	tree, err := mergetree.Open(path, mergetree.Config{})
	return treeJournal{tree}, err
}

func optimizeTree(ctx context.Context, path string) (rewritten bool, err error) {
	tree, err := mergetree.Open(path, mergetree.Config{})
	if err != nil {
		return false, err
	}
	rewritten, err = optimize(ctx, tree)
	return rewritten, errors.Join(err, tree.Close())
}
