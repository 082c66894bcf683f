package auto_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/otel/attribute"
	sdk "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/pkg/auto"
	"github.com/tamp/tamp/pkg/store"
)

const mib = 1 << 20

// fake is a store of 400 MiB that no compaction shrinks. It records the time of each call.
type fake struct {
	live                    int64
	scan, work              time.Duration
	errEstimate, errCompact error

	start time.Time
	mu    sync.Mutex
	calls []string
}

func (f *fake) call(what string, takes time.Duration) {
	f.mu.Lock()
	f.calls = append(f.calls, fmt.Sprint(what, time.Since(f.start)))
	f.mu.Unlock()
	time.Sleep(takes)
}

func (f *fake) Estimate(context.Context, store.Request) (store.Estimate, error) {
	f.call("e", f.scan)
	return store.Estimate{Before: 400 * mib, Live: f.live * mib, Freed: (400 - f.live) * mib}, f.errEstimate
}

func (f *fake) Compact(context.Context, store.Request) (store.Result, error) {
	f.call("C", f.work)
	return store.Result{Before: 400 * mib, After: f.live * mib, Pause: time.Second / 8}, f.errCompact
}

// start calls Run in the background. The function stop cancels Run and waits for it.
func start(t *testing.T, inner store.Store, cfg auto.Config) (_ *auto.Store, stop func()) {
	t.Helper()
	s, err := auto.New(inner, cfg)
	testutil.Must(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error, 1)
	go func() { ended <- s.Run(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		testutil.Must(t, <-ended)
	})
	t.Cleanup(stop)
	return s, stop
}

// measured gives each series as "name label values", with a histogram's sum as its value.
func measured(t *testing.T, reader sdk.Reader) map[string]float64 {
	t.Helper()
	var all metricdata.ResourceMetrics
	testutil.Must(t, reader.Collect(t.Context(), &all))
	series := map[string]float64{}
	for _, scope := range all.ScopeMetrics {
		for _, m := range scope.Metrics {
			add := func(labels attribute.Set, value float64) {
				name := m.Name
				for _, label := range labels.ToSlice() {
					name += " " + label.Value.AsString()
				}
				series[name] = value
			}
			var points []metricdata.DataPoint[int64]
			switch data := m.Data.(type) {
			case metricdata.Sum[int64]:
				points = data.DataPoints
			case metricdata.Gauge[int64]:
				points = data.DataPoints
			case metricdata.Histogram[float64]:
				for _, p := range data.DataPoints {
					add(p.Attributes, p.Sum)
				}
			}
			for _, p := range points {
				add(p.Attributes, float64(p.Value))
			}
		}
	}
	return series
}

func TestWhenTheStoreIsEstimatedAndCompacted(t *testing.T) {
	const s, m = time.Second, time.Minute
	errIO := errors.New("input/output error")
	for name, c := range map[string]struct {
		store     *fake
		cfg       auto.Config
		snapshots []time.Duration
		until     time.Duration
		want      string
	}{
		"below the threshold":           {store: &fake{live: 201}, until: 2 * m, want: "e1m0s e2m0s"},
		"cool-down":                     {store: &fake{live: 200}, cfg: auto.Config{Check: 5 * m}, until: 15 * m, want: "e5m0s C5m0s e10m0s e15m0s C15m0s"},
		"cool-down after a failure":     {store: &fake{errCompact: errIO}, cfg: auto.Config{Check: 5 * m}, until: 15 * m, want: "e5m0s C5m0s e10m0s e15m0s C15m0s"},
		"no cool-down after busy":       {store: &fake{errCompact: store.CodeBusy}, until: 2 * m, want: "e1m0s C1m0s e2m0s C2m0s"},
		"a failed estimate":             {store: &fake{errEstimate: errIO}, until: 2 * m, want: "e1m0s e2m0s"},
		"estimates take 1% of the time": {store: &fake{live: 400, scan: 6 * s}, until: 21 * m, want: "e1m0s e11m0s e21m0s"},
		"a period needs no ratio":       {store: &fake{live: 300}, cfg: auto.Config{Period: time.Hour, Check: -1}, until: 120 * m, want: "e1h0m0s C1h0m0s e2h0m0s C2h0m0s"},
		"checks do not delay a period":  {store: &fake{live: 300}, cfg: auto.Config{Period: 90 * s}, until: 150 * s, want: "e1m0s e1m30s C1m30s e2m30s"},
		"snapshots count as one":        {store: &fake{}, cfg: auto.Config{Check: -1}, snapshots: []time.Duration{s, s, 3 * s / 2}, until: 60 * m, want: "e2s C2s"},
		"a snapshot during a compaction": {
			store: &fake{work: m}, cfg: auto.Config{Check: -1, Gate: &auto.Gate{}}, snapshots: []time.Duration{0, 5 * s, 6 * s}, until: 60 * m, want: "e1s C1s e1m2s C1m2s",
		},
		"snapshots keep to the 1% too": {store: &fake{live: 400, scan: 6 * s}, snapshots: []time.Duration{0, 10 * s, 20 * s}, until: 21 * m, want: "e1s e10m1s e20m1s"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c.store.start = time.Now()
				wrapped, stop := start(t, c.store, c.cfg)
				for _, at := range c.snapshots {
					time.Sleep(time.Until(c.store.start.Add(at)))
					wrapped.AfterSnapshot()
				}
				time.Sleep(time.Until(c.store.start.Add(c.until + s)))
				stop()
				if got := strings.Join(c.store.calls, " "); got != c.want {
					t.Errorf("got %s, want %s", got, c.want)
				}
			})
		})
	}
}

func TestRunEndsWithTheStoreAndRunsOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, err := auto.New(&fake{errEstimate: store.CodeClosed}, auto.Config{})
		testutil.Must(t, err)
		first := make(chan error)
		go func() { first <- s.Run(t.Context()) }()
		synctest.Wait()
		if second, first := s.Run(t.Context()), <-first; !errors.Is(second, store.CodeBusy) || !errors.Is(first, store.CodeClosed) {
			t.Errorf("the first Run gave %v and the second %v", first, second)
		}
	})
}

func TestLogsAndMetrics(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var logs bytes.Buffer
		reader, inner := sdk.NewManualReader(), &fake{live: 100, work: 2 * time.Second}
		s, stop := start(t, inner, auto.Config{
			Name: "db", MeterProvider: sdk.NewMeterProvider(sdk.WithReader(reader)), Logger: slog.New(slog.NewTextHandler(&logs, nil)),
		})
		s.AfterSnapshot() // comes due during the request
		_, err := s.Compact(t.Context(), store.Request{})
		testutil.Must(t, err)
		if got := measured(t, reader)["tamp.store.file_size db"]; got != 100*mib {
			t.Errorf("the file size after a compaction is %v", got)
		}
		time.Sleep(time.Minute) // one check of the threshold
		stop()
		inner.errCompact = &store.NoSpaceError{}
		if _, err := s.Compact(t.Context(), store.Request{}); !errors.Is(err, store.CodeNoSpace) {
			t.Errorf("a request within the cool-down gave %v", err)
		}

		got, now := measured(t, reader), float64(time.Now().Unix())
		want := map[string]float64{
			"tamp.compaction.runs compacted db request": 1, "tamp.compaction.runs failed db request": 1,
			"tamp.compaction.duration compacted db request": 2, "tamp.compaction.duration failed db request": 2,
			"tamp.compaction.pause compacted db request": .125, "tamp.compaction.pause failed db request": .125,
			"tamp.compaction.last compacted db request": now - 62, "tamp.compaction.last failed db request": now,
			"tamp.compaction.before db request": 400 * mib, "tamp.compaction.after db request": 100 * mib,
			"tamp.compaction.ratio db request": 4, "tamp.compaction.failures no_space compact db request": 1,
			"tamp.compaction.declines busy db snapshot": 1, "tamp.compaction.declines cool_down db threshold": 1,
			"tamp.store.file_size db": 400 * mib, "tamp.store.live_size db": 100 * mib,
		}
		if !maps.Equal(got, want) {
			t.Errorf("got %v\nwant %v", got, want)
		}
		if len(inner.calls) != 4 {
			t.Errorf("collecting metrics called the store: %v", inner.calls)
		}
		for _, line := range []string{
			`INFO msg="compaction started" store=db trigger=request`,
			`INFO msg="compaction declined" store=db trigger=snapshot reason=busy`,
			`INFO msg="compaction finished" store=db trigger=request duration=2s pause=125ms before=419430400 after=104857600 pinned=0 ratio=4`,
			`ERROR msg="compaction failed" store=db trigger=request step=compact code=no_space`,
		} {
			if !strings.Contains(logs.String(), line) {
				t.Errorf("no %s in\n%s", line, &logs)
			}
		}
	})
}
