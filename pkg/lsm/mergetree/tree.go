// Package mergetree is a primary-key table with a low cost of writing, whose
// compaction can turn a stream of upserts into an exact changelog. Its strategies,
// options and defaults are those of Apache Paimon. It needs no NATS.
//
// Rows go in through the tree's Writer, are readable at once, and are durable when
// they have been committed. A Tree is also a store.Store.
//
// Importing any tamp package raises DataDog/zstd, which breaks zstd in a cgo build
// of Pebble v1. The cure is in docs/pebble.md, under "zstd with Pebble v1 and cgo".
package mergetree

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tamp/tamp/internal/format/tableopts"
	"github.com/tamp/tamp/pkg/lsm/mergetree/internal/buffer"
	"github.com/tamp/tamp/pkg/lsm/mergetree/internal/levels"
	"github.com/tamp/tamp/pkg/lsm/mergetree/internal/table"
	"github.com/tamp/tamp/pkg/store"
)

const defaultCacheSize = 64 << 20

// Config may be left empty.
type Config struct {
	// Options have Paimon's names. Nil keeps those of an existing tree.
	Options map[string]string
	// Layout is that of new files. What it leaves unset stays as the tree has it, and
	// at first is Snappy, 10 bloom bits, 4 KiB blocks and a partitioned index.
	Layout store.Layout
	// FS is the disk by default.
	FS vfs.FS
	// Cache may be shared with other trees and Pebble stores. By default the tree
	// has 64 MiB of its own.
	Cache *pebble.Cache
	// FilePrefix starts the name of each new file: up to 64 letters, digits, - and _.
	FilePrefix string
	// FollowFlushes makes each flushed file part of the changelog when the
	// changelog-producer is none.
	FollowFlushes bool
	// Now is the clock for expiry and intervals; time.Now by default.
	Now func() time.Time
}

// Tree is one open table. All its methods, and its Writer's, are safe for concurrent use.
type Tree struct {
	config  Config
	options tableopts.Options
	home    *home
	// alive ends when Close begins.
	alive context.Context
	stop  context.CancelCauseFunc
	// jobs counts the calls of Compact, which use the tree while they have no turn.
	jobs    sync.WaitGroup
	working atomic.Bool
	closing sync.Once

	// turn is held to flush, to commit and to start or collect a task. It guards
	// the fields below it.
	turn chan struct{}
	// doubtful are versions whose commit failed, and may be on disk all the same.
	doubtful []*version

	// mu guards the rest. Changing any but strategy, written, trimmed and the content of
	// active takes the turn too.
	mu       sync.RWMutex
	strategy levels.Strategy
	task     *task
	// frozen is being flushed, or nil.
	active, frozen *buffer.Buffer
	// written counts all writes, and flushed those in the files of current.
	written, frozenAt, flushed progress
	trimmed                    uint64
	layout                     store.Layout
	// current is nil once the tree is closed.
	current, committed *version
	snapshot           Snapshot
}

// progress says how far the writes have come.
type progress struct{ sequence, position uint64 }

var errClosed = store.Errorf(store.CodeClosed, "the merge tree or its view is closed")

// Open opens the tree in dir at its last commit. If dir is missing or empty, it
// creates one.
func Open(dir string, config Config) (*Tree, error) { return open(dir, nil, config) }

// Restore opens a tree at a snapshot, all of whose files must be in dir. Whatever
// else a tree has left there is deleted, later commits included.
func Restore(dir string, from Snapshot, config Config) (*Tree, error) {
	if from.m.Layout == (store.Layout{}) {
		return nil, store.Errorf(store.CodeInvalid, "the zero Snapshot is of no tree; give one from Commit or UnmarshalBinary")
	}
	return open(dir, &from, config)
}

func open(dir string, from *Snapshot, config Config) (*Tree, error) {
	if err := config.check(dir); err != nil {
		return nil, err
	}
	if config.Options = maps.Clone(config.Options); config.Now == nil {
		config.Now = time.Now
	}
	h, err := openHome(dir, config)
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", dir, err)
	}
	t := &Tree{config: config, home: h, turn: make(chan struct{}, 1), active: new(buffer.Buffer)}
	if err := t.start(from); err != nil {
		h.release()
		return nil, fmt.Errorf("open %s: %w", dir, err)
	}
	t.alive, t.stop = context.WithCancelCause(context.Background())
	return t, nil
}

func (c Config) check(dir string) error {
	if dir == "" {
		return store.Errorf(store.CodeInvalid, "a merge tree needs the name of a directory")
	}
	if !table.ValidName(c.FilePrefix + "0000000000000000.data.sst") {
		return store.Errorf(store.CodeInvalid, "file prefix %.80q is not up to 64 letters, digits, - and _", c.FilePrefix)
	}
	if _, err := tableopts.Parse(c.Options); err != nil {
		return err
	}
	return c.Layout.Validate()
}

