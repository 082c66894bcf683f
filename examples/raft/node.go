package main

import (
	"context"
	"errors"
	"io"
	"path/filepath"
	"slices"
	"time"

	"github.com/hashicorp/raft"
	"golang.org/x/sync/errgroup"

	"github.com/tamp/tamp/pkg/auto"
	"github.com/tamp/tamp/pkg/bolt"
	"github.com/tamp/tamp/pkg/bolt/raftstore"
)

// maxPause is how long a compaction may block writers. It is generous so that the example
// also ends on a busy machine. Keep yours well below raft's timeouts. The default is 20
// ms.
const maxPause = time.Second

// node is one member of a cluster, whose state and log compact themselves.
type node struct {
	*raft.Raft
	state              *bolt.DB
	log                *raftstore.Store
	autoState, autoLog *auto.Store
	snapshots          raft.SnapshotStore
	closers            []func() error
}

// startNode opens the state and the log in dir, starts a trigger for each, and starts
// raft.
func startNode(dir string, config *raft.Config, transport raft.Transport, triggers auto.Config) (_ *node, err error) {
	n := &node{}
	defer func() {
		if err != nil {
			err = errors.Join(err, n.close())
		}
	}()
	if n.state, err = bolt.Open(filepath.Join(dir, "state.db"), 0o600, nil, bolt.WithPause(maxPause)); err != nil {
		return nil, err
	}
	n.closers = append(n.closers, n.state.Close)
	if n.log, err = raftstore.Open(filepath.Join(dir, "raft.db"), nil, bolt.WithPause(maxPause)); err != nil {
		return nil, err
	}
	n.closers = append(n.closers, n.log.Close)

	triggers.Name = "state"
	if n.autoState, err = auto.New(n.state, triggers); err != nil {
		return nil, err
	}
	triggers.Name = "log"
	if n.autoLog, err = auto.New(n.log.DB(), triggers); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	var running errgroup.Group
	running.Go(func() error { return n.autoState.Run(ctx) })
	running.Go(func() error { return n.autoLog.Run(ctx) })
	n.closers = append(n.closers, func() error {
		cancel()
		return running.Wait()
	})

	files, err := raft.NewFileSnapshotStore(dir, 2, io.Discard)
	if err != nil {
		return nil, err
	}
	n.snapshots = raftstore.NotifySnapshots(files, n.autoState.AfterSnapshot, n.autoLog.AfterSnapshot)
	if n.Raft, err = raft.NewRaft(config, eventFSM{n.state}, n.log, n.log, n.snapshots, transport); err != nil {
		return nil, err
	}
	n.closers = append(n.closers, func() error { return n.Shutdown().Error() })
	return n, nil
}

// close stops raft, then the triggers, then the databases.
func (n *node) close() (err error) {
	for _, closer := range slices.Backward(n.closers) {
		err = errors.Join(err, closer())
	}
	n.closers = nil
	return err
}

// apply commits a command, and returns raft's error or the state machine's.
func (n *node) apply(command []byte) error {
	future := n.Apply(command, 0)
	if err := future.Error(); err != nil {
		return err
	}
	err, _ := future.Response().(error)
	return err
}
