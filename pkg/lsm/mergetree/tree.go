package mergetree

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"golang.org/x/sync/semaphore"

	"github.com/tamp/tamp/internal/format/tableopts"
	"github.com/tamp/tamp/pkg/lsm/mergetree/internal/buffer"
	"github.com/tamp/tamp/pkg/lsm/mergetree/internal/levels"
	"github.com/tamp/tamp/pkg/lsm/mergetree/internal/table"
	"github.com/tamp/tamp/pkg/row"
	"github.com/tamp/tamp/pkg/store"
)

const defaultCacheSize = 64 << 20

// Config holds the settings with which a tree is opened. The zero value uses the defaults.
type Config struct {
	// Options are the table's options, under Apache Paimon's names. If it is nil, an
	// existing tree keeps the options that it has.
	Options map[string]string
	// Layout is the layout of new files. A field that is unset keeps the tree's value. A
	// new tree starts with Snappy, 10 bloom bits, 4 KiB blocks and a partitioned index.
	Layout store.Layout
	// FS is the file system that holds the tree. The default is the operating system's.
	FS vfs.FS
	// Cache may be shared with other trees and Pebble stores. By default the tree
	// has 64 MiB of its own.
	Cache *pebble.Cache
	// FilePrefix starts the name of each new file: up to 64 letters, digits, - and _.
	FilePrefix string
	// FollowFlushes makes each flushed file part of the changelog when the
	// changelog-producer is none.
	FollowFlushes bool
	// MaxCombinedSize is the most bytes, measured as JSON, to which the merge engines partial-update and
	// aggregation let a value grow. It is row.MaxValueSize by default, and should never change for a tree.
	MaxCombinedSize int
	// Now is the clock for expiry and intervals; time.Now by default.
	Now func() time.Time
}

// Tree is one open table. All its methods, and its Writer's, are safe for concurrent use.
type Tree struct {
	config    Config
	options   tableopts.Options
	directory *directory
	// openCtx is cancelled when Close begins.
	openCtx    context.Context
	cancelOpen context.CancelCauseFunc
	// jobs counts the running calls of Compact and Estimate. Close waits for them, because
	// they use the tree without holding writeLock.
	jobs       sync.WaitGroup
	compacting atomic.Bool
	closeOnce  sync.Once

	// writeLock is held to flush, to commit, and to start or collect a task. It also
	// guards paced and unconfirmed. It is a semaphore so that a caller can stop waiting for it.
	writeLock *semaphore.Weighted
	// paced is the running job that has a rate, if any.
	paced *pacedJob
	// unconfirmed holds the versions whose commit failed. Their snapshot may have reached
	// the disk anyway, so their files are kept until a later commit succeeds.
	unconfirmed []*version

	// mu guards the remaining fields. Changing one also requires writeLock, except for
	// strategy, written, trimmed and the content of active.
	mu       sync.RWMutex
	strategy levels.Strategy
	task     *task
	// active takes new writes. frozen is the buffer that is being flushed, or nil.
	active, frozen *buffer.Buffer
	// written covers all writes, frozenAt those up to the end of frozen, and flushed those
	// that are in the files of current.
	written, frozenAt, flushed writePoint
	// leftOut covers the same writes as flushed.
	leftOut LeftOut
	trimmed uint64
	layout  store.Layout
	// current is nil once the tree is closed.
	current, committed *version
	snapshot           Snapshot
}

// writePoint is a point in the tree's writes: the next sequence number, and the highest
// position that was given to WriteAt.
type writePoint struct{ sequence, position uint64 }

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

// open locks dir and starts a tree at the snapshot from, or at the last commit if from is
// nil.
func open(dir string, from *Snapshot, config Config) (*Tree, error) {
	if err := config.check(dir); err != nil {
		return nil, err
	}
	config.Options = maps.Clone(config.Options)
	if config.Now == nil {
		config.Now = time.Now
	}
	d, err := openDirectory(dir, config)
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", dir, err)
	}
	t := &Tree{config: config, directory: d, writeLock: semaphore.NewWeighted(1), active: new(buffer.Buffer)}
	if err := t.start(from); err != nil {
		d.release()
		return nil, fmt.Errorf("open %s: %w", dir, err)
	}
	t.openCtx, t.cancelOpen = context.WithCancelCause(context.Background())
	return t, nil
}

// check refuses bad settings before anything is created on disk.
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

