package hooks

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/tamp/tamp/internal/base/wait"
	"github.com/tamp/tamp/pkg/store"
)

const (
	// settleTime is how long the stores must not have shrunk for their sizes to count as final.
	// An owner deletes the files that it has replaced in the background.
	settleTime = time.Second
	// settleLimit bounds the wait for that.
	settleLimit = time.Minute
)

// RunCompaction has the service compact its stores itself, by one call of the run command. It
// returns each store's result under its key in Stores.
func (s Service) RunCompaction(ctx context.Context, req store.Request) (map[string]store.Result, error) {
	began := time.Now()
	if skipped, all := s.belowMinimum(ctx, req); all {
		return skipped, nil
	}
	if err := s.checkRun(ctx, req); err != nil {
		return nil, err
	}
	before, err := s.sizes()
	if err != nil {
		return nil, err
	}
	if err := s.runCommand(ctx); err != nil {
		return nil, err
	}
	if s.Ready != "" {
		reminder := s.remind(awaitingReady)
		err = s.awaitReady(context.WithoutCancel(ctx), time.Now().Add(s.readyTimeout()), reminder, func(context.Context) bool { return ctx.Err() != nil })
		reminder.stop()
		if errors.Is(err, errGaveUp) {
			return nil, ctx.Err()
		} else if err != nil {
			return nil, err
		}
	}
	after, err := s.settledSizes(ctx)
	if err != nil {
		return nil, err
	}
	results := map[string]store.Result{}
	for path := range s.Stores {
		result := store.Result{Before: before[path], After: after[path], Duration: time.Since(began)}
		result.Notes = []string{"its owner compacted it; the sizes include what the owner wrote meanwhile"}
		if result.Freed() <= 0 {
			result.Notes = []string{"the run command passed, but the store has not shrunk: it had no garbage that its owner can free while it runs, " +
				"or the command does not compact it and wait for the end"}
		}
		if req.Rate > 0 {
			result.Notes = append(result.Notes, "the rate does not apply to an owner's own compaction")
		}
		results[path] = result
	}
	return results, nil
}

// checkRun refuses what an owner's own compaction cannot do, and commands that cannot be read.
func (s Service) checkRun(ctx context.Context, req store.Request) error {
	switch {
	case errUnsupported != nil:
		return errUnsupported
	case req.Verify:
		return store.Errorf(store.CodeUnsupported, "its owner compacts it while it runs, so tamp cannot verify its content; ask again without verification")
	case req.Mode == store.Migrate:
		return store.Errorf(store.CodeUnsupported, "its owner compacts it, so tamp cannot migrate it; use stop and start commands for that")
	}
	return s.checkSyntax(ctx)
}

// belowMinimum returns the results of leaving the stores alone, if each has too little garbage for req.
func (s Service) belowMinimum(ctx context.Context, req store.Request) (skipped map[string]store.Result, all bool) {
	skipped = map[string]store.Result{}
	for path, target := range s.Stores {
		estimate, below := BelowMinimum(ctx, target, req)
		if !below {
			return nil, false
		}
		skipped[path] = LeftAlone(estimate, req)
	}
	return skipped, true
}

// runCommand runs the run command until it ends, or ctx does.
func (s Service) runCommand(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	s.Tell("the owner is compacting")
	output, err := s.run(ctx, s.Run, math.MaxInt64, nil)
	if err != nil && ctx.Err() != nil {
		s.Tell("the run command was ended; the owner may still be compacting")
		return ctx.Err()
	}
	s.logOutput(ctx, "run", output, err)
	if err != nil {
		return store.Errorf(store.CodeInternal, "the run command failed (%w); its output is in the log", err)
	}
	return nil
}

// sizes returns the size of each store.
func (s Service) sizes() (map[string]int64, error) {
	sizes := map[string]int64{}
	for _, path := range slices.Sorted(maps.Keys(s.Stores)) {
		size, err := s.Stores[path].Size()
		if err != nil {
			return nil, fmt.Errorf("measure %s: %w", path, err)
		}
		sizes[path] = size
	}
	return sizes, nil
}

// settledSizes returns the size of each store, once their sum has stopped falling.
func (s Service) settledSizes(ctx context.Context) (map[string]int64, error) {
	began := time.Now()
	lastFall := began
	previous := int64(0)
	for {
		sizes, err := s.sizes()
		if err != nil {
			return nil, err
		}
		var total int64
		for _, size := range sizes {
			total += size
		}
		if total < previous {
			lastFall = time.Now()
		}
		previous = total
		// The work is done, so a cancel only ends the wait.
		settled := time.Since(lastFall) >= settleTime || time.Since(began) >= settleLimit
		if goesOn := !settled && wait.Sleep(ctx, pollEvery) == nil; !goesOn {
			return sizes, nil
		}
	}
}
