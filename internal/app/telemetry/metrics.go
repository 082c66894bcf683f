package telemetry

import (
	"context"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/prometheus/otlptranslator"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetricgrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetrichttp"
	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/metric"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"golang.org/x/sync/errgroup"
)

// maxScrapes is how many scrapes may be under way at once.
const maxScrapes = 8

// Metering makes the meter providers of one process. It is not safe for concurrent use.
type Metering struct {
	process   Process
	export    protocol
	registry  *prometheus.Registry
	providers []*sdkmetric.MeterProvider
}

// NewMetering exports metrics if the standard OTEL_* variables ask for it. With an
// error it returns one that exports nothing, but can still be scraped.
func NewMetering(process Process) (*Metering, error) {
	export, err := metrics.protocol()
	return &Metering{process: process, export: export}, err
}

// Handler returns the endpoint that Prometheus scrapes. It serves only the metrics of
// providers that are made after this call.
func (m *Metering) Handler() http.Handler {
	m.registry = prometheus.NewRegistry()
	m.registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes})
}

// Provider returns the provider of one service, or nil if nobody would read it. An exporter
// that cannot be made is reported to OpenTelemetry's error handler, and left out.
func (m *Metering) Provider(ctx context.Context, service string) metric.MeterProvider {
	var opts []sdkmetric.Option
	for _, newReader := range []func(context.Context) (sdkmetric.Reader, error){m.newOTLPReader, m.newPrometheusReader} {
		if reader, err := newReader(ctx); err != nil {
			otel.Handle(err)
		} else if reader != nil {
			opts = append(opts, sdkmetric.WithReader(reader))
		}
	}
	if len(opts) == 0 {
		return nil
	}
	provider := sdkmetric.NewMeterProvider(append(opts, sdkmetric.WithResource(m.process.resource(service)))...)
	m.providers = append(m.providers, provider)
	return provider
}

// newOTLPReader returns a reader that sends metrics to a collector periodically, or nil if
// the environment asks for no export.
func (m *Metering) newOTLPReader(ctx context.Context) (_ sdkmetric.Reader, err error) {
	var exporter sdkmetric.Exporter
	switch m.export {
	case noExport:
		return nil, nil
	case overGRPC:
		exporter, err = otlpmetricgrpc.New(ctx, exporterOptions(metrics, otlpmetricgrpc.WithInsecure())...)
	case overHTTP:
		exporter, err = otlpmetrichttp.New(ctx, exporterOptions(metrics, otlpmetrichttp.WithInsecure())...)
	}
	if err != nil {
		return nil, err
	}
	return sdkmetric.NewPeriodicReader(exporter), nil
}

// newPrometheusReader returns a reader for Handler's endpoint, or nil if Handler was not
// called.
func (m *Metering) newPrometheusReader(context.Context) (sdkmetric.Reader, error) {
	if m.registry == nil {
		return nil, nil
	}
	return otelprometheus.New(
		otelprometheus.WithRegisterer(m.registry),
		otelprometheus.WithTranslationStrategy(otlptranslator.UnderscoreEscapingWithSuffixes),
		otelprometheus.WithoutScopeInfo(), otelprometheus.WithoutTargetInfo(),
	)
}

// Close sends the counts that have not been sent.
func (m *Metering) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), flushTimeout)
	defer cancel()
	var group errgroup.Group
	for _, provider := range m.providers {
		group.Go(func() error { return provider.Shutdown(ctx) })
	}
	return group.Wait()
}
