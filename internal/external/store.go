package external

import (
	"context"
	"errors"
	"os"
	"sync"
	"sync/atomic"

	"github.com/tamp/tamp/internal/external/hooks"
	"github.com/tamp/tamp/internal/format/pebbledir"
	"github.com/tamp/tamp/pkg/lsm"
	"github.com/tamp/tamp/pkg/store"
)

// Store is whatever store a path holds when a job starts. It keeps nothing
// open between jobs. A program that uses it must hand ChildCommand to RunChild.
type Store struct {
	// InPlace has a bbolt file shrunk in place even where its copy would fit. It must be
	// set before the first call.
	InPlace bool
	// Output, if set likewise, is where the compacted store is written. The store itself is
	// then only read.
	Output string
	// Hooks, if set likewise, are the commands with which a job would run. An estimate allows for them.
	Hooks hooks.Commands
	// Instead, if set likewise, takes the place of the compaction. Check then always passes.
	Instead func(context.Context, store.Request) (store.Result, error)

	path       string
	compacting sync.Mutex
	spare      atomic.Pointer[child]
}

// At returns the store at path, without looking at it.
func At(path string) *Store { return &Store{path: path} }

// Compact implements store.Store.
func (s *Store) Compact(ctx context.Context, req store.Request) (store.Result, error) {
	if !s.compacting.TryLock() {
		return store.Result{}, store.Errorf(store.CodeBusy, "the store is already being compacted; wait for that to end")
	}
	defer s.compacting.Unlock()
	if s.Instead != nil {
		return s.Instead(ctx, req)
	}
	out, err := s.run(ctx, taskOf(verbCompact, req), req.OnProgress)
	return out.Result, err
}

// Estimate implements store.Store. It also works while another process has the store open.
func (s *Store) Estimate(ctx context.Context, req store.Request) (store.Estimate, error) {
	out, err := s.run(ctx, taskOf(verbEstimate, req), req.OnProgress)
	if err != nil {
		return store.Estimate{}, err
	}
	return s.underHooks(out.Estimate, req), nil
}

// Locked reports whether another process has the store open, and so keeps a job out. It reads
// none of a Pebble store, because a service may be waiting to start.
func (s *Store) Locked(ctx context.Context) bool {
	if info, err := os.Stat(s.path); err == nil && info.IsDir() {
		return lsm.Closed(s.path).Monitor().InUse()
	}
	return errors.Is(s.Check(ctx), store.CodeLocked)
}

// Check says why the store could not be compacted now, and changes nothing.
func (s *Store) Check(ctx context.Context) error {
	_, err := s.run(ctx, task{Verb: verbCheck}, nil)
	return err
}

// Preflight says why req would be refused once the store's owner has stopped, as far
// as that can be known while it runs. It changes nothing.
func (s *Store) Preflight(ctx context.Context, req store.Request) error {
	_, err := s.run(ctx, taskOf(verbPreflight, req), nil)
	return err
}

// Prepare is Check for a store whose job comes next. It keeps the check's child
// process, with the store closed, because starting one takes as long as
// compacting a small store. Release ends it if no job follows.
func (s *Store) Prepare(ctx context.Context) error {
	_, err := s.run(ctx, task{Verb: verbCheck, keepChild: true}, nil)
	return err
}

// Release ends the process that Prepare kept, if it is still there.
func (s *Store) Release() { s.keep(nil) }

func (s *Store) keep(c *child) {
	if old := s.spare.Swap(c); old != nil {
		_ = old.end() // it says only that it was killed
	}
}

// Size returns the size of the store's own files, without reading them.
func (s *Store) Size() (int64, error) {
	info, err := os.Stat(s.path)
	if err != nil {
		return 0, withoutPath(err)
	}
	if !info.IsDir() {
		return info.Size(), nil
	}
	dir, err := pebbledir.Identify(s.path)
	if err != nil {
		return 0, err
	}
	wal, _ := dir.FindWAL() // Logs that are not shown to be the store's do not count.
	return dir.Size(wal.Dirs())
}

// Top returns the n parts of the store that take the most space.
func (s *Store) Top(ctx context.Context, n int) ([]store.Part, error) {
	out, err := s.run(ctx, task{Verb: verbTop, Parts: n}, nil)
	return out.Top, err
}

// Inspect describes the store, and changes nothing. It also works while another process has
// the store open.
func (s *Store) Inspect(ctx context.Context, exact bool) (store.Info, error) {
	out, err := s.run(ctx, task{Verb: verbInspect, Exact: exact}, nil)
	return out.Info, err
}

func (s *Store) run(ctx context.Context, t task, onProgress func(store.Progress)) (out outcome, err error) {
	defer func() { out, err = t.withRemedies(s.path, out, err) }()
	if err := ctx.Err(); err != nil {
		return outcome{}, err
	}
	if s.Instead != nil && t.Verb == verbCheck {
		return outcome{}, nil
	}
	if onProgress == nil {
		onProgress = func(store.Progress) {}
	}
	t.InPlace, t.Output = s.InPlace, s.Output
	found, kind, err := recognize(s.path)
	switch {
	case err != nil:
		return outcome{}, err
	case kind == store.Pebble: // Pebble ends its process on some I/O errors
		return s.runInChild(ctx, t, onProgress)
	}
	return t.run(ctx, s.path, found, onProgress)
}

func (s *Store) runInChild(ctx context.Context, t task, onProgress func(store.Progress)) (out outcome, err error) {
	c := s.spare.Swap(nil)
	if c == nil {
		if c, err = startChild(s.path); err != nil {
			return out, store.Errorf(store.CodeInternal, "start a process to open the store: %w", err)
		}
	}
	out, err = c.run(ctx, t, onProgress)
	switch {
	case err != nil:
	case t.keepChild && ctx.Err() == nil:
		s.keep(c)
	default:
		_ = c.end() // it says only that it was killed
	}
	return out, err
}
