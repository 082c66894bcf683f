package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/cluster/catalog"
	"github.com/tamp/tamp/internal/jetstream/natstest"
	"github.com/tamp/tamp/internal/tablehost"
	"github.com/tamp/tamp/pkg/client"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/row"
	"github.com/tamp/tamp/pkg/store"
	"github.com/tamp/tamp/streams"
)

func (r *rig) wantFailure(err error, code store.Code, words string) {
	r.Helper()
	if !errors.Is(err, code) || !strings.Contains(err.Error(), words) {
		r.Fatalf("got %v, want %s with %q", err, code, words)
	}
}

func TestATableIsWrittenReadFollowedAndDropped(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.startControlPlane()
		a := r.tableExecutor("a", tablehost.Config{})
		b := r.tableExecutor("b", tablehost.Config{})
		// No timed commit: an upload that the drop cuts short may leave a chunk for the sweep.
		tb := r.table(4, "changelog-producer=full-compaction commit.interval=1h")
		odd := messages.Row{Key: "k \"\n*.>", Value: json.RawMessage(`{"z":1.50,"a":12345678901234567890123}`), Partition: "2026.01 *"}
		tb.write(append(generation(500, 1), odd)...)
		if value, found, err := tb.Get(r.Context(), odd.Partition, odd.Key); err != nil || !found || string(value) != string(odd.Value) {
			r.Fatalf("got %s, %v, %v; want the written value", value, found, err)
		}
		if _, found, err := tb.Get(r.Context(), "other", odd.Key); err != nil || found {
			r.Fatalf("got %v, %v; want no row in another partition", found, err)
		}
		tb.awaitLeaders(map[string]int{"a": 4, "b": 4})
		tb.wantAll("a scan in small pages", tb.Scan(r.Context(), client.ScanOptions{PageRows: 30}))
		tb.wantChangelog()

		replica := rows{}
		position := tb.replay(replica, tb.Changelog(r.Context(), client.ChangelogOptions{}))
		tb.write(generation(500, 2)...)
		tb.commit()
		for stop := 0; !maps.Equal(replica, tb.want); stop += 201 {
			position = tb.replay(replica, func(yield func(messages.Row, error) bool) {
				n := 0
				for each, err := range tb.Changelog(r.Context(), client.ChangelogOptions{After: position}) {
					n++
					if !yield(each, err) || n > stop {
						return
					}
				}
			})
		}

		r.check(r.client.DropTable(r.Context(), orders))
		_, err := tb.Write(r.Context(), odd)
		r.wantFailure(err, store.CodeNotFound, "dropped")
		_, _, err = tb.Get(r.Context(), "", "k")
		r.wantFailure(err, store.CodeNotFound, "dropped")
		snapshots := testutil.Value(r.js.Stream(r.Context(), "OBJ_"+streams.Snapshots))(r).CachedInfo().State.Msgs
		if _, err := r.js.Stream(r.Context(), streams.Log(tb.Definition().ID)); !errors.Is(err, jetstream.ErrStreamNotFound) || snapshots > 0 {
			r.Errorf("the log gives %v, and %d messages of snapshots remain; want no log and no messages", err, snapshots)
		}
		natstest.Eventually(r.T, "no local files", func() bool { return len(a.files())+len(b.files()) == 0 })
		again := r.table(1, "")
		again.wantScan()
		r.wantFailure(firstError(again.Changelog(r.Context(), client.ChangelogOptions{After: position})), store.CodeNotFound, "another table")
	})
}

func TestAChangelogJoinsItsSnapshotsWithoutGapOrRepeat(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.startControlPlane()
		r.tableExecutor("a", tablehost.Config{})
		tb := r.table(3, "changelog-producer=lookup")
		version := 1
		tb.write(generation(60, version)...)
		tb.commit()
		// Each bucket's snapshot is taken after other commits than the one before it.
		replica := rows{}
		position := tb.replay(replica, func(yield func(messages.Row, error) bool) {
			n := 0
			for each, err := range tb.Changelog(r.Context(), client.ChangelogOptions{}) {
				n++
				if n%15 == 1 && n < 60 {
					version++
					tb.write(generation(60, version)...)
					tb.commit()
				}
				yield(each, err)
			}
		})
		tb.write(upsert("the last", 1))
		tb.commit()
		tb.replay(replica, func(yield func(messages.Row, error) bool) {
			for each, err := range tb.Changelog(r.Context(), client.ChangelogOptions{After: position, Follow: true}) {
				if !yield(each, err) || maps.Equal(replica, tb.want) {
					return
				}
			}
		})
	})
}

