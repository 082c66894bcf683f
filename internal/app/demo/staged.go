package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/tamp/tamp/pkg/lsm"
	"github.com/tamp/tamp/pkg/store"
)

// StagedProof is the proof for a store that was staged beside its owner, and applied in a restart.
type StagedProof struct {
	Proof
	Applied store.Staging `json:"applied"`
	// Downtime is how long the apply took.
	Downtime time.Duration `json:"downtime_ns"`
}

// stagingStore is a running owner's store, whose Compact stages it.
type stagingStore struct{ *lsm.ClosedStore }

func (s stagingStore) Compact(ctx context.Context, _ store.Request) (store.Result, error) {
	_, err := s.Stage(ctx, store.StageRequest{Budget: store.Budget{Share: 0.5}})
	return store.Result{}, err
}

// RunStaged builds a bloated store in a temporary directory, stages it while its owner writes,
// applies that with the owner closed, and compares the content. It describes each step on log.
func RunStaged(ctx context.Context, log io.Writer) (proof StagedProof, err error) {
	const records = 30_000
	dir, err := os.MkdirTemp("", "tamp-demo-")
	if err != nil {
		return proof, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	proof.Store = "blockstore.db"
	path := filepath.Join(dir, proof.Store)
	fmt.Fprintf(log, "\nStaging %s from outside while its owner writes, then applying that in a restart.\n", proof.Store)
	if err := Bloat(ctx, Pebble, path, records); err != nil {
		return proof, err
	}
	if proof.Before, err = Read(Pebble, path); err != nil {
		return proof, err
	}
	o, err := openPebble(path)
	if err != nil {
		return proof, err
	}
	closed := lsm.Closed(path)
	o.Store = stagingStore{closed}
	live := &liveStore{owner: o, records: records}
	_, err = live.Compact(ctx, store.Request{})
	if err := errors.Join(err, o.close()); err != nil {
		return proof, err
	}

	stopped := time.Now()
	if proof.Applied, err = closed.Apply(ctx, false); err != nil {
		return proof, err
	}
	proof.Downtime = time.Since(stopped)
	proof.Live = new(Writes)
	if proof.After, *proof.Live, err = live.readBack(Pebble, path); err != nil {
		return proof, err
	}
	return proof, proof.check()
}
