package cluster

import (
	"flag"
	"log/slog"
	"os"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/cluster/catalog"
	"github.com/tamp/tamp/internal/jetstream/natstest"
	"github.com/tamp/tamp/internal/tablehost"
	"github.com/tamp/tamp/streams"
)

var wideBuckets = flag.Int("buckets", 66, "the buckets of the wide table's test, which logs its times")

func TestAWideTableIsTrimmedWithoutAPurge(t *testing.T) {
	t.Parallel()
	// The name of a cluster makes every read store a barrier, as it does on three nodes.
	r := newRig(t, natstest.Single(t, func(o *server.Options) { o.Cluster.Name = "one" }))
	r.log = slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))
	r.startControlPlane()
	a := r.tableExecutor("a", tablehost.Config{})
	n := *wideBuckets
	last := time.Now()
	lap := func(what string) {
		t.Log(what, time.Since(last).Round(time.Millisecond))
		last = time.Now()
	}
	tb := r.table(n, "changelog-producer=lookup commit.interval=1h")
	name := streams.Log(tb.Definition().ID)
	purges := testutil.Value(r.nc.SubscribeSync("$JS.API.STREAM.PURGE." + name))(r)
	tb.wantScan()
	lap("start")
	for version := range 3 {
		tb.write(generation(4*n, version)...)
	}
	lap("write")
	tb.commit()
	lap("commit")
	r.tableExecutor("b", tablehost.Config{})
	for left := n; left > n/2; {
		natstest.Eventually(t, "buckets to leave", func() bool { return len(testutil.Value(os.ReadDir(a.dir))(r)) < left })
		left = len(testutil.Value(os.ReadDir(a.dir))(r))
	}
	tb.wantScan()
	lap("join")
	tb.wantScan()
	lap("scan")

	log := testutil.Value(r.js.Stream(r.Context(), name))(r)
	kept := testutil.Value(log.Info(r.Context(), jetstream.WithSubjectFilter(">")))(r).State.Subjects
	for _, status := range tb.describe() {
		b := catalog.Bucket{Table: tb.Definition().ID, Index: status.Bucket}
		first := testutil.Value(log.GetMsg(r.Context(), 1, jetstream.WithGetMsgSubject(b.BarrierSubject())))(r)
		last := testutil.Value(log.GetLastMsgForSubject(r.Context(), b.BarrierSubject()))(r)
		if kept[b.LogSubject()] > 1 || string(first.Data) != string(last.Data) {
			t.Fatalf("bucket %d keeps %d batches, and barriers of the epochs %s to %s; want at most 1 batch and one epoch", b.Index, kept[b.LogSubject()], first.Data, last.Data)
		}
	}
	for range 40 {
		_, _, err := tb.Get(r.Context(), "", "k")
		r.check(err)
	}
	subject := catalog.Bucket{Table: tb.Definition().ID, Index: catalog.IndexOf([]byte("k"), n)}.BarrierSubject()
	if barriers := testutil.Value(log.Info(r.Context(), jetstream.WithSubjectFilter(subject)))(r).State.Subjects[subject]; barriers > 17 {
		t.Errorf("%d barriers remain, want at most 17", barriers)
	}
	if count, _, err := purges.Pending(); count > 0 || err != nil {
		t.Errorf("%d purges, %v; want none", count, err)
	}
}
