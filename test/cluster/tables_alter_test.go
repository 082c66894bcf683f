package cluster

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/cluster/catalog"
	"github.com/tamp/tamp/internal/jetstream/natstest"
	"github.com/tamp/tamp/internal/tablehost"
	"github.com/tamp/tamp/pkg/client"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/row"
	"github.com/tamp/tamp/pkg/store"
)

func (r *rig) alter(options, columns string) (messages.Table, error) {
	return r.client.AlterTable(r.Context(), messages.AlterTableRequest{TableName: orders, Options: optionsOf(options), Columns: columnsOf(columns)})
}

// collected yields rows that have been collected.
func collected(all []messages.Row) func(func(messages.Row, error) bool) {
	return func(yield func(messages.Row, error) bool) {
		for _, next := range all {
			if !yield(next, nil) {
				return
			}
		}
	}
}

func TestWritersAndAFollowerGoOnThroughAltersAndAFailover(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.startControlPlane()
		a := r.tableExecutor("a", tablehost.Config{})
		tb := r.typedTable(2, "changelog-producer=lookup", "id", "id:int v:int")
		tb.write(upsert("0", `{"id":0}`))
		tb.commit()
		early := rows{}
		position := tb.replay(early, tb.Changelog(r.Context(), client.ChangelogOptions{}))

		var follower, writer errgroup.Group
		var followed []messages.Row
		follower.Go(func() error {
			for change, err := range tb.Changelog(r.Context(), client.ChangelogOptions{Follow: true}) {
				followed = append(followed, change)
				if err != nil || change.Key == "-1" {
					return err
				}
			}
			return nil
		})
		writingCtx, stopWriting := context.WithCancel(r.Context())
		defer stopWriting()
		writer.Go(func() error {
			for n := 0; writingCtx.Err() == nil; n++ {
				next := upsert(fmt.Sprint(n%20), fmt.Sprintf(`{"id":%d,"v":%d}`, n%20, n))
				if _, err := tb.Write(r.Context(), next); err != nil {
					return err
				}
				tb.want.apply(next)
				if _, err := tb.Commit(r.Context(), "", ""); err != nil {
					return err
				}
				r.sleep(10 * time.Millisecond)
			}
			return nil
		})
		testutil.Value(r.alter("num-levels=2 commit.interval=200ms changelog.time-retained=1h", "note:text"))(r)
		r.tableExecutor("b", tablehost.Config{})
		var altering errgroup.Group
		altering.Go(func() error {
			_, err := r.alter("num-levels=9 target-file-size=1kb changelog-producer.row-deduplicate=true", "")
			return err
		})
		a.stop()
		r.check(altering.Wait())
		stopWriting()
		r.check(writer.Wait())
		// This handle was opened before the column was added.
		tb.write(upsert("1", `{"id":1,"note":"new"}`))
		tb.commit()
		tb.write(upsert("-1", `{"id":-1}`))
		tb.commit()
		r.check(follower.Wait())
		tb.wantAll("what the follower has read", collected(followed))
		tb.replay(early, tb.Changelog(r.Context(), client.ChangelogOptions{After: position}))
		if !maps.Equal(early, tb.want) {
			r.Errorf("the changes after an old position give %v, want %v", early, tb.want)
		}
		tb.wantScan()
		if buckets := tb.describe(); buckets[0].Version != 2 || buckets[1].Version != 2 {
			r.Errorf("got %+v, want both buckets at version 2", buckets)
		}
	})
}

