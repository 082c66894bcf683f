package external

import (
	"context"
	"fmt"
	"os"
	"sync"
	"sync/atomic"

	"github.com/dustin/go-humanize"

	"github.com/tamp/tamp/internal/external/hooks"
	"github.com/tamp/tamp/internal/format/pebbledir"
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
	// Owner, if set likewise, says what becomes of a process that has the store open.
	Owner Owner
	// Instead, if set likewise, takes the place of the compaction. Check then always passes.
	Instead func(context.Context, store.Request) (store.Result, error)

	path       string
	compacting sync.Mutex
	spare      atomic.Pointer[child]
}

// Owner says what a job does about a process that has the store open.
type Owner int

// These are the ways to deal with an owner.
const (
	// OwnerRefuses means that the job is refused.
	OwnerRefuses Owner = iota
	// OwnerStops means that the owner is stopped for the job.
	OwnerStops
	// OwnerCompacts means that the owner does the job itself.
	OwnerCompacts
)

// OwnerWith returns the way to deal with an owner that has the given commands.
func OwnerWith(commands hooks.Commands) Owner {
	switch {
	case commands.Run != "":
		return OwnerCompacts
	case commands.Stop != "":
		return OwnerStops
	}
	return OwnerRefuses
}

var errInUse = store.WithRemedy(store.Errorf(store.CodeLocked, "the store is open in another process; stop that process first"),
	store.Remedy{Kind: store.RemedyStopOwner})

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
	switch e := &out.Estimate; {
	case s.Owner == OwnerCompacts && err == nil:
		*e = asOwnersJob(*e, req)
	case s.Owner == OwnerRefuses && e.InUse && (e.Written > 0 || e.Freed != 0 || req.MinGarbage == 0):
		e.SetRefusal(errInUse)
	}
	return out.Estimate, err
}

// asOwnersJob turns the estimate of tamp's own job into that of the owner's. The owner keeps its
// logs, and what tamp would need or refuse does not matter.
func asOwnersJob(e store.Estimate, req store.Request) store.Estimate {
	owners := store.Estimate{Before: e.Before, Live: min(e.Live+e.LogGarbage, e.Before), FreeDisk: e.FreeDisk, InUse: e.InUse}
	if e.Freed > e.LogGarbage && float64(owners.Before-owners.Live) >= req.MinGarbage*float64(owners.Before) {
		owners.Freed = e.Freed - e.LogGarbage
		owners.Written = e.Written
	}
	if e.LogGarbage > e.Before/10 {
		owners.Note = fmt.Sprintf("its logs hold another %s of garbage, which only a compaction with the owner stopped frees", humanize.Bytes(uint64(e.LogGarbage)))
	}
	return owners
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
