package stagetest

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"testing"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/format/pebbledir"
	"github.com/tamp/tamp/pkg/lsm"
	"github.com/tamp/tamp/pkg/store"
)

// furtherSteps is how much is written to both stores between their two comparisons.
const furtherSteps = 100

// outcome is what an apply has done.
type outcome struct {
	store.Staging
	before, after pebbledir.Version
}

// gone lists the tables that have left the MANIFEST.
func (o outcome) gone() (tables []pebbledir.Table) {
	return slices.DeleteFunc(o.before.SortedTables(), func(t pebbledir.Table) bool {
		_, live := o.after.Tables[t.Number]
		return live
	})
}

// applyAndCompare applies the staged work to a closed store, and fails unless the owner reads the
// same as from a copy without the apply. It leaves the store as the apply has made it.
func (o owner) applyAndCompare(t *testing.T, seed uint64) outcome {
	t.Helper()
	control := o.backup(t)
	result := outcome{before: o.version(t)}
	result.Staging = testutil.Value(o.apply(t.Context()))(t)
	result.after = o.version(t)
	if gone := len(result.gone()); gone != result.Tables {
		t.Fatalf("%d tables have left the MANIFEST, want the %d that the apply reports", gone, result.Tables)
	}
	if seed%2 == 0 {
		testutil.Must(t, lsm.Closed(o.dir()).RemoveReplaced(result.Staging))
	}
	applied := o.backup(t)
	// Each store is read at the same path, because its options name the directory of its logs.
	o.restore(t, control)
	want, wantLater := o.readTwice(t, "the control", seed)
	o.restore(t, applied)
	applied = o.backup(t)
	got, gotLater := o.readTwice(t, "the applied store", seed)
	wantSame(t, "after the apply", got, want)
	wantSame(t, "after further writes and a full compaction", gotLater, wantLater)
	o.restore(t, applied)
	return result
}

// readTwice lists the content of a closed store, and again after further writes and a full compaction.
func (o owner) readTwice(t *testing.T, what string, seed uint64) (first, second []string) {
	t.Helper()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatalf("want the owner to use %s without an error, got %v", what, err)
		}
	}
	o.Compacts = false
	d, err := o.open()
	must(err)
	w := workload{owner: o, db: d}
	defer func() { must(w.close()) }()
	first, err = d.list()
	must(err)
	must(w.singleDeleteAll())
	must(w.run(seed, furtherSteps))
	must(d.compact(allKeys))
	second, err = d.list()
	must(err)
	return first, second
}

// wantSame fails at the first line in which two listings differ.
func wantSame(t *testing.T, when string, got, want []string) {
	t.Helper()
	got = append(slices.Clone(got), "the end")
	want = append(slices.Clone(want), "the end")
	for i := range min(len(got), len(want)) {
		if got[i] != want[i] {
			t.Fatalf("the content differs %s:\n got %s\nwant %s", when, got[i], want[i])
		}
	}
}

func (o owner) version(t *testing.T) pebbledir.Version {
	t.Helper()
	return testutil.Value(testutil.Value(pebbledir.Identify(o.dir()))(t).ReadVersion())(t)
}

// backup copies the store and its logs, and returns the path of the copy.
func (o owner) backup(t *testing.T) string {
	t.Helper()
	for attempt := 1; ; attempt++ {
		path := t.TempDir() + "/copy"
		// An owner that has the store open may still be deleting its obsolete files.
		if err := os.CopyFS(path, os.DirFS(o.Root)); !errors.Is(err, fs.ErrNotExist) || attempt == 10 {
			testutil.Must(t, err)
			return path
		}
	}
}

// restore moves a backup into the place of the store.
func (o owner) restore(t *testing.T, backup string) {
	t.Helper()
	testutil.Must(t, os.RemoveAll(o.Root), os.Rename(backup, o.Root))
}
