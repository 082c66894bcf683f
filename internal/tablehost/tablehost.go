// Package tablehost is the part of an executor that leads buckets of hosted tables.
//
// A table's log is the truth, and a bucket is a fold of it: a snapshot, and the batches
// since. Local files are only a cache. A bucket's head in the catalog names its leader
// and its snapshot, and each change to it is a checked write.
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

// Config needs a Name and a Dir.
type Config struct {
	// Name is the executor's.
	Name string
	// Dir is this host's alone.
	Dir string
	// Snapshots must be the same store on all hosts. Nil is the NATS object store.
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

// Host is safe for concurrent use.
type Host struct {
	cfg     Config
	svc     *service.Service
	session atomic.Pointer[session]
}

// New does no I/O.
func New(nc *nats.Conn, cfg Config) (_ *Host, err error) {
	cfg.Memory, cfg.SweepEvery = cmp.Or(cfg.Memory, DefaultMemory), cmp.Or(cfg.SweepEvery, 10*time.Minute)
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