// start sets the tree's state from a snapshot, makes that snapshot the last commit, and
// removes the files that it does not need. If from is nil, it uses the stored snapshot, or
// an empty one for a new tree.
func (t *Tree) start(from *Snapshot) (err error) {
	var stored *Snapshot
	if from == nil {
		if stored, err = t.directory.load(); err != nil {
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
	t.layout = m.Layout
	t.written = writePoint{m.Sequence, m.Position}
	t.strategy = levels.Strategy{Options: &t.options}
	t.flushed = t.written
	t.leftOut = m.LeftOut
	if m.LastFull != 0 {
		t.strategy.LastFull = time.UnixMilli(m.LastFull)
	}
	if t.current, err = t.adopt(t.snapshot); err != nil {
		return err
	}
	// The snapshot is made durable first, because the previous one may need the files that
	// are removed next. If it is on disk already, nothing is written, so that a tree can
	// be opened on a full disk.
	if stored != nil && stored.m.Layout == m.Layout && maps.Equal(stored.m.Options, m.Options) {
		err = t.directory.syncDir(t.directory.path)
	} else {
		err = t.directory.save(t.snapshot)
	}
	if err == nil {
		err = t.directory.removeUnused(t.current)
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
	t.options.MaxCombinedSize = cmp.Or(t.config.MaxCombinedSize, row.MaxValueSize)
	s.m.Layout = table.Overlay(t.config.Layout, s.m.Layout)
	s.m.Files = withUnsureTimes(s.m.Files, t.options.TimeUnit != old.TimeUnit)
	return s, t.options.CheckChange(&old)
}

// withUnsureTimes marks the files whose earliest time may have been misread, so that the next compaction
// reads their rows. That is all of them if the unit has changed, and otherwise those whose microseconds,
// nanoseconds or times like 20261225143000 were taken for milliseconds.
func withUnsureTimes(files []*levels.File, all bool) []*levels.File {
	const earliestMisread = 19800101000000 / 1000
	files = slices.Clone(files)
	for i, f := range files {
		if all || f.MinTime >= earliestMisread && f.MinTime != levels.NoTime {
			files[i] = new(*f)
			files[i].MinTime = math.MinInt64
		}
	}
	return files
}

// adopt makes the first version, from the files of s.
func (t *Tree) adopt(s Snapshot) (*version, error) {
	if err := t.directory.check(s); err != nil {
		return nil, err
	}
	v := &version{
		Levels: levels.Arrange(s.m.Files, int(t.options.Levels)), changelog: s.m.Changelog, changelogStart: s.m.ChangelogStart,
		directory: t.directory, tables: map[string]*table.Table{}, vectors: map[string]*roaring.Bitmap{},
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
		v.tables[f.Name] = t.directory.tables.Adopt(f.Name, f.Size)
	}
	t.directory.refs.Add(1)
	return v.hold(), nil
}

// Close cancels a running compaction and drops what has not been committed. Views
// stay usable, and the directory locked, until they are closed too.
func (t *Tree) Close() error {
	t.closeOnce.Do(t.closeNow)
	return nil
}

// closeNow stops all work, waits for it, and releases the tree's versions. It keeps the
// files of every snapshot that may be on disk.
func (t *Tree) closeNow() {
	t.mu.Lock()
	t.cancelOpen(errClosed)
	t.mu.Unlock()
	t.jobs.Wait()
	// The lock is never released again. Acquire cannot fail with this context.
	_ = t.writeLock.Acquire(context.Background(), 1)
	if t.task != nil {
		<-t.task.done
		t.task.result.release()
	}
	if t.paced != nil {
		t.paced.result.release()
	}
	t.mu.Lock()
	current := t.current
	kept := append([]*version{t.committed}, t.unconfirmed...)
	t.current = nil
	t.committed = nil
	t.active = nil
	t.frozen = nil
	t.mu.Unlock()
	for _, v := range kept {
		v.keep()
		v.release()
	}
	current.release()
	t.directory.release()
}

// withWriteLock runs work while it holds writeLock. The context of work is also cancelled
// when the tree is closed, and a failure is then reported as errClosed.
func (t *Tree) withWriteLock(ctx context.Context, work func(context.Context) error) error {
	ctx, cancel := t.whileOpen(ctx)
	defer cancel()
	err := t.writeLock.Acquire(ctx, 1)
	if err == nil {
		defer t.writeLock.Release(1)
		err = work(ctx)
	}
	if err != nil && t.openCtx.Err() != nil {
		return errClosed
	}
	return err
}

// whileOpen returns a context that is cancelled with ctx or when the tree is closed.
func (t *Tree) whileOpen(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stopWatching := context.AfterFunc(t.openCtx, cancel)
	if t.openCtx.Err() != nil {
		cancel()
	}
	return ctx, func() {
		stopWatching()
		cancel()
	}
}
