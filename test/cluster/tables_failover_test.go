package cluster

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/cluster/catalog"
	"github.com/tamp/tamp/internal/cluster/state"
	"github.com/tamp/tamp/internal/jetstream/natstest"
	"github.com/tamp/tamp/internal/tablehost"
	"github.com/tamp/tamp/pkg/client"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
	"github.com/tamp/tamp/services/planner"
	"github.com/tamp/tamp/services/tracker"
)

// resultsOf waits for an operation in which all buckets must succeed, and returns their
// results.
func (r *rig) resultsOf(id messages.OperationID, buckets int) (results []messages.BucketStatus) {
	r.Helper()
	op := r.awaitRecord(id, "the end", func(op messages.Operation) bool { return op.State.Terminal() })
	if op.Buckets != (messages.Counts{Total: buckets, Succeeded: buckets}) {
		r.Fatalf("got %+v, want every bucket to succeed", op)
	}
	for result, err := range r.client.Buckets(r.Context(), id) {
		r.check(err)
		results = append(results, result)
	}
	return results
}

func TestMigratedFilesOutliveTheirLeader(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.planner(planner.Config{Layout: store.Layout{Compression: store.Zstd}})
		r.tracker(tracker.Config{})
		r.awaitPlanner()
		a := r.tableExecutor("a", tablehost.Config{})
		tb := r.table(2, "commit.interval=1h")
		tb.write(generation(1000, 1)...)
		migrate := messages.CompactRequest{Mode: store.Migrate, Scope: messages.Scope{Database: "shop", Table: "orders"}, Verify: true}
		first := r.resultsOf(r.start(migrate), 2)
		a.stop()
		r.tableExecutor("b", tablehost.Config{})
		for i, second := range r.resultsOf(r.start(migrate), 2) {
			before := first[i].Result
			now := second.Result
			if before.Written == 0 || now.Written != 0 || now.Snapshot != before.Snapshot+1 || second.Executor != "b" || tb.describe()[i].Snapshot != now.Snapshot {
				r.Errorf("%+v, then %+v on %s; want a rewrite, and then only a new snapshot on b", before, now, second.Executor)
			}
		}
		tb.wantScan()
	})
}

func TestALeaderThatFreezesBeforeItsCommitChangesNothing(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.startControlPlane()
		snapshots := r.snapshotStore()
		config := snapshots.config()
		config.Lease = shortLease
		a := r.tableExecutor("a", config)
		tb := r.table(1, "changelog-producer=lookup commit.interval=1h")
		tb.write(generation(500, 1)...)
		tb.commit()
		tb.write(generation(500, 2)...)
		frozen := make(chan string, 1)
		once := sync.Once{}
		snapshots.afterPut.Store(new(func(name string) {
			if strings.HasSuffix(name, ".snapshot") {
				once.Do(func() {
					a.Freeze()
					frozen <- name
				})
			}
		}))
		id := r.start(messages.CompactRequest{Mode: store.Optimize, Scope: messages.Scope{Cluster: true}})
		orphan := <-frozen
		tb.write(generation(400, 3)...)
		r.tableExecutor("b", snapshots.config())
		if result := r.resultsOf(id, 1)[0]; result.Executor != "b" || result.Result.Snapshot != 2 {
			r.Errorf("got %+v, %+v; want snapshot 2 from b", result, result.Result)
		}
		tb.write(generation(300, 4)...)
		tb.commit()
		a.Heal()
		tb.wantScan()
		tb.wantChangelog()
		natstest.Eventually(r.T, "the sweep", func() bool {
			_, err := os.Stat(filepath.Join(snapshots.path, orphan))
			return err != nil && len(snapshots.files("*.snapshot")) == 2
		})
	})
}

