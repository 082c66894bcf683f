package hooks

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/tamp/tamp/pkg/store"
)

const (
	// leadsLimit bounds the leads command.
	leadsLimit = 3 * time.Second
	// pendingLimit is how long staged work is applied without being staged again.
	pendingLimit = time.Hour
)

// Store is one store together with the commands of its service, which may be none.
type Store struct {
	// YieldAfterStaging has a job return as busy once it has staged its work, and the next job
	// apply it. The executor then checks a replica group again just before the stop, however
	// long the staging took. It must be set before the first call.
	YieldAfterStaging bool
	// pending is the round that such a job has left.
	pending atomic.Pointer[stagedRound]

	service   Service
	path      string
	target    Target
	unhealthy atomic.Bool
}

// Wrap makes target, at the resolved path, the service's one store.
func Wrap(service Service, path string, target Target) *Store {
	service.Stores = map[string]Target{path: target}
	service.Tell = func(step string) { service.Log.Info(step) }
	service.Show = func(output string) { service.Log.Warn("the ready command does not pass yet", "output", output) }
	return &Store{service: service, path: path, target: target}
}

// Recover starts the service if an earlier run left it stopped.
func (s *Store) Recover(ctx context.Context) error { return s.service.Recover(ctx) }

// Compact implements store.Store. It returns only when the service is back, or the wait
// for it is given up. The result has the downtime even when there is an error.
func (s *Store) Compact(ctx context.Context, req store.Request) (result store.Result, err error) {
	if req, err = req.Normalize(); err != nil {
		return result, err
	}
	if !s.service.Hooked() {
		return s.compactIfClosed(ctx, req)
	}
	service := s.service
	service.Tell = func(step string) {
		service.Log.InfoContext(ctx, step)
		req.OnProgress(store.Progress{Waiting: step})
	}
	if service.Run != "" {
		results, err := service.RunCompaction(ctx, req)
		return results[s.path], err
	}
	if service.Staged {
		return s.compactStaged(ctx, service, req)
	}
	if err := service.Recover(ctx); err != nil {
		return result, err
	}
	if err := CheckRunning(ctx, s.target, req); err != nil {
		return result, err
	}
	if estimate, below := BelowMinimum(ctx, s.target, req); below && estimate.InUse {
		return LeftAlone(estimate, req), nil
	} else if below {
		return s.target.Compact(ctx, req) // which leaves it alone, and says why
	}
	downtime, err := service.WhileStopped(ctx, func(ctx context.Context) (err error) {
		result, err = s.target.Compact(ctx, req)
		return err
	})
	result.Downtime = downtime
	return result, err
}

// compactStaged stages the store unless the last job has, and applies the work.
func (s *Store) compactStaged(ctx context.Context, service Service, req store.Request) (store.Result, error) {
	round := s.pending.Swap(nil)
	if round == nil || req.Mode != store.Reclaim || time.Since(round.ended) > pendingLimit {
		staged, err := service.stage(ctx, req)
		if err != nil {
			return store.Result{}, err
		}
		round = &staged
		if s.YieldAfterStaging && len(round.toApply) > 0 {
			s.pending.Store(round)
			return store.Result{}, store.Errorf(store.CodeBusy, "its work is staged, and its replica group is checked again before the stop")
		}
	}
	results, err := service.apply(ctx, req, *round)
	return results[s.path], err
}

// compactIfClosed compacts a store whose service has no commands. That the store is in use is
// no failure if it would be left alone anyway.
func (s *Store) compactIfClosed(ctx context.Context, req store.Request) (store.Result, error) {
	result, err := s.target.Compact(ctx, req)
	if errors.Is(err, store.CodeLocked) {
		if estimate, below := BelowMinimum(ctx, s.target, req); below {
			return LeftAlone(estimate, req), nil
		}
	}
	return result, err
}

// Estimate implements store.Store. It runs no command.
func (s *Store) Estimate(ctx context.Context, req store.Request) (store.Estimate, error) {
	return s.target.Estimate(ctx, req)
}

// Inspect implements store.Inspector.
func (s *Store) Inspect(ctx context.Context, exact bool) (store.Info, error) {
	return s.target.Inspect(ctx, exact)
}

// Health runs the ready command once. Without one, it knows only of a service
// that did not come back.
func (s *Store) Health(ctx context.Context) error {
	if s.service.Ready == "" {
		if s.service.LeftStopped() {
			return errors.New("its service was stopped, and was not seen to come back")
		}
		return nil
	}
	output, err := s.service.run(ctx, s.service.Ready, tryLimit, nil)
	if known := s.unhealthy.Swap(err != nil); err == nil {
		return nil
	} else if !known { // it is asked every second
		s.service.logOutput(ctx, "ready", output, err)
	}
	return fmt.Errorf("its ready command fails (%w)", err)
}

// Leads reports whether there is a leads command, and it passes.
func (s *Store) Leads() bool {
	if s.service.Leads == "" {
		return false
	}
	output, err := s.service.run(context.Background(), s.service.Leads, leadsLimit, nil)
	s.service.Log.Debug("the leads command has run", "leads", err == nil, "output", output)
	return err == nil
}
