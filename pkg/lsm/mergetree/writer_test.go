package mergetree_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/pkg/row"
	"github.com/tamp/tamp/pkg/store"
)

func TestEachProducerWritesItsChangelogRows(t *testing.T) {
	const full = "changelog-producer=full-compaction "
	for options, want := range map[string]string{
		"":                          "",
		"changelog-producer=input":  "+Ia=0 +Ia=1 +Ib=1 +Ic=1 +Ia=2 -Db= +Ic=1 -Dd=",
		"changelog-producer=lookup": "+Ia=1 +Ib=1 +Ic=1 -Ua=1 +Ua=2 -Db=1 -Uc=1 +Uc=1",
		full:                        "+Ia=1 +Ib=1 +Ic=1 -Ua=1 +Ua=2 -Db=1 -Uc=1 +Uc=1",
		full + "changelog-producer.row-deduplicate=true":      "+Ia=1 +Ib=1 +Ic=1 -Ua=1 +Ua=2 -Db=1",
		full + "changelog-producer.ignore-update-before=true": "+Ia=1 +Ib=1 +Ic=1 +Ua=2 -Db=1 +Uc=1",
		full + "changelog-producer.ignore-delete=true":        "+Ia=1 +Ib=1 +Ic=1 -Ua=1 +Ua=2 -Uc=1 +Uc=1",
		full + "ignore-delete=true":                           "+Ia=1 +Ib=1 +Ic=1 -Ua=1 +Ua=2 -Uc=1 +Uc=1",
		full + "full-compaction.delta-commits=2":              "+Ia=2 +Ic=1",
		full + "full-compaction.delta-commits=3":              "",

		"changelog-producer=lookup merge-engine=first-row ignore-delete=true": "+Ia=0 +Ib=1 +Ic=1",
	} {
		r := newRig(t, options)
		testutil.Must(r.t, r.Write(ctx, put("b", "1"), put("a", "0"), put("a", "1"), put("c", "1")))
		r.commit(1)
		testutil.Must(r.t, r.Write(ctx, put("a", "2"), del("b"), put("c", "1"), del("d")))
		r.commit(2)
		if got := r.changelog(0); got != want {
			t.Errorf("%s:\n got %s\nwant %s", options, got, want)
		}
	}
}

func TestTheLargestIdentifierCompactsFullyAndMayLeaveNothing(t *testing.T) {
	r := newRig(t, "changelog-producer=full-compaction full-compaction.delta-commits=10")
	r.flush(put("a", "1"))
	if s := r.commit(math.MaxInt64); !slices.Equal(levelsOf(s), []int{5}) {
		t.Errorf("got levels %v, want [5]", levelsOf(s))
	}
	r.flush(del("a"))
	r.TrimChangelog(1)
	if s := r.commit(20); len(levelsOf(s)) != 0 || r.changelog(1) != "-Da=1" {
		t.Errorf("got levels %v and changelog %s, want no level and -Da=1", levelsOf(s), r.changelog(1))
	}
	c := r.committed()
	defer c.Close()
	failure := endOf(c.Changelog(ctx, 0))
	r.wantError(failure, store.CodeNotFound, "runs from 1 to 2")
}

