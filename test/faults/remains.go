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

// checkRemains drops the tables, stops the services, has the upstream libraries read
// every store, and counts what is left over.
func (c *cluster) checkRemains(ctx context.Context, tables []*table) error {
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
			c.lose("%s went from %v to %v, %v", s.path, s.content, content, err)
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
		if p.crashes > 0 {
			log.Printf("%s exited with an error %d times, as it may without NATS or disk", p.name, p.crashes)
		}
	}
	return nil
}

func (o *owner) check() (err error) {
	db, err := pebble.Open(filepath.Join(o.dir, string(store.Pebble)), &pebble.Options{ReadOnly: true, Logger: quietLog{pebble.DefaultLogger}})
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
		last, wrong, err := audit(j)
		if err != nil {
			return err
		}
		o.checked.Add(last)
		o.hear(fmt.Sprintln(engine, "opened", last))
		o.hear(fmt.Sprintln(engine, "wrong", wrong))
	}
	return nil
}

type quietLog struct{ pebble.Logger }

func (quietLog) Infof(string, ...any) {}
