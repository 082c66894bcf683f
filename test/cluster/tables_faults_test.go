package cluster

import (
	"context"
	"errors"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/cluster/catalog"
	"github.com/tamp/tamp/internal/jetstream/natstest"
	"github.com/tamp/tamp/internal/tablehost"
	"github.com/tamp/tamp/pkg/client"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
	"github.com/tamp/tamp/streams"
)

func TestACommitThatCannotUploadFailsAndNoLateDeleteHarmsTheNext(t *testing.T) {
	r := singleNodeRig(t)
	tb, a, snapshots := r.watchedTable(1, "commit.interval=1h")
	tb.write(generation(100, 1)...)
	var late sync.Map
	snapshots.refuse.Store(new(func(call, name string) bool {
		if call == "delete" {
			late.Store(name, true)
		}
		return call == "delete" || strings.HasSuffix(name, ".snapshot")
	}))
	ctx, cancel := context.WithTimeout(r.Context(), 40*time.Second)
	defer cancel()
	if _, err := tb.Commit(ctx, "", ""); !errors.Is(err, store.CodeUnavailable) || !strings.Contains(err.Error(), "the store is down") {
		t.Errorf("got %v, want unavailable because the store is down", err)
	}
	r.sleep(1500 * time.Millisecond) // The leader deletes unused files in this time.
	snapshots.refuse.Store(nil)
	tb.commit()
	for name := range late.Range {
		r.check(snapshots.Delete(r.Context(), name.(string)))
	}
	a.stop()
	r.tableExecutor("b", snapshots.config())
	tb.wantScan()
}

func TestACompactionWithoutItsSnapshotDoesNotSucceed(t *testing.T) {
	r := singleNodeRig(t)
	tb, _, snapshots := r.watchedTable(1, "commit.interval=1h")
	tb.write(generation(100, 1)...)
	tb.commit()
	// The planner's move is stored just before the leader's commit.
	tableCatalog := testutil.Value(catalog.OpenCatalog(r.Context(), r.js))(r)
	move := sync.OnceFunc(func() {
		head, errRead := tableCatalog.Head(r.Context(), catalog.Bucket{Table: tb.Definition().ID})
		head.Epoch++
		head.Assigned = head.Epoch
		if _, err := tableCatalog.PutHead(r.Context(), head); errors.Join(errRead, err) != nil {
			t.Errorf("moving the bucket gave %v and %v, want no error", errRead, err)
		}
	})
	var uploads atomic.Int32
	snapshots.afterPut.Store(new(func(name string) {
		if strings.HasSuffix(name, ".snapshot") {
			uploads.Add(1)
			move()
		}
	}))
	before := tb.describe()[0]
	result := r.resultsOf(r.start(everything), 1)[0].Result
	if now := tb.describe()[0]; uploads.Load() != 2 || now.LeaderEpoch != before.LeaderEpoch+2 || now.Snapshot != result.Snapshot {
		t.Errorf("after %d uploads, %+v has become %+v with %+v; want 2 uploads, 2 more epochs and the result's snapshot", uploads.Load(), before, now, result)
	}
	tb.wantScan()
}

func TestAJobWaitsForARestoreThatFailsAtFirst(t *testing.T) {
	r := singleNodeRig(t)
	tb, a, snapshots := r.watchedTable(1, "commit.interval=1h")
	tb.write(generation(100, 1)...)
	tb.commit()
	a.stop()
	snapshots.refuse.Store(new(func(call, _ string) bool { return call == "get" }))
	r.tableExecutor("b", snapshots.config())
	natstest.Eventually(t, "the problem", func() bool { return strings.Contains(tb.describe()[0].Problem, "the store is down") })
	id := r.start(everything)
	r.sleep(time.Second)
	snapshots.refuse.Store(nil)
	r.resultsOf(id, 1)
}