func TestAReaderIsToldOnlyOfRowsThatItHasMissed(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.startControlPlane()
		r.tableExecutor("a", tablehost.Config{})
		tb := r.table(1, "changelog-producer=lookup changelog.time-retained=2s")
		positions := make([]string, 2)
		for i := range positions {
			tb.write(upsert("k", i))
			tb.commit()
			positions[i] = tb.replay(rows{}, tb.Changelog(r.Context(), client.ChangelogOptions{}))
		}
		stream := testutil.Value(r.js.Stream(r.Context(), streams.Changelog(tb.Definition().ID)))(r)
		natstest.Eventually(r.T, "only the cursor", func() bool { return testutil.Value(stream.Info(r.Context()))(r).State.Msgs == 1 })
		r.wantFailure(firstError(tb.Changelog(r.Context(), client.ChangelogOptions{After: positions[0]})), store.CodeNotFound, "aged out")
		r.wantFailure(firstError(tb.Changelog(r.Context(), client.ChangelogOptions{After: "7"})), store.CodeInvalid, "not a position")
		r.check(firstError(tb.Changelog(r.Context(), client.ChangelogOptions{After: positions[1]})))
		tb.wantAll("the start", tb.Changelog(r.Context(), client.ChangelogOptions{}))
	})
}

func TestAFullLogHoldsWritersUntilAHostComes(t *testing.T) {
	r := singleNodeRig(t)
	tb := r.table(1, "")
	_, _, err := tb.Get(r.Context(), "", "k")
	r.wantFailure(err, store.CodeNotFound, "no executor hosts tables")
	for i := range catalog.MaxBacklog {
		tb.write(upsert(fmt.Sprint(i%100), i))
	}
	shortCtx, cancel := context.WithTimeout(r.Context(), 300*time.Millisecond)
	defer cancel()
	if n, err := tb.Write(shortCtx, upsert("refused", 1)); n != 0 || !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("got %d, %v; want no row written before the deadline", n, err)
	}
	r.tableExecutor("a", tablehost.Config{})
	tb.write(upsert("waited", 1))
	tb.wantScan()
}

func TestBadRowsAreRefusedOrIfPublishedRawCounted(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.startControlPlane()
		a := r.tableExecutor("a", tablehost.Config{})
		tb := r.table(1, "sequence.field=at")
		tb.write(upsert("k", `{"n":0.10,"at":1700000000.123456789}`))
		testutil.Value(tb.Write(r.Context(), upsert("k", `{"at": 5}`)))(r) // This row is late.
		for words, bad := range map[string]messages.Row{
			"lacks": upsert("k", "{}"), "an object": upsert("k", 1), "not JSON": upsert("k", "{"), "no value": {Key: "k"}, "UTF-8": upsert("\xff", "{}"),
			"split its value": upsert("k", `"`+strings.Repeat("x", 1<<20)+`"`), "wildcard": {Key: "k", Value: []byte(`{"at":1}`), Partition: "*"},
		} {
			_, err := tb.Write(r.Context(), upsert("good", `{"at":1}`), bad)
			r.wantFailure(err, store.CodeInvalid, words)
			if named, ok := errors.AsType[*client.RowError](err); !ok || named.Index != 1 {
				r.Errorf("got %v, want a RowError with index 1", err)
			}
		}
		subject := catalog.Bucket{Table: tb.Definition().ID}.LogSubject()
		testutil.Value(r.js.Publish(r.Context(), subject, []byte(`{"key":"k"}`)))(r)
		testutil.Value(r.js.Publish(r.Context(), subject, catalog.Batch{}.Add(row.Row{Key: []byte("k"), Value: []byte("{}")})))(r)
		tb.wantScan()
		a.stop()
		r.tableExecutor("b", tablehost.Config{})
		tb.commit()
		tb.commit()
		if got := tb.describe()[0]; got.Skipped != 2 || !strings.Contains(got.LastSkipped, "lacks") {
			r.Errorf("got %+v, want 2 skipped records, the last for a missing field", got)
		}
	})
}

