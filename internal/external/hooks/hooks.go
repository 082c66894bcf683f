// Package hooks stops a service for the length of a compaction, and starts it
// again however that ends. Or it has the service compact itself (run.go), or stops it only to
// apply work that was staged while it ran (staged.go).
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

	"github.com/tamp/tamp/internal/base/wait"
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

// Commands are the shell commands that control one service. Any may be empty.
type Commands struct {
	Stop, Start, Ready, Leads string
	// Run has the service compact its stores itself, in place of Stop and Start.
	Run string
	// Staged has a job prepared while the service runs, within Budget, so that the service is
	// stopped only to apply it.
	Staged bool
	Budget store.Budget
	// Dir is where they run; the working directory if empty.
	Dir string
	// MaxDowntime runs from the beginning of Stop until Ready passes. Zero is no limit.
	MaxDowntime time.Duration
	// ReadyTimeout bounds Start and Ready together. Zero is five minutes.
	ReadyTimeout time.Duration
}

// Hooked reports whether the commands let a job run although the service has the store open.
func (c Commands) Hooked() bool { return c.Stop != "" || c.Run != "" }

// Target is a store that the service keeps locked while it runs. Measuring it must take no
// lock, on which a start of the service would fail.
type Target interface {
	store.Store
	store.Inspector
	Stager
	// Size returns the size of the store's files.
	Size() (int64, error)
	// Locked reports whether a process has the store open.
	Locked(ctx context.Context) bool
	// Preflight says why req would be refused even with the service stopped.
	Preflight(ctx context.Context, req store.Request) error
}

// Service is a program that owns stores.
type Service struct {
	Commands
	// Stores are keyed by their absolute paths, with links resolved.
	Stores map[string]Target
	// StateDir holds the markers, away from the stores and their owner.
	StateDir string
	Log      *slog.Logger
	// Tell receives a description of each step. Calls may overlap.
	Tell func(step string)
	// Show receives the output of a ready command that does not pass. It may hold secrets,
	// so it is for the terminal or the log alone.
	Show func(output string)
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
	s.Tell("an earlier run stopped the service and did not see it come back")
	m.awaitStopCommand(ctx, closeLimit)
	// What has a store open is the service, or the earlier run's child process.
	if s.Ready == "" {
		s.awaitStores(ctx, orphanLimit, never)
		return s.start(ctx, m, true)
	}
	reminder := s.remind(awaitingReady)
	err := s.awaitReady(ctx, time.Now().Add(s.readyTimeout()), reminder, s.storesAreFree)
	reminder.stop()
	if errors.Is(err, errGaveUp) {
		return s.start(ctx, m, true)
	}
	if err != nil {
		return err
	}
	s.Tell("the ready command passes, so the service needs no start")
	return m.clear()
}

// WhileStopped stops the service, calls work, and starts the service. Work must
// have closed the stores when it returns. The end of ctx cancels only work: a
// start that overtook a half-done stop would be undone by it.
//
// The downtime runs from the beginning of the stop until the service is ready, or the
// wait for that is given up. It comes with an error too, and is zero if nothing was stopped.
func (s Service) WhileStopped(ctx context.Context, work func(context.Context) error) (downtime time.Duration, err error) {
	uncancelledCtx := context.WithoutCancel(ctx)
	m, err := s.claim()
	if err != nil {
		return 0, err
	}
	defer m.release()
	if err := cmp.Or(s.recover(uncancelledCtx, m), s.checkSyntax(uncancelledCtx), ctx.Err()); err != nil {
		return 0, err
	}
	if err := m.set(); err != nil {
		return 0, err
	}

	began, stopped := time.Now(), false
	endWatch := s.watchDowntime()
	defer func() {
		startErr := s.start(uncancelledCtx, m, !stopped)
		downtime = time.Since(began)
		endWatch()
		err = s.conclude(downtime, startErr, err)
	}()
	errDowntime := store.Errorf(store.CodeDeadline, "cancelled to keep within the downtime limit of %v; raise max-downtime and run again", s.MaxDowntime)
	limit := stopLimit
	if s.MaxDowntime > 0 {
		limit = s.MaxDowntime - reserve(s.MaxDowntime)
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, limit, errDowntime)
		defer cancel()
	}
	if err := s.stop(uncancelledCtx, m, min(limit, stopLimit)); err != nil {
		return 0, err
	}
	stopped = true
	if err = ctx.Err(); err == nil {
		err = work(ctx)
	}
	if code := store.CodeOf(err); (code == store.CodeCancelled || code == store.CodeDeadline) && errors.Is(context.Cause(ctx), errDowntime) {
		return 0, errDowntime
	}
	return 0, err
}

