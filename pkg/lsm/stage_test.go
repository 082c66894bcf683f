package lsm_test

import (
	"context"
	"math/rand/v2"
	"testing"

	"github.com/tamp/tamp/internal/base/disk/disktest"
	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/pkg/lsm"
	"github.com/tamp/tamp/pkg/lsm/lsmv1"
	"github.com/tamp/tamp/pkg/store"
)

// wholeStore is a budget that is enough for any store.
var wholeStore = store.StageRequest{Budget: store.Budget{Share: 1}}

// apply applies the staged work with the library that fits the owner's format.
func (o owner) apply(dir string, verify bool) (store.Staging, error) {
	if o.format < 13 {
		return lsmv1.Closed(dir).Apply(context.Background(), verify)
	}
	return lsm.Closed(dir).Apply(context.Background(), verify)
}

func TestStagingFreesNineTenthsOfWhatAClosedCompactionDoes(t *testing.T) {
	t.Parallel()
	for name, history := range garbageHistories {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			each(t, func(t *testing.T, o owner) {
				dir, control := t.TempDir(), t.TempDir()+"/control"
				d := o.open(t, dir)
				d.fill(monitoredKeys)
				d.compact()
				history(d, rand.New(rand.NewPCG(1, 2)))
				d.flush()
				want := d.content(nil)
				dryRun := wholeStore
				dryRun.DryRun = true
				estimate := testutil.Value(lsm.Closed(dir).Stage(t.Context(), dryRun))(t)
				staged := testutil.Value(lsm.Closed(dir).Stage(t.Context(), wholeStore))(t)
				wantNear(t, "the dry run's gain", estimate.Frees, staged.Frees)
				d.close()
				disktest.Copy(t, dir, control)

				applied := testutil.Value(o.apply(dir, o.tuned))(t)
				if applied.Frees != staged.Frees || o.content(t, dir) != want {
					t.Fatalf("applied %+v of %+v, want all of it and the same content", applied, staged)
				}
				testutil.Must(t, lsm.Closed(dir).RemoveReplaced(applied))
				after := sizeOf(t, dir, "*.sst")
				o.tidy(t, control)
				before := sizeOf(t, control, "*.sst")
				testutil.Value(o.closed(control).Compact(t.Context(), store.Request{}))(t)
				if closed := before - sizeOf(t, control, "*.sst"); before-after != applied.Frees || applied.Frees < closed*9/10 {
					t.Errorf("reported %d bytes and freed %d, want the same, and nine tenths of %d", applied.Frees, before-after, closed)
				}
				o.tidy(t, dir)
				if o.content(t, dir) != want || len(glob(t, dir, "tamp*")) > 0 {
					t.Error("the owner's start changed the content, or the staged folder is left")
				}
			}, oldOwner, owner{version: 2, format: 13, tuned: true}, newOwner)
		})
	}
}
