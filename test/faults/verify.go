//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"path/filepath"

	"github.com/cockroachdb/pebble/v2"
	"github.com/nats-io/nats.go/jetstream"
	"go.etcd.io/bbolt"

	"github.com/tamp/tamp/internal/app/demo"
	"github.com/tamp/tamp/internal/blob"
	"github.com/tamp/tamp/pkg/store"
	"github.com/tamp/tamp/streams"
)

// verifyStores drops the tables, stops the services, and reads every store with the
// upstream libraries. It also logs the files, objects and goroutines that were leaked.
func (c *cluster) verifyStores(ctx context.Context, tables []workload) error {
	for _, t := range tables {
		if err := c.client.DropTable(ctx, t.name()); err != nil {
			return err
		}
	}
	js, err := jetstream.New(c.nc)
	if err != nil {
		return err
	}
	objects, err := blob.NATS(js, streams.Snapshots).List(ctx)
	if err != nil {
		return err
	}
	stopAll(c.services)
	if err := c.verifyRestarters(ctx); err != nil {
		return err
	}
	for _, s := range c.closed {
		content, err := demo.Read(s.kind, s.path)
		c.checked.Add(int64(content.Records))
		if err != nil || content != s.content {
			c.reportLoss("%s has %v (error %v), want %v", s.path, content, err, s.content)
		}
	}
	var goroutines int64
	for _, o := range c.owners {
		if err := checkOwner(o); err != nil {
			return fmt.Errorf("read the stores in %s: %w", o.dir, err)
		}
		goroutines += o.goroutines
	}
	var files []string
	for _, pattern := range []string{"*/*/.tamp-*", "*/*/*/tamp-*", "*/data/tables/*/*/*"} {
		found, _ := filepath.Glob(filepath.Join(c.dir, pattern))
		files = append(files, found...)
	}
	log.Printf("leaked files=%d objects=%d goroutines=%d %q", len(files), len(objects), goroutines, files[:min(len(files), 5)])
	for _, p := range c.services {
		if p.errorExits > 0 {
			log.Printf("%s exited with an error %d times, as it may without NATS or disk", p.name, p.errorExits)
		}
	}
	return nil
}

// verifyRestarters stops the restarters and verifies their stores. It first waits until each has
// finished a compaction, because a method that never rewrites its store has not been tested.
func (c *cluster) verifyRestarters(ctx context.Context) error {
	for _, r := range c.restarters {
		if err := r.await(ctx, func() bool { return r.compactions > 0 }); err != nil {
			return fmt.Errorf("%s has never compacted its store: %w", r.process.name, err)
		}
		r.process.stop()
		if err := r.check(); err != nil {
			c.reportLoss("%s cannot be read: %v", r.path(), err)
		}
		log.Printf("%s: %d compactions", r.process.name, r.compactions)
	}
	return nil
}

// checkOwner verifies the journals of an owner that has stopped.
func checkOwner(o *ledger) (err error) {
	db, err := pebble.Open(filepath.Join(o.dir, string(store.Pebble)), &pebble.Options{ReadOnly: true, Logger: quietLogger{pebble.DefaultLogger}})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	file, err := bbolt.Open(filepath.Join(o.dir, string(store.Bolt)), 0, &bbolt.Options{ReadOnly: true})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	return errors.Join(o.verify(string(store.Pebble), pebbleJournal{db}), o.verify(string(store.Bolt), boltJournal{file}))
}

type quietLogger struct{ pebble.Logger }

func (quietLogger) Infof(string, ...any) {}
