package mergetree_test

import (
	"fmt"
	"testing"

	"pgregory.net/rapid"

	"github.com/tamp/tamp/internal/base/testutil"
)

func TestClearLeavesNoRowInTheTreeOrInItsChangelog(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r := newRig(t, rapid.SampledFrom([]string{
			"", "changelog-producer=input", "changelog-producer=lookup", "changelog-producer=lookup lookup-wait=false",
			"changelog-producer=lookup deletion-vectors.enabled=true", "deletion-vectors.enabled=true", "changelog-producer=lookup write-only=true",
			"changelog-producer=full-compaction full-compaction.delta-commits=3", "changelog-producer=lookup ignore-delete=true",
			"merge-engine=first-row changelog-producer=lookup ignore-delete=true", "merge-engine=first-row ignore-delete=true",
			"changelog-producer=lookup sequence.field=S",
		}).Draw(t, "options"))
		r.config.FollowFlushes = true
		r.reopen()
		for i, step := range rapid.SliceOfN(rapid.IntRange(0, 5), 0, 25).Draw(t, "steps") {
			next := put(fmt.Sprint(rapid.IntRange(0, 5).Draw(t, "key")), doc(int64(100+i)))
			switch step {
			case 0:
				r.commit(int64(i))
			case 1:
				r.flush(next)
			case 2:
				next.Kind = del("").Kind
				fallthrough
			default:
				testutil.Must(t, r.Write(ctx, next))
			}
		}
		testutil.Must(t, r.Clear(ctx))
		r.want("the cleared tree", r.content(), content{})
		if levels := levelsOf(r.commit(30)); len(levels) > 0 {
			t.Fatalf("files are left in the levels %v, want none", levels)
		}
		r.reopen()
		c := r.committed()
		replayed := content{}
		for change, err := range c.Changelog(ctx, 0) {
			testutil.Must(t, err)
			replayed[string(change.Key)] = string(change.Value)
			if change.Kind.Retracts() {
				delete(replayed, string(change.Key))
			}
		}
		c.Close()
		r.want("the replayed changelog", replayed, content{})
		// No cleared row wins over a new one, even by its sequence field.
		r.flush(put("1", doc(1)))
		r.want("the tree after a write", r.content(), content{"1": doc(1)})
	})
}

func TestClearReportsEachRowOnceAndIsDurableWithTheNextCommit(t *testing.T) {
	r := newRig(t, "changelog-producer=lookup")
	r.flush(put("a", "1"), put("b", "2"))
	r.commit(1)
	testutil.Must(t, r.Clear(ctx))
	r.reopen()
	r.want("the tree without a commit", r.content(), content{"a": "1", "b": "2"})
	testutil.Must(t, r.Write(ctx, put("c", "3")), r.Clear(ctx), r.Clear(ctx))
	_, end := r.commit(2).Changelog()
	if got, want := r.changelog(0), "+Ia=1 +Ib=2 -Da=1 -Db=2"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	r.TrimChangelog(end)
	s := r.commit(3)
	r.wantOnly(s)
	if len(s.Files()) > 0 {
		t.Errorf("got the files %v, want none", s.Files())
	}
}
