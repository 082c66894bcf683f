package tablehost

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"os"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"go.opentelemetry.io/otel/trace"

	"github.com/tamp/tamp/internal/blob"
	"github.com/tamp/tamp/internal/cluster/service"
	"github.com/tamp/tamp/internal/cluster/state"
	"github.com/tamp/tamp/internal/jetstream/lease"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
	"github.com/tamp/tamp/streams"
)

// The default and the least Config.Memory.
const (
	DefaultMemory = 512 << 20
	MinMemory     = 16 << 20
)

// Config configures a table host. Name and Dir are required.
type Config struct {
	// Name is the name of the executor that the table host runs beside.
	Name string
	// Dir holds the buckets' local files. Nothing else may use it.
	Dir string
	// Snapshots must be the same store on all table hosts. Nil means the NATS object store.
	Snapshots blob.Store
	// Memory is shared by all buckets: half for buffers, and a quarter for the cache.
	Memory int64
	// SweepEvery is the time between two looks for orphans; ten minutes by default.
	SweepEvery time.Duration
	Lease      time.Duration

	Streams        streams.Options
	Logger         *slog.Logger
	TracerProvider trace.TracerProvider
}

// Host is the table host service. It lives as long as the program runs it, and starts a
// new session whenever it has lost its lease. It is safe for concurrent use.
type Host struct {
	cfg     Config
	svc     *service.Service
	session atomic.Pointer[session]
}

// New checks cfg, fills in its defaults and returns a table host. It does no I/O.
func New(nc *nats.Conn, cfg Config) (_ *Host, err error) {
	cfg.Memory = cmp.Or(cfg.Memory, DefaultMemory)
	cfg.SweepEvery = cmp.Or(cfg.SweepEvery, 10*time.Minute)
	cfg.Lease, err = lease.TTL(cfg.Lease)
	if err := errors.Join(err, messages.ValidateExecutor(cfg.Name)); err != nil {
		return nil, err
	}
	if cfg.Dir == "" || cfg.Memory < MinMemory {
		return nil, store.Errorf(store.CodeInvalid, "hosting tables needs a directory, and at least 16 MiB of memory")
	}
	svc, err := service.New(messages.Executor, nc, cfg.Streams, cfg.Logger, cfg.TracerProvider)
	if err != nil {
		return nil, err
	}
	svc.Log = svc.Log.With("executor", cfg.Name)
	return &Host{cfg: cfg, svc: svc}, nil
}

// Run serves until ctx ends, and then gives up its buckets at once. What they have not
// committed is in the log.
func (h *Host) Run(ctx context.Context) error {
	if err := os.MkdirAll(h.cfg.Dir, 0o700); err != nil {
		return err
	}
	return h.svc.Run(ctx, func(clusterState *state.State) error { return h.serve(ctx, clusterState) })
}
