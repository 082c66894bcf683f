//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/nats-io/nats.go"
	"go.etcd.io/bbolt"

	"github.com/tamp/tamp/internal/base/wait"
	"github.com/tamp/tamp/pkg/bolt"
	"github.com/tamp/tamp/pkg/lsm"
	"github.com/tamp/tamp/pkg/store"
	"github.com/tamp/tamp/services/executor"
)

// runOwner runs a service with an open Pebble store, an open bbolt file and an embedded
// executor. Its arguments are a name, a directory and the URLs of NATS. It prints what it
// has written, and ledger.handleLine reads that in the parent process.
func runOwner(ctx context.Context, args []string) (err error) {
	defer func() { log.Print("ending: ", err) }()
	name, dir := args[0], args[1]
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	before := runtime.NumGoroutine()
	if err := serveOpenStores(ctx, name, dir, args[2]); err != nil {
		return err
	}
	for start := time.Now(); runtime.NumGoroutine() > before && time.Since(start) < 3*time.Second; {
		time.Sleep(10 * time.Millisecond)
	}
	fmt.Println("goroutines", "left", max(runtime.NumGoroutine()-before, 0))
	return nil
}

// fastReconnect makes a connection notice a fault and recover from it sooner than by
// default.
func fastReconnect() nats.Option {
	return func(o *nats.Options) error {
		o.ReconnectWait = 200 * time.Millisecond
		o.PingInterval = time.Second
		return nil
	}
}

// serveOpenStores opens both stores, and writes to them beside an executor until signalCtx
// ends or something fails.
func serveOpenStores(signalCtx context.Context, name, dir, urls string) (err error) {
	options := lsm.Prepare(&pebble.Options{MemTableSize: 1 << 20})
	db, err := pebble.Open(filepath.Join(dir, string(store.Pebble)), options)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	file, err := bolt.Open(filepath.Join(dir, string(store.Bolt)), 0o600, &bbolt.Options{Timeout: time.Second}, bolt.WithPause(200*time.Millisecond))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	shard, errAttach := lsm.Attach(db, options)
	nc, errConnect := nats.Connect(urls, nats.RetryOnFailedConnect(true), nats.MaxReconnects(-1), fastReconnect())
	if err := errors.Join(errAttach, errConnect); err != nil {
		return err
	}
	defer nc.Close()
	lease, _ := time.ParseDuration(leaseTime)
	exec, err := executor.New(nc, executor.Config{Name: name, Lease: lease, Logger: slog.Default()})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(signalCtx)
	defer cancel(nil)
	var running sync.WaitGroup
	for engine, s := range map[store.Engine]struct {
		store.Store
		journal
	}{store.Pebble: {shard, pebbleJournal{db}}, store.Bolt: {file, boltJournal{file}}} {
		if err := exec.Add(executor.Bucket{Database: "open", Table: "stores", Name: string(engine)}, s.Store); err != nil {
			cancel(err)
		}
		running.Go(func() { cancel(keepWriting(ctx, engine, s.journal)) })
	}
	cancel(exec.Run(ctx))
	running.Wait()
	if signalCtx.Err() != nil {
		return nil
	}
	return context.Cause(ctx)
}

// keepWriting verifies a journal, and then adds steps to it until ctx ends. It goes on after a
// failed step, because the disk may be full for a while.
func keepWriting(ctx context.Context, engine store.Engine, j journal) error {
	w, err := resumeJournal(string(engine), j)
	if err != nil {
		return err
	}
	for wait.Sleep(ctx, 40*time.Millisecond) == nil {
		if err := w.writeSteps(1); err != nil {
			log.Print(engine, ": ", err)
		}
	}
	return nil
}
