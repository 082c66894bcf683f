package stagetest

import (
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	v1 "github.com/cockroachdb/pebble"
	v2 "github.com/cockroachdb/pebble/v2"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/format/pebbledir"
	"github.com/tamp/tamp/pkg/lsm/internal/sst"
)

func TestLevelZeroKeepsItsOrder(t *testing.T) {
	t.Parallel()
	each(t, owners, func(t *testing.T, o owner) {
		// The two older tables lose both their oldest and their newest key, and get higher numbers
		// than the newest table. All three keep a part of one key's merged value.
		part := func(value string) write { return write{kind: merge, key: key(slots), value: []byte(value)} }
		o.use(t, func(s script) {
			s.flush(slices.Concat(sets(0, 50, 100), []write{part("first")}, sets(50, 100, 100))...)
			s.flush(slices.Concat(sets(0, 20, 101), []write{part("second")}, sets(80, 100, 101))...)
			s.flush(slices.Concat(sets(0, 10, 102), []write{part("third")}, sets(90, 100, 102))...)
		})
		applied := o.wantApplied(t, o.stage(t))
		order := func(version pebbledir.Version) (tables []string) {
			for _, table := range version.Tables {
				tables = append(tables, fmt.Sprintf("level %d, %d to %d", table.Level, table.OldestSeq, table.NewestSeq))
			}
			slices.Sort(tables)
			return tables
		}
		if got, want := order(applied.after), order(applied.before); applied.Tables != 2 || !slices.Equal(got, want) {
			t.Errorf("%d swaps gave the sequence bounds %q, want 2 swaps and %q", applied.Tables, got, want)
		}
	})
}

// wantLeftAlone stages and applies. It fails unless the chosen tables stay, and a note names them.
func (o owner) wantLeftAlone(t *testing.T, chosen func(pebbledir.Table) bool, words string) {
	t.Helper()
	work := o.stage(t)
	applied := o.wantApplied(t, work)
	notes := strings.Join(work.Notes, "\n")
	named := false
	for number, table := range applied.before.Tables {
		if !chosen(table) {
			continue
		}
		named = named || strings.Contains(notes, fmt.Sprintf("%06d", number))
		if !reflect.DeepEqual(applied.after.Tables[number], table) {
			t.Errorf("table %d became %+v, want it to stay %+v", number, applied.after.Tables[number], table)
		}
	}
	if !named || !strings.Contains(notes, words) {
		t.Errorf("the notes are %q, want %q and the number of such a table", notes, words)
	}
}

// shadow writes two tables, of which the second replaces half of the first. The second also deletes
// half of the slots under them, and must keep those tombstones.
func (s script) shadow() {
	s.t.Helper()
	s.flush(sets(0, 40, 100)...)
	s.flush(slices.Concat(sets(0, 20, 101), deletes(40, slots))...)
}

func TestVirtualTablesAreNamedAndNotReplaced(t *testing.T) {
	t.Parallel()
	each(t, []owner{{Library: 1, Format: formatExcise}, newest}, func(t *testing.T, o owner) {
		o.use(t, func(s script) {
			s.fill()
			testutil.Must(t, s.ingest(sets(101, 102, 10), &span{key(100), key(120)}))
			s.shadow()
		})
		o.wantLeftAlone(t, pebbledir.Table.Virtual, "are virtual")
	})
}

func TestTablesWithBlobReferencesAreNamedAndNotReplaced(t *testing.T) {
	t.Parallel()
	o := newest.in(t)
	o.Blobs = true
	o.use(t, func(s script) {
		s.flush(sets(40, slots, blobValueSize)...)
		s.shadow()
	})
	o.wantLeftAlone(t, func(table pebbledir.Table) bool { return len(table.BlobReferences) > 0 }, "blob files")
}

func TestATableIsReadOnlyWithinItsBounds(t *testing.T) {
	t.Parallel()
	each(t, []owner{oldest, newest}, func(t *testing.T, o owner) {
		o.use(t, func(s script) {
			s.flush(append([]write{{kind: rangeDelete, key: key(0), end: key(50)}}, sets(0, 50, 10)...)...)
		})
		entry := o.version(t).SortedTables()[0]
		entry.Points = &pebbledir.Bounds{Smallest: pebbledir.Key{User: key(20)}, Largest: pebbledir.Key{User: key(22)}}
		var got []string
		testutil.Must(t, sst.Use(o.dir(), entry, func(table *sst.Table) error {
			for _, d := range testutil.Value(table.RangeDeletes())(t) {
				got = append(got, fmt.Sprintf("%s to %s", d.Start, d.End))
			}
			points := testutil.Value(table.Points())(t)
			for points.Next() {
				got = append(got, string(points.UserKey))
			}
			return points.Close()
		}))
		if want := []string{"0020 to 0022", "0020", "0021", "0022"}; !slices.Equal(got, want) {
			t.Errorf("read %q, want %q", got, want)
		}
	})
}