func TestIgnoredFieldsMakeNoUpdate(t *testing.T) {
	r := newRig(t, "changelog-producer=lookup changelog-producer.row-deduplicate=true changelog-producer.row-deduplicate-ignore-fields=N")
	for i, value := range []string{doc(1, 1), doc(1, 2), doc(2, 2)} {
		testutil.Must(r.t, r.Write(ctx, put("k", value)))
		r.commit(int64(i))
	}
	if got, want := r.changelog(0), "+Ik="+doc(1, 1)+" -Uk="+doc(1, 2)+" +Uk="+doc(2, 2); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestTheStopTriggerHoldsWritersAndASecondFullCompactionIsRefused(t *testing.T) {
	r := newRig(t, "num-sorted-run.compaction-trigger=3 num-sorted-run.stop-trigger=3 write-buffer-size=1kb")
	r.flush(span(0, 10, 0)...)
	r.flush(span(0, 10, 1)...)
	held, release := r.holdReads()
	testutil.Must(r.t, r.Writer.Compact(ctx, true))
	<-held
	r.wantError(r.Writer.Compact(ctx, true), store.CodeBusy, "Sync")
	r.flush(span(0, 10, 2)...)
	r.flush(span(0, 10, 3)...)
	testutil.Must(r.t, r.Write(ctx, span(0, 10, 4)...))
	shortCtx, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
	defer cancel()
	if err := r.Write(shortCtx, span(0, 10, 5)...); !errors.Is(err, context.DeadlineExceeded) || !r.Pending() {
		t.Errorf("the write past the stop trigger gave %v, want a timeout while the compaction is pending", err)
	}
	release()
	testutil.Must(r.t, r.Sync(ctx))
	if got := r.content()["key000000"]; got != string(span(0, 1, 4)[0].Value) || r.Pending() {
		t.Errorf("got %q, pending %v; want the last accepted write and nothing pending", got, r.Pending())
	}
}

func TestAFailedCompactionChangesNothingAndTheNextWorks(t *testing.T) {
	r := newRig(t, "changelog-producer=full-compaction full-compaction.delta-commits=9 target-file-size=16kb "+
		"num-sorted-run.compaction-trigger=100 num-levels=6")
	r.flush(span(0, 5000, 0)...)
	r.flush(span(0, 5000, 1)...)
	before := r.commit(1)
	want := r.content()
	var writes atomic.Int64 // the changelog has a goroutine of its own
	r.fault.Store(new(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpFileWrite && writes.Add(1) == 4 {
			return errorfs.ErrInjected
		}
		return nil
	}))
	testutil.Must(r.t, r.Writer.Compact(ctx, true))
	if err := r.Sync(ctx); !errors.Is(err, errorfs.ErrInjected) {
		t.Fatalf("got %v, want the injected error", err)
	}
	testutil.Must(r.t, r.Sync(ctx))
	r.wantOnly(before)
	if after := r.commit(1); !slices.Equal(after.Files(), before.Files()) {
		t.Errorf("the files went from %v to %v, want no change", before.Files(), after.Files())
	}
	after := r.commit(9)
	r.wantOnly(after)
	r.want("the table", r.content(), want)
	if slices.Min(levelsOf(after)) != 5 {
		t.Errorf("got levels %v, want only level 5", levelsOf(after))
	}
}

func TestCloseCancelsAndDropsWhatIsNotCommitted(t *testing.T) {
	r := newRig(t, "")
	r.flush(span(0, 9000, 0)...)
	r.flush(span(0, 9000, 1)...)
	s := r.commit(1)
	want := r.content()
	compacting := make(chan struct{})
	done := make(chan error)
	signalStart := sync.OnceFunc(func() { close(compacting) })
	go func() {
		_, err := r.Tree.Compact(ctx, store.Request{Rate: 1, OnProgress: func(p store.Progress) {
			if p.Phase == store.PhaseCompact {
				signalStart()
			}
		}})
		done <- err
	}()
	<-compacting
	_, err := r.Tree.Compact(ctx, store.Request{})
	r.wantError(err, store.CodeBusy, "already")
	r.flush(put("uncommitted", "x"))
	testutil.Must(r.t, r.Close())
	r.wantError(<-done, store.CodeClosed, "closed")
	r.wantError(r.Write(ctx, put("a", "b")), store.CodeClosed, "closed")
	r.wantError(r.Flush(ctx), store.CodeClosed, "closed")
	r.wantOnly(s)
	r.open()
	r.want("the table", r.content(), want)
}

func TestWriteOnlyNeverCompacts(t *testing.T) {
	r := newRig(t, "write-only=true changelog-producer=full-compaction")
	for i := range 20 {
		r.flush(put("k", fmt.Sprint(i)))
	}
	if s := r.commit(1); len(s.Files()) != 20 || r.Pending() {
		t.Errorf("got files %v, want 20 and nothing pending", s.Files())
	}
	r.want("the table", r.content(), content{"k": "19"})
	r.wantError(r.Writer.Compact(ctx, true), store.CodeInvalid, "write-only")
}

func TestTheOptimizationIntervalOutlivesAReopen(t *testing.T) {
	r := newRig(t, "compaction.optimization-interval=1h")
	r.flush(put("a", "1"))
	r.clock.Add(7200)
	r.flush(put("b", "1")) // Neither file is rewritten, so their age says nothing.
	testutil.Must(r.t, r.Sync(ctx))
	r.flush(put("c", "1"))
	r.commit(1)
	r.clock.Add(600)
	r.reopen()
	for _, step := range []struct {
		seconds int64
		due     bool
	}{{0, false}, {2999, false}, {1, true}, {7200, false}} {
		r.clock.Add(step.seconds)
		if r.Pending() != step.due {
			t.Fatalf("after %d more seconds, want pending %v", step.seconds, step.due)
		}
		testutil.Must(r.t, r.Writer.Compact(ctx, false))
		testutil.Must(r.t, r.Sync(ctx))
	}
}

