// Package auto compacts a store by itself: on a period, after a raft snapshot, on
// request, and when its file outgrows its live data. It logs and measures all four
// alike. It works on any store.Store, and links no engine and no NATS.
//
// Importing any tamp package raises DataDog/zstd, which breaks zstd in a cgo build
// of Pebble v1. The cure is in docs/guides/embedding.md, under "zstd with Pebble v1 and cgo".
package auto

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/metric"

	"github.com/tamp/tamp/pkg/store"
)

const (
	// DefaultCheck is the default of Config.Check.
	DefaultCheck = time.Minute
	// restFactor times an estimate's duration passes before the next, so that
	// estimates take 1% of the time.
	restFactor = 99
	// settle lets raft truncate its log, which it does after it has stored a snapshot.
	settle = time.Second
)

// Config sets up a Store. The zero Config compacts by DefaultGate, silently.
type Config struct {
	// Name tells this store from the owner's others, in logs and metrics.
	Name string
	// Period is the time between periodic compactions; 0 means none.
	Period time.Duration
	// Check is the least time between checks of the threshold. 0 means
	// DefaultCheck, and a negative value turns that trigger off.
	Check time.Duration
	// Gate holds back every trigger but a request. nil means DefaultGate.
	Gate *Gate
	// Request is what the triggers of Run ask for.
	Request store.Request

	// MeterProvider and Logger may be nil, for silence.
	MeterProvider metric.MeterProvider
	Logger        *slog.Logger
}

// Store is a store.Store that also compacts itself while Run runs. It needs no
// closing.
type Store struct {
	inner         store.Store
	gate          Gate
	request       store.Request
	period, check time.Duration
	report        *reporter

	snapshot chan struct{}
	running  atomic.Bool

	mu         sync.Mutex
	compacting int
	// ended is when the last compaction did, or zero.
	ended time.Time
}

var _ store.Store = (*Store)(nil)

// New wraps inner. It starts nothing.
func New(inner store.Store, cfg Config) (*Store, error) {
	gate := DefaultGate()
	if cfg.Gate != nil {
		gate = *cfg.Gate
	}
	switch {
	case inner == nil:
		return nil, store.Errorf(store.CodeInvalid, "there is no store to compact; pass one such as a *bolt.DB or an *lsm.Shard")
	case cfg.Period < 0:
		return nil, store.Errorf(store.CodeInvalid, "a period of %v is negative; use 0 for none", cfg.Period)
	}
	request, err := cfg.Request.Normalize()
	if err = errors.Join(err, gate.validate()); err != nil {
		return nil, err
	}
	report, err := newReporter(cfg)
	if err != nil {
		return nil, err
	}
	return &Store{
		inner: inner, gate: gate, request: request, period: cfg.Period, check: cmp.Or(cfg.Check, DefaultCheck),
		report: report, snapshot: make(chan struct{}, 1),
	}, nil
}

// Compact compacts now, whatever the gate would say, and starts its cool-down.
func (s *Store) Compact(ctx context.Context, req store.Request) (store.Result, error) {
	s.mu.Lock()
	s.compacting++
	s.mu.Unlock()
	return s.compact(ctx, TriggerRequest, req)
}

// Estimate is the wrapped store's, and brings the gauges up to date.
func (s *Store) Estimate(ctx context.Context, req store.Request) (store.Estimate, error) {
	return s.estimate(ctx, TriggerRequest, req)
}

// AfterSnapshot makes Run consider a compaction soon. It never blocks, and calls
// that come before Run has done so count as one.
func (s *Store) AfterSnapshot() {
	select {
	case s.snapshot <- struct{}{}:
	default:
	}
}

// Run drives the period, snapshot and threshold triggers. It returns nil once ctx
// and its own compaction have ended, and an error of kind CodeClosed if it finds
// the store closed. Other failures are reported, and it goes on.
func (s *Store) Run(ctx context.Context) error {
	if !s.running.CompareAndSwap(false, true) {
		return store.Errorf(store.CodeBusy, "the triggers of this store are running already; call Run once")
	}
	defer s.running.Store(false)
	// A nil channel is a trigger that is not due at any time.
	period, threshold := after(s.period, 0), after(s.check, 0)
	var snapshot <-chan time.Time
	var rested time.Time
	for ctx.Err() == nil {
		var trigger Trigger
		select {
		case <-ctx.Done():
			return nil
		case <-s.snapshot:
			if snapshot == nil {
				snapshot = after(settle, time.Until(rested))
			}
			continue
		case <-snapshot:
			snapshot = after(time.Until(rested), 0)
			if snapshot != nil {
				continue // another trigger's estimate came between
			}
			trigger = TriggerSnapshot
		case <-period:
			trigger = TriggerPeriod
		case <-threshold:
			if snapshot != nil {
				threshold = nil // the snapshot's check serves, and must not be starved
				continue
			}
			trigger = TriggerThreshold
		}
		start := time.Now()
		estimate, err := s.estimate(ctx, trigger, s.request)
		rested = time.Now().Add(restFactor * time.Since(start))
		if err == nil {
			err = s.consider(ctx, trigger, estimate)
		}
		if errors.Is(err, store.CodeClosed) && ctx.Err() == nil {
			return err
		}
		threshold = after(s.check, time.Until(rested))
		if trigger == TriggerPeriod {
			period = after(s.period, 0)
		}
	}
	return nil
}

// after fires when both waits are over, or never if the first is not positive.
func after(wait, atLeast time.Duration) <-chan time.Time {
	if wait <= 0 {
		return nil
	}
	return time.After(max(wait, atLeast))
}

func (s *Store) estimate(ctx context.Context, trigger Trigger, req store.Request) (store.Estimate, error) {
	estimate, err := s.inner.Estimate(ctx, req)
	if err == nil {
		s.report.estimated(ctx, estimate)
	} else if ctx.Err() == nil {
		s.report.failed(ctx, trigger, stepEstimate, err)
	}
	return estimate, err
}

func (s *Store) consider(ctx context.Context, trigger Trigger, estimate store.Estimate) error {
	if decision := s.admit(trigger, estimate); decision.Declined() {
		s.report.declined(ctx, trigger, decision)
		return nil
	}
	_, err := s.compact(ctx, trigger, s.request)
	return err
}

// admit counts the compaction that it allows as running.
func (s *Store) admit(trigger Trigger, estimate store.Estimate) Decision {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.compacting > 0 {
		return decline(ReasonBusy, "a requested compaction is running")
	}
	sinceLast := Never
	if !s.ended.IsZero() {
		sinceLast = time.Since(s.ended)
	}
	decision := s.gate.Decide(trigger, estimate, sinceLast)
	if !decision.Declined() {
		s.compacting++
	}
	return decision
}

// compact runs a compaction that the caller has counted in s.compacting.
func (s *Store) compact(ctx context.Context, trigger Trigger, req store.Request) (store.Result, error) {
	s.report.started(ctx, trigger)
	start := time.Now()
	result, err := s.inner.Compact(ctx, req)
	s.mu.Lock()
	// A call that was refused at once has cost the store nothing.
	s.compacting--
	if !errors.Is(err, store.CodeBusy) && !errors.Is(err, store.CodeInvalid) {
		s.ended = time.Now()
	}
	s.mu.Unlock()
	s.report.ended(ctx, trigger, time.Since(start), result, err)
	return result, err
}
