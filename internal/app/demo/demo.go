// Package demo builds bloated stores and proves that a compaction leaves their
// content unchanged. It writes and reads them with the upstream libraries
// alone, so that the proof does not rely on tamp's code. It also has a sample hosted table.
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

// check returns an error if the content has changed or an acknowledged write is missing.
func (p Proof) check() error {
	if p.Live != nil && p.Live.Found != p.Live.Acknowledged {
		return store.Errorf(store.CodeMismatch, "%s has only %d of %d acknowledged writes; please report this", p.Store, p.Live.Found, p.Live.Acknowledged)
	}
	if p.After != p.Before {
		return store.Errorf(store.CodeMismatch, "%s changed from %+v to %+v; please report this", p.Store, p.Before, p.After)
	}
	return nil
}

// sample is one of the demo's stores.
type sample struct {
	name        string
	kind        Kind
	records     int
	description string
	// open opens a store that is compacted under live writes. It is nil for one
	// that stays closed.
	open func(path string) (owner, error)
}

var samples = []sample{
	{"chaindata", Pebble, 60_000, "Pebble v2, open", openPebble},
	{"application.db", PebbleV1, 30_000, "Pebble v1, closed", nil},
	{"raft.db", Bolt, 40_000, "bbolt, open", openBolt},
}

// Compactor compacts the stores in open, and those at the paths in closed. Both maps are
// keyed by the store's name. It must not use the stores after it has returned.
type Compactor func(open map[string]store.Store, closed map[string]string) error

// Run builds the stores in a temporary directory, has compact work on them,
// compares the content, and removes it all. It describes each step on log.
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
	for _, s := range samples {
		fmt.Fprintf(log, "  %-15s %s: %d records written, then three in four deleted\n", s.name, s.description, s.records)
		path := filepath.Join(dir, s.name)
		if err := Bloat(ctx, s.kind, path, s.records); err != nil {
			return nil, fmt.Errorf("build %s: %w", s.name, err)
		}
		before, err := Read(s.kind, path)
		if err != nil {
			return nil, fmt.Errorf("read %s: %w", s.name, err)
		}
		proofs = append(proofs, Proof{Store: s.name, Before: before})
	}

	fmt.Fprintf(log, "\nCompacting them through planner, work queue, tracker and an executor in this process.\n")
	fmt.Fprintf(log, "An open store takes synced writes all through its compaction.\n")
	live, err := openAndCompact(dir, compact)
	if err != nil {
		return nil, err
	}
	for i, s := range samples {
		proof := &proofs[i]
		path := filepath.Join(dir, s.name)
		if l := live[s.name]; l != nil {
			proof.Live = new(Writes)
			proof.After, *proof.Live, err = l.readBack(s.kind, path)
		} else {
			proof.After, err = Read(s.kind, path)
		}
		if err != nil {
			return nil, fmt.Errorf("read %s again: %w", s.name, err)
		}
		if err := proof.check(); err != nil {
			return nil, err
		}
	}
	return proofs, nil
}

// openAndCompact opens the samples that take live writes, passes all samples to compact,
// and closes them again. It returns the stores that were open, by name.
func openAndCompact(dir string, compact Compactor) (_ map[string]*liveStore, err error) {
	stores := map[string]store.Store{}
	closed := map[string]string{}
	live := map[string]*liveStore{}
	for _, s := range samples {
		path := filepath.Join(dir, s.name)
		if s.open == nil {
			closed[s.name] = path
			continue
		}
		o, openErr := s.open(path)
		if openErr != nil {
			return nil, fmt.Errorf("open %s: %w", s.name, openErr)
		}
		defer func() {
			if closeErr := o.close(); err == nil {
				err = closeErr
			}
		}()
		live[s.name] = &liveStore{owner: o, records: s.records}
		stores[s.name] = live[s.name]
	}
	return live, compact(stores, closed)
}
