package stagetest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"testing"

	v1 "github.com/cockroachdb/pebble"
	v2 "github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"
	"github.com/cockroachdb/pebble/v2/record"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/sstable/colblk"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/pkg/lsm"
	"github.com/tamp/tamp/pkg/store"
)

// appendEdit adds a record to the store's MANIFEST, and returns the file's new content.
func (o owner) appendEdit(t *testing.T, edit []byte) []byte {
	t.Helper()
	var extended bytes.Buffer
	writer := record.NewWriter(&extended)
	reader := record.NewReader(bytes.NewReader(testutil.Value(os.ReadFile(o.manifestPath(t)))(t)), 0)
	for next, err := reader.Next(); !errors.Is(err, io.EOF); next, err = reader.Next() {
		testutil.Must(t, err)
		testutil.Value(writer.WriteRecord(testutil.Value(io.ReadAll(next))(t)))(t)
	}
	testutil.Value(writer.WriteRecord(edit))(t)
	testutil.Must(t, writer.Close())
	testutil.Must(t, os.WriteFile(o.manifestPath(t), extended.Bytes(), 0o644))
	return extended.Bytes()
}

func TestAnUnknownTagInTheManifestIsRefused(t *testing.T) {
	t.Parallel()
	bound := append([]byte{9, 'z'}, make([]byte, 8)...)
	table := bytes.Join([][]byte{{103, 6, 99, 1}, bound, bound, {0, 0}}, nil)
	// Pebble itself would pass over a table's field with a tag below 64, and so lose it.
	for name, edit := range map[string][]byte{"of an edit": {120}, "of a table": append(table, 30, 0, 1)} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			o := newest.in(t)
			o.use(t, script.bloat)
			o.stage(t)
			want := o.appendEdit(t, edit)
			_, errApply := o.apply(t.Context())
			_, errStage := lsm.Closed(o.dir()).Stage(t.Context(), wholeStore)
			if store.CodeOf(errApply) != store.CodeUnsupported || store.CodeOf(errStage) != store.CodeUnsupported {
				t.Errorf("the apply gave %v and staging %v, want both refused as unsupported", errApply, errStage)
			}
			if !bytes.Equal(testutil.Value(os.ReadFile(o.manifestPath(t)))(t), want) {
				t.Error("the store has another MANIFEST, want it unchanged")
			}
		})
	}
}

// noIntervals is the mapper of a property collector that only the owner has.
type noIntervals struct{}

func (noIntervals) MapPointKey(sstable.InternalKey, []byte) (sstable.BlockInterval, error) {
	return sstable.BlockInterval{}, nil
}

func (noIntervals) MapRangeKeys(sstable.Span) (sstable.BlockInterval, error) {
	return sstable.BlockInterval{}, nil
}

// ownFilter is a filter policy that only the owner has.
type ownFilter struct{ bloom.FilterPolicy }

func (ownFilter) Name() string { return "own" }

func TestCodeThatOnlyTheOwnerHasIsRefused(t *testing.T) {
	t.Parallel()
	for words, tune := range map[string]func(*v2.Options){
		"comparer": func(options *v2.Options) {
			comparer := *v2.DefaultComparer
			comparer.Name = "own"
			options.Comparer = &comparer
		},
		"merger": func(options *v2.Options) { options.Merger = &v2.Merger{Name: "own", Merge: v2.DefaultMerger.Merge} },
		"key schema": func(options *v2.Options) {
			schema := colblk.DefaultKeySchema(v2.DefaultComparer, 16)
			schema.Name = "own"
			options.KeySchema = schema.Name
			options.KeySchemas = sstable.MakeKeySchemas(&schema)
		},
		"property collector": func(options *v2.Options) {
			options.BlockPropertyCollectors = append(options.BlockPropertyCollectors, func() v2.BlockPropertyCollector {
				return sstable.NewBlockIntervalCollector("own", noIntervals{}, nil)
			})
		},
		"filter policy": func(options *v2.Options) { options.Levels[0].FilterPolicy = ownFilter{10} },
	} {
		t.Run(words, func(t *testing.T) {
			t.Parallel()
			o := newest.in(t)
			o.tuneV2 = tune
			o.use(t, script.bloat)
			o.wantRefused(t, words+` "own"`)
		})
	}
}

func TestAFilterThatTheOptionsNoLongerNameIsRefused(t *testing.T) {
	t.Parallel()
	o := newest.in(t)
	o.tuneV2 = func(options *v2.Options) { options.Levels[0].FilterPolicy = ownFilter{10} }
	o.use(t, script.bloat)
	o.tuneV2 = nil
	o.use(t, func(script) {})
	o.wantRefused(t, `filter policy "own"`)
}

// withSplit returns an owner whose comparer has the default name, and splits keys before an @.
func (o owner) withSplit() owner {
	split := func(key []byte) int {
		prefix, _, _ := bytes.Cut(key, []byte("@"))
		return len(prefix)
	}
	o.tuneV1 = func(options *v1.Options) { options.Comparer.Split = split }
	o.tuneV2 = func(options *v2.Options) {
		comparer := *v2.DefaultComparer
		comparer.Split = split
		options.Comparer = &comparer
	}
	return o
}

// versions returns two writes with different suffixes for each slot from first up to end.
func versions(first, end int) (writes []write) {
	for _, w := range sets(first, end, 100) {
		for suffix := range 2 {
			writes = append(writes, write{kind: set, key: fmt.Appendf(nil, "%s@%d", w.key, suffix), value: w.value})
		}
	}
	return writes
}

// A Split function shows in filters, in columnar blocks, and in the rows of table formats 3 and 4.
// Any other table is the same with or without it.
func TestASplitFunctionUnderTheDefaultNameIsRefused(t *testing.T) {
	t.Parallel()
	withFilters := []owner{{Library: 1, Format: 1, Filters: true}, {Library: 2, Format: 24, Filters: true}}
	without := []owner{{Library: 1, Format: 16}, {Library: 2, Format: 16}, newest}
	for name, suffixed := range map[string][]write{"first keys": versions(0, 10), "last keys": versions(slots, slots+10)} {
		for filters, owners := range map[string][]owner{"filters": withFilters, "no filters": without} {
			t.Run("suffixes on the "+name+" and "+filters, func(t *testing.T) {
				t.Parallel()
				each(t, owners, func(t *testing.T, o owner) {
					o = o.withSplit()
					o.use(t, func(s script) {
						s.flush(append(sets(10, slots, 100), suffixed...)...)
						s.flush(deletes(10, slots)...)
					})
					o.wantRefused(t, "Split")
				})
			})
		}
	}
}

// The table with suffixes has too little garbage to be replaced, but decides whether a tombstone may go.
func TestASplitFunctionIsRefusedInATableThatIsOnlyRead(t *testing.T) {
	t.Parallel()
	o := newest.in(t).withSplit()
	o.use(t, func(s script) {
		s.flush(append(versions(0, 1), sets(1, slots, 100)...)...)
		s.flush(write{kind: rangeDelete, key: key(0), end: key(1)})
	})
	o.wantRefused(t, "Split")
}