func TestIgnoreDeleteNeverAppliesToEarlierRows(t *testing.T) {
	r := singleNodeRig(t)
	a := r.tableExecutor("a", tablehost.Config{})
	tb := r.table(1, "changelog-producer=lookup commit.interval=1h")
	tb.write(upsert("a", 1), upsert("b", 2))
	tb.commit()
	tb.write(messages.Row{Kind: row.Delete, Key: "a"})
	tb.wantScan()
	// The next leader finds the delete in the log, and the new option in the catalog.
	a.stop()
	shortCtx, cancel := context.WithTimeout(r.Context(), 500*time.Millisecond)
	defer cancel()
	if _, err := r.client.AlterTable(shortCtx, messages.AlterTableRequest{TableName: orders, Options: optionsOf("ignore-delete=true")}); err == nil {
		t.Error("the alter has returned, want it to wait for the bucket")
	}
	r.converse([][3]string{{"alter", `,"options":{"ignore-delete":"true"}`, `"version":1`}})
	b := r.tableExecutor("b", tablehost.Config{})
	testutil.Value(r.alter("ignore-delete=true", ""))(r)
	testutil.Value(tb.Write(r.Context(), messages.Row{Kind: row.Delete, Key: "b"}))(r)
	tb.wantScan()
	_, err := tb.Delete(r.Context(), "", "b")
	r.wantFailure(err, store.CodeInvalid, "ignore-delete")

	testutil.Value(r.alter("ignore-delete=", ""))(r)
	b.stop()
	r.tableExecutor("c", tablehost.Config{})
	tb.wantScan()
	tb.wantChangelog()
}

func TestAnAlterReachesAPartitionThatIsCreatedAgain(t *testing.T) {
	r := singleNodeRig(t)
	a := r.tableExecutor("a", tablehost.Config{})
	tb := r.table(1, "")
	tb.write(within("old", upsert("a", 1))...)
	tb.dropPartition("old")
	testutil.Value(r.alter("ignore-delete=true", ""))(r)
	// The next leader finds the rows in the log when it starts.
	a.stop()
	tb.write(within("old", upsert("b", 2))...)
	testutil.Value(tb.Write(r.Context(), messages.Row{Kind: row.Delete, Key: "b", Partition: "old"}))(r)
	r.tableExecutor("b", tablehost.Config{})
	natstest.Eventually(r.T, "the alter to be in force", func() bool {
		return !slices.ContainsFunc(tb.describe(), func(b messages.HostedStatus) bool { return b.Version == 0 })
	})
	tb.wantScan()
}

func TestAnAlterThatWouldChangeStoredRowsIsRefused(t *testing.T) {
	r := singleNodeRig(t)
	tb := r.typedTable(1, "changelog-producer=full-compaction changelog-producer.row-deduplicate=true", "id", "id:int v:int")
	for _, c := range [][3]string{
		{"", "", "give an option"}, {"changelog-producer=lookup", "", "cannot change"}, {"sequence.field=v", "", "cannot change"},
		{"num-levels=3", "", "cannot change"}, {"changelog-producer.row-deduplicate-ignore-fields=v", "", "cannot change"},
		{"record-level.time-field=v record-level.expire-time=1h", "", "cannot change"}, {"commit.interval=1ms", "", "at least"},
		{"bucket=2", "", "number of buckets"}, {"", "v:text", "type cannot change"}, {"", "V:int", "the same"}, {"", "w:float", "unknown type"},
	} {
		_, err := r.alter(c[0], c[1])
		r.wantFailure(err, store.CodeInvalid, c[2])
	}
	if got := testutil.Value(r.client.DescribeTable(r.Context(), orders))(r); got.Version != 0 || !maps.Equal(got.Options, tb.Definition().Options) {
		t.Errorf("got %+v, want the table as it was", got.Table)
	}
	plain := messages.TableName{Database: "shop", Table: "plain"}
	_, err := r.client.AlterTable(r.Context(), messages.AlterTableRequest{TableName: plain, Columns: columnsOf("v:int")})
	r.wantFailure(err, store.CodeNotFound, "no hosted table")
	testutil.Value(r.client.CreateTable(r.Context(), messages.CreateTableRequest{TableName: plain, Buckets: 1}))(r)
	_, err = r.client.AlterTable(r.Context(), messages.AlterTableRequest{TableName: plain, Columns: columnsOf("v:int")})
	r.wantFailure(err, store.CodeInvalid, "created without columns")
}

