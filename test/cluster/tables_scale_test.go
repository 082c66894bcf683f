package cluster

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/cluster/catalog"
	"github.com/tamp/tamp/internal/jetstream/natstest"
	"github.com/tamp/tamp/internal/tablehost"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/streams"
)

func TestASnapshotUploadsOnlyNewFiles(t *testing.T) {
	r := singleNodeRig(t)
	snapshots := r.snapshotStore()
	var uploaded sync.Map
	snapshots.afterPut.Store(new(func(name string) {
		if _, again := uploaded.Swap(name, true); again {
			t.Errorf("%s was uploaded again, want one upload of each file", name)
		}
	}))
	tb := r.table(1, "commit.interval=1h write-only=true")
	for version := range 2 {
		host := r.tableExecutor(fmt.Sprint(version), snapshots.config())
		for _, keys := range []int{100, 50, 0} {
			tb.write(generation(keys, version)...)
			tb.commit()
		}
		host.stop()
	}
	var count int
	for range uploaded.Range {
		count++
	}
	if got := tb.describe()[0]; got.Files != 4 || count != 4+6 {
		t.Errorf("%d uploads for %+v, want 10 uploads and 4 files", count, got)
	}
}

func TestAJoinMovesBucketsWhileWritesGoOn(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.startControlPlane()
		a := r.tableExecutor("a", tablehost.Config{})
		tb := r.table(4, "changelog-producer=lookup commit.interval=300ms")
		tb.write(generation(100, 0)...)
		tb.commit()
		r.tableExecutor("b", tablehost.Config{})
		version := 0
		natstest.Eventually(r.T, "two buckets to leave", func() bool {
			version++
			tb.write(generation(100, version)...)
			tb.wantScan()
			return len(testutil.Value(os.ReadDir(a.dir))(r)) == 2
		})
		tb.awaitLeaders(map[string]int{"a": 2, "b": 2})
		if all := testutil.Value(r.client.Status(r.Context()))(r).Executors; len(all) != 2 || all[0].HostedBuckets != 2 || all[1].HostedBuckets != 2 {
			r.Errorf("want 2 hosted buckets on each of %+v", all)
		}
		tb.wantChangelog()
		log := testutil.Value(r.js.Stream(r.Context(), streams.Log(tb.Definition().ID)))(r)
		natstest.Eventually(r.T, "one consumer for each bucket", func() bool { return testutil.Value(log.Info(r.Context()))(r).State.Consumers == 4 })
	})
}

func TestLargeRowsAndLongKeysPassASmallMaxPayload(t *testing.T) {
	t.Parallel()
	const maxPayload = 64 << 10
	r := newRig(t, natstest.Single(t, func(o *server.Options) { o.MaxPayload = maxPayload }))
	r.startControlPlane()
	r.tableExecutor("a", tablehost.Config{})
	tb := r.table(1, "changelog-producer=lookup")
	for i := range 64 {
		tb.write(upsert(fmt.Sprintf("%02d", i)+strings.Repeat("k", 4000), i))
	}
	largest := upsert("\x01", `"`+strings.Repeat("x", catalog.Room(maxPayload)-6-2)+`"`)
	largest.Partition = strings.Repeat("é", messages.MaxNameLength/2)
	tb.write(largest)
	tb.wantScan()
	tb.wantChangelog()
	got := rows{}
	request := messages.ScanRequest{Partition: messages.Partition{TableName: orders}}
	for more := true; more; more = request.After.Key != "" {
		var page messages.ScanReply
		r.check(json.Unmarshal(testutil.Value(r.nc.Request(messages.SubjectTableScan, testutil.Value(json.Marshal(request))(r), 20*time.Second))(r).Data, &page))
		for _, each := range page.Rows {
			got.apply(each)
		}
		request.After = page.Next
	}
	if !maps.Equal(got, tb.want) {
		t.Errorf("got %d rows, want %d", len(got), len(tb.want))
	}
}
