package bolt

import (
	"cmp"
	"context"
	"errors"
	"os"
	"sync/atomic"

	"github.com/tamp/tamp/internal/base/disk"
	"github.com/tamp/tamp/pkg/bolt/internal/page"
	"github.com/tamp/tamp/pkg/bolt/internal/swap"
	"github.com/tamp/tamp/pkg/store"
)

// Recognize reports whether path is a bbolt file, sound or damaged. It reads
// only the header and takes no lock. tamp's own temporary files do not count.
func Recognize(path string) (bool, error) {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() || swap.IsTemp(path) {
		return false, err
	}
	f, err := os.Open(path)
	if err != nil {
		return false, err
	}
	found, err := page.Recognize(f)
	return found, errors.Join(err, f.Close())
}

// ClosedStore is a bbolt file that no process has open. It opens and locks the
// file only for the length of a call.
type ClosedStore struct {
	path string
	hook swap.Hook
	// inPlace is set when the caller has asked for the file to be shrunk in place.
	inPlace bool
	// output is where the copy goes, or empty if it replaces the file.
	output string

	compacting atomic.Bool
	// turn keeps calls from mistaking each other's lock for an owner's.
	turn chan struct{}
}

var _ store.Store = (*ClosedStore)(nil)

// Closed is the store at path, which may be a symbolic link. It does no I/O.
func Closed(path string) *ClosedStore {
	return &ClosedStore{path: path, turn: make(chan struct{}, 1)}
}

var errBusy = store.Errorf(store.CodeBusy, "the store is being compacted; try again when that has ended")

// with runs use on the open, locked file.
func (s *ClosedStore) with(ctx context.Context, purpose purpose, use func(*source) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if purpose == toCompact || purpose == toCopy {
		if !s.compacting.CompareAndSwap(false, true) {
			return errBusy
		}
		defer s.compacting.Store(false)
	} else if s.compacting.Load() {
		return errBusy
	}
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	src, err := openSource(ctx, s.path, purpose)
	if err != nil {
		return err
	}
	defer src.close()
	onlyLooks := purpose != toCompact && purpose != toCopy
	if onlyLooks {
		// An owner that starts during a long scan must not find the file locked.
		if err := disk.Unlock(src.file); err != nil {
			return err
		}
	}
	if purpose != toInspect {
		err = cmp.Or(src.checkTail(ctx), s.checkDestination(src))
	}
	if err == nil {
		err = use(src)
	}
	if onlyLooks && ctx.Err() == nil && (src.isLocked(disk.Shared) || src.checkUnchanged() != nil) {
		return swap.ErrLocked
	}
	return err
}

// Estimate says exactly what Compact would do now, or why it would be refused. It
// changes nothing, and permission to read the file is enough.
func (s *ClosedStore) Estimate(ctx context.Context, req store.Request) (store.Estimate, error) {
	req, err := req.Normalize()
	if err != nil {
		return store.Estimate{}, err
	}
	var estimate store.Estimate
	err = s.with(ctx, toInspect, func(src *source) error {
		plan, err := src.scan(ctx, targetPageSize(req), nil)
		if err != nil {
			return err
		}
		var refusal error
		estimate, refusal = s.predict(src, req, src.sizes(plan))
		refusal = cmp.Or(src.checkTail(ctx), refusal)
		if refusal == nil && s.output == "" && src.isLocked(disk.Exclusive) { // another reader would keep a compaction out
			refusal = swap.ErrLocked
		}
		estimate.SetRefusal(refusal)
		return ctx.Err()
	})
	return estimate, err
}

// predict returns the figures of a job on a file of the given sizes, and the error with which
// the disk or the destination would refuse it.
func (s *ClosedStore) predict(src *source, req store.Request, size sizes) (store.Estimate, error) {
	if s.output != "" {
		return src.estimateOutput(s.output, size)
	}
	method, refusal := src.chooseMethod(req, size, s.inPlace)
	if skipReason(req, size) != "" { // then the free space does not matter
		_, refusal = src.whyInPlace(s.inPlace)
	}
	return estimateOf(req, size, method, 0, refusal), refusal
}
