//go:build unix

package e2e

import (
	"crypto/rand"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/cluster/catalog"
	"github.com/tamp/tamp/internal/format/codec"
	"github.com/tamp/tamp/internal/jetstream/natstest"
	"github.com/tamp/tamp/pkg/client"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
	"github.com/tamp/tamp/streams"
)

const (
	shortLease   = "--lease=3s"
	tableBuckets = 6
	// Bucket 0 has so much more than the others that heldRate keeps its job running for seconds.
	heldBucket, heldRows, heldRate = "shop.orders:0", 1200, "--rate=200kB"
)

var orders = messages.TableName{Database: "shop", Table: "orders"}

func TestATableOutlivesALeaderAndThePlannerInMidCompaction(t *testing.T) {
	t.Parallel()
	for name, sig := range map[string]syscall.Signal{"killed": syscall.SIGKILL, "frozen": syscall.SIGSTOP} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			loseLeaderAndPlanner(t, sig)
		})
	}
}

// loseLeaderAndPlanner sends sig to a bucket's leader and to the planner during a compaction, and
// requires that no write is lost or repeated.
func loseLeaderAndPlanner(t *testing.T, sig syscall.Signal) {
	h := startHosting(t)
	ctx := t.Context()
	heads := watchHeads(t, h.nc)
	want := h.fillHeldBucket()
	writers := startWriters(t, h.table)
	writers.advance()

	id := decode[record](h.run(t, 0, "compact", "--database=shop", "--mode=optimize", "--verify", heldRate, "--detach", "--json")).ID
	leader := h.awaitHeldJob(id)
	h.executors[leader].signal(sig)
	h.planner.signal(sig)
	atLoss := heads.latest(0)
	writers.advance() // with no planner, and no leader for two buckets
	h.start(t, "serve", "planner", shortLease).awaitOutput("leading")

	op := decode[record](h.run(t, 0, "watch", string(id), "--json"))
	equal(t, "state", op.State, messages.Succeeded)
	equal(t, "counts", op.Buckets, messages.Counts{Total: tableBuckets, Succeeded: tableBuckets})
	held := requireCountedOnce(t, op)[heldBucket]
	if held.Executor == leader || held.Result.Snapshot <= atLoss.Latest().ID || held.Result.Written == 0 {
		t.Errorf("%s was lost at snapshot %d, and its bucket ended on %s with %+v", leader, atLoss.Latest().ID, held.Executor, held.Result)
	}

	if sig == syscall.SIGSTOP {
		h.executors[leader].signal(syscall.SIGCONT)
		h.planner.signal(syscall.SIGCONT).awaitOutput("(?s)leading.*standing by")
		h.awaitLeaders(3) // the thawed executor has found out, and joined as a new one
	}
	writers.advance()
	writers.stopInto(want)
	_, err := h.table.Commit(ctx, "", "")
	testutil.Must(t, err)
	want.mustEqual(t, "the scan", h.table.Scan(ctx, client.ScanOptions{}))
	want.mustEqual(t, "the whole changelog", h.table.Changelog(ctx, client.ChangelogOptions{FromStart: true}))
	want.mustEqual(t, "the changelog from the snapshots", h.table.Changelog(ctx, client.ChangelogOptions{}))
	eventually(t, "the job's snapshot is confirmed", func() bool { return heads.latest(0).Latest().ID >= held.Result.Snapshot })
	if now := decode[record](h.run(t, 0, "get", string(id), "--buckets", "--json")); !reflect.DeepEqual(now, op) {
		t.Errorf("the record went from\n%+v to\n%+v", op, now)
	}
}

// requireCountedOnce checks a record's sums against its results, and gives those by bucket.
func requireCountedOnce(t *testing.T, op record) map[string]messages.BucketStatus {
	t.Helper()
	results := map[string]messages.BucketStatus{}
	var before, after int64
	for _, b := range op.Results {
		if b.Result == nil || b.Result.Snapshot == 0 {
			t.Fatalf("%s has no snapshot: %+v", b.Bucket, b)
		}
		results[b.Bucket] = b
		before += b.Result.Before
		after += b.Result.After
	}
	equal(t, "results, and their buckets", [2]int{len(op.Results), len(results)}, [2]int{tableBuckets, tableBuckets})
	equal(t, "bytes before and after", [2]int64{op.Bytes.Before, op.Bytes.After}, [2]int64{before, after})
	return results
}

// hosting is three NATS nodes, the services as processes, and one table.
type hosting struct {
	env
	t         *testing.T
	nc        *nats.Conn
	client    *client.Client
	table     *client.Table
	planner   *process
	executors map[string]*process
}

