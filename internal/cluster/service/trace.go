package service

import (
	"context"
	"crypto/rand"

	"github.com/nats-io/nats.go"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/tamp/tamp/pkg/messages"
)

const traceparent = "traceparent"

// Traced returns ctx with a trace, and adds one if there is none. Logs and messages can then be
// matched up even where nothing records spans.
func Traced(ctx context.Context) context.Context {
	if trace.SpanContextFromContext(ctx).IsValid() {
		return ctx
	}
	var ids trace.SpanContextConfig
	_, _ = rand.Read(ids.TraceID[:]) // never fails
	_, _ = rand.Read(ids.SpanID[:])
	ids.TraceFlags = trace.FlagsSampled
	return trace.ContextWithSpanContext(ctx, trace.NewSpanContext(ids))
}

// KeepTrace writes the trace of ctx into a new record.
func KeepTrace(ctx context.Context, op *messages.Operation) {
	header := nats.Header{}
	messages.InjectTrace(ctx, header)
	op.TraceID = trace.SpanContextFromContext(ctx).TraceID().String()
	op.Fold.Traceparent = header.Get(traceparent)
}

// ResumeTrace continues the trace that a record keeps.
func ResumeTrace(ctx context.Context, op messages.Operation) context.Context {
	return messages.ExtractTrace(ctx, nats.Header{traceparent: {op.Fold.Traceparent}})
}

// Start starts a span that belongs to an operation.
func (s *Service) Start(ctx context.Context, name string, id messages.OperationID, attrs ...attribute.KeyValue) (context.Context, trace.Span) {
	return s.Tracer.Start(ctx, name, trace.WithAttributes(attribute.String("tamp.operation", string(id))), trace.WithAttributes(attrs...))
}

// End ends a span, as a failure unless err is nil.
func End(span trace.Span, err error) {
	if err != nil {
		span.SetStatus(codes.Error, messages.ErrorOf(err).Message)
	}
	span.End()
}
