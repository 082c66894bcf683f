// Package demo builds bloated stores and proves that a compaction leaves their
// content unchanged. It writes and reads them with the upstream libraries
// alone, so that tamp is not its own judge. It also has a sample hosted table.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/tamp/tamp/pkg/store"
)

// Kind is a library that makes stores.
type Kind string

// The kinds.
const (
	Pebble   Kind = "pebble"
	PebbleV1 Kind = "pebble-v1"
	Bolt     Kind = "bbolt"
)

// Proof is a store's content before and after its compaction.
type Proof struct {
	Store  string  `json:"store"`
	Before Content `json:"before"`
	// After leaves out the live writes.
	After Content `json:"after"`
	// Live is set for a store that stayed open.
	Live *Writes `json:"live,omitempty"`
}

func (p Proof) check() error {
	if p.Live != nil && p.Live.Found != p.Live.Acknowledged {
		return store.Errorf(store.CodeMismatch, "%s has only %d of %d acknowledged writes; please report this", p.Store, p.Live.Found, p.Live.Acknowledged)
	}
	if p.After != p.Before {
		return store.Errorf(store.CodeMismatch, "%s changed from %+v to %+v; please report this", p.Store, p.Before, p.After)
	}
	return nil
}

// exhibit is one of the demo's stores.
type exhibit struct {
	name    string
	kind    Kind
	records int
	story   string
	// own opens a store that is compacted under live writes. It is nil for one
	// that stays closed.
	own func(path string) (owner, error)
}

var exhibits = []exhibit{
	{"chaindata", Pebble, 60_000, "Pebble v2, open", ownPebble},
	{"application.db", PebbleV1, 30_000, "Pebble v1, closed", nil},
	{"raft.db", Bolt, 40_000, "bbolt, open", ownBolt},
}

// Compactor compacts the open stores and those at the closed paths, all given by
// name, and returns when it uses them no more.
type Compactor func(open map[string]store.Store, closed map[string]string) error

// Run builds the stores in a temporary directory, has compact work on them,
// compares the content, and removes it all. It tells its story on log.
func Run(ctx context.Context, log io.Writer, compact Compactor) (proofs []Proof, err error) {
	dir, err := os.MkdirTemp("", "tamp-demo-")
	if err != nil {
		return nil, fmt.Errorf("make a directory for the demo: %w; set TMPDIR to one that you can write to", err)
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	if err := checkRoom(dir); err != nil {
		return nil, fmt.Errorf("%s: %w, or set TMPDIR to another disk", os.TempDir(), err)
	}

	fmt.Fprintf(log, "Building bloated stores in %s, to be removed at the end.\n", dir)
	for _, e := range exhibits {
		fmt.Fprintf(log, "  %-15s %s: %d records written, then three in four deleted\n", e.name, e.story, e.records)
		path := filepath.Join(dir, e.name)
		if err := Bloat(ctx, e.kind, path, e.records); err != nil {
			return nil, fmt.Errorf("build %s: %w", e.name, err)
		}
		before, err := Read(e.kind, path)
		if err != nil {
			return nil, fmt.Errorf("read %s: %w", e.name, err)
		}
		proofs = append(proofs, Proof{Store: e.name, Before: before})
	}

	fmt.Fprintf(log, "\nCompacting them through planner, work queue, tracker and an executor in this process.\n")
	fmt.Fprintf(log, "An open store takes synced writes all through its compaction.\n")
	live, err := lend(dir, compact)
	if err != nil {
		return nil, err
	}
	for i, e := range exhibits {
		proof, path := &proofs[i], filepath.Join(dir, e.name)
		if l := live[e.name]; l != nil {
			proof.Live = new(Writes)
			proof.After, *proof.Live, err = l.readBack(e.kind, path)
		} else {
			proof.After, err = Read(e.kind, path)
		}
		if err != nil {
			return nil, fmt.Errorf("read %s again: %w", e.name, err)
		}
		if err := proof.check(); err != nil {
			return nil, err
		}
	}
	return proofs, nil
}

// lend gives every store to compact, and closes them all afterwards.
func lend(dir string, compact Compactor) (_ map[string]*liveStore, err error) {
	stores, closed, live := map[string]store.Store{}, map[string]string{}, map[string]*liveStore{}
	for _, e := range exhibits {
		path := filepath.Join(dir, e.name)
		if e.own == nil {
			closed[e.name] = path
			continue
		}
		o, openErr := e.own(path)
		if openErr != nil {
			return nil, fmt.Errorf("open %s: %w", e.name, openErr)
		}
		defer func() {
			if closeErr := o.close(); err == nil {
				err = closeErr
			}
		}()
		live[e.name] = &liveStore{owner: o, records: e.records}
		stores[e.name] = live[e.name]
	}
	return live, compact(stores, closed)
}
