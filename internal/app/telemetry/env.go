package telemetry

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/resource"
)

// flushTimeout bounds how long a dead collector can delay an exit.
const flushTimeout = 3 * time.Second

// signal is a kind of telemetry, as the names of the OTEL_* variables spell it.
type signal string

const (
	traces  signal = "TRACES"
	metrics signal = "METRICS"
)

// protocol is a transport of OTLP.
type protocol string

const (
	noExport protocol = ""
	overGRPC protocol = "grpc"
	overHTTP protocol = "http/protobuf"
)

// setting returns an environment variable in lower case, without surrounding spaces.
func setting(name string) string { return strings.ToLower(strings.TrimSpace(os.Getenv(name))) }

// otlpSetting gives the variable that applies, the signal's own or the common one, and its value.
func (s signal) otlpSetting(what string) (name, value string) {
	name = "OTEL_EXPORTER_OTLP_" + string(s) + "_" + what
	if setting(name) == "" {
		name = "OTEL_EXPORTER_OTLP_" + what
	}
	return name, setting(name)
}

// protocol says whether and how the signal is exported. The exporters read the other variables.
func (s signal) protocol() (protocol, error) {
	kindName := "OTEL_" + string(s) + "_EXPORTER"
	kind := setting(kindName)
	endpointName, endpoint := s.otlpSetting("ENDPOINT")
	switch {
	case setting("OTEL_SDK_DISABLED") == "true", kind == "none", kind == "" && endpoint == "":
		return noExport, nil
	case kind != "" && kind != "otlp":
		return noExport, fmt.Errorf("%s=%s is not supported; use otlp or none", kindName, kind)
	}
	// Given anything else, the exporters would send to their default address.
	if u, err := url.Parse(endpoint); endpoint != "" && (err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https") {
		return noExport, fmt.Errorf("%s is not a URL; write it like http://host:4318 or https://host:4317", endpointName)
	}
	name, value := s.otlpSetting("PROTOCOL")
	if p := cmp.Or(protocol(value), overHTTP); p == overGRPC || p == overHTTP {
		return p, nil
	}
	return noExport, fmt.Errorf("%s=%s is not supported; use grpc or http/protobuf", name, value)
}

// plainByDefault reports whether the signal goes to the specification's default endpoint, which
// is http://localhost. The exporters would use TLS there, although no variable asks for it.
func (s signal) plainByDefault() bool {
	return !slices.ContainsFunc([]string{"ENDPOINT", "INSECURE", "CERTIFICATE", "CLIENT_CERTIFICATE"}, func(what string) bool {
		_, value := s.otlpSetting(what)
		return value != ""
	})
}

// exporterOptions gives an exporter its option for plain text, if the signal needs it.
func exporterOptions[Option any](s signal, plain Option) []Option {
	if s.plainByDefault() {
		return []Option{plain}
	}
	return nil
}

// Process is what the services of one process have in common.
type Process struct{ common []attribute.KeyValue }

// NewProcess describes this process, which runs that version of tamp.
func NewProcess(version string) Process {
	host, _ := os.Hostname() // only shown to people
	return Process{[]attribute.KeyValue{
		attribute.String("host.name", host),
		attribute.String("service.version", version),
		// Without it, a backend would merge the metrics of two planners.
		attribute.String("service.instance.id", strings.ToLower(rand.Text())),
	}}
}

// resource describes one service of the process, and names it like tamp-planner. A
// service.name in the environment replaces the prefix "tamp". The environment's other
// attributes override those of the process.
func (p Process) resource(service string) *resource.Resource {
	const key = "service.name"
	given := resource.Environment()
	prefix, _ := given.Set().Value(key)
	all := append(given.Attributes(), attribute.String(key, cmp.Or(prefix.AsString(), "tamp")+"-"+service))
	return resource.NewSchemaless(slices.Concat(p.common, all)...)
}