func TestACommitWhoseReplyIsLostCountsOnce(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.startControlPlane()
		tb, a, snapshots := r.watchedTable(1, "changelog-producer=lookup commit.interval=1h")
		tb.write(generation(500, 1)...)
		once := sync.Once{}
		snapshots.afterPut.Store(new(func(name string) {
			if strings.HasSuffix(name, ".snapshot") {
				once.Do(a.Deafen)
			}
		}))
		id := r.start(everything)
		natstest.Eventually(r.T, "the commit", func() bool { return tb.describe()[0].Snapshot == 1 })
		a.Cut()
		a.Heal()
		if result := r.resultsOf(id, 1)[0].Result; result.Snapshot != 1 {
			r.Errorf("got %+v, want snapshot 1", result)
		}
		a.stop()
		r.tableExecutor("b", snapshots.config())
		tb.wantChangelog()
	})
}

func TestADamagedSnapshotIsAnErrorUntilItIsPutBack(t *testing.T) {
	r := singleNodeRig(t)
	tb, host, snapshots := r.watchedTable(1, "changelog-producer=lookup commit.interval=1h")
	tb.write(generation(100, 1)...)
	tb.commit()
	for i, c := range []struct{ pattern, words string }{{"*.data.sst", "lacks"}, {"*.data.sst", "is corrupt"}, {"*.snapshot", "lacks"}, {"*.snapshot", "is corrupt"}} {
		host.stop()
		path := snapshots.files(c.pattern)[0]
		whole := testutil.Value(os.ReadFile(path))(r)
		r.check(os.Remove(path))
		if c.words != "lacks" {
			r.check(os.WriteFile(path, append([]byte{^whole[0]}, whole[1:]...), 0o600))
		}
		host = r.tableExecutor(fmt.Sprint(i+1), snapshots.config())
		r.wantFailure(firstError(tb.Scan(r.Context(), client.ScanOptions{})), store.CodeDamaged, c.words)
		if problem := tb.describe()[0].Problem; !strings.Contains(problem, filepath.Base(path)) {
			t.Errorf("the problem is %q, want it to name the damaged file", problem)
		}
		r.check(os.WriteFile(path, whole, 0o600))
		natstest.Eventually(t, "the restore", func() bool { return firstError(tb.Scan(r.Context(), client.ScanOptions{})) == nil })
		tb.wantScan()
	}
}

func TestASweepSparesAFileThatACommitPromotesMeanwhile(t *testing.T) {
	r := singleNodeRig(t)
	tb, a, snapshots := r.watchedTable(1, "commit.interval=1h")
	tb.write(upsert("k", 1))
	tb.commit()
	data := snapshots.files("*.data.sst")
	later := filepath.Join(filepath.Dir(data[0]), "e99-later.sst")
	orphan := filepath.Join(filepath.Dir(data[0]), "e1-orphan.sst")
	r.check(os.WriteFile(later, nil, 0o600))
	r.check(os.WriteFile(orphan, nil, 0o600))
	listed := make(chan struct{})
	resume := make(chan struct{})
	snapshots.afterList.Store(new(sync.OnceFunc(func() {
		close(listed)
		<-resume
	})))
	<-listed
	for range 3 {
		testutil.Value(tb.Commit(r.Context(), "", messages.FullRound))(r)
	}
	close(resume)
	natstest.Eventually(t, "the sweep", func() bool { return !slices.Contains(snapshots.files("*"), orphan) })
	if got := snapshots.files("*.sst"); !slices.Equal(got, append(data, later)) {
		t.Errorf("got %v, want the data file and the later leader's file", got)
	}
	a.stop()
	r.tableExecutor("b", snapshots.config())
	tb.wantScan()
}

