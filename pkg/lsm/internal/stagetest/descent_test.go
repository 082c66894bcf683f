package stagetest

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"

	v1 "github.com/cockroachdb/pebble"
	v2 "github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/sstable"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/format/pebbledir"
	"github.com/tamp/tamp/pkg/lsm/internal/staged"
)

// restoreFiles gives the store the files of a backup, and keeps the staged folder. In place, it
// writes into the files that exist, and so also into the MANIFEST that the folder has a link to.
func (o owner) restoreFiles(t *testing.T, backup string, inPlace bool) {
	t.Helper()
	from := owner{Root: backup}.dir()
	for _, entry := range testutil.Value(os.ReadDir(o.dir()))(t) {
		_, err := os.Stat(filepath.Join(from, entry.Name()))
		if entry.Name() != staged.FolderName && (!inPlace || err != nil) {
			testutil.Must(t, os.Remove(filepath.Join(o.dir(), entry.Name())))
		}
	}
	for _, entry := range testutil.Value(os.ReadDir(from))(t) {
		content := testutil.Value(os.ReadFile(filepath.Join(from, entry.Name())))(t)
		testutil.Must(t, os.WriteFile(filepath.Join(o.dir(), entry.Name()), content, 0o644))
	}
}

// outline describes a version's tables by all but their times of creation.
func outline(version pebbledir.Version) (tables []string) {
	for _, t := range version.SortedTables() {
		tables = append(tables, fmt.Sprint(t.Level, t.Number, t.Size, t.Bounds(), t.OldestSeq, t.NewestSeq))
	}
	return tables
}

func TestWorkIsStaleAfterARestoreWhoseTablesHaveTheSameNumbersAndSizes(t *testing.T) {
	t.Parallel()
	// Both histories delete the first and the last slot, and as many others.
	history := func(digit int) (writes []write) {
		for slot := range slots {
			if slot == 0 || slot == slots-1 || slot%10 == digit {
				writes = append(writes, write{kind: plainDelete, key: key(slot)})
			}
		}
		return writes
	}
	for _, inPlace := range []bool{false, true} {
		// After two restarts the owner has deleted the MANIFEST of the name that was scanned.
		for _, restarts := range []int{0, 2} {
			t.Run(fmt.Sprintf("in place %v, %d restarts", inPlace, restarts), func(t *testing.T) {
				t.Parallel()
				each(t, []owner{oldest, newest}, func(t *testing.T, o owner) {
					o.tuneV1 = func(options *v1.Options) { options.Levels[0].Compression = v1.NoCompression }
					o.tuneV2 = func(options *v2.Options) {
						options.Levels[0].Compression = func() *sstable.CompressionProfile { return sstable.NoCompression }
					}
					o.use(t, script.fill)
					backup := o.backup(t)
					o.use(t, func(s script) { s.flush(history(3)...) })
					o.stage(t)
					scanned := outline(o.version(t))

					o.restoreFiles(t, backup, inPlace)
					o.use(t, func(s script) { s.flush(history(4)...) })
					for range restarts {
						o.use(t, func(script) {})
					}
					if restored := outline(o.version(t)); !slices.Equal(restored, scanned) {
						t.Fatalf("the restored store has the tables %v, want the test to repeat %v", restored, scanned)
					}
					o.wantStale(t, "descend")
				})
			})
		}
	}
}

func TestWorkIsAppliedAfterARestart(t *testing.T) {
	t.Parallel()
	each(t, owners, func(t *testing.T, o owner) {
		o.use(t, script.bloat)
		work := o.stage(t)
		scanned := o.version(t).Position.Manifest
		o.use(t, func(s script) { s.flush(sets(10, 20, 100)...) })
		o.use(t, func(s script) { s.flush(sets(15, 30, 100)...) })
		if applied := o.wantApplied(t, work); applied.before.Position.Manifest == scanned {
			t.Errorf("the store still has %s, want the restarts to have replaced it", scanned)
		}
	})
}

// A power cut takes the end of a MANIFEST that was not synced, and so the deletes that made values dead.
func TestWorkIsStaleAfterTheManifestHasLostItsLastRecord(t *testing.T) {
	t.Parallel()
	for name, restarts := range map[string]bool{"at once": false, "after a restart": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			each(t, []owner{oldest, newest}, func(t *testing.T, o owner) {
				var before pebbledir.Version
				var size int64
				o.use(t, func(s script) {
					s.fill()
					before = o.version(t)
					size = testutil.Value(os.Stat(o.manifestPath(t)))(t).Size()
					testutil.Must(t, s.ingest(deletes(0, slots), nil))
				})
				o.stage(t)
				testutil.Must(t, os.Truncate(o.manifestPath(t), size))
				if after := o.version(t); !reflect.DeepEqual(after, before) {
					t.Fatalf("the shortened MANIFEST gives %+v, want %+v", after, before)
				}
				if restarts {
					o.use(t, func(script) {})
				}
				o.wantStale(t, "descend")
			})
		})
	}
}

func TestWorkIsStaleAfterTheFormatIsRaised(t *testing.T) {
	t.Parallel()
	each(t, []owner{{Library: 1, Format: 13}, {Library: 2, Format: 16}}, func(t *testing.T, o owner) {
		o.use(t, script.bloat)
		o.stage(t)
		o.Format += 2
		o.use(t, func(script) {})
		o.wantStale(t, "format has changed")
	})
}

func (o owner) manifestPath(t *testing.T) string {
	t.Helper()
	return testutil.Value(pebbledir.Identify(o.dir()))(t).ManifestPath()
}
