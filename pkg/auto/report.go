package auto

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/metric/noop"

	"github.com/tamp/tamp/pkg/store"
)

// step is the call of the wrapped store that failed.
type step string

const (
	stepEstimate step = "estimate"
	stepCompact  step = "compact"
)

// reporter writes the logs and metrics. Every label but the store's name comes
// from a fixed set.
type reporter struct {
	log  *slog.Logger
	name attribute.KeyValue
	// lastLive is the live size of the last estimate.
	lastLive atomic.Int64

	runs, failures, declines, before, after metric.Int64Counter
	duration, pause, ratio                  metric.Float64Histogram
	lastRun, fileSize, liveSize             metric.Int64Gauge
}

func newReporter(cfg Config) (*reporter, error) {
	if cfg.MeterProvider == nil {
		cfg.MeterProvider = noop.NewMeterProvider()
	}
	meter := cfg.MeterProvider.Meter("github.com/tamp/tamp/pkg/auto")
	var errs []error
	counter := func(name, unit, description string) metric.Int64Counter {
		instrument, err := meter.Int64Counter(name, metric.WithUnit(unit), metric.WithDescription(description))
		errs = append(errs, err)
		return instrument
	}
	histogram := func(name, unit, description string, bounds ...float64) metric.Float64Histogram {
		instrument, err := meter.Float64Histogram(name, metric.WithUnit(unit), metric.WithDescription(description), metric.WithExplicitBucketBoundaries(bounds...))
		errs = append(errs, err)
		return instrument
	}
	gauge := func(name, unit, description string) metric.Int64Gauge {
		instrument, err := meter.Int64Gauge(name, metric.WithUnit(unit), metric.WithDescription(description))
		errs = append(errs, err)
		return instrument
	}
	r := &reporter{
		log:  cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler)).With("store", cfg.Name),
		name: attribute.String("tamp.store", cfg.Name),

		runs:     counter("tamp.compaction.runs", "{compaction}", "Compactions that have ended."),
		failures: counter("tamp.compaction.failures", "{failure}", "Compactions and estimates that failed."),
		declines: counter("tamp.compaction.declines", "{decline}", "Triggers that were held back."),
		before:   counter("tamp.compaction.before", "By", "Summed sizes of the store before it was rewritten."),
		after:    counter("tamp.compaction.after", "By", "Summed sizes of the store after it was rewritten."),
		duration: histogram("tamp.compaction.duration", "s", "How long a compaction took.", .01, .1, .5, 1, 5, 15, 60, 300, 900, 3600),
		pause:    histogram("tamp.compaction.pause", "s", "The longest that a compaction held writers back.", .001, .002, .005, .01, .02, .05, .1, .5, 1, 10),
		ratio:    histogram("tamp.compaction.ratio", "1", "Size before a compaction divided by size after it.", 1, 1.1, 1.25, 1.5, 2, 3, 5, 10, 100),
		lastRun:  gauge("tamp.compaction.last", "s", "When the last compaction ended, in Unix time."),
		fileSize: gauge("tamp.store.file_size", "By", "The store's size at the last estimate or compaction."),
		liveSize: gauge("tamp.store.live_size", "By", "The part of the store that was not garbage at the last estimate."),
	}
	if err := errors.Join(errs...); err != nil {
		return nil, fmt.Errorf("create the metrics: %w", err)
	}
	return r, nil
}

func (r *reporter) labels(trigger Trigger, more ...attribute.KeyValue) metric.MeasurementOption {
	return metric.WithAttributes(append(more, r.name, attribute.String("tamp.trigger", string(trigger)))...)
}

func (r *reporter) estimated(ctx context.Context, e store.Estimate) {
	r.lastLive.Store(e.Live)
	r.fileSize.Record(ctx, e.Before, metric.WithAttributes(r.name))
	r.liveSize.Record(ctx, e.Live, metric.WithAttributes(r.name))
}

func (r *reporter) declined(ctx context.Context, trigger Trigger, d Decision) {
	r.declines.Add(ctx, 1, r.labels(trigger, attribute.String("tamp.reason", string(d.Reason))))
	level := slog.LevelInfo
	if d.Reason == ReasonDisk {
		level = slog.LevelWarn
	} else if trigger == TriggerThreshold {
		level = slog.LevelDebug // Nearly every check of the threshold is declined.
	}
	r.log.Log(ctx, level, "compaction declined", "trigger", string(trigger), "reason", string(d.Reason), "detail", d.Detail)
}

// vetoPanicked logs a panic in the owner's veto as an error, because the decline that
// follows may be logged only at the debug level. It must be called during the panic's
// deferred calls, while the stack still shows the cause.
func (r *reporter) vetoPanicked(ctx context.Context, trigger Trigger, value any) {
	r.log.ErrorContext(ctx, "veto panicked", "trigger", string(trigger), "panic", fmt.Sprint(value), "stack", string(debug.Stack()))
}

func (r *reporter) started(ctx context.Context, trigger Trigger) {
	r.log.InfoContext(ctx, "compaction started", "trigger", string(trigger))
}

func (r *reporter) failed(ctx context.Context, trigger Trigger, at step, err error, more ...slog.Attr) {
	code := store.CodeOf(err)
	r.failures.Add(ctx, 1, r.labels(trigger, attribute.String("tamp.step", string(at)), attribute.String("tamp.code", string(code))))
	level := slog.LevelError
	if code == store.CodeCancelled || code == store.CodeBusy || code == store.CodeClosed {
		level = slog.LevelInfo // The owner caused these, so they are not faults.
	}
	r.log.LogAttrs(ctx, level, "compaction failed", append([]slog.Attr{
		slog.String("trigger", string(trigger)), slog.String("step", string(at)), slog.String("code", string(code)), slog.Any("error", err),
	}, more...)...)
}

func (r *reporter) ended(ctx context.Context, trigger Trigger, took time.Duration, result store.Result, err error) {
	var outcome string
	switch {
	case err != nil:
		outcome = "failed"
		r.failed(ctx, trigger, stepCompact, err, slog.Duration("duration", took), slog.Duration("pause", result.Pause))
	case result.Skipped != "":
		outcome = "skipped"
		r.log.InfoContext(ctx, "compaction skipped", "trigger", string(trigger), "duration", took, "detail", result.Skipped)
	default:
		outcome = "compacted"
		r.compacted(ctx, trigger, took, result)
	}
	labels := r.labels(trigger, attribute.String("tamp.outcome", outcome))
	r.runs.Add(ctx, 1, labels)
	r.duration.Record(ctx, took.Seconds(), labels)
	r.pause.Record(ctx, result.Pause.Seconds(), labels) // A failed compaction may have paused writers too.
	r.lastRun.Record(ctx, time.Now().Unix(), labels)
}

func (r *reporter) compacted(ctx context.Context, trigger Trigger, took time.Duration, result store.Result) {
	labels := r.labels(trigger)
	ratio := ratioOf(result.Before, result.After)
	r.before.Add(ctx, result.Before, labels)
	r.after.Add(ctx, result.After, labels)
	r.ratio.Record(ctx, ratio, labels)
	r.fileSize.Record(ctx, result.After, metric.WithAttributes(r.name))
	if r.lastLive.Load() > result.After {
		r.liveSize.Record(ctx, result.After, metric.WithAttributes(r.name))
	}
	log := r.log
	if len(result.Notes) > 0 {
		log = log.With("notes", result.Notes)
	}
	log.InfoContext(ctx, "compaction finished", "trigger", string(trigger), "duration", took, "pause", result.Pause,
		"before", result.Before, "after", result.After, "pinned", result.Pinned, "ratio", ratio)
}
