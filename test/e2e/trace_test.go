//go:build unix

package e2e

import (
	"context"
	"encoding/hex"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	metricspb "go.opentelemetry.io/proto/otlp/collector/metrics/v1"
	tracepb "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	resourcepb "go.opentelemetry.io/proto/otlp/resource/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"

	"github.com/tamp/tamp/internal/app/demo"
	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/jetstream/natstest"
)

const (
	callersTrace = "4bf92f3577b34da6a3ce929d0e0e4736"
	callersSpan  = "00f067aa0ba902b7"
	traceparent  = "TRACEPARENT=00-" + callersTrace + "-" + callersSpan + "-01"
)

// collector keeps the facts of each span and metric that it is sent, as "key=value".
type collector struct {
	mu  sync.Mutex
	got [][]string
}

func (c *collector) keep(tenant []string, resource *resourcepb.Resource, facts ...string) {
	facts = append(facts, "tenant="+strings.Join(tenant, ","))
	for _, attr := range resource.Attributes {
		facts = append(facts, attr.Key+"="+attr.Value.GetStringValue())
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.got = append(c.got, facts)
}

// has reports whether one span or metric has all of the facts.
func (c *collector) has(facts ...string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.ContainsFunc(c.got, func(got []string) bool {
		return !slices.ContainsFunc(facts, func(fact string) bool { return !slices.Contains(got, fact) })
	})
}

type spanService struct {
	tracepb.UnimplementedTraceServiceServer
	*collector
}

func (s spanService) Export(ctx context.Context, req *tracepb.ExportTraceServiceRequest) (*tracepb.ExportTraceServiceResponse, error) {
	for _, service := range req.ResourceSpans {
		for _, scope := range service.ScopeSpans {
			for _, span := range scope.Spans {
				s.keep(metadata.ValueFromIncomingContext(ctx, "tenant"), service.Resource,
					"span="+span.Name, "trace="+hex.EncodeToString(span.TraceId), "parent="+hex.EncodeToString(span.ParentSpanId))
			}
		}
	}
	return &tracepb.ExportTraceServiceResponse{}, nil
}

type metricService struct {
	metricspb.UnimplementedMetricsServiceServer
	*collector
}

func (s metricService) Export(ctx context.Context, req *metricspb.ExportMetricsServiceRequest) (*metricspb.ExportMetricsServiceResponse, error) {
	for _, service := range req.ResourceMetrics {
		for _, scope := range service.ScopeMetrics {
			for _, metric := range scope.Metrics {
				s.keep(metadata.ValueFromIncomingContext(ctx, "tenant"), service.Resource, "metric="+metric.Name)
			}
		}
	}
	return &metricspb.ExportMetricsServiceResponse{}, nil
}

func overHTTP[Request proto.Message, Reply any](req Request, export func(context.Context, Request) (Reply, error), r *http.Request) {
	if body, err := io.ReadAll(r.Body); err == nil && proto.Unmarshal(body, req) == nil {
		_, _ = export(metadata.NewIncomingContext(r.Context(), metadata.MD{"tenant": r.Header["Tenant"]}), req)
	}
}

func (c *collector) ServeHTTP(_ http.ResponseWriter, r *http.Request) {
	switch r.URL.Path {
	case "/v1/traces":
		overHTTP(&tracepb.ExportTraceServiceRequest{}, spanService{collector: c}.Export, r)
	case "/v1/metrics":
		overHTTP(&metricspb.ExportMetricsServiceRequest{}, metricService{collector: c}.Export, r)
	}
}

// exportTo overrides what the developer's own environment may say.
func exportTo(url, protocol string) env {
	settings := env{"OTEL_SDK_DISABLED=false", "OTEL_EXPORTER_OTLP_ENDPOINT=" + url, "OTEL_EXPORTER_OTLP_PROTOCOL=" + protocol,
		"OTEL_SERVICE_NAME=", "OTEL_RESOURCE_ATTRIBUTES=", "OTEL_TRACES_SAMPLER=parentbased_always_on", "OTEL_BSP_SCHEDULE_DELAY=50"}
	for _, signal := range []string{"TRACES", "METRICS"} {
		prefix := "OTEL_EXPORTER_OTLP_" + signal
		settings = append(settings, "OTEL_"+signal+"_EXPORTER=", prefix+"_ENDPOINT=", prefix+"_PROTOCOL=", prefix+"_HEADERS=")
	}
	return slices.Clip(settings)
}

// collect starts a collector, and gives the variables that lead to it.
func collect(t *testing.T, protocol string) (*collector, env) {
	c := new(collector)
	if protocol != "grpc" {
		server := httptest.NewServer(c)
		t.Cleanup(server.Close)
		return c, exportTo(server.URL, protocol)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testutil.Must(t, err)
	server := grpc.NewServer()
	tracepb.RegisterTraceServiceServer(server, spanService{collector: c})
	metricspb.RegisterMetricsServiceServer(server, metricService{collector: c})
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return c, exportTo("http://"+listener.Addr().String(), protocol)
}

func TestOneTraceRunsThroughEveryService(t *testing.T) {
	t.Parallel()
	for _, protocol := range []string{"grpc", "http/protobuf"} {
		got, settings := collect(t, protocol)
		p := append(settings, traceparent, "OTEL_EXPORTER_OTLP_HEADERS=tenant=blue", "OTEL_RESOURCE_ATTRIBUTES=host.name=rack%201,service.name=shop").
			run(t, 0, "compact", "--json", "--verify", "--log-level=info", bloatedStore(t, demo.Bolt, t.TempDir(), "db"))
		equal(t, "the record's trace", decode[record](p).TraceID, callersTrace)
		p.awaitOutput("compacted.* trace_id=" + callersTrace)
		const trace = "trace=" + callersTrace
		for _, facts := range [][]string{
			{"service.name=shop-cli", trace, "span=tamp compact", "parent=" + callersSpan},
			{"service.name=shop-planner", trace, "span=tamp.plan"},
			{"service.name=shop-planner", trace, "span=tamp.dispatch"},
			{"service.name=shop-executor", trace, "span=tamp.execute"},
			{"service.name=shop-executor", trace, "span=tamp.phase.verify"},
			{"service.name=shop-tracker", trace, "span=tamp.fold"},
			{"service.name=shop-executor", "metric=tamp.freed"},
		} {
			facts = append(facts, "tenant=blue", "host.name=rack 1")
			if !got.has(facts...) {
				t.Errorf("over %s, nothing has %q", protocol, facts)
			}
		}
	}
}

func TestATraceThatIsNotSampledIsLoggedButNotSent(t *testing.T) {
	t.Parallel()
	for _, setting := range []string{"OTEL_TRACES_SAMPLER=always_off", strings.TrimSuffix(traceparent, "1") + "0"} {
		got, settings := collect(t, "http/protobuf")
		append(settings, traceparent, setting).run(t, 0, "compact", "--log-level=info", bloatedStore(t, demo.Bolt, t.TempDir(), "db")).
			awaitOutput("compacted.* trace_id=" + callersTrace)
		if got.has("trace="+callersTrace) || !got.has("metric=tamp.freed") {
			t.Errorf("with %s, want metrics and no span", setting)
		}
	}
}

func TestATraceSurvivesThePlanner(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	bloatedStore(t, demo.Bolt, dir, "a")
	got, settings := collect(t, "grpc")
	cluster := slices.Clip(append(settings, "NATS_URL="+natstest.Single(t).URL(), "OTEL_METRIC_EXPORT_INTERVAL=100"))
	first := cluster.start(t, "serve", "planner", "--lease=2s")
	cluster.start(t, "serve", "tracker")
	startExecutor := func() *process {
		p := cluster.start(t, "serve", "executor", "--id=e1", "--no-tables", "--store=shop.orders="+dir+"/*")
		p.awaitOutput("msg=ready")
		return p
	}
	// With its executor away, the store is left for the successor to send.
	startExecutor().signal(syscall.SIGTERM).awaitExit(0)
	first.awaitOutput("leading")
	id := decode[record](append(cluster, traceparent).run(t, 0, "compact", "--cluster", "--detach", "--json")).ID
	first.signal(syscall.SIGKILL)
	append(cluster, "OTEL_RESOURCE_ATTRIBUTES=planner=second").start(t, "serve", "planner").awaitOutput("leading")
	startExecutor().awaitOutput("compacted.* trace_id=" + callersTrace)
	equal(t, "the record's trace", decode[record](cluster.run(t, 0, "watch", string(id), "--json")).TraceID, callersTrace)
	for _, facts := range [][]string{
		{"service.name=tamp-planner", "planner=second", "span=tamp.dispatch", "trace=" + callersTrace},
		{"service.name=tamp-planner", "planner=second", "metric=tamp.last_success.timestamp"},
		{"service.name=tamp-executor", "metric=tamp.store"},
	} {
		eventually(t, "the collector has "+strings.Join(facts, " "), func() bool { return got.has(facts...) })
	}
}

func TestACollectorThatNeverAnswersHoldsUpNoWork(t *testing.T) {
	t.Parallel()
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	testutil.Must(t, err)
	t.Cleanup(func() { _ = silent.Close() })
	for _, protocol := range []string{"grpc", "http/protobuf"} {
		t.Run(protocol, func(t *testing.T) {
			t.Parallel()
			// An export that was waited for would outlast waitTimeout.
			append(exportTo("http://"+silent.Addr().String(), protocol), "OTEL_EXPORTER_OTLP_TIMEOUT=600000", "OTEL_BSP_EXPORT_TIMEOUT=600000",
				"OTEL_BSP_MAX_QUEUE_SIZE=1", "OTEL_METRIC_EXPORT_INTERVAL=10", "OTEL_METRIC_EXPORT_TIMEOUT=600000").
				run(t, 0, "compact", bloatedStore(t, demo.Bolt, t.TempDir(), "db")).awaitOutput("telemetry is incomplete")
		})
	}
}
