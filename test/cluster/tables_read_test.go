package cluster

import (
	"context"
	"iter"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/cluster/catalog"
	"github.com/tamp/tamp/internal/tablehost"
	"github.com/tamp/tamp/pkg/client"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
	"github.com/tamp/tamp/streams"
)

func TestAReadSeesTheLastWriteAndStoresABarrierOnlyInACluster(t *testing.T) {
	onBoth(t, func(r *rig) {
		const rounds = 30
		r.startControlPlane()
		r.tableExecutor("a", tablehost.Config{})
		tb := r.table(1, "commit.interval=1h")
		tb.commit()
		log := testutil.Value(r.js.Stream(r.Context(), streams.Log(tb.Definition().ID)))(r)
		before := log.CachedInfo().State.LastSeq
		for i := range rounds {
			if i == rounds/2 {
				// The leader gets no batches until it has made a new consumer.
				for consumer := range log.ListConsumers(r.Context()).Info() {
					r.check(log.DeleteConsumer(r.Context(), consumer.Name))
				}
			}
			tb.write(upsert("k", i))
			for range 2 {
				value, _, err := tb.Get(r.Context(), "", "k")
				r.check(err)
				if string(value) != strconv.Itoa(i) {
					r.Fatalf("read %s, want %d", value, i)
				}
			}
		}
		// A read that has to wait long falls back to a barrier, so a slow machine may store a few.
		barriers := testutil.Value(log.Info(r.Context()))(r).State.LastSeq - before - rounds
		if clustered := len(r.nats.Nodes) > 1; clustered && barriers < 2*rounds || !clustered && barriers > rounds/2 {
			r.Errorf("%d reads stored %d barriers, want one each in a cluster and otherwise next to none", 2*rounds, barriers)
		}
	})
}

func TestReadersNameAPartitionAndAPositionThatExist(t *testing.T) {
	r := singleNodeRig(t)
	r.tableExecutor("a", tablehost.Config{})
	tb := r.table(1, "changelog-producer=lookup commit.interval=1h")
	tb.write(upsert("a", 1), upsert("b", 2))
	tb.commit()
	r.wantFailure(firstError(tb.Scan(r.Context(), client.ScanOptions{Partition: "p"})), store.CodeNotFound, "no partition")
	for _, fromStart := range []bool{false, true} {
		r.wantFailure(firstError(tb.Changelog(r.Context(), client.ChangelogOptions{Partition: "p", FromStart: fromStart})), store.CodeNotFound, "no partition")
	}
	id := string(tb.Definition().ID)
	r.check(firstError(tb.Changelog(r.Context(), client.ChangelogOptions{After: id + "-1-1"})))
	r.wantFailure(firstError(tb.Changelog(r.Context(), client.ChangelogOptions{After: id + "-1-2"})), store.CodeInvalid, "not a position")
	r.wantFailure(firstError(tb.Changelog(r.Context(), client.ChangelogOptions{After: id + "-3-1"})), store.CodeNotFound, "has not reached")

	followed := make(chan error)
	go func() {
		next, stop := iter.Pull2(tb.Changelog(r.Context(), client.ChangelogOptions{Partition: "p", Follow: true}))
		first, err, _ := next()
		stop()
		if first.Key != "c" {
			t.Errorf("got %+v, want the key c", first)
		}
		followed <- err
	}()
	testutil.Value(tb.Write(r.Context(), messages.Row{Key: "c", Value: []byte("3"), Partition: "p"}))(r)
	tb.commit()
	r.check(<-followed)
	tb.wantAll("the scan", tb.Scan(r.Context(), client.ScanOptions{Unnamed: true}))
	tb.wantAll("the changelog", tb.Changelog(r.Context(), client.ChangelogOptions{Unnamed: true, FromStart: true}))
}

func TestACompactionCountsNoChangelogAndNoFinishedReader(t *testing.T) {
	r := singleNodeRig(t)
	r.tableExecutor("a", tablehost.Config{})
	tb := r.table(2, "changelog-producer=lookup commit.interval=1h")
	compact := func() (sum store.Result) {
		for _, b := range r.resultsOf(r.start(messages.CompactRequest{Mode: store.Optimize, Scope: everything.Scope}), 2) {
			sum.Before += b.Result.Before
			sum.After += b.Result.After
			sum.Pinned += b.Result.Pinned
		}
		return sum
	}
	tb.write(generation(1000, 1)...)
	tb.wantChangelog()
	tb.write(generation(1000, 2)...)
	first := compact()
	if first.Pinned != 0 || first.After > first.Before*2/3 {
		t.Errorf("got %+v, want nothing pinned and a third reclaimed", first)
	}
	if again := compact(); again.Before != first.After || again.After != first.After || again.Pinned != 0 {
		t.Errorf("%+v follows %+v, want the same size and nothing pinned", again, first)
	}

	// Enough for a second page, which this reader has yet to ask for.
	for _, key := range strings.Fields("a b c d e f") {
		tb.write(upsert(key, `"`+strings.Repeat("x", 400<<10)+`"`))
	}
	tb.commit()
	next, stop := iter.Pull2(tb.Changelog(r.Context(), client.ChangelogOptions{}))
	defer stop()
	_, err, _ := next()
	r.check(err)
	tb.write(generation(1000, 3)...)
	if held := compact(); held.Pinned == 0 {
		t.Errorf("got %+v, want pinned bytes", held)
	}
}

func TestAJobThatADropEndsSaysSo(t *testing.T) {
	r := singleNodeRig(t)
	a := r.tableExecutor("a", tablehost.Config{})
	tb := r.table(1, "commit.interval=1h")
	for version := range 2 {
		tb.write(generation(1000, version)...)
		tb.commit()
	}
	dropped := make(chan error, 1)
	drop := sync.OnceFunc(func() { go func() { dropped <- r.client.DropTable(context.WithoutCancel(r.Context()), orders) }() })
	bucket := a.host.Store(tb.Definition().ID, catalog.Bucket{}.Named(orders))
	_, err := bucket.Compact(r.Context(), store.Request{Mode: store.Optimize, Rate: 100, OnProgress: func(store.Progress) { drop() }})
	r.wantFailure(err, store.CodeNotFound, "has been dropped")
	r.check(<-dropped)
}
