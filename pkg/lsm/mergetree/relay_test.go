package mergetree_test

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/tamp/tamp/internal/base/testutil"
)

// Such a changelog is written beside its data, by another goroutine.
func TestALongChangelogIsWholeAfterAFailureAtAnyPoint(t *testing.T) {
	r := newRig(t, "changelog-producer=input")
	rows := span(0, 12_000, 0)
	empty := r.commit(1)
	testutil.Must(r.t, r.Write(ctx, rows...))
	for failing := int64(1); ; failing++ {
		var writes atomic.Int64
		r.fault.Store(new(func(op errorfs.Op) error {
			if op.Kind == errorfs.OpFileWrite && strings.HasSuffix(op.Path, ".changelog.sst") && writes.Add(1) == failing {
				return errorfs.ErrInjected
			}
			return nil
		}))
		if r.Flush(ctx) == nil {
			if writes.Load() >= failing || failing < 4 {
				t.Fatalf("write %d did not fail the flush, want an error from each of at least three writes", failing)
			}
			break
		}
		r.wantOnly(empty)
	}
	r.commit(2)
	var want []string
	for _, each := range rows {
		want = append(want, fmt.Sprintf("+I%s=%s", each.Key, each.Value))
	}
	if got := r.changelog(0); got != strings.Join(want, " ") {
		t.Errorf("the changelog has %d rows, and is not the %d that were written", strings.Count(got, "+I"), len(want))
	}
}
