// Package telemetry sets up the logs, traces and metrics of the tamp binary.
package telemetry

import (
	"context"
	"io"
	"log/slog"

	"go.opentelemetry.io/otel/trace"
)

// Format is how log records are written.
type Format string

// The formats.
const (
	Text Format = "text"
	JSON Format = "json"
)

// NewLogger returns a logger whose records carry the trace id of their context.
func NewLogger(w io.Writer, level slog.Level, format Format) *slog.Logger {
	opts := &slog.HandlerOptions{Level: level}
	if format == JSON {
		return slog.New(traceIDHandler{slog.NewJSONHandler(w, opts)})
	}
	return slog.New(traceIDHandler{slog.NewTextHandler(w, opts)})
}

// traceIDHandler adds the context's trace id to each record that does not have one yet.
type traceIDHandler struct{ slog.Handler }

func (h traceIDHandler) Handle(ctx context.Context, record slog.Record) error {
	const key = "trace_id"
	span := trace.SpanContextFromContext(ctx)
	needsID := span.HasTraceID()
	record.Attrs(func(attr slog.Attr) bool {
		needsID = needsID && attr.Key != key
		return needsID
	})
	if needsID {
		record = record.Clone()
		record.AddAttrs(slog.String(key, span.TraceID().String()))
	}
	return h.Handler.Handle(ctx, record)
}

func (h traceIDHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return traceIDHandler{h.Handler.WithAttrs(attrs)}
}
func (h traceIDHandler) WithGroup(name string) slog.Handler {
	return traceIDHandler{h.Handler.WithGroup(name)}
}
