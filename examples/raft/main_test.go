package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"go.etcd.io/bbolt"
	"golang.org/x/sync/errgroup"

	"github.com/tamp/tamp/internal/app/demo"
	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/pkg/auto"
	"github.com/tamp/tamp/pkg/store"
)

func TestExampleEndsAndSaysWhatWasFreed(t *testing.T) {
	t.Parallel()
	var out strings.Builder
	testutil.Must(t, run(t.Context(), t.TempDir(), &out, nil))
	if !regexp.MustCompile(`^state: .* freed [\d.]+ MB\nlog: .* freed [\d.]+ MB\nrestored a snapshot with 20 of 200 events\n$`).MatchString(out.String()) {
		t.Errorf("got %q, want the space freed in the state and in the log, and 20 restored events", out.String())
	}
}

// cluster is led by its first node, and keeps a model of what was acknowledged.
type cluster struct {
	t          *testing.T
	ctx        context.Context
	nodes      []*node
	transports []*raft.InmemTransport
	term       uint64
	model      map[uint64][]byte
}

func startCluster(t *testing.T, size int) *cluster {
	// The timeout is long, so that a busy machine causes no election.
	const raftTimeout = 30 * time.Second
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	c := &cluster{t: t, ctx: ctx, model: map[uint64][]byte{}}
	var members raft.Configuration
	for i := range size {
		address, transport := raft.NewInmemTransportWithTimeout("", raftTimeout)
		config := raft.DefaultConfig()
		config.LocalID = raft.ServerID(fmt.Sprint(i))
		config.LogOutput = io.Discard
		config.TrailingLogs = 10
		config.HeartbeatTimeout = raftTimeout
		config.ElectionTimeout = raftTimeout
		config.LeaderLeaseTimeout = raftTimeout
		n, err := startNode(t.TempDir(), config, transport, auto.Config{Check: -1})
		testutil.Must(t, err)
		t.Cleanup(func() { testutil.Must(t, n.close()) })
		c.nodes = append(c.nodes, n)
		c.transports = append(c.transports, transport)
		members.Servers = append(members.Servers, raft.Server{ID: config.LocalID, Address: address})
	}
	c.connect()
	for _, n := range c.nodes {
		testutil.Must(t, n.BootstrapCluster(members).Error())
	}
	// This starts the first election without waiting for a timeout.
	electNow := raft.TimeoutNowRequest{RPCHeader: raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax}}
	testutil.Must(t, c.transports[0].TimeoutNow("0", c.transports[0].LocalAddr(), &electNow, &raft.TimeoutNowResponse{}))
	testutil.Must(t, await(ctx, "a leader", func() bool { return c.nodes[0].State() == raft.Leader }))
	c.term = c.nodes[0].CurrentTerm()
	return c
}

func (c *cluster) connect() {
	for _, from := range c.transports {
		for _, to := range c.transports {
			from.Connect(to.LocalAddr(), to)
		}
	}
}

func keyOf(index uint64) []byte { return binary.BigEndian.AppendUint64(nil, index) }

// round records 30 events, drops all but the newest few, and returns the newest's index.
func (c *cluster) round() (newest uint64) {
	const kept = 8
	for range 30 {
		event := bytes.Repeat(fmt.Append(nil, newest, " "), 500)
		future := c.nodes[0].Apply(recordCommand(event), 0)
		testutil.Must(c.t, future.Error())
		newest = future.Index()
		c.model[newest] = event
	}
	testutil.Must(c.t, c.nodes[0].apply(retainCommand(kept)))
	maps.DeleteFunc(c.model, func(index uint64, _ []byte) bool { return index <= newest-kept })
	return newest
}

// awaitState waits until every node has applied the round that ended with newest.
func (c *cluster) awaitState(newest uint64) {
	for _, n := range c.nodes {
		testutil.Must(c.t, await(c.ctx, "a node to catch up", func() (done bool) {
			testutil.Must(c.t, n.state.View(func(tx *bbolt.Tx) error {
				bucket := tx.Bucket(eventsBucket)
				done = bucket != nil && bucket.Get(keyOf(newest)) != nil && bucket.Stats().KeyN == len(c.model)
				return nil
			}))
			return done
		}))
	}
}

