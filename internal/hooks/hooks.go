// Package hooks stops a service for the length of a compaction, and starts it
// again however that ends.
//
// A command may hold secrets, and a shell quotes its command when it complains.
// So errors, which travel to records and traces, carry neither a command nor its
// output; the output goes to the log.
package hooks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/tamp/tamp/internal/pace"
	"github.com/tamp/tamp/pkg/store"
)

const (
	// MaxStores is the most stores that one stop covers. Each takes two open files.
	MaxStores = 256

	defaultReadyTimeout = 5 * time.Minute
	stopLimit           = 10 * time.Minute
	// tryLimit bounds one run of the ready command.
	tryLimit = 30 * time.Second
	// closeLimit is how long a service that was told to stop may keep its stores.
	closeLimit = 30 * time.Second
	// orphanLimit is how long to wait for a lock that may as well be a running service's.
	orphanLimit = 10 * time.Second
	pollEvery   = 200 * time.Millisecond
)

// Commands are the shell commands that steer one service. Any may be empty.
type Commands struct {
	Stop, Start, Ready, Leads string
	// Dir is where they run; the working directory if empty.
	Dir string
	// MaxDowntime runs from the beginning of Stop until Ready passes. Zero is no limit.
	MaxDowntime time.Duration
	// ReadyTimeout bounds Start and Ready together. Zero is five minutes.
	ReadyTimeout time.Duration
}

// Target is a store that the service keeps locked while it runs.
type Target interface {
	store.Store
	// Check says why the store could not be compacted now.
	Check(ctx context.Context) error
}

// Service is a program that owns stores.
type Service struct {
	Commands
	// Stores are keyed by their absolute paths, with links resolved.
	Stores map[string]Target
	// StateDir holds the markers, away from the stores and their owner.
	StateDir string
	Log      *slog.Logger
	// Tell hears of each step, in words for people.
	Tell func(step string)
}

// Recover starts the service if an earlier run left it stopped.
func (s Service) Recover(ctx context.Context) error {
	if !s.LeftStopped() {
		return nil
	}
	m, err := s.claim()
	if err != nil {
		return err
	}
	defer m.release()
	return s.recover(context.WithoutCancel(ctx), m)
}

func (s Service) recover(ctx context.Context, m *markers) error {
	if !s.LeftStopped() {
		return nil
	}
	s.Tell("an earlier run left the service stopped")
	m.awaitStopCommand(ctx, closeLimit)
	// The earlier run's child process may still have a store open.
	s.awaitStores(ctx, orphanLimit, s.answers)
	return s.start(ctx, m, true)
}

// WhileStopped stops the service, calls work, and starts the service. Work must
// have closed the stores when it returns. The end of ctx cancels only work: a
// start that overtook a half-done stop would be undone by it.
func (s Service) WhileStopped(ctx context.Context, work func(context.Context) error) (err error) {
	steady := context.WithoutCancel(ctx)
	m, err := s.claim()
	if err != nil {
		return err
	}
	defer m.release()
	if err := cmp.Or(s.recover(steady, m), s.checkSyntax(steady), ctx.Err()); err != nil {
		return err
	}
	if err := m.set(); err != nil {
		return err
	}

	began, stopped := time.Now(), false
	defer func() { err = s.restart(steady, m, began, stopped, err) }()
	errDowntime := store.Errorf(store.CodeDeadline, "cancelled to keep within the downtime limit of %v; raise max-downtime and run again", s.MaxDowntime)
	limit := stopLimit
	if s.MaxDowntime > 0 {
		limit = s.MaxDowntime - reserve(s.MaxDowntime)
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, limit, errDowntime)
		defer cancel()
	}
	if err := s.stop(steady, m, min(limit, stopLimit)); err != nil {
		return err
	}
	stopped = true
	if err = ctx.Err(); err == nil {
		err = work(ctx)
	}
	if code := store.CodeOf(err); (code == store.CodeCancelled || code == store.CodeDeadline) && errors.Is(context.Cause(ctx), errDowntime) {
		return errDowntime
	}
	return err
}

// reserve is the part of a downtime that is kept for closing the stores and starting.
func reserve(downtime time.Duration) time.Duration {
	return min(max(downtime/4, 10*time.Second), downtime/2, 2*time.Minute)
}

// checkSyntax finds the typing error that would otherwise show with the service down.
func (s Service) checkSyntax(ctx context.Context) error {
	for _, hook := range [][2]string{{"stop", s.Stop}, {"start", s.Start}, {"ready", s.Ready}} {
		if output, err := s.parse(ctx, hook[1]); err != nil {
			s.logOutput(ctx, hook[0], output, err)
			return store.Errorf(store.CodeInvalid, "the shell cannot read the %s command (%w), so nothing was stopped; see the log", hook[0], err)
		}
	}
	return nil
}

