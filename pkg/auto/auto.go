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
	// estimateGapFactor is the gap between two estimates, as a multiple of the time that
	// the first took. It keeps estimates to 1% of the time.
	estimateGapFactor = 99
	// snapshotDelay is how long the snapshot trigger waits, because raft truncates its log
	// only after it has stored the snapshot.
	snapshotDelay = time.Second
)

// Config sets up a Store. The zero Config uses DefaultGate, and reports no logs or metrics.
type Config struct {
	// Name identifies the store in logs and metrics.
	Name string
	// Period is the time between periodic compactions; 0 means none.
	Period time.Duration
	// Check is the least time between checks of the threshold. 0 means
	// DefaultCheck, and a negative value turns that trigger off.
	Check time.Duration
	// Gate decides whether an automatic trigger compacts. nil means DefaultGate.
	Gate *Gate
	// Request is passed to the store by the automatic triggers.
	Request store.Request

	// MeterProvider receives the metrics, and Logger the logs. Either may be nil.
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

	mu sync.Mutex
	// compacting counts the calls of the wrapped store's Compact that have not returned.
	compacting int
	// lastEnded is when the last compaction ended, or zero if there was none.
	lastEnded time.Time
}

var _ store.Store = (*Store)(nil)

// New returns a Store that wraps inner. No trigger fires until Run is called.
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
	err = errors.Join(err, gate.validate())
	if err != nil {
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

// Compact compacts the store now, without asking the gate, and starts the cool-down.
func (s *Store) Compact(ctx context.Context, req store.Request) (store.Result, error) {
	s.mu.Lock()
	s.compacting++
	s.mu.Unlock()
	return s.compact(ctx, TriggerRequest, req)
}

// Estimate returns the wrapped store's estimate, and updates the gauges from it.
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
	// The channel of a trigger that is not scheduled is nil.
	period, threshold := after(s.period, 0), after(s.check, 0)
	var snapshot <-chan time.Time
	var nextEstimate time.Time
	for ctx.Err() == nil {
		var trigger Trigger
		select {
		case <-ctx.Done():
			return nil
		case <-s.snapshot:
			if snapshot == nil {
				snapshot = after(snapshotDelay, time.Until(nextEstimate))
			}
			continue
		case <-snapshot:
			snapshot = after(time.Until(nextEstimate), 0)
			if snapshot != nil {
				continue // Another trigger made an estimate meanwhile.
			}
			trigger = TriggerSnapshot
		case <-period:
			trigger = TriggerPeriod
		case <-threshold:
			if snapshot != nil {
				threshold = nil // The snapshot's check replaces this one, which would delay it.
				continue
			}
			trigger = TriggerThreshold
		}
		start := time.Now()
		estimate, err := s.estimate(ctx, trigger, s.request)
		nextEstimate = time.Now().Add(estimateGapFactor * time.Since(start))
		if err == nil {
			err = s.compactIfAdmitted(ctx, trigger, estimate)
		}
		if errors.Is(err, store.CodeClosed) && ctx.Err() == nil {
			return err
		}
		threshold = after(s.check, time.Until(nextEstimate))
		if trigger == TriggerPeriod {
			period = after(s.period, 0)
		}
	}
	return nil
}

// after returns a channel that fires when both waits are over, or nil if wait is not positive.
func after(wait, atLeast time.Duration) <-chan time.Time {
	if wait <= 0 {
		return nil
	}
	return time.After(max(wait, atLeast))
}

// estimate calls the wrapped store's Estimate and reports the outcome.
func (s *Store) estimate(ctx context.Context, trigger Trigger, req store.Request) (store.Estimate, error) {
	estimate, err := s.inner.Estimate(ctx, req)
	if err == nil {
		s.report.estimated(ctx, estimate)
	} else if ctx.Err() == nil {
		s.report.failed(ctx, trigger, stepEstimate, err)
	}
	return estimate, err
}

// compactIfAdmitted compacts the store, or reports why the trigger was declined.
func (s *Store) compactIfAdmitted(ctx context.Context, trigger Trigger, estimate store.Estimate) error {
	if decision := s.admit(trigger, estimate); decision.Declined() {
		s.report.declined(ctx, trigger, decision)
		return nil
	}
	_, err := s.compact(ctx, trigger, s.request)
	return err
}

// admit decides whether trigger may compact. If it may, admit counts the compaction as
// running, so that no other is admitted before it starts.
func (s *Store) admit(trigger Trigger, estimate store.Estimate) Decision {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.compacting > 0 {
		return decline(ReasonBusy, "a requested compaction is running")
	}
	sinceLast := Never
	if !s.lastEnded.IsZero() {
		sinceLast = time.Since(s.lastEnded)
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
	s.compacting--
	// A call that was refused at once starts no cool-down, because it cost the store nothing.
	if !errors.Is(err, store.CodeBusy) && !errors.Is(err, store.CodeInvalid) {
		s.lastEnded = time.Now()
	}
	s.mu.Unlock()
	s.report.ended(ctx, trigger, time.Since(start), result, err)
	return result, err
}
