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

// counts add up an executor's jobs. Nil counts nothing.
type counts struct {
	executor           attribute.KeyValue
	duration, downtime metric.Float64Histogram
	freed, written     metric.Int64Counter
}

func newCounts(metering metric.MeterProvider, executor string) (*counts, error) {
	if metering == nil {
		return nil, nil
	}
	meter := metering.Meter(meterName)
	duration, errDuration := meter.Float64Histogram("tamp.job.duration", metric.WithUnit("s"), metric.WithDescription("How long each job took"),
		metric.WithExplicitBucketBoundaries(0.1, 1, 10, 60, 300, 900, 3600, 4*3600, 12*3600))
	downtime, errDowntime := meter.Float64Histogram("tamp.job.downtime", metric.WithUnit("s"), metric.WithDescription("How long each job that stopped a service had it down"),
		metric.WithExplicitBucketBoundaries(1, 5, 15, 60, 300, 900, 3600, 4*3600))
	freed, errFreed := meter.Int64Counter("tamp.freed", metric.WithUnit("By"), metric.WithDescription("Space that jobs gave back"))
	written, errWritten := meter.Int64Counter("tamp.written", metric.WithUnit("By"), metric.WithDescription("Bytes that successful jobs wrote"))
	c := &counts{attribute.String("executor", executor), duration, downtime, freed, written}
	if err := errors.Join(errDuration, errDowntime, errFreed, errWritten); err != nil {
		return nil, err
	}
	// A rate misses the first job unless the series began at zero.
	c.addBytes(context.Background(), 0, 0)
	return c, nil
}

// ended counts a job by the event that ends its grant.
func (c *counts) ended(ctx context.Context, last messages.Event, took time.Duration) {
	if c == nil {
		return
	}
	labels := metric.WithAttributes(c.executor, attribute.String("outcome", string(last.Kind)))
	c.duration.Record(ctx, took.Seconds(), labels)
	downtime := last.Downtime
	if r := last.Result; r != nil {
		c.addBytes(ctx, max(r.Before-r.After, 0), r.Written)
		downtime = r.Downtime
	}
	if downtime > 0 {
		c.downtime.Record(ctx, downtime.Seconds(), labels)
	}
}

func (c *counts) addBytes(ctx context.Context, freed, written int64) {
	c.freed.Add(ctx, freed, metric.WithAttributes(c.executor))
	c.written.Add(ctx, written, metric.WithAttributes(c.executor))
}
