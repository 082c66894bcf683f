package hooks

import (
	"context"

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

// BelowMinimum reports whether the store is known, without a stop, to have too
// little garbage for req. Of a locked store that cannot be known.
func BelowMinimum(ctx context.Context, target store.Store, req store.Request) bool {
	if req.MinGarbage == 0 || req.Mode == store.Migrate {
		return false
	}
	e, err := target.Estimate(ctx, store.Request{Mode: req.Mode, MinGarbage: req.MinGarbage})
	return err == nil && e.Freed == 0 && e.Written == 0
}