func (s Service) stop(ctx context.Context, m *markers, limit time.Duration) error {
	s.Tell("stopping the service")
	output, err := s.run(ctx, s.Stop, limit, m.open)
	s.logOutput(ctx, "stop", output, err)
	never := func(context.Context) bool { return false }
	switch {
	case errors.Is(err, errTooSlow): // the service may be on its way down
		s.awaitStores(ctx, closeLimit, never)
		return store.Errorf(store.CodeDeadline, "the stop command did not end within %v, so nothing was compacted", limit)
	case err != nil:
		s.awaitStores(ctx, orphanLimit, s.answers)
		return store.Errorf(store.CodeInternal, "the stop command failed (%w), so nothing was compacted; its output is in the log", err)
	case !s.awaitStores(ctx, closeLimit, never):
		return store.Errorf(store.CodeLocked, "a store is still open %v after the stop command; make that command wait until the service has exited", closeLimit)
	}
	return nil
}

// restart gives the error of the whole run, in which a service that is down comes first.
func (s Service) restart(ctx context.Context, m *markers, began time.Time, stopped bool, failure error) error {
	if err := s.start(ctx, m, !stopped); err != nil && failure != nil {
		// Not wrapped, or a cancel would hide the failure from the executor.
		return fmt.Errorf("%w; before that: %s", err, failure.Error())
	} else if err != nil {
		return err
	}
	down := time.Since(began).Round(10 * time.Millisecond)
	if s.MaxDowntime > 0 && down > s.MaxDowntime {
		s.Tell(fmt.Sprintf("the service is back after %v, which is over the limit of %v", down, s.MaxDowntime))
	} else {
		s.Tell(fmt.Sprintf("the service is back after %v", down))
	}
	return failure
}

// start removes the markers only once the service is up. A start command may
// refuse a service that already runs, which is no failure if mayBeRunning.
func (s Service) start(ctx context.Context, m *markers, mayBeRunning bool) error {
	s.Tell("starting the service")
	limit := cmp.Or(s.ReadyTimeout, defaultReadyTimeout)
	deadline := time.Now().Add(limit)
	output, err := s.launch(s.Start, limit)
	if (errors.Is(err, errTooSlow) || err != nil && mayBeRunning) && s.answers(ctx) {
		s.Log.WarnContext(ctx, "the start command did not succeed, but the service is ready", "error", err, "output", output)
		return m.clear()
	}
	s.logOutput(ctx, "start", output, err)
	switch {
	case errors.Is(err, errTooSlow):
		return errDown("the start command has not ended after %v, and was left running; it must put the service in the background", limit)
	case err != nil:
		return errDown("the start command failed (%v)", err)
	case s.Ready == "":
		return m.clear()
	}
	for {
		if output, err = s.run(ctx, s.Ready, min(max(time.Until(deadline), time.Second), tryLimit), nil); err == nil {
			return m.clear()
		}
		if time.Now().After(deadline) {
			s.logOutput(ctx, "ready", output, err)
			return errDown("the ready command still fails after %v (%v)", limit, err)
		}
		_ = pace.Sleep(ctx, pollEvery) // ctx never ends
	}
}

func errDown(format string, args ...any) error {
	return store.Errorf(store.CodeUnavailable, "THE SERVICE DID NOT COME BACK: %s; see the log, and start it by hand or run again", fmt.Sprintf(format, args...))
}

// answers is false without a ready command.
func (s Service) answers(ctx context.Context) bool {
	if s.Ready == "" {
		return false
	}
	_, err := s.run(ctx, s.Ready, orphanLimit, nil)
	return err == nil
}

// awaitStores reports whether all stores were unlocked before the limit, or giveUp.
func (s Service) awaitStores(ctx context.Context, limit time.Duration, giveUp func(context.Context) bool) bool {
	deadline := time.Now().Add(limit)
	for _, target := range s.Stores {
		for errors.Is(target.Check(ctx), store.CodeLocked) {
			if time.Now().After(deadline) || giveUp(ctx) {
				return false
			}
			_ = pace.Sleep(ctx, pollEvery/4) // ctx never ends
		}
	}
	return true
}

func (s Service) logOutput(ctx context.Context, hook, output string, err error) {
	if err != nil {
		s.Log.ErrorContext(ctx, "the "+hook+" command failed", "error", err, "output", output)
	} else if output != "" {
		s.Log.InfoContext(ctx, "the "+hook+" command has run", "output", output)
	}
}
