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
func (c *cluster) verifyStores(ctx context.Context, tables []*table) error {
	for _, t := range tables {
		if err := c.client.DropTable(ctx, t.Definition().TableName); err != nil {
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
	for _, s := range c.closed {
		content, err := demo.Read(s.kind, s.path)
		c.checked.Add(int64(content.Records))
		if err != nil || content != s.content {
			c.reportLoss("%s has %v (error %v), want %v", s.path, content, err, s.content)
		}
	}
	var goroutines int64
	for _, o := range c.owners {
		if err := o.check(); err != nil {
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

// check verifies the journals of a service that has stopped.
func (o *owner) check() (err error) {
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
	for engine, j := range map[store.Engine]journal{store.Pebble: pebbleJournal{db}, store.Bolt: boltJournal{file}} {
		last, wrong, err := verifyJournal(j)
		if err != nil {
			return err
		}
		o.checked.Add(last)
		o.handleLine(fmt.Sprintln(engine, "opened", last))
		o.handleLine(fmt.Sprintln(engine, "wrong", wrong))
	}
	return nil
}

type quietLogger struct{ pebble.Logger }

func (quietLogger) Infof(string, ...any) {}
