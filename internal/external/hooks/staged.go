package hooks

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/tamp/tamp/pkg/store"
)

// mostPrepared bounds the stores whose applies are prepared at once, since each keeps a process.
const mostPrepared = 8

// Stager is a store whose compaction can be prepared while its service runs.
type Stager interface {
	Stage(ctx context.Context, req store.StageRequest) (store.Staging, error)
	// PrepareApply does the part of Apply that needs no stop, and Release undoes it.
	PrepareApply(ctx context.Context)
	Release()
	Apply(ctx context.Context, verify bool) (store.Staging, error)
	// RemoveReplaced deletes the files that an apply has made obsolete.
	RemoveReplaced(applied store.Staging) error
}

// stagedRound is what has been staged for a service's stores.
type stagedRound struct {
	began, ended time.Time
	// results holds each store's result so far, and toApply the stores that have staged work.
	results map[string]store.Result
	toApply []string
}

// StagedCompaction stages each store while the service runs, and stops the service once to
// apply the work. It returns each store's result under its key in Stores. The results have the
// downtime even when there is an error.
func (s Service) StagedCompaction(ctx context.Context, req store.Request) (map[string]store.Result, error) {
	round, err := s.stage(ctx, req)
	if err != nil {
		return nil, err
	}
	return s.apply(ctx, req, round)
}

// stage stages the stores that have enough garbage. Of several stores, it leaves alone those
// that cannot be staged.
func (s Service) stage(ctx context.Context, req store.Request) (stagedRound, error) {
	round := stagedRound{began: time.Now(), results: map[string]store.Result{}}
	if req.Mode != store.Reclaim {
		return round, store.Errorf(store.CodeUnsupported, "staging only reclaims space, so it cannot %s; ask for that without staging", req.Mode)
	}
	// A mistake in a command should show now, and not after hours of staging.
	if err := errors.Join(s.Recover(ctx), s.checkSyntax(ctx)); err != nil {
		return round, err
	}
	order := store.StageRequest{Budget: s.Budget, Rate: req.Rate, OnProgress: req.OnProgress}
	refused := 0
	for _, path := range slices.Sorted(maps.Keys(s.Stores)) {
		target := s.Stores[path]
		if estimate, below := BelowMinimum(ctx, target, req); below {
			round.results[path] = LeftAlone(estimate, req)
			continue
		}
		staging, err := target.Stage(ctx, order)
		if errors.Is(err, store.CodeUnsupported) && refused+1 < len(s.Stores) {
			refused++
			size, _ := target.Size() // The reason matters more than the figure.
			round.results[path] = store.Result{Before: size, After: size, Skipped: err.Error()}
			continue
		} else if err != nil {
			return round, s.about(path, err)
		}
		order.StagedElsewhere += staging.Staged
		round.results[path] = resultOfStaging(staging)
		if staging.Tables > 0 {
			round.toApply = append(round.toApply, path)
		}
	}
	round.ended = time.Now()
	return round, nil
}

// resultOfStaging returns a store's result before its work is applied.
func resultOfStaging(staging store.Staging) store.Result {
	result := store.Result{Before: staging.Size, After: staging.Size, Written: staging.Written, Notes: staging.Notes}
	if staging.Tables == 0 {
		result.Skipped = "no table that can be staged has enough garbage"
	}
	if staging.Left > 0 {
		result.Notes = append(result.Notes, fmt.Sprintf("about %s of garbage did not fit the budget, and is left for another round", humanize.Bytes(uint64(staging.Left))))
	}
	return result
}

// apply stops the service if the round has staged anything, and applies that. It deletes the
// replaced files only when the service is back.
func (s Service) apply(ctx context.Context, req store.Request, round stagedRound) (map[string]store.Result, error) {
	applied := map[string]store.Staging{}
	var downtime time.Duration
	var err error
	for _, path := range round.toApply[:min(len(round.toApply), mostPrepared)] {
		s.Stores[path].PrepareApply(ctx)
		defer s.Stores[path].Release()
	}
	if len(round.toApply) > 0 {
		downtime, err = s.WhileStopped(ctx, func(ctx context.Context) error {
			for _, path := range round.toApply {
				staging, err := s.Stores[path].Apply(ctx, req.Verify)
				if err != nil {
					return s.about(path, err)
				}
				applied[path] = staging
			}
			return nil
		})
	}
	for path, result := range round.results {
		if staging, done := applied[path]; done {
			result = resultOfApply(result, staging)
			if err := s.Stores[path].RemoveReplaced(staging); err != nil {
				result.Notes = append(result.Notes, "the replaced tables are left for the owner to delete: "+err.Error())
			}
		}
		result.Duration = time.Since(round.began)
		result.Downtime = downtime
		round.results[path] = result
	}
	return round.results, err
}

// resultOfApply completes the result of staging a store.
func resultOfApply(result store.Result, applied store.Staging) store.Result {
	if applied.Size > 0 {
		result.Before = applied.Size
	}
	result.After = result.Before - applied.Frees
	result.Digest = applied.Digest
	result.Notes = append(result.Notes, applied.Notes...)
	if applied.Tables == 0 {
		result.Skipped = "the staged work was not applied"
	}
	if applied.Stale != "" {
		result.Skipped += ", because " + applied.Stale
	}
	return result
}

// about names the store in an error, unless the service has only that one.
func (s Service) about(path string, err error) error {
	if len(s.Stores) == 1 {
		return err
	}
	return fmt.Errorf("%s: %w", path, err)
}
