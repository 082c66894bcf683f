package hooks

import (
	"context"
	"fmt"

	"github.com/tamp/tamp/pkg/store"
)

// CheckRunning gives the refusals of req that stopping the store's service would
// not cure. The service may still be running.
func CheckRunning(ctx context.Context, target Target, req store.Request) error {
	if err := target.Preflight(ctx, req); err == nil {
		return nil
	}
	// Files come and go under a running service, so only a second refusal counts.
	return target.Preflight(ctx, req)
}

// BelowMinimum reports whether the store is known, without a stop, to have too little garbage
// for req. It also returns the estimate that shows this.
func BelowMinimum(ctx context.Context, target store.Store, req store.Request) (store.Estimate, bool) {
	if req.MinGarbage == 0 || req.Mode == store.Migrate {
		return store.Estimate{}, false
	}
	e, err := target.Estimate(ctx, store.Request{Mode: req.Mode, MinGarbage: req.MinGarbage})
	return e, err == nil && e.Freed == 0 && e.Written == 0
}

// LeftAlone returns the result for a store that is below the minimum by the estimate e.
func LeftAlone(e store.Estimate, req store.Request) store.Result {
	share := float64(e.Before-e.Live) / float64(max(e.Before, 1))
	verdict := fmt.Sprintf("below the minimum of %.4g%%", 100*req.MinGarbage)
	if share >= req.MinGarbage {
		verdict = "not worth a rewrite"
	}
	result := store.Result{Before: e.Before, After: e.Before, Skipped: fmt.Sprintf("%.1f%% garbage is %s", 100*share, verdict)}
	if e.InUse {
		result.Skipped = "the store is in use, and an estimated " + result.Skipped
	}
	if e.Note != "" {
		result.Notes = []string{e.Note}
	}
	return result
}
