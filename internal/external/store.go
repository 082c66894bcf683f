package external

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/tamp/tamp/pkg/bolt"
	"github.com/tamp/tamp/pkg/lsm"
	"github.com/tamp/tamp/pkg/lsm/lsmv1"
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
	out, err := s.run(ctx, taskOf(verbCompact, req), req.OnProgress)
	return out.Result, err
}

// Estimate implements store.Store.
func (s *Store) Estimate(ctx context.Context, req store.Request) (store.Estimate, error) {
	out, err := s.run(ctx, taskOf(verbEstimate, req), req.OnProgress)
	return out.Estimate, err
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

// Inspect describes the store, and changes nothing.
func (s *Store) Inspect(ctx context.Context, exact bool) (store.Info, error) {
	out, err := s.run(ctx, task{Verb: verbInspect, Exact: exact}, nil)
	return out.Info, err
}

func (s *Store) run(ctx context.Context, t task, onProgress func(store.Progress)) (out outcome, err error) {
	defer func() { out, err = t.withRemedies(s.path, out, err) }()
	if err := ctx.Err(); err != nil {
		return outcome{}, err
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
	return t.run(ctx, found, onProgress)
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

type verb string

const (
	verbCompact   verb = "compact"
	verbEstimate  verb = "estimate"
	verbCheck     verb = "check"
	verbPreflight verb = "preflight"
	verbInspect   verb = "inspect"
)

// task is one call of an engine, in a form that can go to another process.
type task struct {
	Verb       verb
	Mode       store.Mode
	Layout     store.Layout
	Verify     bool
	MinGarbage float64
	Rate       int64
	Exact      bool
	InPlace    bool
	Output     string

	keepChild bool
}

// outcome has the field of its task's verb set.
type outcome struct {
	Result   store.Result
	Estimate store.Estimate
	Info     store.Info
}

func taskOf(v verb, req store.Request) task {
	return task{Verb: v, Mode: req.Mode, Layout: req.Layout, Verify: req.Verify, MinGarbage: req.MinGarbage, Rate: req.Rate}
}

func (t task) run(ctx context.Context, e engine, onProgress func(store.Progress)) (out outcome, err error) {
	req := store.Request{
		Mode: t.Mode, Layout: t.Layout, Verify: t.Verify, MinGarbage: t.MinGarbage, Rate: t.Rate, OnProgress: onProgress,
	}
	e = t.withDestination(e)
	switch t.Verb {
	case verbCompact:
		out.Result, err = e.Compact(ctx, req)
	case verbEstimate:
		out.Estimate, err = e.Estimate(ctx, req)
	case verbCheck:
		err = e.Check(ctx)
	case verbPreflight:
		err = e.Preflight(ctx, req)
	case verbInspect:
		out.Info, err = e.Inspect(ctx, t.Exact)
	default:
		err = store.Errorf(store.CodeInvalid, "unknown task %q", t.Verb)
	}
	return out, err
}

// withDestination tells the engine where the task wants its result.
func (t task) withDestination(e engine) engine {
	switch e := e.(type) {
	case *bolt.ClosedStore:
		if t.Output != "" {
			return e.WithOutput(t.Output)
		}
		if t.InPlace {
			return e.InPlace()
		}
	case *lsm.ClosedStore:
		if t.Output != "" {
			return e.WithOutput(t.Output)
		}
	case *lsmv1.ClosedStore:
		if t.Output != "" {
			return e.WithOutput(t.Output)
		}
	}
	return e
}