func startHosting(t *testing.T) *hosting {
	t.Helper()
	servers := natstest.Cluster(t)
	h := &hosting{env: env{"NATS_URL=" + servers.URL()}, t: t, nc: servers.Connect(t), executors: map[string]*process{}}
	h.planner = h.start(t, "serve", "planner", shortLease)
	h.planner.awaitOutput("leading")
	h.start(t, "serve", "tracker")
	for _, id := range []string{"e1", "e2", "e3"} {
		h.executors[id] = h.start(t, "serve", "executor", "--id", id, shortLease)
	}
	for _, executor := range h.executors {
		executor.awaitOutput("ready")
	}
	h.run(t, 0, "table", "create", orders.String(), fmt.Sprint("--buckets=", tableBuckets), "--option=changelog-producer=lookup",
		"--option=commit.interval=1s", "--option=compaction.force-rewrite-all-files=true")
	var err error
	h.client, err = client.New(h.nc)
	testutil.Must(t, err)
	h.table, err = h.client.Table(t.Context(), orders)
	testutil.Must(t, err)
	h.awaitLeaders(3)
	return h
}

// awaitLeaders waits until so many executors lead the same number of buckets.
func (h *hosting) awaitLeaders(n int) {
	h.t.Helper()
	eventually(h.t, "the buckets are spread evenly", func() bool {
		status, err := h.client.DescribeTable(h.t.Context(), orders)
		led := map[string]int{}
		for _, b := range status.Hosted {
			led[b.Leader]++
		}
		return err == nil && len(led) == n && !slices.ContainsFunc(status.Hosted, func(b messages.HostedStatus) bool {
			return b.Leader == "" || led[b.Leader] != tableBuckets/n
		})
	})
}

func (h *hosting) fillHeldBucket() content {
	h.t.Helper()
	var rows []messages.Row
	want := content{}
	for i := 0; len(rows) < heldRows; i++ {
		if key := fmt.Sprint("bulk ", i); catalog.IndexOf([]byte(key), tableBuckets) == 0 {
			var noise strings.Builder
			for noise.Len() < 1000 {
				noise.WriteString(rand.Text())
			}
			rows = append(rows, messages.Row{Key: key, Value: fmt.Appendf(nil, "%q", &noise)})
			want.apply(rows[len(rows)-1])
		}
	}
	_, err := h.table.Write(h.t.Context(), rows...)
	testutil.Must(h.t, err)
	_, err = h.table.Commit(h.t.Context(), "", "")
	testutil.Must(h.t, err)
	return want
}

// awaitHeldJob gives the executor that has done a part of the held bucket's rewrite.
func (h *hosting) awaitHeldJob(id messages.OperationID) string {
	h.t.Helper()
	for op, err := range h.client.Watch(h.t.Context(), id) {
		testutil.Must(h.t, err)
		for _, job := range op.Jobs {
			if p := job.Progress; job.Bucket == heldBucket && p.Phase == store.PhaseCompact && p.Done > 0 && p.Done < p.Total {
				return job.Executor
			}
		}
	}
	h.t.Fatal("the operation ended, and was never seen in the middle of the held bucket")
	return ""
}

// headLog follows the writes to the buckets' heads.
type headLog struct {
	mu    sync.Mutex
	heads map[int]catalog.Head
}

// watchHeads fails the test at any write that only a deposed leader or planner would make.
func watchHeads(t *testing.T, nc *nats.Conn) *headLog {
	t.Helper()
	js, err := jetstream.New(nc)
	testutil.Must(t, err)
	tableCatalog, err := js.KeyValue(t.Context(), streams.Tables)
	testutil.Must(t, err)
	watcher, err := tableCatalog.Watch(t.Context(), "bucket.>")
	testutil.Must(t, err)
	log := &headLog{heads: map[int]catalog.Head{}}
	var watching sync.WaitGroup
	t.Cleanup(watching.Wait)
	watching.Go(func() {
		for entry := range watcher.Updates() {
			if entry == nil {
				continue
			}
			next, err := codec.Unseal[catalog.Head](1, entry.Value())
			last := log.latest(next.Bucket.Index)
			if err != nil || !follows(next, last) {
				t.Errorf("the head went from\n%+v to\n%+v (%v)", last, next, err)
			}
			log.mu.Lock()
			log.heads[next.Bucket.Index] = next
			log.mu.Unlock()
		}
	})
	return log
}

// follows reports whether next may replace last as a bucket's head.
func follows(next, last catalog.Head) bool {
	sameOrLaterTerm := next.Epoch > last.Epoch || next.Epoch == last.Epoch && next.Leader == last.Leader
	return sameOrLaterTerm && (next.Latest().ID > last.Latest().ID || next.Latest().Object == last.Latest().Object)
}

func (l *headLog) latest(bucket int) catalog.Head {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.heads[bucket]
}
