// Package tracker is the service that folds events into the operation record.
// Any number may run: each write is checked against the record's revision, so
// one that is stale or frozen changes nothing.
package tracker

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/nats-io/nats.go"
	"go.opentelemetry.io/otel/trace"

	"github.com/tamp/tamp/internal/fold"
	"github.com/tamp/tamp/internal/lease"
	"github.com/tamp/tamp/internal/ledger"
	"github.com/tamp/tamp/internal/record"
	"github.com/tamp/tamp/internal/service"
	"github.com/tamp/tamp/internal/wait"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
	"github.com/tamp/tamp/streams"
)

// Config configures a tracker. The zero value is ready to use.
type Config struct {
	// Grace is how long a stopping operation waits for its running jobs before
	// it ends without them. The default is a minute.
	Grace time.Duration

	// Streams say how the cluster's state is stored, which any service may be first to create.
	Streams streams.Options
	// Logger is silent if nil.
	Logger *slog.Logger
	// TracerProvider is OpenTelemetry's global provider if nil.
	TracerProvider trace.TracerProvider
}

// damagePatience is how long state must stay unreadable before its operation
// is given up. A deposed NATS leader denies new keys for up to 4 seconds.
const damagePatience = 5 * time.Second

// Run tracks operations until ctx ends, and then returns nil. It rides out NATS
// outages, and returns an error only if trying again cannot help.
func Run(ctx context.Context, nc *nats.Conn, cfg Config) error {
	if cfg.Grace < 0 {
		return store.Errorf(store.CodeInvalid, "the grace of %v is negative", cfg.Grace)
	}
	svc, err := service.New(messages.Tracker, nc, cfg.Streams, cfg.Logger, cfg.TracerProvider)
	if err != nil {
		return err
	}
	return svc.Run(ctx, func(book *ledger.Ledger) error {
		t := &tracker{Service: svc, book: book, grace: cmp.Or(cfg.Grace, time.Minute)}
		return svc.Present(ctx, book, lease.DefaultTTL, t.serve)
	})
}

type tracker struct {
	*service.Service
	book  *ledger.Ledger
	grace time.Duration
}

func (t *tracker) serve(ctx context.Context) error {
	started := wait.NewSignal()
	sub, err := t.book.Conn().Subscribe(messages.EventsOfKind(messages.EventTakeover), func(*nats.Msg) { started.Set() })
	if err != nil {
		return err
	}
	defer service.Unsubscribe(sub)
	t.Log.InfoContext(ctx, "tracking", "id", t.ID)

	failures := service.Failures{Log: t.Log}
	var damaged ledger.Slot
	var damagedSince time.Time
	for {
		slot, err := t.book.Active(ctx)
		if err == nil && slot.ID != "" {
			err = t.follow(ctx, slot)
		}
		switch {
		case !errors.Is(err, store.CodeDamaged) && !errors.Is(err, store.CodeNotFound):
			damaged = ledger.Slot{}
		case damaged != slot:
			damaged, damagedSince = slot, time.Now()
		case time.Since(damagedSince) >= damagePatience:
			err = t.abandon(ctx, slot, err)
		}
		failures.Note(ctx, "cannot fold; trying again", err)
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-started:
		case <-time.After(service.Cycle):
		}
	}
}

// abandon frees the cluster of an operation whose state is unreadable.
func (t *tracker) abandon(ctx context.Context, slot ledger.Slot, cause error) error {
	t.Log.ErrorContext(ctx, "giving up on the operation", "operation", slot.ID, "error", cause)
	op, revision, err := t.book.Record(ctx, slot.ID)
	if errors.Is(err, store.CodeDamaged) || errors.Is(err, store.CodeNotFound) || err == nil && op.State.Terminal() {
		return t.book.Vacate(ctx, slot)
	}
	if err != nil {
		return err
	}
	packed, err := record.Pack(fold.Abandon(op, cause, time.Now().UTC()))
	if err == nil {
		_, err = t.book.Advance(service.ResumeTrace(ctx, op), slot, revision, packed)
	}
	return err
}