func TestAChangelogThatCannotBePublishedSaysSoAndLosesNothing(t *testing.T) {
	r := singleNodeRig(t)
	r.tableExecutor("a", tablehost.Config{})
	tb := r.table(1, "changelog-producer=lookup commit.interval=200ms")
	config := testutil.Value(r.js.Stream(r.Context(), streams.Changelog(tb.Definition().ID)))(r).CachedInfo().Config
	limit := func(size int32) {
		config.MaxMsgSize = size
		testutil.Value(r.js.UpdateStream(r.Context(), config))(r)
	}
	limit(10)
	tb.write(generation(100, 1)...)
	natstest.Eventually(t, "the problem", func() bool { return strings.Contains(tb.describe()[0].Problem, "publish the changelog") })
	// Busy would keep a client asking for ever.
	query := testutil.Value(catalog.Encode(catalog.Query{Verb: catalog.Commit, ID: "one"}))(r)
	natstest.Eventually(t, "the cause", func() bool {
		reply := testutil.Value(r.nc.Request(catalog.Bucket{Table: tb.Definition().ID}.LeaderSubject(), query, time.Minute))(r)
		failure := testutil.Value(catalog.Decode[catalog.Answer](reply.Data))(r).Error
		return failure != nil && failure.Code == store.CodeUnavailable && strings.Contains(failure.Message, "cannot publish the changelog")
	})
	limit(-1)
	tb.wantChangelog()
	natstest.Eventually(t, "no problem", func() bool { return tb.describe()[0].Problem == "" })
}

func TestAChangelogBatchThatComesLateIsRefused(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.startControlPlane()
		r.tableExecutor("a", tablehost.Config{})
		tb := r.table(1, "changelog-producer=lookup commit.interval=1h")
		sent := make(chan *nats.Msg, 16)
		tap := testutil.Value(r.nc.ChanSubscribe("tamp.changelog.>", sent))(r)
		r.check(r.nc.Flush())
		tb.write(generation(100, 1)...)
		tb.commit()
		batch := []*nats.Msg{<-sent, <-sent}
		r.check(tap.Unsubscribe())
		for _, msg := range batch {
			msg.Reply = ""
			msg.Header.Set("Nats-Batch-Id", "again")
		}
		r.check(r.nc.PublishMsg(batch[0]))
		_, err := r.js.PublishMsg(r.Context(), batch[1])
		if _, refused := errors.AsType[*jetstream.APIError](err); !refused {
			r.Errorf("got %v, want JetStream to refuse the batch", err)
		}
		tb.wantChangelog()
	})
}

func TestAReaderMayCancelAndLeave(t *testing.T) {
	r := singleNodeRig(t)
	r.tableExecutor("a", tablehost.Config{})
	tb := r.table(1, "")
	tb.write(generation(10, 1)...)
	tb.commit()
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	var calls int
	tb.Changelog(ctx, client.ChangelogOptions{FromStart: true})(func(messages.Row, error) bool {
		calls++
		cancel()
		return false
	})
	if calls != 1 {
		t.Errorf("it was called %d times, want once", calls)
	}
}

func TestTheStartOfAChangelogIsWhateverHasNotAgedOut(t *testing.T) {
	r := singleNodeRig(t)
	r.tableExecutor("a", tablehost.Config{})
	tb := r.table(1, "commit.interval=1h")
	for i := range 2 {
		tb.write(upsert("k", i))
		tb.commit()
	}
	// The first row goes while the reader's request for a consumer is on its way.
	stream := testutil.Value(r.js.Stream(r.Context(), streams.Changelog(tb.Definition().ID)))(r)
	nc := r.nats.Connect(t, nats.SetCustomDialer(tapDialer{"CONSUMER.CREATE", sync.OnceFunc(func() {
		if err := stream.DeleteMsg(r.Context(), 1); err != nil {
			t.Error(err)
		}
	})}))
	var values []string
	for each, err := range testutil.Value(testutil.Value(client.New(nc))(r).Table(r.Context(), orders))(r).Changelog(r.Context(), client.ChangelogOptions{FromStart: true}) {
		r.check(err)
		values = append(values, string(each.Value))
	}
	if !slices.Equal(values, []string{"1"}) {
		t.Errorf("got %v, want only the value 1", values)
	}
}

// tapDialer makes connections that call before just ahead of a write that contains words.
type tapDialer struct {
	words  string
	before func()
}

type tappedConn struct {
	net.Conn
	tapDialer
}

func (d tapDialer) Dial(network, address string) (net.Conn, error) {
	conn, err := net.DialTimeout(network, address, 5*time.Second)
	return &tappedConn{conn, d}, err
}

func (c *tappedConn) Write(data []byte) (int, error) {
	if strings.Contains(string(data), c.words) {
		c.before()
	}
	return c.Conn.Write(data)
}
