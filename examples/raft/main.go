// Raft is a state machine for hashicorp/raft that keeps recent events in bbolt,
// and gets its disk back without a restart:
//
//	$ go run ./examples/raft
//
// It runs one node in a temporary directory. It records events, drops the old
// ones and takes a snapshot, which triggers a compaction of both the state and the
// log. Then it prints what was freed, restores the snapshot, and ends.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"os"
	"os/signal"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/hashicorp/raft"
	"go.etcd.io/bbolt"

	"github.com/tamp/tamp/pkg/auto"
)

const (
	recordedEvents = 200
	retainedEvents = 20
	eventSize      = 32 << 10
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	dir, err := os.MkdirTemp("", "tamp-raft-")
	if err == nil {
		err = errors.Join(run(ctx, dir, os.Stdout, slog.Default()), os.RemoveAll(dir))
	}
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, dir string, out io.Writer, logger *slog.Logger) (err error) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	config := raft.DefaultConfig()
	config.LocalID = "one"
	config.LogOutput = io.Discard
	config.TrailingLogs = retainedEvents
	address, transport := raft.NewInmemTransport("")
	// The default gate would leave files as small as these alone.
	gate := auto.DefaultGate()
	gate.MinSize = 1 << 20
	gate.MinGain = 1 << 20
	n, err := startNode(dir, config, transport, auto.Config{Gate: &gate, Logger: logger})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, n.close()) }()
	if err := n.BootstrapCluster(raft.Configuration{Servers: []raft.Server{{ID: config.LocalID, Address: address}}}).Error(); err != nil {
		return err
	}
	if err := await(ctx, "a leader", func() bool { return n.State() == raft.Leader }); err != nil {
		return err
	}

	for range recordedEvents {
		if err := n.apply(recordCommand(make([]byte, eventSize))); err != nil {
			return err
		}
	}
	if err := n.apply(retainCommand(retainedEvents)); err != nil {
		return err
	}
	stateBefore := sizeOf(n.state.Path())
	logBefore := sizeOf(n.log.DB().Path())
	snapshotFuture := n.Snapshot()
	if err := snapshotFuture.Error(); err != nil {
		return err
	}
	err = errors.Join(awaitShrink(ctx, out, "state", n.state.Path(), stateBefore), awaitShrink(ctx, out, "log", n.log.DB().Path(), logBefore))
	if err != nil {
		return err
	}

	// This is what happens to a follower that has fallen behind the log.
	meta, content, err := snapshotFuture.Open()
	if err != nil {
		return err
	}
	if err := errors.Join(n.Restore(meta, content, 0), content.Close()); err != nil {
		return err
	}
	return n.state.View(func(tx *bbolt.Tx) error {
		fmt.Fprintf(out, "restored a snapshot with %d of %d events\n", tx.Bucket(eventsBucket).Stats().KeyN, recordedEvents)
		return nil
	})
}

// awaitShrink waits until the file at path is smaller than before, and prints what was
// freed.
func awaitShrink(ctx context.Context, out io.Writer, name, path string, before uint64) error {
	var after uint64
	shrunk := func() bool {
		after = sizeOf(path)
		return 0 < after && after < before
	}
	if err := await(ctx, "a compaction of the "+name, shrunk); err != nil {
		return err
	}
	fmt.Fprintf(out, "%s: %s to %s, freed %s\n", name, humanize.Bytes(before), humanize.Bytes(after), humanize.Bytes(before-after))
	return nil
}

// sizeOf returns the length of a file, or 0 if it cannot be read.
func sizeOf(path string) uint64 {
	info, err := os.Stat(path)
	if err != nil {
		return 0
	}
	return uint64(info.Size())
}

// await polls until done returns true or ctx ends.
func await(ctx context.Context, what string, done func() bool) error {
	for !done() {
		select {
		case <-ctx.Done():
			return fmt.Errorf("wait for %s: %w", what, ctx.Err())
		case <-time.After(10 * time.Millisecond):
		}
	}
	return nil
}
