package executor

import (
	"context"
	"sync"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/tamp/tamp/internal/base/wait"
	"github.com/tamp/tamp/internal/cluster/service"
	"github.com/tamp/tamp/internal/operation/record"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

// firstProgress is how long a job runs before it first reports progress.
const firstProgress = 200 * time.Millisecond

// reporter publishes a job's progress in the background, so that the engine never waits for NATS.
type reporter struct {
	ctx   context.Context
	claim *claim

	mu     sync.Mutex
	latest store.Progress
	phase  trace.Span
}

func newReporter(ctx context.Context, c *claim) *reporter { return &reporter{ctx: ctx, claim: c} }

// update keeps the latest progress, and starts a new span when the phase changes.
func (r *reporter) update(p store.Progress) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if p.Phase != r.latest.Phase {
		if r.phase != nil {
			r.phase.End()
		}
		_, r.phase = r.claim.svc.Start(r.ctx, "tamp.phase."+string(record.Progress(p).Phase), r.claim.work.Operation)
	}
	r.latest = p
}

// endPhase ends the span of the last phase.
func (r *reporter) endPhase() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.phase != nil {
		r.phase.End()
	}
}

// publishPeriodically publishes the latest progress until the job ends. It publishes only changes,
// so that the record shows when a job has stalled.
func (r *reporter) publishPeriodically() {
	var published store.Progress
	for delay := firstProgress; wait.Sleep(r.ctx, delay) == nil; delay = service.PollInterval {
		r.mu.Lock()
		latest := r.latest
		r.mu.Unlock()
		if latest == published {
			continue
		}
		event := r.claim.event(messages.EventProgress)
		event.Progress = new(record.Progress(latest))
		ctx, cancel := context.WithTimeout(r.ctx, service.PollInterval)
		if _, err := r.claim.clusterState.Publish(ctx, event); err == nil {
			published = latest
		}
		cancel()
	}
}
