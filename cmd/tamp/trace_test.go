//go:build unix

package main

import (
	"context"
	"encoding/hex"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"

	collector "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/tamp/tamp/internal/demo"
)

// traces notes which services sent spans of which traces.
type traces struct {
	collector.UnimplementedTraceServiceServer
	seen sync.Map
}

func (c *traces) Export(_ context.Context, req *collector.ExportTraceServiceRequest) (*collector.ExportTraceServiceResponse, error) {
	for _, service := range req.ResourceSpans {
		for _, attr := range service.Resource.Attributes {
			for _, scope := range service.ScopeSpans {
				for _, span := range scope.Spans {
					c.seen.Store(attr.Key+"="+attr.Value.GetStringValue()+" "+hex.EncodeToString(span.TraceId), true)
				}
			}
		}
	}
	return &collector.ExportTraceServiceResponse{}, nil
}

func (c *traces) ServeHTTP(_ http.ResponseWriter, r *http.Request) {
	var req collector.ExportTraceServiceRequest
	if body, err := io.ReadAll(r.Body); err == nil && proto.Unmarshal(body, &req) == nil {
		_, _ = c.Export(r.Context(), &req)
	}
}

func (c *traces) listen(t *testing.T, protocol string) (url string) {
	if protocol != "grpc" {
		server := httptest.NewServer(c)
		t.Cleanup(server.Close)
		return server.URL
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	server := grpc.NewServer()
	collector.RegisterTraceServiceServer(server, c)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return "http://" + listener.Addr().String()
}

func TestOneTraceRunsThroughEveryService(t *testing.T) {
	t.Parallel()
	const id = "4bf92f3577b34da6a3ce929d0e0e4736"
	for _, protocol := range []string{"grpc", "http/protobuf"} {
		var got traces
		p := env{
			"OTEL_SDK_DISABLED=false", "OTEL_TRACES_EXPORTER=otlp", "OTEL_SERVICE_NAME=",
			"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=" + got.listen(t, protocol), "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL=" + protocol,
			"TRACEPARENT=00-" + id + "-00f067aa0ba902b7-01",
		}.run(t, 0, "compact", "--json", bloated(t, demo.Bolt, t.TempDir(), "db"))
		equal(t, "the record's trace", decode[record](p).TraceID, id)
		for _, service := range []string{"cli", "planner", "executor", "tracker"} {
			if _, ok := got.seen.Load("service.name=tamp-" + service + " " + id); !ok {
				t.Errorf("over %s, the trace has no span of the %s", protocol, service)
			}
		}
	}
}
