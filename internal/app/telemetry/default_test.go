package telemetry

import (
	"context"
	"errors"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
)

// collectAt serves plain HTTP/1 and HTTP/2 on a port of localhost, and notes the paths that are
// asked for. It skips the test if the port is taken, so that nothing goes to another program.
func collectAt(t *testing.T, port string) *sync.Map {
	t.Helper()
	paths := new(sync.Map)
	server := &http.Server{Protocols: new(http.Protocols), Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		paths.Store(r.URL.Path, true)
		if r.ProtoMajor == 2 {
			w.Header().Set("Content-Type", "application/grpc")
			w.Header().Set(http.TrailerPrefix+"Grpc-Status", "0")
			_, _ = w.Write(make([]byte, 5)) // This is an empty gRPC message.
		}
	})}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	t.Cleanup(func() { _ = server.Close() })
	for _, host := range []string{"127.0.0.1", "::1"} {
		listener, err := net.Listen("tcp", net.JoinHostPort(host, port))
		if err != nil && host == "::1" && !errors.Is(err, syscall.EADDRINUSE) {
			continue // The machine has no IPv6.
		}
		if err != nil {
			t.Skipf("cannot listen on the default port: %v", err)
		}
		go func() { _ = server.Serve(listener) }()
	}
	return paths
}

// isolate clears the OTEL_* variables, and keeps gRPC from asking DNS about localhost.
func isolate(t *testing.T) {
	t.Helper()
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "OTEL_") {
			t.Setenv(name, "")
		}
	}
	resolver := net.DefaultResolver
	t.Cleanup(func() { net.DefaultResolver = resolver })
	net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		return nil, errors.New("this test uses no DNS")
	}}
}

func TestWithNoEndpointAPlainLocalCollectorGetsBothSignals(t *testing.T) {
	const service = "/opentelemetry.proto.collector."
	for _, c := range []struct {
		protocol protocol
		port     string
		want     []string
	}{
		{overHTTP, "4318", []string{"/v1/traces", "/v1/metrics"}},
		{overGRPC, "4317", []string{service + "trace.v1.TraceService/Export", service + "metrics.v1.MetricsService/Export"}},
	} {
		t.Run(c.port, func(t *testing.T) {
			paths := collectAt(t, c.port)
			isolate(t)
			t.Setenv("OTEL_TRACES_EXPORTER", "otlp")
			t.Setenv("OTEL_METRICS_EXPORTER", "otlp")
			t.Setenv("OTEL_EXPORTER_OTLP_PROTOCOL", string(c.protocol))
			tracing, errTracing := NewTracing(t.Context(), Process{})
			metering, errMetering := NewMetering(Process{})
			if err := errors.Join(errTracing, errMetering); err != nil {
				t.Fatal(err)
			}
			_, span := tracing.Provider("test").Tracer("test").Start(t.Context(), "work")
			span.End()
			counter, err := metering.Provider(t.Context(), "test").Meter("test").Int64Counter("jobs")
			if err != nil {
				t.Fatal(err)
			}
			counter.Add(t.Context(), 1)
			if err := errors.Join(tracing.Close(), metering.Close()); err != nil {
				t.Errorf("the export failed: %v", err)
			}
			for _, path := range c.want {
				if _, asked := paths.Load(path); !asked {
					t.Errorf("the collector got nothing at %s, want an export", path)
				}
			}
		})
	}
}

func TestTLSThatIsAskedForIsKept(t *testing.T) {
	for name, value := range map[string]string{
		"ENDPOINT": "https://collector.invalid", "TRACES_ENDPOINT": "https://collector.invalid",
		"INSECURE": "false", "CERTIFICATE": "ca.pem", "TRACES_CLIENT_CERTIFICATE": "client.pem",
	} {
		t.Run(name, func(t *testing.T) {
			isolate(t)
			t.Setenv("OTEL_EXPORTER_OTLP_"+name, value)
			if traces.plainByDefault() {
				t.Error("traces are sent in plain text, want the variable to decide")
			}
		})
	}
}