func TestRangeKeysOutliveThePointsOfTheirTable(t *testing.T) {
	t.Parallel()
	each(t, owners[1:], func(t *testing.T, o owner) {
		o.use(t, func(s script) {
			s.flush(write{kind: rangeKeySet, key: key(0), end: key(slots), suffix: []byte("@1"), value: []byte("older")})
			s.flush(append(sets(0, 100, 100),
				write{kind: rangeKeySet, key: key(10), end: key(150), suffix: []byte("@2"), value: []byte("newer")},
				write{kind: rangeKeyUnset, key: key(20), end: key(30), suffix: []byte("@1")},
				write{kind: rangeKeyDelete, key: key(40), end: key(50)})...)
			s.flush(write{kind: rangeDelete, key: key(0), end: key(slots)})
		})
		tables := o.wantApplied(t, o.stage(t)).after.SortedTables()
		if len(tables) != 2 || slices.ContainsFunc(tables, func(table pebbledir.Table) bool { return table.Points != nil }) {
			t.Errorf("the store has the tables %+v, want two with only range keys", tables)
		}
	})
}

func TestAReplacementIsWrittenAsItsOriginalWas(t *testing.T) {
	t.Parallel()
	for name, tuned := range map[string]bool{"snappy without filters": false, "zstd with filters": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			each(t, []owner{oldest, owners[2], newest}, func(t *testing.T, o owner) {
				o.Zstd = tuned && (o.Library == 2 || !cgo)
				o.Filters = tuned
				o.use(t, script.bloat)
				for _, f := range testutil.Value(pebbledir.List(o.dir()))(t) {
					testutil.Must(t, os.Chmod(o.dir()+"/"+f.Name, 0o640))
				}
				want := o.describeBottom(t)
				o.wantAppliedInPlace(t)
				if got := o.describeBottom(t); got != want {
					t.Errorf("the replacement has %s, want %s", got, want)
				}
			})
		})
	}
}

// wantAppliedInPlace stages and applies without the copies of a comparison, which change files' modes.
func (o owner) wantAppliedInPlace(t *testing.T) {
	t.Helper()
	work := o.stage(t)
	if applied := testutil.Value(o.apply(t.Context()))(t); applied.Tables != work.Tables {
		t.Fatalf("applied %+v, want all %d staged tables", applied, work.Tables)
	}
}

// describeBottom says how the last table of the lowest level was written.
func (o owner) describeBottom(t *testing.T) (description string) {
	t.Helper()
	tables := o.version(t).SortedTables()
	entry := tables[len(tables)-1]
	mode := testutil.Value(os.Stat(sst.Path(o.dir(), entry.File)))(t).Mode()
	testutil.Must(t, sst.Use(o.dir(), entry, func(table *sst.Table) error {
		p := testutil.Value(table.Properties())(t)
		description = fmt.Sprintf("the mode %v, format %v, compression %s, filter %q and merger %s",
			mode, testutil.Value(table.TableFormat())(t), p.CompressionName, p.FilterPolicyName, p.MergerName)
		return nil
	}))
	return description
}

func TestAReplacementKeepsTheMarkForCompaction(t *testing.T) {
	t.Parallel()
	each(t, []owner{oldest, newest}, func(t *testing.T, o owner) {
		o.use(t, script.bloat)
		version := o.version(t)
		bottom := version.SortedTables()[1]
		bottom.NeedsCompaction = true
		version.Tables[bottom.Number] = bottom.Replacement(bottom.Number, bottom.Size, bottom.Points, nil)
		testutil.Must(t, os.WriteFile(o.manifestPath(t), version.Manifest(), 0o644))
		o.wantApplied(t, o.stage(t))
		marked := 0
		o.use(t, func(s script) {
			switch d := s.db.(type) {
			case interface{ Metrics() *v1.Metrics }:
				marked = d.Metrics().Compact.MarkedFiles
			case interface{ Metrics() *v2.Metrics }:
				marked = d.Metrics().Compact.MarkedFiles
			}
		})
		if marked != 1 {
			t.Errorf("the owner finds %d marked tables, want 1", marked)
		}
	})
}
