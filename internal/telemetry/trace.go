package telemetry

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
)

// flushTimeout bounds how long a dead collector can delay an exit.
const flushTimeout = 3 * time.Second

// Tracing makes the tracer providers of one process. The zero value exports
// nothing, but its spans still have ids, for records and logs.
type Tracing struct {
	export sdktrace.SpanProcessor
}

// NewTracing exports spans if the standard OTEL_* variables ask for it. With an
// error it returns the zero Tracing.
func NewTracing(ctx context.Context) (Tracing, error) {
	exporter, err := exporterFromEnv(ctx)
	if exporter == nil || err != nil {
		return Tracing{}, err
	}
	return Tracing{export: sdktrace.NewBatchSpanProcessor(exporter)}, nil
}

func exporterFromEnv(ctx context.Context) (sdktrace.SpanExporter, error) {
	env := func(name string) string { return strings.ToLower(strings.TrimSpace(os.Getenv(name))) }
	kind := env("OTEL_TRACES_EXPORTER")
	endpoint := cmp.Or(env("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"), env("OTEL_EXPORTER_OTLP_ENDPOINT"))
	switch {
	case env("OTEL_SDK_DISABLED") == "true", kind == "none", kind == "" && endpoint == "":
		return nil, nil
	case kind != "" && kind != "otlp":
		return nil, fmt.Errorf("OTEL_TRACES_EXPORTER=%s is not supported; use otlp or none", kind)
	}
	switch protocol := cmp.Or(env("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL"), env("OTEL_EXPORTER_OTLP_PROTOCOL")); protocol {
	case "grpc":
		return otlptracegrpc.New(ctx)
	case "", "http/protobuf":
		return otlptracehttp.New(ctx)
	default:
		return nil, fmt.Errorf("OTLP protocol %s is not supported; use grpc or http/protobuf", protocol)
	}
}

// Provider returns the provider of one service, whose service.name is
// "tamp-" and then service. OTEL_SERVICE_NAME takes the place of "tamp".
func (t Tracing) Provider(service string) trace.TracerProvider {
	name := cmp.Or(os.Getenv("OTEL_SERVICE_NAME"), "tamp") + "-" + service
	opts := []sdktrace.TracerProviderOption{
		sdktrace.WithResource(resource.NewSchemaless(attribute.String("service.name", name))),
	}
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