func TestPlainJSONRequestsDoEverything(t *testing.T) {
	r := singleNodeRig(t)
	r.tableExecutor("a", tablehost.Config{})
	const write = `,"id":"once","rows":[{"key":"b","value":2},{"key":"a","value":{"n": 1}},{"key":"c","value":3,"partition":"p"}]`
	r.converse([][3]string{
		{"create", `,"buckets":0`, "use 1 to 4096"},
		{"create", `,"buckets":2,"options":{"commit.intervall":"1s"}`, "the nearest is commit.interval"},
		{"create", `,"buckets":2,"options":{"changelog-producer":"lookup"}`, `"state":"ready"`},
		{"create", `,"buckets":2,"options":{"Changelog-Producer":"LOOKUP"}`, `"state":"ready"`},
		{"create", `,"buckets":2,"options":{"changelog-producer":"input"}`, "exists with other columns or options"},
		{"create", `,"buckets":3`, "exists with other buckets"},
		{"write", write, `{"written":3}`},
		{"write", `,"rows":[{"kind":"-d","key":"b"}]`, `{"written":1}`},
		{"write", write, `{"written":3}`},
		{"write", `,"rows":[{"key":"a","vaule":1}]`, `unknown field \"vaule\"`},
		{"write", `,"rows":[{"key":"\ud800","value":1}]`, "half a surrogate pair"},
		{"write", `,"partition":"\udc00","rows":[{"key":"a","value":1}]`, "half a surrogate pair"},
		{"write", ",\"rows\":[{\"key\":\"\xff\",\"value\":1}]", "not UTF-8"},
		{"write", `,"rows":[{"key":"x","key":"y","value":1}]`, "given twice"},
		{"get", `,"key":"\ud800"`, "half a surrogate pair"},
		{"scan", `,"unnamed":true`, `{"rows":[{"kind":"+I","key":"a","value":{"n":1}}]}`},
		{"scan", `,"partition":"q"`, `has no partition \"q\"`},
		{"drop", `,"id":"OTHER"`, `"code":"not_found"`},
		{"get", `,"key":"b"`, `{"found":false}`},
		{"get", `,"key":"c","partition":"p"`, `{"found":true,"value":3}`},
		{"scan", `,"limit":1`, `{"rows":[{"kind":"+I","key":"a","value":{"n":1}}],"next":{"key":"a"}}`},
		{"scan", `,"after":{"key":"a"}`, `{"rows":[{"kind":"+I","key":"c","value":3,"partition":"p"}]}`},
		{"commit", `,"compact":"full"`, `{"buckets":4}`},
		{"describe", "", `"partition":"p","bucket":1,"leader":"a"`},
		{"drop", "", `"state":"dropping"`},
		{"get", `,"key":"a"`, `"code":"not_found"`},
	})
}

func TestAnIdleBucketCommitsByAgeAndCompactsOnceWhenDue(t *testing.T) {
	r := singleNodeRig(t)
	a := r.tableExecutor("a", tablehost.Config{})
	tb := r.table(1, "commit.interval=100ms compaction.optimization-interval=6s")
	tb.write(generation(100, 1)...)
	natstest.Eventually(t, "a commit", func() bool { return tb.describe()[0].Snapshot > 0 })
	before := time.Now()
	testutil.Value(tb.Commit(r.Context(), "", messages.FullRound))(r)
	tb.write(generation(100, 2)...)
	tb.commit()
	a.stop()
	r.tableExecutor("b", tablehost.Config{})
	var compacted messages.HostedStatus
	natstest.Eventually(t, "the full compaction", func() bool {
		compacted = tb.describe()[0]
		return compacted.Files == 1 && compacted.Records == int64(len(tb.want))
	})
	if early := 6*time.Second - compacted.Committed.Sub(before); early > 0 {
		t.Errorf("it came %v early, want it after the 6s interval", early)
	}
	<-time.After(time.Second)
	if !slices.Equal(tb.describe(), []messages.HostedStatus{compacted}) {
		t.Errorf("it went on from %+v to %+v, want no further change", compacted, tb.describe())
	}
}
