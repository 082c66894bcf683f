// Package demo builds bloated stores and proves that a compaction leaves their
// content unchanged. It writes and reads them with the upstream libraries
// alone, so that tamp is not its own judge.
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
	After  Content `json:"after"`
}

var stores = []struct {
	name    string
	kind    Kind
	records int
	story   string
}{
	{"chaindata", Pebble, 60_000, "Pebble v2"},
	{"application.db", PebbleV1, 30_000, "Pebble v1"},
	{"raft.db", Bolt, 40_000, "bbolt"},
}

// Run builds the stores in a temporary directory, has compact work on that
// directory, compares the content, and removes it all. It tells its story on log.
func Run(ctx context.Context, log io.Writer, compact func(dir string) error) (proofs []Proof, err error) {
	dir, err := os.MkdirTemp("", "tamp-demo-")
	if err != nil {
		return nil, fmt.Errorf("make a directory for the demo: %w; set TMPDIR to one that you can write to", err)
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	if err := checkRoom(dir); err != nil {
		return nil, fmt.Errorf("%s: %w, or set TMPDIR to another disk", os.TempDir(), err)
	}

	fmt.Fprintf(log, "Building bloated stores in %s, to be removed at the end.\n", dir)
	for _, s := range stores {
		fmt.Fprintf(log, "  %-15s %s: %d records written, then three in four deleted\n", s.name, s.story, s.records)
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

	fmt.Fprintf(log, "\nRunning `tamp compact -r` on them, through planner, work queue, executor and tracker.\n")
	if err := compact(dir); err != nil {
		return nil, err
	}
	for i, s := range stores {
		if proofs[i].After, err = Read(s.kind, filepath.Join(dir, s.name)); err != nil {
			return nil, fmt.Errorf("read %s again: %w", s.name, err)
		}
		if proofs[i].After != proofs[i].Before {
			return nil, store.Errorf(store.CodeMismatch, "%s changed from %+v to %+v; please report this", s.name, proofs[i].Before, proofs[i].After)
		}
	}
	return proofs, nil
}