// reserve is the part of a downtime that is kept for closing the stores and starting.
func reserve(downtime time.Duration) time.Duration {
	return min(max(downtime/4, 10*time.Second), downtime/2, 2*time.Minute)
}

// checkSyntax finds the typing error that would otherwise show with the service down.
func (s Service) checkSyntax(ctx context.Context) error {
	for _, hook := range [][2]string{{"stop", s.Stop}, {"start", s.Start}, {"run", s.Run}, {"ready", s.Ready}} {
		if output, err := s.parse(ctx, hook[1]); err != nil {
			s.logOutput(ctx, hook[0], output, err)
			return store.Errorf(store.CodeInvalid, "the shell cannot read the %s command (%w), so nothing was stopped or run; see the log", hook[0], err)
		}
	}
	return nil
}

func (s Service) stop(ctx context.Context, m *markers, limit time.Duration) error {
	s.Tell("stopping the service")
	output, err := s.run(ctx, s.Stop, limit, m.open)
	s.logOutput(ctx, "stop", output, err)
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

// conclude gives the error of the whole run, in which a failed start comes first.
func (s Service) conclude(downtime time.Duration, startErr, failure error) error {
	if startErr != nil && failure != nil {
		// Not wrapped, or a cancel would hide the failure from the executor.
		return fmt.Errorf("%w; before that: %s", startErr, failure.Error())
	}
	if startErr != nil {
		return startErr
	}
	down := downtime.Round(10 * time.Millisecond)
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
	limit := s.readyTimeout()
	deadline := time.Now().Add(limit)
	reminder := s.remind(awaitingStart)
	defer reminder.stop()
	output, err := s.launch(s.Start, limit)
	if (errors.Is(err, errTooSlow) || err != nil && mayBeRunning) && s.answers(ctx) {
		s.Log.WarnContext(ctx, "the start command did not succeed, but the service is ready", "error", err, "output", output)
		return m.clear()
	}
	s.logOutput(ctx, "start", output, err)
	switch {
	case errors.Is(err, errTooSlow):
		return errNotStarted("the start command has not ended after %v, and was left running; it must put the service in the background", limit)
	case err != nil:
		return errNotStarted("the start command failed (%v)", err)
	case s.Ready == "":
		return m.clear()
	}
	if err := s.awaitReady(ctx, deadline, reminder, never); err != nil {
		return err
	}
	return m.clear()
}

func errNotStarted(format string, args ...any) error {
	return store.Errorf(store.CodeUnavailable, "THE SERVICE MAY BE DOWN: %s; see the log, and start it by hand or run again", fmt.Sprintf(format, args...))
}

func (s Service) readyTimeout() time.Duration { return cmp.Or(s.ReadyTimeout, defaultReadyTimeout) }

var errGaveUp = errors.New("the wait for the ready command was given up")

// awaitReady runs the ready command until it passes. After each failure it asks giveUp,
// and returns errGaveUp if that is true.
func (s Service) awaitReady(ctx context.Context, deadline time.Time, reminder *reminder, giveUp func(context.Context) bool) error {
	reminder.set(awaitingReady, "")
	for {
		output, err := s.run(ctx, s.Ready, min(max(time.Until(deadline), time.Second), tryLimit), nil)
		if err == nil {
			return nil
		}
		if giveUp(ctx) {
			return errGaveUp
		}
		if time.Now().After(deadline) {
			s.logOutput(ctx, "ready", output, err)
			return store.Errorf(store.CodeUnavailable, "the ready command does not pass after %v (%v), so tamp cannot tell whether the service is back; "+
				"check the service and the command, whose output is in the log", s.readyTimeout(), err)
		}
		reminder.set(fmt.Sprintf("the ready command does not pass yet (%v)", err), output)
		_ = wait.Sleep(ctx, pollEvery) // ctx never ends
	}
}

func never(context.Context) bool { return false }

func (s Service) storesAreFree(ctx context.Context) bool { return s.awaitStores(ctx, 0, never) }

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
		for target.Locked(ctx) {
			if time.Now().After(deadline) || giveUp(ctx) {
				return false
			}
			_ = wait.Sleep(ctx, pollEvery/4) // ctx never ends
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