func (t *Tree) start(from *Snapshot) (err error) {
	var stored *Snapshot
	if from == nil {
		if stored, err = t.home.load(); err != nil {
			return err
		}
		from = stored
	}
	if from == nil {
		from = &Snapshot{manifest{Options: t.config.Options}}
	}
	if t.snapshot, err = t.configure(*from); err != nil {
		return err
	}
	m := t.snapshot.m
	t.layout, t.written, t.strategy = m.Layout, progress{m.Sequence, m.Position}, levels.Strategy{Options: &t.options}
	if t.flushed = t.written; m.LastFull != 0 {
		t.strategy.LastFull = time.UnixMilli(m.LastFull)
	}
	if t.current, err = t.adopt(t.snapshot); err != nil {
		return err
	}
	// The snapshot is made durable first, for the one before it may need what is swept.
	// If it is on disk already that takes no room, so a tree opens on a full disk.
	if stored != nil && stored.m.Layout == m.Layout && maps.Equal(stored.m.Options, m.Options) {
		err = t.home.syncDir(t.home.path)
	} else {
		err = t.home.save(t.snapshot)
	}
	if err == nil {
		err = t.home.sweep(t.current)
	}
	if err != nil {
		t.current.keep()
		t.current.release()
		return err
	}
	t.committed = t.current.hold()
	return nil
}

// configure gives s with the options and layout that the tree is opened with.
func (t *Tree) configure(s Snapshot) (Snapshot, error) {
	old, err := tableopts.Parse(s.m.Options)
	if err != nil {
		return s, err
	}
	if t.config.Options != nil {
		s.m.Options = t.config.Options
	}
	if t.options, err = tableopts.Parse(s.m.Options); err != nil {
		return s, err
	}
	s.m.Layout = table.Overlay(t.config.Layout, s.m.Layout)
	return s, t.options.CheckChange(&old)
}

// adopt makes the first version, from the files of s.
func (t *Tree) adopt(s Snapshot) (*version, error) {
	if err := t.home.check(s); err != nil {
		return nil, err
	}
	v := &version{
		Levels: levels.Arrange(s.m.Files, int(t.options.Levels)), changelog: s.m.Changelog, changelogStart: s.m.ChangelogStart,
		home: t.home, tables: map[string]*table.Table{}, vectors: map[string]*roaring.Bitmap{},
	}
	for _, f := range s.m.Files {
		if f.Deleted != nil {
			v.vectors[f.Name] = roaring.New()
			if v.vectors[f.Name].UnmarshalBinary(f.Deleted) != nil || v.vectors[f.Name].Validate() != nil {
				return nil, store.Errorf(store.CodeDamaged, "the deletion vector of %s is unreadable", f.Name)
			}
		}
	}
	for _, f := range s.Files() {
		v.tables[f.Name] = t.home.tables.Adopt(f.Name, f.Size)
	}
	t.home.holders.Add(1)
	return v.hold(), nil
}

// Close cancels a running compaction and drops what has not been committed. Views
// stay usable, and the directory locked, until they are closed too.
func (t *Tree) Close() error {
	t.closing.Do(t.shut)
	return nil
}

func (t *Tree) shut() {
	t.mu.Lock()
	t.stop(errClosed)
	t.mu.Unlock()
	t.jobs.Wait()
	t.turn <- struct{}{} // for good
	if t.task != nil {
		<-t.task.done
		t.task.result.release()
	}
	t.mu.Lock()
	current, kept := t.current, append([]*version{t.committed}, t.doubtful...)
	t.current, t.committed, t.active, t.frozen = nil, nil, nil, nil
	t.mu.Unlock()
	for _, v := range kept {
		v.keep()
		v.release()
	}
	current.release()
	t.home.release()
}

// withTurn runs work alone, with a context that also ends when the tree is closed.
func (t *Tree) withTurn(ctx context.Context, work func(context.Context) error) error {
	ctx, cancel := t.whileOpen(ctx)
	defer cancel()
	select {
	case t.turn <- struct{}{}:
		defer func() { <-t.turn }()
	case <-ctx.Done():
	}
	err := ctx.Err()
	if err == nil {
		err = work(ctx)
	}
	if err != nil && t.alive.Err() != nil {
		return errClosed
	}
	return err
}

func (t *Tree) whileOpen(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	unhook := context.AfterFunc(t.alive, cancel)
	if t.alive.Err() != nil {
		cancel()
	}
	return ctx, func() { unhook(); cancel() }
}
