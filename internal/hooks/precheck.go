package hooks

import (
	"context"
	"errors"

	"github.com/tamp/tamp/pkg/store"
)

// CheckRunning is Check for a store whose service still runs: it gives the faults
// that a stop would not cure.
func CheckRunning(ctx context.Context, target Target) (err error) {
	// A second look, since files come and go under a running service.
	for range 2 {
		if err = target.Check(ctx); err == nil || errors.Is(err, store.CodeLocked) {
			return nil
		}
	}
	return err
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
