package executor

import (
	"context"
	"errors"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/tamp/tamp/pkg/messages"
)

const meterName = "github.com/tamp/tamp/services/executor"

// jobMetrics records the metrics of an executor's jobs. A nil *jobMetrics records nothing.
type jobMetrics struct {
	executor           attribute.KeyValue
	duration, downtime metric.Float64Histogram
	freed, written     metric.Int64Counter
}

// newJobMetrics creates the instruments. It returns nil if there is no provider.
func newJobMetrics(meterProvider metric.MeterProvider, executor string) (*jobMetrics, error) {
	if meterProvider == nil {
		return nil, nil
	}
	meter := meterProvider.Meter(meterName)
	duration, errDuration := meter.Float64Histogram("tamp.job.duration", metric.WithUnit("s"), metric.WithDescription("How long each job took"),
		metric.WithExplicitBucketBoundaries(0.1, 1, 10, 60, 300, 900, 3600, 4*3600, 12*3600))
	downtime, errDowntime := meter.Float64Histogram("tamp.job.downtime", metric.WithUnit("s"), metric.WithDescription("How long each job that stopped a service had it down"),
		metric.WithExplicitBucketBoundaries(1, 5, 15, 60, 300, 900, 3600, 4*3600))
	freed, errFreed := meter.Int64Counter("tamp.freed", metric.WithUnit("By"), metric.WithDescription("Space that jobs gave back"))
	written, errWritten := meter.Int64Counter("tamp.written", metric.WithUnit("By"), metric.WithDescription("Bytes that successful jobs wrote"))
	m := &jobMetrics{attribute.String("executor", executor), duration, downtime, freed, written}
	if err := errors.Join(errDuration, errDowntime, errFreed, errWritten); err != nil {
		return nil, err
	}
	// A rate misses the first job unless the series began at zero.
	m.addBytes(context.Background(), 0, 0)
	return m, nil
}

// recordJob records a job, given the event that ends its grant.
func (m *jobMetrics) recordJob(ctx context.Context, last messages.Event, took time.Duration) {
	if m == nil {
		return
	}
	labels := metric.WithAttributes(m.executor, attribute.String("outcome", string(last.Kind)))
	m.duration.Record(ctx, took.Seconds(), labels)
	downtime := last.Downtime
	if r := last.Result; r != nil {
		m.addBytes(ctx, max(r.Before-r.After, 0), r.Written)
		downtime = r.Downtime
	}
	if downtime > 0 {
		m.downtime.Record(ctx, downtime.Seconds(), labels)
	}
}

func (m *jobMetrics) addBytes(ctx context.Context, freed, written int64) {
	m.freed.Add(ctx, freed, metric.WithAttributes(m.executor))
	m.written.Add(ctx, written, metric.WithAttributes(m.executor))
}
