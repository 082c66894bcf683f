package telemetry

import (
	"context"
	"os"

	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/propagation"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
)

// Tracing makes the tracer providers of one process. The zero value exports
// nothing, but its spans still have ids, for records and logs.
type Tracing struct {
	process Process
	export  sdktrace.SpanProcessor
}

// NewTracing exports spans if the standard OTEL_* variables ask for it. With an
// error it returns the zero Tracing.
func NewTracing(ctx context.Context, process Process) (Tracing, error) {
	var exporter sdktrace.SpanExporter
	how, err := traces.protocol()
	switch how {
	case noExport:
		return Tracing{}, err
	case overGRPC:
		exporter, err = otlptracegrpc.New(ctx, exporterOptions(traces, otlptracegrpc.WithInsecure())...)
	case overHTTP:
		exporter, err = otlptracehttp.New(ctx, exporterOptions(traces, otlptracehttp.WithInsecure())...)
	}
	if err != nil {
		return Tracing{}, err
	}
	// It drops spans when its queue is full, so no collector holds up the work.
	return Tracing{process, sdktrace.NewBatchSpanProcessor(exporter)}, nil
}

// Provider returns the provider of one service.
func (t Tracing) Provider(service string) trace.TracerProvider {
	opts := []sdktrace.TracerProviderOption{sdktrace.WithResource(t.process.resource(service))}
	if t.export != nil {
		opts = append(opts, sdktrace.WithSpanProcessor(t.export))
	}
	return sdktrace.NewTracerProvider(opts...)
}

// Close sends the spans that are still waiting.
func (t Tracing) Close() error {
	if t.export == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), flushTimeout)
	defer cancel()
	return t.export.Shutdown(ctx)
}

// Inherit continues the trace that the calling program left in TRACEPARENT.
func Inherit(ctx context.Context) context.Context {
	return propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier{
		"traceparent": os.Getenv("TRACEPARENT"),
		"tracestate":  os.Getenv("TRACESTATE"),
	})
}
