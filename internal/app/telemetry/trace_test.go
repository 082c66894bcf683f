package telemetry

import (
	"log/slog"
	"strings"
	"testing"
)

func TestExportOnlyWhenAsked(t *testing.T) {
	const endpoint = "OTEL_EXPORTER_OTLP_ENDPOINT=http://collector.invalid "
	for settings, want := range map[string]string{
		"":                                     "off",
		"OTEL_EXPORTER_OTLP_PROTOCOL=grpc":     "off",
		endpoint:                               "on",
		endpoint + "OTEL_SDK_DISABLED=TRUE":    "off",
		endpoint + "OTEL_TRACES_EXPORTER=none": "off",
		"OTEL_EXPORTER_OTLP_ENDPOINT=collector.invalid:4317": "error",
		"OTEL_TRACES_EXPORTER=zipkin":                        "error",
		endpoint + "OTEL_EXPORTER_OTLP_PROTOCOL=http/json":   "error",
	} {
		for _, name := range strings.Fields("SDK_DISABLED TRACES_EXPORTER EXPORTER_OTLP_ENDPOINT EXPORTER_OTLP_TRACES_ENDPOINT EXPORTER_OTLP_PROTOCOL EXPORTER_OTLP_TRACES_PROTOCOL") {
			t.Setenv("OTEL_"+name, "")
		}
		for setting := range strings.FieldsSeq(settings) {
			name, value, _ := strings.Cut(setting, "=")
			t.Setenv(name, value)
		}
		// With no span to send, nothing is dialled.
		tracing, err := NewTracing(t.Context(), Process{})
		got := "off"
		if err != nil {
			got = "error"
		} else if tracing.export != nil {
			got = "on"
		}
		if err := tracing.Close(); got != want || err != nil {
			t.Errorf("%q: %s, %v; want %s", settings, got, err, want)
		}
	}
}

func TestLogsCarryTheTraceOnce(t *testing.T) {
	ctx, span := Tracing{}.Provider("test").Tracer("test").Start(t.Context(), "work")
	defer span.End()
	id := span.SpanContext().TraceID().String()
	var out strings.Builder
	log := NewLogger(&out, slog.LevelInfo, Text).With("service", "test")
	log.InfoContext(ctx, "from the context")
	log.InfoContext(ctx, "given", "trace_id", id)
	log.Info("none")
	if strings.Count(out.String(), "trace_id="+id) != 2 {
		t.Errorf("got this log, want the trace id once in each of the first two lines:\n%s", out.String())
	}
}
