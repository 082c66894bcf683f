package messages

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"
	"go.opentelemetry.io/otel/propagation"
)

// InjectTrace writes the trace of ctx as W3C traceparent and tracestate.
func InjectTrace(ctx context.Context, header nats.Header) {
	propagation.TraceContext{}.Inject(ctx, carrier(header))
}

// ExtractTrace continues the trace that header carries, if there is one.
func ExtractTrace(ctx context.Context, header nats.Header) context.Context {
	return propagation.TraceContext{}.Extract(ctx, carrier(header))
}

// carrier adapts NATS headers, which are case-sensitive, to OpenTelemetry. It writes W3C's
// lower-case names, and also reads those that HTTP libraries capitalize.
type carrier nats.Header

func (c carrier) Get(key string) string {
	for name, values := range c {
		if strings.EqualFold(name, key) && len(values) > 0 {
			return values[0]
		}
	}
	return ""
}

func (c carrier) Set(key, value string) { nats.Header(c).Set(key, value) }
func (c carrier) Keys() []string        { return slices.Collect(maps.Keys(c)) }
