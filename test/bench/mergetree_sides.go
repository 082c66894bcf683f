package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tamp/tamp/pkg/lsm/mergetree"
	"github.com/tamp/tamp/pkg/row"
)

// keyValueStore is a merge tree, or its peer.
type keyValueStore interface {
	write(context.Context, []row.Row) error
	flush(context.Context) error
	// settle flushes, and waits until no compaction is due.
	settle(context.Context) error
	compact(context.Context) error
	has(key []byte) (bool, error)
	Close() error
}

type opener func(path string, disk vfs.FS) (keyValueStore, error)

type treeKeys struct{ *mergetree.Tree }

func treeWith(more map[string]string) opener {
	return func(path string, disk vfs.FS) (keyValueStore, error) {
		options := map[string]string{"write-buffer-size": fmt.Sprint(treeBuffer)}
		cache := pebble.NewCache(treeCache)
		defer cache.Unref()
		maps.Copy(options, more)
		tree, err := mergetree.Open(path, mergetree.Config{Options: options, FS: disk, Cache: cache})
		return treeKeys{tree}, err
	}
}

func (s treeKeys) write(ctx context.Context, rows []row.Row) error {
	return s.Writer().Write(ctx, rows...)
}

func (s treeKeys) flush(ctx context.Context) error {
	_, err := s.Writer().Commit(ctx, 1)
	return err
}

func (s treeKeys) settle(ctx context.Context) error {
	for {
		if err := s.Writer().Compact(ctx, false); err != nil || !s.Writer().Pending() {
			return errors.Join(err, s.flush(ctx))
		}
	}
}

func (s treeKeys) compact(ctx context.Context) error {
	return errors.Join(s.Writer().Compact(ctx, true), s.Writer().Sync(ctx), s.flush(ctx))
}

func (s treeKeys) has(key []byte) (bool, error) {
	_, found, err := s.Get(key)
	return found, err
}

type pebbleKeys struct{ *pebble.DB }

// treePeerOptions returns the settings that match those of the merge tree.
func treePeerOptions(disk vfs.FS) *pebble.Options {
	options := &pebble.Options{
		FS: disk, DisableWAL: true, MemTableSize: treeBuffer, CacheSize: treeCache,
		FormatMajorVersion: pebble.FormatNewest, Logger: quietLogger{pebble.DefaultLogger},
	}
	for i := range options.Levels {
		options.Levels[i].FilterPolicy = bloom.FilterPolicy(10)
	}
	return options
}

// pebbleWith opens a store that compacts by itself, or else one in which each flush is a run.
func pebbleWith(automatic bool) opener {
	return func(path string, disk vfs.FS) (keyValueStore, error) {
		options := treePeerOptions(disk)
		if !automatic {
			options.DisableAutomaticCompactions = true
			options.MemTableSize = 1 << 30
			options.L0StopWritesThreshold = 1000
		}
		db, err := pebble.Open(path, options)
		return pebbleKeys{db}, err
	}
}

func (s pebbleKeys) write(_ context.Context, rows []row.Row) error {
	batch := s.NewBatch()
	for _, r := range rows {
		_ = batch.Set(r.Key, r.Value, nil) // Commit reports it
	}
	return errors.Join(batch.Commit(pebble.NoSync), batch.Close())
}

func (s pebbleKeys) flush(context.Context) error { return s.Flush() }

func (s pebbleKeys) settle(ctx context.Context) error {
	err := s.Flush()
	for idle := 0; idle < 2 && err == nil; err = ctx.Err() {
		time.Sleep(5 * time.Millisecond)
		if s.Metrics().Compact.NumInProgress > 0 {
			idle = -1
		}
		idle++
	}
	return err
}

func (s pebbleKeys) compact(ctx context.Context) error {
	return s.Compact(ctx, nil, []byte("\xff\xff\xff\xff\xff\xff\xff\xff\xff"), true)
}

func (s pebbleKeys) has(key []byte) (bool, error) {
	_, closer, err := s.Get(key)
	if errors.Is(err, pebble.ErrNotFound) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	return true, closer.Close()
}

// countingDisk counts the bytes written to new files.
type countingDisk struct {
	vfs.FS
	written atomic.Int64
}

func newCountingDisk() *countingDisk { return &countingDisk{FS: vfs.Default} }

func (d *countingDisk) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	file, err := d.FS.Create(name, category)
	if err != nil {
		return nil, err
	}
	return countedFile{file, &d.written}, nil
}

type countedFile struct {
	vfs.File
	written *atomic.Int64
}

func (f countedFile) Write(p []byte) (int, error) {
	f.written.Add(int64(len(p)))
	return f.File.Write(p)
}
