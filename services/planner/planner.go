package planner

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/tamp/tamp/internal/base/wait"
	"github.com/tamp/tamp/internal/cluster/catalog"
	"github.com/tamp/tamp/internal/cluster/service"
	"github.com/tamp/tamp/internal/cluster/state"
	"github.com/tamp/tamp/internal/jetstream/lease"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
	"github.com/tamp/tamp/streams"
)

// Config configures a planner. The zero value is ready to use.
type Config struct {
	// Layout is the cluster's target layout. Each operation binds it when it is
	// accepted, so give all planners the same.
	Layout store.Layout
	// AbsentAfter is how long an executor may be down before its buckets fail.
	// The default is five minutes.
	AbsentAfter time.Duration
	// Retention is how long an ended operation is kept. The default is seven days.
	Retention time.Duration
	// Lease is how long a dead planner holds up its successor. The default is 15
	// seconds; less than that may not outlast a NATS election.
	Lease time.Duration
	// SurveyEvery, if set, is the time between dry runs of the whole cluster, which keep the
	// measurements of its stores up to date.
	SurveyEvery time.Duration

	// Streams says how the cluster's streams are stored. Whichever service starts first creates
	// them.
	Streams streams.Options
	// Logger receives the planner's log. If it is nil, nothing is logged.
	Logger *slog.Logger
	// TracerProvider records the planner's spans. If it is nil, OpenTelemetry's global provider
	// does.
	TracerProvider trace.TracerProvider
	// MeterProvider receives the planner's gauges. If it is nil, there are none.
	MeterProvider metric.MeterProvider
}

// normalize fills in the defaults, and returns an error for an invalid setting.
func (c Config) normalize() (Config, error) {
	if c.AbsentAfter < 0 || c.Retention < 0 || c.SurveyEvery < 0 {
		return c, store.Errorf(store.CodeInvalid, "a planner's times cannot be negative")
	}
	c.AbsentAfter = cmp.Or(c.AbsentAfter, 5*time.Minute)
	c.Retention = cmp.Or(c.Retention, 7*24*time.Hour)
	var err error
	c.Lease, err = lease.TTL(c.Lease)
	return c, errors.Join(err, c.Layout.Validate())
}

// Run runs a planner until ctx ends, and then returns nil. It keeps trying through NATS outages,
// and returns an error only if trying again cannot help.
func Run(ctx context.Context, nc *nats.Conn, cfg Config) error {
	cfg, err := cfg.normalize()
	if err != nil {
		return err
	}
	svc, err := service.New(messages.Planner, nc, cfg.Streams, cfg.Logger, cfg.TracerProvider)
	if err != nil {
		return err
	}
	var warning sync.WaitGroup
	defer warning.Wait()
	warnOnce := sync.OnceFunc(func() { warning.Go(func() { warnUnlessSynced(ctx, nc, svc.Log) }) })
	return svc.Run(ctx, func(clusterState *state.State) error {
		warnOnce()
		return svc.Present(ctx, clusterState, cfg.Lease, func(ctx context.Context) error { return campaign(ctx, svc, clusterState, cfg) })
	})
}

// leader is a planner during its term, which is the time for which it holds the planners' lease.
type leader struct {
	*service.Service
	cfg          Config
	clusterState *state.State
	lease        *lease.Lease
	term         state.Term
	// changed makes the dispatcher read the record before its next poll.
	changed      wait.Signal
	failures     service.Failures
	tableCatalog tableCatalog
	liveness     liveness
	dryRuns      dryRuns
}

// campaign waits for the planners' lease, and then serves requests and dispatches work until the
// lease is lost, another planner takes over, or ctx ends.
func campaign(ctx context.Context, svc *service.Service, clusterState *state.State, cfg Config) error {
	held, err := lease.Acquire(ctx, clusterState.Cluster, state.PlannerLease, cfg.Lease, func(other lease.Holder) {
		svc.Log.InfoContext(ctx, "standing by while another planner holds the lease", "id", svc.ID, "host", other.Host)
	})
	if err != nil {
		return err
	}
	defer held.Release()
	ctx, cancel := context.WithCancel(held.Context())
	defer cancel()
	l := &leader{
		Service:      svc,
		cfg:          cfg,
		clusterState: clusterState,
		lease:        held,
		changed:      wait.NewSignal(),
		failures:     service.Failures{Log: svc.Log},
	}
	if l.term, err = clusterState.BeginTerm(ctx, svc.ID, held); err != nil {
		return err
	}
	if l.tableCatalog.Catalog, err = catalog.OpenCatalog(ctx, clusterState.JS); err != nil {
		return err
	}
	l.tableCatalog.mirror = catalog.NewMirror(l.tableCatalog.Catalog)
	l.tableCatalog.changed = wait.NewSignal()
	l.tableCatalog.changelogAges = map[messages.TableID]time.Duration{}
	l.dryRuns.termCtx = ctx
	if cfg.MeterProvider != nil {
		gauges, err := l.observe(cfg.MeterProvider.Meter("github.com/tamp/tamp/services/planner"))
		if err != nil {
			return err
		}
		defer gauges.Unregister() //nolint:errcheck // it cannot fail
	}
	api, err := l.serveAPI(ctx)
	if err != nil {
		return err
	}
	svc.Log.InfoContext(ctx, "leading", "id", svc.ID, "epoch", l.term.Epoch)
	var background sync.WaitGroup
	background.Go(func() { l.sweepPeriodically(ctx) })
	background.Go(func() { l.reapPeriodically(ctx) })
	background.Go(func() { l.repairWorkStreamPeriodically(ctx) })
	background.Go(func() { l.placePeriodically(ctx) })
	background.Go(func() { l.pingPeriodically(ctx) })
	background.Go(func() { l.retainPeriodically(ctx) })
	background.Go(func() { l.runPolicies(ctx) })
	background.Go(func() { l.surveyPeriodically(ctx) })
	err = l.coordinate(ctx)
	cancel()
	background.Wait()
	_ = api.Stop() // fails only on a closed connection
	l.dryRuns.wait()
	return err
}
