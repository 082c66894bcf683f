package planner

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/tamp/tamp/internal/cluster/catalog"
	"github.com/tamp/tamp/pkg/messages"
)

// maxLookBack is how many operations a new leader reads to find the last success.
const maxLookBack = 200

// gauges reports the state of the cluster as metrics. The values are read only when the metrics are
// collected, so they cost nothing otherwise.
type gauges struct {
	*leader
	up, success, failed, missed, buckets metric.Int64ObservableGauge
	lagRows, lagAge                      metric.Int64ObservableGauge

	mu sync.Mutex
	// seen is the newest ended operation that has been read.
	seen        messages.OperationID
	lastSuccess time.Time
	lastFailed  bool
}

// observe registers the planner's gauges with meter.
func (l *leader) observe(meter metric.Meter) (metric.Registration, error) {
	g := &gauges{leader: l}
	var all []metric.Observable
	var failure error
	gauge := func(name, unit, description string) metric.Int64ObservableGauge {
		instrument, err := meter.Int64ObservableGauge(name, metric.WithUnit(unit), metric.WithDescription(description))
		all = append(all, instrument)
		failure = errors.Join(failure, err)
		return instrument
	}
	g.up = gauge("tamp.executor.up", "", "1 while a registered executor holds its lease")
	g.success = gauge("tamp.last_success.timestamp", "s", "When an operation last succeeded: of a policy, or with no name, any")
	g.failed = gauge("tamp.last_operation.failed", "", "1 if the last operation that ended has failed")
	g.missed = gauge("tamp.policy.missed_runs", "", "Runs that a policy has missed since it was made")
	g.buckets = gauge("tamp.operation.buckets", "", "Buckets of the active operation")
	g.lagRows = gauge("tamp.consumer.lag_rows", "", "Published changes that a named consumer has not read")
	g.lagAge = gauge("tamp.consumer.lag", "s", "Age of the oldest change that a named consumer has not read")
	if failure != nil {
		return nil, failure
	}
	return meter.RegisterCallback(func(ctx context.Context, o metric.Observer) error {
		ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
		defer cancel()
		if !l.lease.Held() {
			return nil
		}
		return errors.Join(g.executors(ctx, o), g.operations(ctx, o), g.policies(ctx, o), g.consumers(ctx, o))
	}, all...)
}

func label(name, value string) metric.ObserveOption {
	return metric.WithAttributes(attribute.String(name, value))
}

func oneIf(condition bool) int64 {
	if condition {
		return 1
	}
	return 0
}

// executors reports whether each registered executor is up.
func (g *gauges) executors(ctx context.Context, o metric.Observer) error {
	for req := (messages.StatusRequest{}); ; {
		status, err := g.status(ctx, req)
		for _, e := range status.Executors {
			o.ObserveInt64(g.up, oneIf(e.Up), label("executor", e.Name))
		}
		req.After = status.Next
		if err != nil || req.After == "" {
			return err
		}
	}
}

// operations reports the active operation's buckets, and how the last operations ended. It reads
// only the records that are newer than g.seen.
func (g *gauges) operations(ctx context.Context, o metric.Observer) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	ids, err := g.clusterState.OperationIDs(ctx)
	if err != nil {
		return err
	}
	var active messages.Counts
	first, known := slices.BinarySearch(ids, g.seen)
	for _, id := range ids[max(first+int(oneIf(known)), len(ids)-maxLookBack):] {
		switch op, _, err := g.clusterState.Record(ctx, id); {
		case ctx.Err() != nil:
			return ctx.Err()
		case err != nil:
		case !op.State.Terminal():
			active = op.Buckets
		default:
			g.seen = id
			g.lastFailed = op.State == messages.Failed
			if op.State == messages.Succeeded {
				g.lastSuccess = op.Ended
			}
		}
	}
	o.ObserveInt64(g.failed, oneIf(g.lastFailed))
	if !g.lastSuccess.IsZero() {
		o.ObserveInt64(g.success, g.lastSuccess.Unix(), label("policy", ""))
	}
	for state, count := range map[messages.State]int{
		messages.Pending:   active.Pending,
		messages.Running:   active.Running,
		messages.Succeeded: active.Succeeded,
		messages.Failed:    active.Failed,
	} {
		o.ObserveInt64(g.buckets, int64(count), label("state", string(state)))
	}
	return nil
}

// policies reports each policy's missed runs and last success.
func (g *gauges) policies(ctx context.Context, o metric.Observer) error {
	all, err := g.clusterState.Policies(ctx)
	for _, p := range all {
		o.ObserveInt64(g.missed, int64(p.Missed), label("policy", p.Name))
		if !p.LastSuccess.IsZero() {
			o.ObserveInt64(g.success, p.LastSuccess.Unix(), label("policy", p.Name))
		}
	}
	return err
}

// consumers reports the lag of each named consumer of a hosted table.
func (g *gauges) consumers(ctx context.Context, o metric.Observer) error {
	consumers := map[messages.TableName][]catalog.Consumer{}
	failure := g.tableCatalog.inspect(ctx, func(m *catalog.Mirror) error {
		for id, table := range m.Tables {
			if all := m.Consumers(id); len(all) > 0 && table.State == messages.TableReady {
				consumers[table.TableName] = all
			}
		}
		return nil
	})
	for name, all := range consumers {
		statuses, err := g.consumerStatuses(ctx, all[0].Table, all)
		if err != nil {
			failure = errors.Join(failure, err)
			continue
		}
		for _, status := range statuses {
			labels := metric.WithAttributes(attribute.String("database", name.Database), attribute.String("table", name.Table), attribute.String("consumer", status.Name))
			var age time.Duration
			if !status.Oldest.IsZero() {
				age = time.Since(status.Oldest)
			}
			o.ObserveInt64(g.lagRows, status.Lag, labels)
			o.ObserveInt64(g.lagAge, int64(age.Seconds()), labels)
		}
	}
	return failure
}
