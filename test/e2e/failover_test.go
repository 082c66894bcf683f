//go:build unix

package e2e

import (
	"syscall"
	"testing"

	"github.com/tamp/tamp/internal/app/demo"
	"github.com/tamp/tamp/internal/jetstream/natstest"
	"github.com/tamp/tamp/pkg/messages"
)

func TestFrozenProcessesAreReplacedAndThawHarmlessly(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	bloatedStore(t, demo.Bolt, dir, "a")
	bloatedStore(t, demo.Pebble, dir, "b")
	bloatedStore(t, demo.Bolt, dir, "c")
	cluster := env{"NATS_URL=" + natstest.Cluster(t).URL()}
	// Twice shortLease, since the epochs below allow for no lease that is lost by accident.
	planner := cluster.start(t, "serve", "planner", "--lease=6s")
	tracker := cluster.start(t, "serve", "tracker")
	executor := cluster.start(t, "serve", "executor", "--id=e1", "--store=shop.orders="+dir+"/*")
	planner.awaitOutput("leading")
	executor.awaitOutput("ready")

	requester := cluster.start(t, "compact", "--database=shop", "--rate=500kB", "--verify", "--json")
	executor.awaitOutput("compacted")
	planner.signal(syscall.SIGSTOP)
	tracker.signal(syscall.SIGSTOP)
	successor := cluster.start(t, "serve", "planner")
	cluster.start(t, "serve", "tracker")
	successor.awaitOutput("leading.*epoch=2")
	planner.signal(syscall.SIGCONT).awaitOutput("standing by")
	tracker.signal(syscall.SIGCONT)

	op := decode[record](requester.awaitExit(0))
	equal(t, "buckets", op.Buckets, messages.Counts{Total: 3, Succeeded: 3})
	equal(t, "the stored record", decode[record](cluster.run(t, 0, "get", string(op.ID), "--json")).Bytes, op.Bytes)
}