func TestADropWaitsForTheCompactionAndFailsIt(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.startControlPlane()
		tb, a, snapshots := r.watchedTable(1, "commit.interval=1h")
		tb.write(generation(500, 1)...)
		uploading := make(chan struct{})
		resume := make(chan struct{})
		hold := sync.OnceFunc(func() {
			close(uploading)
			<-resume
		})
		snapshots.afterPut.Store(new(func(string) { hold() }))
		id := r.start(everything)
		<-uploading
		dropped := make(chan error)
		go func() { dropped <- r.client.DropTable(r.Context(), orders) }()
		natstest.Eventually(r.T, "the drop", func() bool {
			_, err := r.client.Table(r.Context(), orders)
			return err != nil
		})
		<-time.After(time.Second) // The host notices the drop in this time.
		if len(a.files()) == 0 || len(snapshots.files("*")) == 0 {
			r.Error("files were deleted under the job, want them kept until it ends")
		}
		close(resume)
		r.check(<-dropped)
		op := r.awaitRecord(id, "the end", func(op messages.Operation) bool { return op.State.Terminal() })
		if op.State != messages.Failed || !strings.Contains(op.Errors[0].Message, "dropped") || len(a.files())+len(snapshots.files("*")) > 0 {
			r.Errorf("got %+v, %v and %v; want a failure that names the drop, and no files", op, a.files(), snapshots.files("*"))
		}
	})
}

func TestATableOutlivesARestartOfNATS(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.startControlPlane()
		r.tableExecutor("a", tablehost.Config{})
		tb := r.table(2, "changelog-producer=lookup commit.interval=200ms")
		tb.awaitLeaders(map[string]int{"a": 2})
		for version := range 2 {
			tb.write(generation(300, version)...)
			r.nats.Stop(0)
			r.nats.Restart(r.T, 0)
			tb.wantScan()
		}
		tb.wantChangelog()
	})
}

// awaitPings returns once the planner has pinged a table host several times, and so has had an
// answer. It stops listening, because NATS would take it for the table host's subscriber.
func (r *rig) awaitPings(name string) {
	r.Helper()
	clusterState := testutil.Value(state.Open(r.Context(), r.js))(r)
	var lease uint64
	natstest.Eventually(r.T, "the lease", func() bool {
		hosts, _ := clusterState.Hosts(r.Context())
		lease = hosts[name]
		return lease != 0
	})
	pings := testutil.Value(r.nc.SubscribeSync(catalog.PingSubject(lease)))(r)
	for range 4 {
		testutil.Value(pings.NextMsg(time.Minute))(r)
	}
	r.check(pings.Unsubscribe())
}

func TestBucketsLeaveALeaderWithoutAConnectionBeforeItsLeaseEnds(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.startControlPlane()
		a := r.tableExecutor("a", tablehost.Config{Lease: time.Hour})
		tb := r.table(1, "changelog-producer=lookup commit.interval=1h")
		tb.write(generation(100, 1)...)
		tb.commit()
		b := r.tableExecutor("b", tablehost.Config{Lease: time.Hour})
		r.awaitPings("a")

		// The old leader lives on with its lease, and misses batches that the new one trims.
		a.Cut()
		tb.write(generation(100, 2)...)
		tb.awaitLeaders(map[string]int{"b": 1})
		tb.write(generation(50, 3)...)
		tb.commit()
		a.Heal()
		for range 20 {
			tb.wantScan()
		}

		r.awaitPings("b")
		b.kill()
		tb.awaitLeaders(map[string]int{"a": 1})
		tb.wantScan()
		tb.wantChangelog()
	})
}

func TestALeaderThatDoesNotAnswerKeepsItsBucketsForItsLease(t *testing.T) {
	r := singleNodeRig(t)
	a := r.tableExecutor("a", tablehost.Config{Lease: time.Hour})
	tb := r.table(1, "")
	tb.awaitLeaders(map[string]int{"a": 1})
	r.tableExecutor("b", tablehost.Config{})
	r.awaitPings("a")
	a.Freeze()
	r.sleep(3 * time.Second)
	if leader := tb.describe()[0].Leader; leader != "a" {
		t.Errorf("the leader is %s, want it to stay a", leader)
	}
}