// stopAndVerify stops the cluster, and compares each state with the model through plain bbolt.
func (c *cluster) stopAndVerify() {
	t := c.t
	c.awaitState(c.round())
	for i, n := range c.nodes {
		if _, leader := n.LeaderWithID(); n.CurrentTerm() != c.term || leader != "0" {
			t.Errorf("node %d follows %q in term %d, want node 0 in term %d", i, leader, n.CurrentTerm(), c.term)
		}
	}
	contents := map[demo.Content]bool{}
	for i, n := range c.nodes {
		path := n.state.Path()
		testutil.Must(t, n.close())
		db, err := bbolt.Open(path, 0, &bbolt.Options{ReadOnly: true})
		testutil.Must(t, err)
		got := map[uint64][]byte{}
		testutil.Must(t, errors.Join(db.View(func(tx *bbolt.Tx) (err error) {
			for fault := range tx.Check() {
				err = errors.Join(err, fault)
			}
			return errors.Join(err, tx.Bucket(eventsBucket).ForEach(func(key, value []byte) error {
				got[binary.BigEndian.Uint64(key)] = bytes.Clone(value)
				return nil
			}))
		}), db.Close()))
		if !maps.EqualFunc(got, c.model, bytes.Equal) {
			t.Errorf("node %d has %d events, want exactly the %d that were acknowledged", i, len(got), len(c.model))
		}
		content, err := demo.Read(demo.Bolt, path)
		testutil.Must(t, err)
		contents[content] = true
		if files, _ := filepath.Glob(filepath.Join(filepath.Dir(path), "*")); len(files) != 3 {
			t.Errorf("node %d has %v, want its state, log and snapshots", i, files)
		}
	}
	if len(contents) != 1 {
		t.Errorf("the nodes have the states %v, want the same on all", contents)
	}
}

func TestAppliesSnapshotsAndCompactionsCauseNoElection(t *testing.T) {
	t.Parallel()
	for _, size := range []int{1, 3} {
		t.Run(fmt.Sprint(size, " nodes"), func(t *testing.T) {
			c := startCluster(t, size)
			ctx, stop := context.WithCancel(c.ctx)
			defer stop()
			work, ctx := errgroup.WithContext(ctx)
			repeat := func(step func() error) {
				work.Go(func() (err error) {
					for err == nil && ctx.Err() == nil {
						err = step()
						time.Sleep(20 * time.Millisecond) // This leaves the machine to the other nodes.
					}
					return err
				})
			}
			swaps := make([]atomic.Int32, 2*size)
			for i, n := range c.nodes {
				for j, s := range []*auto.Store{n.autoState, n.autoLog} {
					repeat(func() error {
						result, err := s.Compact(c.ctx, store.Request{Verify: true})
						if err == nil && result.Skipped == "" {
							swaps[2*i+j].Add(1)
						}
						// A follower that falls behind the short log is restored.
						if errors.Is(err, store.CodeCancelled) || errors.Is(err, store.CodeBusy) {
							return nil
						}
						return err
					})
				}
			}
			rounds, fewest := 0, int32(0)
			for ; ctx.Err() == nil && (rounds < 10 || fewest < 5); rounds++ {
				c.round()
				for _, n := range c.nodes {
					// A follower may have nothing new, or no configuration applied yet.
					work.Go(func() error {
						if err := n.Snapshot().Error(); n == c.nodes[0] && !errors.Is(err, raft.ErrNothingNewToSnapshot) {
							return err
						}
						return nil
					})
				}
				fewest = swaps[0].Load()
				for i := range swaps {
					fewest = min(fewest, swaps[i].Load())
				}
			}
			stop()
			testutil.Must(t, errors.Join(work.Wait(), c.ctx.Err()))
			t.Logf("%d rounds, and at least %d swaps of each file", rounds, fewest)
			c.stopAndVerify()
		})
	}
}

func TestFollowerIsRestoredDuringACompaction(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3)
	c.awaitState(c.round())
	leader, follower := c.nodes[0], c.nodes[2]
	c.transports[0].Disconnect(c.transports[2].LocalAddr())

	copying, ended := make(chan struct{}), make(chan error, 1)
	began := sync.OnceFunc(func() { close(copying) })
	go func() {
		// At a byte a second, only the restore can end it.
		_, err := follower.autoState.Compact(c.ctx, store.Request{Rate: 1, OnProgress: func(p store.Progress) {
			if p.Phase == store.PhaseCompact {
				began()
			}
		}})
		ended <- err
	}()
	select {
	case <-copying:
	case err := <-ended:
		t.Fatalf("the compaction ended with %v, want it to run until the restore", err)
	}
	newest := c.round()
	testutil.Must(t, leader.Snapshot().Error()) // This drops entries that the follower lacks.
	c.connect()
	if err := <-ended; store.CodeOf(err) != store.CodeCancelled || !strings.Contains(err.Error(), "replacement") {
		t.Fatalf("the compaction ended with %v, want it to give way to the restore", err)
	}
	c.awaitState(newest)
	c.stopAndVerify()
}