// within puts rows into a partition.
func within(partition string, all ...messages.Row) []messages.Row {
	for i := range all {
		all[i].Partition = partition
	}
	return all
}

// forget removes a partition from the wanted rows.
func (t *table) forget(partition string) {
	maps.DeleteFunc(t.want, func(key messages.RowKey, _ string) bool { return key.Partition == partition })
}

func (t *table) dropPartition(partition string) {
	t.r.Helper()
	t.r.check(t.r.client.DropPartition(t.r.Context(), messages.Partition{TableName: orders, Partition: partition}))
	t.forget(partition)
}

func TestADroppedPartitionLeavesDeletesAndNoFiles(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.startControlPlane()
		tb, a, snapshots := r.watchedTable(2, "changelog-producer=lookup commit.interval=1h")
		tb.write(within("old", generation(200, 1)...)...)
		tb.commit()
		tb.write(within("old", generation(300, 2)...)...)
		tb.dropPartition("old")
		if files := snapshots.files("*.sst"); len(files) > 0 {
			r.Errorf("the snapshot store has %v, want no table file", files)
		}
		natstest.Eventually(r.T, "no local file", func() bool { return len(a.files()) == 0 })
		if names := testutil.Value(tb.Partitions(r.Context()))(r); len(names) != 1 || len(tb.describe()) != 2 {
			r.Errorf("got the partitions %q and %d buckets, want only the unnamed partition", names, len(tb.describe()))
		}
		if _, found, err := tb.Get(r.Context(), "old", "key 0001"); found || err != nil {
			r.Errorf("got %v, %v; want no row", found, err)
		}
		tb.wantScan()
		tb.wantChangelog()
		tb.wantAll("the partition's changelog", tb.Changelog(r.Context(), client.ChangelogOptions{Partition: "old", FromStart: true}))

		// The handle has just seen the partition take writes, both times.
		for version := range 2 {
			tb.write(within("old", generation(20, version)...)...)
			tb.wantScan()
			tb.wantChangelog()
			tb.dropPartition("old")
		}
		r.check(r.client.DropTable(r.Context(), orders))
		if files := snapshots.files("*"); len(files) > 0 {
			r.Errorf("the snapshot store has %v, want nothing", files)
		}
	})
}

func TestTheNextLeaderFinishesTheDropOfAPartition(t *testing.T) {
	for uploads := 1; uploads <= 3; uploads++ {
		t.Run(fmt.Sprint("at snapshot ", uploads), func(t *testing.T) {
			r := singleNodeRig(t)
			snapshots := r.snapshotStore()
			config := snapshots.config()
			config.Lease = shortLease
			a := r.tableExecutor("a", config)
			tb := r.table(1, "changelog-producer=lookup commit.interval=1h")
			tb.write(within("old", generation(200, 1)...)...)
			tb.write(within("kept", upsert("k", 1))...)
			tb.commit()
			cut := make(chan struct{})
			left := uploads
			snapshots.afterPut.Store(new(func(name string) {
				if !strings.HasSuffix(name, ".snapshot") {
					return
				}
				left--
				if left == 0 {
					snapshots.afterPut.Store(nil)
					a.Cut()
					close(cut)
				}
			}))
			r.converse([][3]string{{"drop-partition", `,"partition":"old"`, `"old"`}})
			<-cut
			a.kill()
			r.tableExecutor("b", snapshots.config())
			natstest.Eventually(t, "the end of the drop", func() bool { return len(tb.describe()) == 2 })
			tb.forget("old")
			tb.wantScan()
			tb.wantChangelog()
		})
	}
}

