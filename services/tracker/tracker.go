package tracker

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/nats-io/nats.go"
	"go.opentelemetry.io/otel/trace"

	"github.com/tamp/tamp/internal/base/wait"
	"github.com/tamp/tamp/internal/cluster/service"
	"github.com/tamp/tamp/internal/cluster/state"
	"github.com/tamp/tamp/internal/jetstream/lease"
	"github.com/tamp/tamp/internal/operation/fold"
	"github.com/tamp/tamp/internal/operation/record"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
	"github.com/tamp/tamp/streams"
)

// Config configures a tracker. The zero value is ready to use.
type Config struct {
	// Grace is how long a stopping operation waits for its running jobs before
	// it ends without them. The default is a minute.
	Grace time.Duration

	// Streams says how the cluster's streams are stored. Whichever service starts first creates
	// them.
	Streams streams.Options
	// Logger receives the tracker's log. If it is nil, nothing is logged.
	Logger *slog.Logger
	// TracerProvider records the tracker's spans. If it is nil, OpenTelemetry's global provider
	// does.
	TracerProvider trace.TracerProvider
}

// damageTimeout is how long an operation's state must stay unreadable before the operation is
// abandoned. A NATS leader that has been replaced reports new keys as missing for up to 4 seconds.
const damageTimeout = 5 * time.Second

// Run tracks operations until ctx ends, and then returns nil. It keeps trying through NATS outages,
// and returns an error only if trying again cannot help.
func Run(ctx context.Context, nc *nats.Conn, cfg Config) error {
	if cfg.Grace < 0 {
		return store.Errorf(store.CodeInvalid, "the grace of %v is negative", cfg.Grace)
	}
	svc, err := service.New(messages.Tracker, nc, cfg.Streams, cfg.Logger, cfg.TracerProvider)
	if err != nil {
		return err
	}
	return svc.Run(ctx, func(clusterState *state.State) error {
		t := &tracker{Service: svc, clusterState: clusterState, grace: cmp.Or(cfg.Grace, time.Minute)}
		return svc.Present(ctx, clusterState, lease.DefaultTTL, t.serve)
	})
}

// tracker is a tracker during one session.
type tracker struct {
	*service.Service
	clusterState *state.State
	grace        time.Duration
}

// serve follows each operation that becomes active, until ctx ends.
func (t *tracker) serve(ctx context.Context) error {
	started := wait.NewSignal()
	sub, err := t.clusterState.Conn().Subscribe(messages.EventsOfKind(messages.EventTakeover), func(*nats.Msg) { started.Set() })
	if err != nil {
		return err
	}
	defer service.Unsubscribe(sub)
	t.Log.InfoContext(ctx, "tracking", "id", t.ID)

	failures := service.Failures{Log: t.Log}
	var damaged state.Slot
	var damagedSince time.Time
	for {
		slot, err := t.clusterState.Active(ctx)
		if err == nil && slot.ID != "" {
			err = t.follow(ctx, slot)
		}
		switch {
		case !errors.Is(err, store.CodeDamaged) && !errors.Is(err, store.CodeNotFound):
			damaged = state.Slot{}
		case damaged != slot:
			damaged = slot
			damagedSince = time.Now()
		case time.Since(damagedSince) >= damageTimeout:
			err = t.abandon(ctx, slot, err)
		}
		failures.Note(ctx, "cannot fold; trying again", err)
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-started:
		case <-time.After(service.PollInterval):
		}
	}
}

// abandon fails an operation whose state is unreadable, so that another can start. If the record
// itself is unreadable or has ended, it only frees the slot.
func (t *tracker) abandon(ctx context.Context, slot state.Slot, cause error) error {
	t.Log.ErrorContext(ctx, "giving up on the operation", "operation", slot.ID, "error", cause)
	op, revision, err := t.clusterState.Record(ctx, slot.ID)
	if errors.Is(err, store.CodeDamaged) || errors.Is(err, store.CodeNotFound) || err == nil && op.State.Terminal() {
		return t.clusterState.Vacate(ctx, slot)
	}
	if err != nil {
		return err
	}
	packed, err := record.Pack(fold.Abandon(op, cause, time.Now().UTC()))
	if err == nil {
		_, err = t.clusterState.Advance(service.ResumeTrace(ctx, op), slot, revision, packed)
	}
	return err
}
