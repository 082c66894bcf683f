//go:build unix

package hooks

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/tamp/tamp/pkg/store"
)

// owned is a store that is locked while the file "up" exists. It and the commands
// write what they do to the file "steps".
type owned struct {
	// Stager is nil, since staging is tested with real stores.
	Stager
	dir   string
	fault error
	work  func(context.Context) error
	log   bytes.Buffer
}

func (o *owned) Check(context.Context) error {
	if _, err := os.Stat(filepath.Join(o.dir, "up")); err == nil && o.fault == nil {
		return store.CodeLocked
	}
	return o.fault
}

func (o *owned) Preflight(context.Context, store.Request) error { return o.fault }

func (o *owned) Estimate(ctx context.Context, _ store.Request) (store.Estimate, error) {
	return store.Estimate{Before: 100, Live: 90, InUse: errors.Is(o.Check(ctx), store.CodeLocked)}, o.fault
}

func (o *owned) Inspect(context.Context, bool) (store.Info, error) { return store.Info{}, o.fault }

func (o *owned) Locked(ctx context.Context) bool { return errors.Is(o.Check(ctx), store.CodeLocked) }

func (o *owned) Size() (int64, error) { return 100, o.fault }

func (o *owned) Compact(ctx context.Context, _ store.Request) (store.Result, error) {
	if err := errors.Join(o.Check(ctx), os.WriteFile(filepath.Join(o.dir, "steps"), []byte(o.steps()+" compact\n"), 0o600)); err != nil || o.work == nil {
		return store.Result{}, err
	}
	return store.Result{}, o.work(ctx)
}

func (o *owned) steps() string {
	content, _ := os.ReadFile(filepath.Join(o.dir, "steps"))
	return strings.Join(strings.Fields(string(content)), " ")
}

func running(t *testing.T) (*Store, *owned) {
	t.Helper()
	o := &owned{dir: t.TempDir()}
	if err := os.WriteFile(filepath.Join(o.dir, "up"), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	return Wrap(Service{
		Commands: Commands{Stop: "echo stop >>steps; rm -f up", Start: "echo start >>steps; touch up", Ready: "test -e up", Dir: o.dir},
		StateDir: filepath.Join(t.TempDir(), "state"), Log: slog.New(slog.NewTextHandler(&o.log, nil)),
	}, "/db", o), o
}

func TestTheServiceIsAlwaysStarted(t *testing.T) {
	t.Parallel()
	const all = "stop compact start"
	untilCancelled := func(ctx context.Context) error {
		<-ctx.Done()
		return ctx.Err()
	}
	for name, test := range map[string]struct {
		prepare func(c *Commands, o *owned, cancel func())
		steps   string
		code    store.Code
	}{
		"success": {func(*Commands, *owned, func()) {}, all, ""},
		"failed job": {func(_ *Commands, o *owned, _ func()) {
			o.work = func(context.Context) error { return store.CodeNoSpace }
		}, all, store.CodeNoSpace},
		"cancel": {func(_ *Commands, o *owned, cancel func()) {
			o.work = func(ctx context.Context) error { cancel(); return untilCancelled(ctx) }
		}, all, store.CodeCancelled},
		"cancel, and no return": {func(c *Commands, o *owned, cancel func()) {
			c.Start += "; false"
			o.work = func(ctx context.Context) error { cancel(); return untilCancelled(ctx) }
		}, all, store.CodeUnavailable},
		"early cancel": {func(_ *Commands, _ *owned, cancel func()) { cancel() }, "", store.CodeCancelled},
		"downtime":     {func(c *Commands, o *owned, _ func()) { c.MaxDowntime, o.work = 4*time.Second, untilCancelled }, all, store.CodeDeadline},
		"failed stop":  {func(c *Commands, _ *owned, _ func()) { c.Stop, c.Start = "false", c.Start+"; false" }, "start", store.CodeInternal},
		"hanging stop": {func(c *Commands, _ *owned, _ func()) { c.Stop, c.MaxDowntime = c.Stop+"; sleep 600", 4*time.Second }, "stop start", store.CodeDeadline},
		"slow exit":    {func(c *Commands, _ *owned, _ func()) { c.Stop = "(sleep 0.3; " + c.Stop + ") >/dev/null 2>&1 &" }, all, ""},
		"slow return":  {func(c *Commands, _ *owned, _ func()) { c.Start = "(sleep 0.3; " + c.Start + ") &" }, all, ""},
		"never ready":  {func(c *Commands, _ *owned, _ func()) { c.Ready, c.ReadyTimeout = "false", 2*time.Second }, all, store.CodeUnavailable},
		"mistyped":     {func(c *Commands, _ *owned, _ func()) { c.Start += " 'open" }, "", store.CodeInvalid},
		"refused":      {func(_ *Commands, o *owned, _ func()) { o.fault = store.CodeUnsupported }, "", store.CodeUnsupported},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, o := running(t)
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			test.prepare(&s.service.Commands, o, cancel)
			_, err := s.Compact(ctx, store.Request{})
			if store.CodeOf(err) != test.code || o.steps() != test.steps {
				t.Errorf("steps %q and error %v, want %q and %q", o.steps(), err, test.steps, test.code)
			}
			if left := s.service.LeftStopped(); left != (test.code == store.CodeUnavailable) {
				t.Errorf("a marker is left: %v", left)
			}
		})
	}
}