// holdUpload stops the next upload whose name has a prefix, and returns a channel that is closed
// once there is one.
func (s *watchedStore) holdUpload(prefix string) (held <-chan struct{}, release func()) {
	reached := make(chan struct{})
	gate := make(chan struct{})
	hold := sync.OnceFunc(func() {
		close(reached)
		<-gate
	})
	s.afterPut.Store(new(func(name string) {
		if strings.HasPrefix(name, prefix) {
			hold()
		}
	}))
	return reached, sync.OnceFunc(func() { close(gate) })
}

func TestACommitRidesOutAnAlter(t *testing.T) {
	r := singleNodeRig(t)
	tb, _, snapshots := r.watchedTable(1, "changelog-producer=lookup commit.interval=1h")
	tb.write(upsert("k", 1))
	tb.wantScan() // The bucket now serves, so the alter has to start it again.
	held, release := snapshots.holdUpload("")
	defer release()
	r.converse([][3]string{{"alter", `,"options":{"commit.size":"1mb"}`, `"version":1`}})
	<-held
	var commits errgroup.Group
	for range 100 {
		commits.Go(func() error {
			_, err := tb.Commit(r.Context(), "", "")
			return err
		})
	}
	r.sleep(100 * time.Millisecond)
	release()
	r.check(commits.Wait())
	tb.wantChangelog()
}

func TestAWriteDuringADropWaitsInTheLog(t *testing.T) {
	r := singleNodeRig(t)
	tb, _, snapshots := r.watchedTable(2, "changelog-producer=lookup commit.interval=100ms")
	tb.write(within("p", upsert("old", 1))...)
	tb.commit()
	// One bucket holds up the drop, while the other is cleared and then gets a row.
	fast := catalog.Bucket{Table: tb.Definition().ID, Partition: "p", Index: catalog.IndexOf([]byte("late"), 2)}
	slow := fast
	slow.Index = 1 - fast.Index
	_, release := snapshots.holdUpload(slow.Directory())
	defer release()
	r.converse([][3]string{{"drop-partition", `,"partition":"p"`, `"p"`}})
	tableCatalog := testutil.Value(catalog.OpenCatalog(r.Context(), r.js))(r)
	natstest.Eventually(t, "a cleared bucket", func() bool { return testutil.Value(tableCatalog.Head(r.Context(), fast))(r).Cleared == 1 })
	// This is what a writer leaves that fails before it has seen the drop.
	testutil.Value(r.js.Publish(r.Context(), fast.LogSubject(), catalog.Batch{}.Add(row.Row{Key: []byte("late"), Value: []byte("2")})))(r)
	r.sleep(500 * time.Millisecond)
	release()
	natstest.Eventually(t, "the end of the drop", func() bool { return len(tb.describe()) == 2 })
	tb.forget("p")
	tb.wantChangelog()
	replica := rows{}
	tb.write(upsert("k", 1))
	tb.commit()
	position := tb.replay(replica, tb.Changelog(r.Context(), client.ChangelogOptions{}))
	tb.write(within("p", upsert("new", 3))...)
	tb.want.apply(within("p", upsert("late", 2))[0])
	tb.commit()
	tb.replay(replica, tb.Changelog(r.Context(), client.ChangelogOptions{After: position}))
	if !maps.Equal(replica, tb.want) {
		t.Errorf("a reader has %v, want %v", replica, tb.want)
	}
	tb.wantScan()
}

func TestAJobOnADroppedPartitionSaysSo(t *testing.T) {
	r := singleNodeRig(t)
	a := r.tableExecutor("a", tablehost.Config{})
	tb := r.table(1, "")
	tb.write(within("p", upsert("k", 1))...)
	tb.dropPartition("p")
	bucket := a.host.Store(tb.Definition().ID, catalog.Bucket{Partition: "p"}.Named(orders))
	natstest.Eventually(t, "a refusal", func() bool {
		_, err := bucket.Estimate(r.Context(), store.Request{})
		return store.CodeOf(err) == store.CodeNotFound
	})
	r.resultsOf(r.start(everything), 1)
}
