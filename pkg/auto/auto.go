package auto

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"go.opentelemetry.io/otel/metric"

	"github.com/tamp/tamp/internal/base/wait"
	"github.com/tamp/tamp/pkg/store"
)

// DefaultCheck is the default of Config.Check.
const DefaultCheck = time.Minute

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
	// Request is passed to the store by the automatic triggers and by the handler.
	Request store.Request

	// Veto, if set, declines a trigger by returning an error or by panicking. It is asked
	// before each estimate of an automatic trigger, and again right before the compaction.
	// The handler asks it with TriggerRequest, and Store.Compact does not ask it.
	//
	// No lock is held during a call, and calls may overlap. Veto must return when ctx ends.
	Veto func(ctx context.Context, trigger Trigger) error
	// Window limits the automatic triggers to a part of each day. A compaction that one of
	// them started is cancelled when the window closes. nil means any time.
	Window *Window
	// Jitter is the longest random wait before an automatic compaction, so that replicas
	// do not start together. The veto, the window and the gate are checked again after the
	// wait, which takes at most half of what is left of the window. 0 means no wait.
	Jitter time.Duration

	// MeterProvider receives the metrics, and Logger the logs. Either may be nil.
	MeterProvider metric.MeterProvider
	Logger        *slog.Logger
}

// Store is a store.Store that also compacts itself while Run runs. It needs no
// closing.
type Store struct {
	inner                 store.Store
	name                  string
	gate                  Gate
	request               store.Request
	period, check, jitter time.Duration
	veto                  func(context.Context, Trigger) error
	window                *Window
	report                *reporter

	snapshot wait.Signal

	// mu guards the fields below. It is never held during a call of the owner's code.
	mu sync.Mutex
	// runCtx is the context of the current call of Run, or nil if there is none.
	runCtx context.Context
	// jobs are the compactions that have not ended, oldest first. There can be several,
	// because it is the wrapped store that refuses a second call of Compact.
	jobs []*job
	// handlerJob is the latest compaction that the handler started, or nil.
	handlerJob *handlerJob
	// lastEnded is when the cool-down began, or zero if there was no compaction.
	lastEnded      time.Time
	lastEstimate   *LastEstimate
	lastCompaction *LastCompaction
	lastDecline    *LastDecline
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
	case cfg.Jitter < 0:
		return nil, store.Errorf(store.CodeInvalid, "a jitter of %v is negative; use 0 for none", cfg.Jitter)
	}
	request, err := cfg.Request.Normalize()
	err = errors.Join(err, gate.validate(), cfg.Window.validate())
	if err != nil {
		return nil, err
	}
	report, err := newReporter(cfg)
	if err != nil {
		return nil, err
	}
	return &Store{
		inner:    inner,
		name:     cfg.Name,
		gate:     gate,
		request:  request,
		period:   cfg.Period,
		check:    cmp.Or(cfg.Check, DefaultCheck),
		jitter:   cfg.Jitter,
		veto:     cfg.Veto,
		window:   cfg.Window.clone(),
		report:   report,
		snapshot: wait.NewSignal(),
	}, nil
}

// Compact compacts the store now, and starts the cool-down. The gate, the veto, the window
// and the jitter do not apply, because the call is the owner's own decision.
func (s *Store) Compact(ctx context.Context, req store.Request) (store.Result, error) {
	s.mu.Lock()
	j := s.addJobLocked(TriggerRequest)
	s.mu.Unlock()
	return s.compact(ctx, j, req)
}

// Estimate returns the wrapped store's estimate, and updates the gauges and the State from it.
func (s *Store) Estimate(ctx context.Context, req store.Request) (store.Estimate, error) {
	return s.estimate(ctx, TriggerRequest, req)
}

// estimate calls the wrapped store's Estimate and reports the outcome.
func (s *Store) estimate(ctx context.Context, trigger Trigger, req store.Request) (store.Estimate, error) {
	estimate, err := s.inner.Estimate(ctx, req)
	if err == nil {
		s.recordEstimate(ctx, estimate)
	} else if ctx.Err() == nil {
		s.report.failed(ctx, trigger, stepEstimate, err)
	}
	return estimate, err
}