func TestOutputGoesOnlyToTheLog(t *testing.T) {
	t.Parallel()
	s, o := running(t)
	s.service.Start = `head -c 1000000 /dev/zero; printf '\033[2J hunter22'; exit 7`
	s.service.Ready = "echo hunter22; false"
	_, err := s.Compact(t.Context(), store.Request{})
	err = errors.Join(err, s.Health(t.Context()))
	if strings.Contains(err.Error(), "hunter22") || !strings.Contains(err.Error(), "exit status 7") {
		t.Errorf("the error is %v", err)
	}
	if log := o.log.String(); !strings.Contains(log, "[2J hunter22") || len(log) > 3*maxOutput {
		t.Errorf("the log has %d bytes: %.300s", len(log), log)
	}
}

func TestOnlyADeadRunsMarkerIsActedOn(t *testing.T) {
	t.Parallel()
	s, o := running(t)
	start := s.service.Start
	s.service.Start = "false"
	o.work = func(ctx context.Context) error {
		if err := s.Recover(ctx); !errors.Is(err, store.CodeBusy) {
			t.Errorf("recovery during a run gives %v", err)
		}
		return nil
	}
	if _, err := s.Compact(t.Context(), store.Request{}); err == nil {
		t.Fatal("a failed start is no error")
	}
	s.service.Start = start
	if _, err := s.Compact(t.Context(), store.Request{}); err != nil || o.steps() != "stop compact start stop compact start" {
		t.Errorf("steps %q and error %v", o.steps(), err)
	}
}

// orphaned is a store that a killed run's child has open for a few more checks.
type orphaned struct {
	*owned
	checks int
}

func (o *orphaned) Locked(context.Context) bool {
	o.checks--
	return o.checks > 0 || os.Remove(filepath.Join(o.dir, "up")) != nil
}

func TestRecoveryWaitsForAnOrphansLock(t *testing.T) {
	t.Parallel()
	s, o := running(t)
	m, err := s.service.claim()
	if err != nil {
		t.Fatal(err)
	}
	if err := m.set(); err != nil {
		t.Fatal(err)
	}
	m.release()
	s.service.Stores["/db"] = &orphaned{o, 3}
	s.service.Start, s.service.Ready = "test ! -e up", ""
	if err := s.Recover(t.Context()); err != nil || s.service.LeftStopped() {
		t.Errorf("recovery gives %v", err)
	}
}

func TestWhatStopsNothing(t *testing.T) {
	t.Parallel()
	s, o := running(t)
	if e, err := s.Estimate(t.Context(), store.Request{}); err != nil || !e.InUse {
		t.Errorf("an estimate gives %+v and %v, want one of a store in use", e, err)
	}
	const want = "the store is in use, and an estimated 10.0% garbage is below the minimum of 30%"
	if result, err := s.Compact(t.Context(), store.Request{MinGarbage: 0.3}); err != nil || result.Skipped != want {
		t.Errorf("in use and below the minimum: got %+v and %v, want it skipped as %q", result, err, want)
	}
	s.service.StateDir = filepath.Join(o.dir, "up", "state")
	if _, err := s.Compact(t.Context(), store.Request{}); err == nil || o.steps() != "" {
		t.Errorf("without a marker: steps %q and error %v", o.steps(), err)
	}
	if err := os.Remove(filepath.Join(o.dir, "up")); err != nil {
		t.Fatal(err)
	}
	if _, err := s.Compact(t.Context(), store.Request{MinGarbage: 0.3}); err != nil || o.steps() != "compact" {
		t.Errorf("below the minimum: steps %q and error %v", o.steps(), err)
	}
}

func TestRecoveryDoesNotStartARunningService(t *testing.T) {
	t.Parallel()
	s, o := running(t)
	ready := s.service.Ready
	s.service.Ready, s.service.ReadyTimeout = "false", time.Second
	_, first := s.Compact(t.Context(), store.Request{})
	for _, err := range []error{first, s.Recover(t.Context())} {
		if err == nil || !strings.Contains(err.Error(), "the ready command does not pass") || strings.Contains(strings.ToLower(err.Error()), "down") {
			t.Errorf("got %v, want an error that blames the ready command, and not the service", err)
		}
	}
	s.service.Ready = ready
	if err := s.Recover(t.Context()); err != nil || s.service.LeftStopped() {
		t.Errorf("recovery gives %v, want it to succeed and remove the marker", err)
	}
	if want := "stop compact start"; o.steps() != want {
		t.Errorf("steps %q, want %q", o.steps(), want)
	}
}

func TestAReadyCommandThatHangsIsReported(t *testing.T) {
	t.Parallel()
	s, o := running(t)
	s.service.Ready = "until [ -e told ]; do sleep 0.05; done"
	s.service.ReadyTimeout = 20 * time.Second
	_, err := s.Compact(t.Context(), store.Request{OnProgress: func(p store.Progress) {
		if strings.HasPrefix(p.Waiting, awaitingReady) {
			_ = os.WriteFile(filepath.Join(o.dir, "told"), nil, 0o600) // or the job fails
		}
	}})
	if err != nil {
		t.Errorf("got %v, want word of the wait while the command runs", err)
	}
}
