package lsm_test

import (
	"context"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	v1 "github.com/cockroachdb/pebble"
	v2 "github.com/cockroachdb/pebble/v2"

	"github.com/tamp/tamp/internal/base/disk/disktest"
	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/pkg/lsm"
	"github.com/tamp/tamp/pkg/lsm/internal/offline"
	"github.com/tamp/tamp/pkg/lsm/internal/staged"
	"github.com/tamp/tamp/pkg/store"
)

// keysPerTable is the number of keys in each bottom table that prune makes.
const keysPerTable = 100

// prune makes a store with one bottom table for each of the percentages, whose values have the
// given size. A table above them deletes that share of each, and a few writes are only in the log.
func (o owner) prune(t *testing.T, dir string, valueSize int, deadPercent ...int) {
	t.Helper()
	random := rand.New(rand.NewPCG(1, 2))
	d := o.open(t, dir)
	for table := range deadPercent {
		for i := range keysPerTable {
			d.set(key(table*keysPerTable+i), randomValue(random, valueSize))
		}
		d.compact()
	}
	for table, dead := range deadPercent {
		for i := range dead {
			d.delete(key(table*keysPerTable + i))
		}
	}
	d.flush()
	d.merge([]byte("newest"), []byte("write"))
	d.set(key(1), []byte("written again"))
	d.close()
}

// stageSmall makes a small store and stages it. Its plan replaces two tables, and drops a third
// that needs both. It returns the store's content.
func (o owner) stageSmall(t *testing.T, dir string) (content string) {
	t.Helper()
	o.prune(t, dir, 40, 50, 60)
	if report := stageAll(t, dir); report.Tables != 3 || len(stagedTables(t, dir)) != 2 {
		t.Fatalf("staged %+v, want three tables and two files", report)
	}
	return o.content(t, dir)
}

func stageAll(t *testing.T, dir string) store.Staging {
	t.Helper()
	return testutil.Value(lsm.Closed(dir).Stage(t.Context(), wholeStore))(t)
}

func stagedTables(t *testing.T, dir string) []string {
	return glob(t, filepath.Join(dir, staged.FolderName), "*.table")
}

// copyOfStore returns the path of a new copy of a store, with its staged work.
func copyOfStore(t *testing.T, dir string) string {
	t.Helper()
	copied := filepath.Join(t.TempDir(), "db")
	disktest.Copy(t, dir, copied)
	return copied
}

// applyObserved is apply with a function that sees each change, and can fail it.
func (o owner) applyObserved(dir string, observe func(offline.Change) error) (store.Staging, error) {
	// The two libraries' closed stores each keep the same type in a field that is not exported.
	inner := (*offline.Store)(reflect.ValueOf(o.closed(dir)).Elem().FieldByName("offline").UnsafePointer())
	inner.Observe = observe
	return inner.Apply(context.Background(), false)
}

// wantIntact has the owner start, and wants the content and levels that Pebble finds in order.
func (o owner) wantIntact(t failer, dir, content string) {
	t.Helper()
	d := o.open(t, dir)
	defer d.close()
	d.wantIntact(content)
}

func (d db) wantIntact(content string) {
	d.t.Helper()
	if d.content(nil) != content {
		d.t.Fatalf("the owner reads other content than before, want the same")
	}
	d.do(func(p *v1.DB) error { return p.CheckLevels(nil) }, func(p *v2.DB) error { return p.CheckLevels(nil) })
}

// wantApplied applies the staged work, and wants that number of tables replaced and the content kept.
func (o owner) wantApplied(t *testing.T, dir string, tables int, content string) store.Staging {
	t.Helper()
	applied := testutil.Value(o.apply(dir, false))(t)
	if applied.Tables != tables {
		t.Fatalf("applied %+v, want %d tables", applied, tables)
	}
	o.wantIntact(t, dir, content)
	return applied
}

// ownersFiles is the fingerprint of a store without its staged work.
func ownersFiles(t *testing.T, dir string) string {
	t.Helper()
	lines := strings.Split(disktest.Fingerprint(t, dir), "\n")
	return strings.Join(slices.DeleteFunc(lines, func(line string) bool { return strings.Contains(line, staged.FolderName) }), "\n")
}

func wantUnchanged(t *testing.T, before, after string) {
	t.Helper()
	if after != before {
		t.Errorf("the files became\n%s\nwant them as they were:\n%s", after, before)
	}
}

func wantNoStagedFolder(t *testing.T, dir string) {
	t.Helper()
	if entries, err := os.ReadDir(filepath.Join(dir, staged.FolderName)); err == nil {
		t.Errorf("the staged folder is left with %v, want it gone", entries)
	}
}

func wantNoteWith(t *testing.T, notes []string, words string) {
	t.Helper()
	if !strings.Contains(strings.Join(notes, "\n"), words) {
		t.Errorf("the notes are %q, want one with %q", notes, words)
	}
}

func wantFailure(t *testing.T, err error, code store.Code, words string) {
	t.Helper()
	if err == nil || store.CodeOf(err) != code || !strings.Contains(err.Error(), words) {
		t.Fatalf("got %q (%v), want %q with %q", store.CodeOf(err), err, code, words)
	}
}

// afterFirstTable returns a request for the whole store that calls do once, when one table is staged.
func afterFirstTable(t *testing.T, dir string, do func()) store.StageRequest {
	req := wholeStore
	done := false
	req.OnProgress = func(p store.Progress) {
		if !done && p.Phase == store.PhaseCompact && p.Done > 0 && len(stagedTables(t, dir)) > 0 {
			done = true
			do()
		}
	}
	return req
}

// withSmallMemtable makes the owner quick to open, and its logs small.
func (o owner) withSmallMemtable() owner {
	const size = 64 << 10
	o.v1 = func(options *v1.Options) { options.MemTableSize = size }
	o.v2 = func(options *v2.Options) { options.MemTableSize = size }
	return o
}
