package auto_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	sdk "go.opentelemetry.io/otel/sdk/metric"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/pkg/auto"
	"github.com/tamp/tamp/pkg/store"
)

var errLeading = errors.New("this node leads")

// night is open from 02:00 to 05:00. The clock of synctest starts at midnight UTC.
var night = &auto.Window{Start: auto.TimeOfDay{Hour: 2}, End: auto.TimeOfDay{Hour: 5}}

// cancellable is a fake whose compaction reports progress and ends with its context.
type cancellable struct{ *fake }

func (c cancellable) Compact(ctx context.Context, req store.Request) (store.Result, error) {
	c.call("C", 0)
	req.OnProgress(store.Progress{Phase: store.PhaseCompact, Done: 1, Total: 4})
	select {
	case <-time.After(c.work):
		return store.Result{Before: 400 * mib}, c.errCompact
	case <-ctx.Done():
		c.call("cancel", time.Second) // An engine needs time to stop.
		return store.Result{}, ctx.Err()
	}
}

func TestWindowAndVetoDecideWhenToCompact(t *testing.T) {
	const s, m, h = time.Second, time.Minute, time.Hour
	for name, c := range map[string]struct {
		store *fake
		cfg   auto.Config
		// vetoes, if set, says whether the veto refuses at a time. Its calls are listed as v.
		vetoes   func(at time.Duration) bool
		vetoTime time.Duration
		until    time.Duration
		want     string
	}{
		"no estimate outside the window": {store: &fake{}, cfg: auto.Config{Window: night}, until: 2 * h, want: "e2h0m0s C2h0m0s"},
		"a long check meets the window":  {store: &fake{}, cfg: auto.Config{Window: night, Check: 12 * h}, until: 26 * h, want: "e2h0m0s C2h0m0s e26h0m0s C26h0m0s"},
		"a period waits for the opening": {
			store: &fake{}, cfg: auto.Config{Window: night, Period: 6 * h, Check: -1}, until: 50 * h, want: "e26h0m0s C26h0m0s e50h0m0s C50h0m0s",
		},
		"the end of the window cancels, and the period stays due": {
			store: &fake{work: 4 * h}, cfg: auto.Config{Window: night, Period: 23 * h, Check: -1}, until: 50 * h,
			want: "e26h0m0s C26h0m0s cancel29h0m0s e50h0m0s C50h0m0s cancel50h0m1s",
		},
		"an estimate outlasts the window": {store: &fake{scan: 4 * h}, cfg: auto.Config{Window: night, Period: h, Check: -1}, until: 25 * h, want: "e2h0m0s"},
		"a veto outlasts the window": {
			store: &fake{}, cfg: auto.Config{Window: night, Period: h, Check: -1}, vetoes: func(time.Duration) bool { return false }, vetoTime: 2 * h,
			until: 25 * h, want: "v2h0m0s e4h0m0s v4h0m0s",
		},
		"a veto saves the estimate": {store: &fake{}, vetoes: func(at time.Duration) bool { return at < 2*m }, until: 2 * m, want: "v1m0s v2m0s e2m0s v2m0s C2m0s"},
		"a veto after the estimate": {store: &fake{scan: s}, vetoes: func(at time.Duration) bool { return at > m }, until: 90 * s, want: "v1m0s e1m0s v1m1s"},
		"a vetoed period is retried": {
			store: &fake{}, cfg: auto.Config{Period: h, Check: -1}, vetoes: func(at time.Duration) bool { return at < 62*m }, until: 2 * h,
			want: "v1h0m0s v1h1m0s v1h2m0s e1h2m0s v1h2m0s C1h2m0s",
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c.store.start = time.Now()
				if c.vetoes != nil {
					c.cfg.Veto = func(context.Context, auto.Trigger) error {
						c.store.call("v", c.vetoTime)
						if c.vetoes(time.Since(c.store.start)) {
							return errLeading
						}
						return nil
					}
				}
				_, stop := start(t, cancellable{c.store}, c.cfg)
				time.Sleep(c.until + s)
				stop()
				if got := strings.Join(c.store.calls, " "); got != c.want {
					t.Errorf("got %s, want %s", got, c.want)
				}
			})
		})
	}
}

func TestVetoOfOneTriggerDoesNotDelayTheThreshold(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, _ := start(t, &fake{}, auto.Config{Period: 7 * time.Second, Veto: func(_ context.Context, trigger auto.Trigger) error {
			if trigger != auto.TriggerThreshold {
				return errLeading
			}
			return nil
		}})
		time.Sleep(59500 * time.Millisecond)
		s.AfterSnapshot() // The snapshot is waiting when the threshold comes due.
		time.Sleep(2 * time.Second)
		if last := s.State().LastCompaction; last == nil || last.Trigger != auto.TriggerThreshold {
			t.Errorf("the last compaction is %+v, want one by the threshold", last)
		}
	})
}

