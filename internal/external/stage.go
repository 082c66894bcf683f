package external

import (
	"context"
	"fmt"

	"github.com/tamp/tamp/pkg/lsm"
	"github.com/tamp/tamp/pkg/store"
)

// applier is an engine that can apply staged work.
type applier interface {
	Apply(ctx context.Context, verify bool) (store.Staging, error)
}

var errNotStageable = store.Errorf(store.CodeUnsupported, "only Pebble stores can be staged, and this is a bbolt file; compact it while its owner is stopped")

// Stage writes replacements for a Pebble store's tables, whether or not its owner is running.
func (s *Store) Stage(ctx context.Context, req store.StageRequest) (store.Staging, error) {
	out, err := s.run(ctx, task{Verb: verbStage, Rate: req.Rate, Budget: req.Budget, StagedElsewhere: req.StagedElsewhere, DryRun: req.DryRun}, req.OnProgress)
	return out.Staging, explainStagingFailure(err)
}

// PrepareApply starts the child process for an Apply that comes next, because starting one takes
// longer than most applies. Release ends it if no Apply follows.
func (s *Store) PrepareApply(ctx context.Context) {
	_, _ = s.run(ctx, task{Verb: verbIdle, keepChild: true}, nil) // Apply would meet the same fault, and report it.
}

// Apply swaps in the staged work that is still valid.
func (s *Store) Apply(ctx context.Context, verify bool) (store.Staging, error) {
	out, err := s.run(ctx, task{Verb: verbApply, Verify: verify}, nil)
	return out.Staging, explainStagingFailure(err)
}

// explainStagingFailure gives an error the way out that fits staging, and not a compaction.
func explainStagingFailure(err error) error {
	switch store.CodeOf(err) {
	case store.CodeLocked:
		return store.Errorf(store.CodeLocked, "the store is open in another process; stop its owner, apply the staged work, and start the owner again")
	case store.CodeNoSpace:
		return fmt.Errorf("%w; the disk is full, so make a little room, or discard the staged work to get its space back", err)
	default:
		return err
	}
}

// Discard removes the staged work, and returns the disk space that it took.
func (s *Store) Discard() (int64, error) {
	// Staged work can be removed from a damaged store, but not from one that cannot be entered.
	if _, _, err := recognize(s.path); store.CodeOf(err) == store.CodePermission {
		return 0, err
	}
	return lsm.Closed(s.path).Discard()
}

// RemoveReplaced deletes the files that an apply has made obsolete.
func (s *Store) RemoveReplaced(applied store.Staging) error {
	return lsm.Closed(s.path).RemoveReplaced(applied)
}

// runStaging carries out a task of staging or applying on the store at path, whose engine is e.
func (t task) runStaging(ctx context.Context, path string, e engine, onProgress func(store.Progress)) (store.Staging, error) {
	pebble, ok := e.(applier)
	switch {
	case !ok:
		return store.Staging{}, errNotStageable
	case t.Verb == verbApply:
		return pebble.Apply(ctx, t.Verify)
	}
	return lsm.Closed(path).Stage(ctx, store.StageRequest{
		Budget: t.Budget, StagedElsewhere: t.StagedElsewhere, Rate: t.Rate, DryRun: t.DryRun, OnProgress: onProgress,
	})
}