func TestEqualSequenceFieldsKeepTheirWinner(t *testing.T) {
	for _, options := range []string{"", "force-lookup=true", "deletion-vectors.enabled=true", "sequence.field.sort-order=descending"} {
		r := newRig(t, "sequence.field=S "+options)
		for n := range int64(12) {
			testutil.Must(r.t, r.Write(ctx, put("k", doc(7, n))))
			for _, step := range []func(){func() {}, func() { r.commit(n) }, func() { r.run(store.Request{Mode: store.Optimize}) }}[:1+n%3] {
				step()
				r.want(options, r.content(), content{"k": doc(7, n)})
			}
		}
	}
}

func TestADeleteStopsLateRowsUntilAFullCompactionDropsIt(t *testing.T) {
	for compacted, want := range map[bool]content{false: {}, true: {"k": doc(1)}} {
		r := newRig(t, "sequence.field=S")
		r.flush(put("k", doc(2)))
		r.flush(row.Row{Kind: row.Delete, Key: []byte("k"), Value: []byte(doc(100))})
		if compacted {
			r.run(store.Request{Mode: store.Optimize})
		}
		r.flush(put("k", doc(1)))
		r.want("the table", r.content(), want)
	}
}

func TestExpiredRowsGoOnlyInACompaction(t *testing.T) {
	r := newRig(t, "record-level.expire-time=100s record-level.time-field=S changelog-producer=full-compaction")
	r.clock.Store(2e9)
	null := "\x81\xa1S\xc0"
	testutil.Must(r.t, r.Write(ctx, put("old", doc(2e9-1)), put("edge", doc(2e9)), put("ms", doc(2e12-1000)), put("never", null)))
	_, end := r.commit(1).Changelog()
	r.clock.Add(100)
	r.commit(2)
	if len(r.content()) != 4 {
		t.Errorf("got %q, want all four rows", r.content())
	}
	r.run(store.Request{Mode: store.Optimize, Verify: true})
	r.want("the table", r.content(), content{"edge": doc(2e9), "never": null})
	if rows := r.changelog(end); rows != "" {
		t.Errorf("expiry wrote %q to the changelog, want nothing", rows)
	}
}

func TestABadRowKeepsItsWholeBatchOut(t *testing.T) {
	for options, rows := range map[string]map[string]row.Row{
		"":                       {"key is empty": put("", "v"), "limit is 16384": put(strings.Repeat("k", row.MaxKeySize+1), ""), "kind 9": {Kind: 9}},
		"merge-engine=first-row": {"ignore-delete": del("k")},
		"sequence.field=X":       {`lacks the sequence.field "X"`: put("k", doc(1)), "not a map": put("k", "text"), "even a delete": del("k")},

		"record-level.expire-time=1d record-level.time-field=S": {"is unreadable": put("k", "\x81\xa1S\xa1x"), "passes the end": put("k", "\x81\xa1S")},
	} {
		r := newRig(t, options)
		for words, bad := range rows {
			r.wantError(r.Write(ctx, put("good", "\x82\xa1S\x01\xa1X\x01"), bad), store.CodeInvalid, words)
		}
		r.want("the table", r.content(), content{})
	}
}

func TestReadersSeeWholeBatchesWhileWritersCommitAndCompact(t *testing.T) {
	r := newRig(t, "write-buffer-size=8kb deletion-vectors.enabled=true changelog-producer=lookup")
	var all sync.WaitGroup
	repeat := func(n int, work func(int) error) {
		all.Go(func() {
			for i := range n {
				if err := work(i); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	for range 2 {
		repeat(600, func(i int) error { return r.Write(ctx, put("a", fmt.Sprint(i)), put("z", fmt.Sprint(i))) })
	}
	repeat(40, func(i int) error { _, err := r.Commit(ctx, int64(i)); return err })
	repeat(20, func(int) error {
		_, err := r.Tree.Compact(ctx, store.Request{Mode: store.Optimize, Verify: true})
		return err
	})
	repeat(500, func(int) error {
		if got := r.content(); got["a"] != got["z"] || r.Pending() && r.Buffered() < 0 {
			return fmt.Errorf("saw %v, want a and z equal", got)
		}
		return nil
	})
	all.Wait()
	r.want("the table", r.content(), content{"a": "599", "z": "599"})
}