func TestPanicInTheVetoDeclinesButCompactIsNeverDeclined(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var logs bytes.Buffer
		reader := sdk.NewManualReader()
		s, stop := start(t, &fake{}, auto.Config{
			Name: "db", Window: night, Check: time.Hour, Jitter: time.Hour,
			Veto:          func(context.Context, auto.Trigger) error { panic("no raft yet") },
			MeterProvider: sdk.NewMeterProvider(sdk.WithReader(reader)), Logger: slog.New(slog.NewTextHandler(&logs, nil)),
		})
		_, err := s.Compact(t.Context(), store.Request{})
		testutil.Must(t, err)
		time.Sleep(150 * time.Minute)
		stop()
		if got := s.State().LastDecline; got.Reason != auto.ReasonVeto || got.Detail != "the veto panicked: no raft yet" {
			t.Errorf("the last decline is %+v", got)
		}
		got := measured(t, reader)
		if got["tamp.compaction.declines window db threshold"] != 1 || got["tamp.compaction.declines veto db threshold"] != 1 {
			t.Errorf("want one decline for each reason in %v", got)
		}
		if !strings.Contains(logs.String(), `ERROR msg="veto panicked"`) {
			t.Errorf("the panic is not in\n%s", &logs)
		}
	})
}

func TestCompactionCancelledByTheWindowSaysSo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, _ := start(t, cancellable{&fake{work: 4 * time.Hour}}, auto.Config{Window: night})
		time.Sleep(6 * time.Hour)
		state := s.State()
		if last := state.LastCompaction; last.Code != store.CodeCancelled || !strings.Contains(last.Error, "the window closed") {
			t.Errorf("the last compaction is %+v", last)
		}
		if state.WindowOpen || time.Until(state.NextOpening) != 20*time.Hour {
			t.Errorf("at 06:00 the state is %+v", state)
		}
	})
}

func TestJitterSpreadsStartsWithinTheWindow(t *testing.T) {
	for jitter, limit := range map[time.Duration]time.Duration{time.Hour: time.Hour, 100 * time.Hour: 90 * time.Minute} {
		synctest.Test(t, func(t *testing.T) {
			s, _ := start(t, &fake{}, auto.Config{Window: night, Jitter: jitter, Period: 12 * time.Hour, Check: -1})
			time.Sleep(30 * time.Hour)
			var waits [2]int
			for range 50 {
				opening := time.Now().Add(-4 * time.Hour)
				wait := s.State().LastCompaction.Started.Sub(opening)
				if wait < 0 || wait >= limit {
					t.Fatalf("with a jitter of %v a compaction started %v after the opening", jitter, wait)
				}
				waits[2*wait/limit]++
				time.Sleep(24 * time.Hour)
			}
			if waits[0] == 0 || waits[1] == 0 {
				t.Errorf("there were %d short and %d long waits, want both kinds", waits[0], waits[1])
			}
		})
	}
}

func TestConditionsAreCheckedAgainAfterTheJitter(t *testing.T) {
	for _, want := range []auto.Reason{auto.ReasonVeto, auto.ReasonGain, auto.ReasonCoolDown} {
		synctest.Test(t, func(t *testing.T) {
			const period = 1000 * time.Hour
			inner := &fake{}
			changed := time.Now().Add(period)
			var started atomic.Pointer[auto.Store]
			s, stop := start(t, inner, auto.Config{
				Period: period, Check: -1, Jitter: 5 * time.Minute,
				Veto: func(ctx context.Context, _ auto.Trigger) error {
					if !time.Now().After(changed) {
						return nil
					}
					switch want {
					case auto.ReasonVeto:
						return errLeading
					case auto.ReasonGain:
						inner.live = 400
						return nil
					default:
						// This call would deadlock if the veto were asked under a lock.
						_, err := started.Load().Compact(ctx, store.Request{})
						return err
					}
				},
			})
			started.Store(s)
			time.Sleep(period + 6*time.Minute)
			stop()
			state := s.State()
			compacted := state.LastCompaction != nil && state.LastCompaction.Trigger == auto.TriggerPeriod
			if compacted || state.LastDecline == nil || state.LastDecline.Reason != want {
				t.Errorf("compacted is %t and the last decline is %+v, want %s", compacted, state.LastDecline, want)
			}
		})
	}
}

func TestRunEndsDuringTheJitter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, stop := start(t, &fake{}, auto.Config{Jitter: auto.Never})
		time.Sleep(time.Minute)
		synctest.Wait()
		before := time.Now()
		stop()
		if state := s.State(); time.Since(before) > 0 || state.LastCompaction != nil || state.LastDecline != nil {
			t.Errorf("Run ended after %v with the state %+v", time.Since(before), state)
		}
	})
}

func TestNewRefusesBadTimes(t *testing.T) {
	for want, cfg := range map[string]auto.Config{
		"use 0 for none":     {Jitter: -1},
		"never opens":        {Window: &auto.Window{}},
		"use 00:00 to 23:59": {Window: &auto.Window{Start: auto.TimeOfDay{Hour: -1}}},
		"day 7 is no":        {Window: &auto.Window{End: night.End, Days: []time.Weekday{7}}},
	} {
		_, err := auto.New(&fake{}, cfg)
		if !errors.Is(err, store.CodeInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an invalid error with %q", err, want)
		}
	}
}
