package lsm_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"

	v1 "github.com/cockroachdb/pebble"
	v2 "github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/pkg/lsm"
	"github.com/tamp/tamp/pkg/store"
)

// forcible owners can have their bottom tables rewritten online.
var forcible = []owner{{version: 1, format: 16}, {version: 2, format: 13}, newOwner}

// deep gives a small store the levels of a large one, so that level 0 does not
// merge straight into the bottom.
func (o owner) deep() owner {
	o.v1 = func(options *v1.Options) {
		options.LBaseMaxBytes = 2 << 20
		options.Levels[0].TargetFileSize = 16 << 10
	}
	o.v2 = func(options *v2.Options) {
		options.LBaseMaxBytes = 2 << 20
		options.TargetFileSizes[0] = 16 << 10
	}
	return o
}

// serve opens a store for the length of a test.
func (o owner) serve(t *testing.T) (db, string) {
	dir := t.TempDir()
	d := o.open(t, dir)
	t.Cleanup(d.close)
	return d, dir
}

func (d db) shard() store.Store {
	d.t.Helper()
	shard, err := d.attach()
	testutil.Must(d.t, err)
	return shard
}

// tamp runs an online job that must succeed and keep the content.
func (d db) tamp(req store.Request) store.Result {
	d.t.Helper()
	content := d.content(nil)
	result, err := d.shard().Compact(context.Background(), req)
	testutil.Must(d.t, err)
	if d.content(nil) != content {
		d.t.Fatalf("the content changed")
	}
	return result
}

// fillBottom fills the store and brings everything to the bottom.
func (d db) fillBottom(n int) {
	d.fill(n)
	d.tamp(store.Request{Mode: store.Optimize})
}

func (d db) compactions() (running int64) {
	if d.v1 != nil {
		return d.v1.Metrics().Compact.NumInProgress
	}
	return d.v2.Metrics().Compact.NumInProgress
}

func (d db) wantNothingToDo(t *testing.T, dir string, mode store.Mode) {
	t.Helper()
	tables := strings.Join(glob(t, dir, "*.sst"), " ")
	if again := d.tamp(store.Request{Mode: mode}); again.Written != 0 || again.Skipped == "" || strings.Join(glob(t, dir, "*.sst"), " ") != tables {
		t.Errorf("another run gave %+v", again)
	}
}

func TestReclaimRewritesOnlyWhereGarbageIs(t *testing.T) {
	const n = 60_000
	for name, spoil := range map[string]func(d db){
		"deletes": func(d db) {
			for i := n / 2; i < n/2+n/10; i++ {
				d.delete(key(i))
			}
		},
		"range delete": func(d db) { d.deleteRange(key(n/2), key(n/2+n/10)) },
		"overwrites": func(d db) {
			for i := n / 2; i < n/2+n/10; i++ {
				d.set(key(i), nil)
			}
			d.flush()
		},
	} {
		t.Run(name, func(t *testing.T) {
			each(t, func(t *testing.T, o owner) {
				d, dir := o.deep().serve(t)
				d.fillBottom(n)
				before := sizeOf(t, dir, "*.sst")
				spoil(d)
				for i := 0; i < n; i += 1000 {
					d.set(append(key(i), '+'), nil)
				}
				estimate, err := d.shard().Estimate(t.Context(), store.Request{})
				testutil.Must(t, err)
				result := d.tamp(store.Request{})
				freed := before - sizeOf(t, dir, "*.sst")
				wantShare(t, "the space freed", freed, before, 0.08, 0.11)
				wantShare(t, "the rewrite", result.Written, before, 0, 0.2)
				wantShare(t, "the estimate", estimate.Freed, freed, 0.85, 1.25)
				if result.After != sizeOf(t, dir, "*") || result.Pinned != 0 {
					t.Errorf("%+v, with %d bytes on disk", result, sizeOf(t, dir, "*"))
				}
				d.wantNothingToDo(t, dir, store.Reclaim)
			})
		})
	}
}

func TestNewKeysAboveAreNoGarbage(t *testing.T) {
	each(t, func(t *testing.T, o owner) {
		d, dir := o.deep().serve(t)
		d.fillBottom(20_000)
		for i := 0; i < 20_000; i += 3 {
			d.set(append(key(i), '+'), key(i))
		}
		d.flush()
		d.wantNothingToDo(t, dir, store.Reclaim)
	})
}

func TestAFewDeletesOfHugeValuesAreFound(t *testing.T) {
	each(t, func(t *testing.T, o owner) {
		d, dir := o.serve(t)
		huge := make([]byte, 100<<10)
		_, _ = rand.NewChaCha8([32]byte{}).Read(huge)
		d.set(append(key(900), '+'), huge)
		d.fillBottom(1000)
		before := sizeOf(t, dir, "*.sst")
		d.delete(append(key(900), '+'))
		d.tamp(store.Request{})
		wantShare(t, "the tables", sizeOf(t, dir, "*.sst"), before, 0.45, 0.6)
	})
}

func TestWhatASnapshotPinsIsReportedAndThenReclaimed(t *testing.T) {
	each(t, func(t *testing.T, o owner) {
		d, dir := o.serve(t)
		d.fillBottom(20_000)
		before := sizeOf(t, dir, "*.sst")
		snapshot := d.snapshot()
		for i := 0; i < 20_000; i += 2 {
			d.delete(key(i))
		}
		for _, grounded := range []bool{false, true} {
			if grounded {
				d.compact()
			}
			result := d.tamp(store.Request{})
			wantShare(t, "the pinned space", result.Pinned, before, 0.4, 0.7)
			if result.Written != 0 {
				t.Errorf("under the snapshot: %+v", result)
			}
		}
		testutil.Must(t, snapshot.Close())
		result := d.tamp(store.Request{Verify: true})
		wantShare(t, "the tables", sizeOf(t, dir, "*.sst"), before, 0.45, 0.56)
		if result.Pinned != 0 || result.Digest == "" {
			t.Errorf("got %+v", result)
		}
		d.wantNothingToDo(t, dir, store.Reclaim)
	}, forcible...)
}

func TestWhatAnIteratorHoldsIsPinnedAndNotFreed(t *testing.T) {
	each(t, func(t *testing.T, o owner) {
		d, dir := o.serve(t)
		d.fillBottom(20_000)
		d.fill(20_000)
		d.flush()
		before := sizeOf(t, dir, "*.sst")
		var iter io.Closer
		d.do(func(p *v1.DB) (err error) { iter, err = p.NewIter(nil); return err },
			func(p *v2.DB) (err error) { iter, err = p.NewIter(nil); return err })
		result := d.tamp(store.Request{})
		if result.Freed() > 0 || result.Pinned != before || result.After != sizeOf(t, dir, "*") {
			t.Errorf("%+v, with %d bytes of old tables", result, before)
		}
		testutil.Must(t, iter.Close())
	})
}

func TestOptimizeLeavesOneRunOnline(t *testing.T) {
	each(t, func(t *testing.T, o owner) {
		dir := t.TempDir()
		d := o.deep().open(t, dir)
		d.fillBottom(40_000)
		for run := range 3 {
			for i := run; i < 45_000; i += 50 {
				d.set(key(i), nil)
				d.delete(key(i + 7))
			}
			d.flush()
		}
		d.tamp(store.Request{Mode: store.Optimize})
		d.wantNothingToDo(t, dir, store.Optimize)
		d.close()
		o.wantOneCleanRun(t, dir)
	}, forcible...)
}

func TestAnOldFormatSaysWhatItSkips(t *testing.T) {
	d, _ := oldOwner.serve(t)
	d.fillBottom(5000)
	snapshot := d.snapshot()
	d.fill(5000)
	d.compact()
	testutil.Must(t, snapshot.Close())
	if result := d.tamp(store.Request{}); result.Written != 0 || len(result.Notes) != 1 || !strings.Contains(result.Notes[0], "while it is closed") {
		t.Errorf("got %+v", result)
	}
}

func TestGarbageInBlobFilesIsNamed(t *testing.T) {
	o := newOwner
	o.v2 = separateValues
	d, _ := o.serve(t)
	d.fillBottom(5000)
	for i := 0; i < 5000; i += 2 {
		d.delete(key(i))
	}
	if result := d.tamp(store.Request{}); len(result.Notes) != 1 || !strings.Contains(result.Notes[0], "blob files") {
		t.Errorf("got %+v", result)
	}
}

func separateValues(options *v2.Options) {
	options.Experimental.ValueSeparationPolicy = func() v2.ValueSeparationPolicy {
		return v2.ValueSeparationPolicy{Enabled: true, MinimumSize: 2, MaxBlobReferenceDepth: 10}
	}
}

type sum uint64

func (s *sum) MergeNewer(v []byte) error { *s += sum(binary.BigEndian.Uint64(v)); return nil }
func (s *sum) MergeOlder(v []byte) error { return s.MergeNewer(v) }
func (s *sum) Finish(bool) ([]byte, io.Closer, error) {
	return binary.BigEndian.AppendUint64(nil, uint64(*s)), nil, nil
}

func TestTheOwnersComparerAndMergerAreUsed(t *testing.T) {
	if build, ok := debug.ReadBuildInfo(); ok && slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		t.Skip("under the race detector, one in twenty of Pebble's stores asserts that its keys are in byte order")
	}
	o := owner{version: 2, format: 13}
	o.v2 = func(options *v2.Options) {
		options.Comparer = &v2.Comparer{
			Name:           "backwards",
			Compare:        func(a, b []byte) int { return bytes.Compare(b, a) },
			Equal:          bytes.Equal,
			AbbreviatedKey: func([]byte) uint64 { return 0 },
			Separator:      func(dst, a, _ []byte) []byte { return append(dst, a...) },
			Successor:      func(dst, a []byte) []byte { return append(dst, a...) },
		}
		options.Merger = &v2.Merger{Name: "sum", Merge: func(_, value []byte) (v2.ValueMerger, error) {
			s := new(sum)
			return s, s.MergeNewer(value)
		}}
	}
	d, dir := o.serve(t)
	for round := range uint64(4) {
		for i := range 10_000 {
			d.merge(key(i), binary.BigEndian.AppendUint64(nil, round+uint64(i)))
		}
		d.flush()
	}
	before := sizeOf(t, dir, "*.sst")
	d.tamp(store.Request{Verify: true})
	wantShare(t, "the tables", sizeOf(t, dir, "*.sst"), before, 0.1, 0.4)

	snapshot := d.snapshot()
	for i := range 10_000 {
		d.delete(key(i))
	}
	d.do(nil, func(p *v2.DB) error { return p.Compact(t.Context(), key(10_000), key(0), false) })
	testutil.Must(t, snapshot.Close())
	if result := d.tamp(store.Request{}); len(result.Notes) != 1 || !strings.Contains(result.Notes[0], `"backwards"`) {
		t.Errorf("got %+v", result)
	}
	if _, err := lsm.Attach(d.v2, nil); !errors.Is(err, store.CodeInvalid) {
		t.Errorf("attached with the wrong options: %v", err)
	}
}

func TestNilOptionsMemoryAndAClosedDatabase(t *testing.T) {
	for _, options := range []*v2.Options{nil, {FS: vfs.NewMem()}} {
		opened, err := v2.Open(t.TempDir(), options)
		testutil.Must(t, err)
		d := db{t: t, v2: opened, attach: func() (store.Store, error) { return lsm.Attach(opened, options) }}
		if result := d.tamp(store.Request{}); result.Skipped == "" {
			t.Errorf("an empty store gave %+v", result)
		}
		d.fillBottom(1000)
		d.deleteRange(key(0), key(900))
		if result := d.tamp(store.Request{}); result.Written == 0 || result.Written > 20_000 {
			t.Errorf("got %+v", result)
		}
		shard := d.shard()
		d.close()
		if _, err := shard.Compact(t.Context(), store.Request{}); !errors.Is(err, store.CodeClosed) {
			t.Errorf("after Close: %v", err)
		}
	}
}

func TestWritesGoOnAndAllSurvive(t *testing.T) {
	each(t, func(t *testing.T, o owner) {
		o = o.deep()
		o.prepared = true
		d, _ := o.serve(t)
		twin, _ := o.serve(t)
		stop := make(chan struct{})
		var writer sync.WaitGroup
		for _, each := range []db{d, twin} {
			each.fill(20_000)
		}
		writer.Go(func() {
			random := rand.New(rand.NewPCG(1, 2))
			for n := range 100_000 {
				select {
				case <-stop:
					return
				default:
				}
				k := key(random.IntN(20_000))
				for _, each := range []db{d, twin} {
					switch n % 3 {
					case 0:
						each.delete(k)
					case 1:
						each.merge(k, key(n))
					default:
						each.set(k, key(n))
					}
				}
			}
		})
		for _, mode := range []store.Mode{store.Optimize, store.Reclaim, store.Migrate, store.Optimize} {
			_, err := d.shard().Compact(t.Context(), store.Request{Mode: mode, Verify: true})
			testutil.Must(t, err)
		}
		close(stop)
		writer.Wait()
		if d.content(nil) != twin.content(nil) {
			t.Error("the store differs from its twin")
		}
	}, oldOwner, forcible[0], newOwner)
}

func TestASpeckOfGarbageDoesNotRewriteTheStore(t *testing.T) {
	o := newOwner
	o.v2 = func(options *v2.Options) { options.TargetFileSizes[0] = 64 << 20 }
	d, dir := o.serve(t)
	d.fillBottom(20_000)
	// One table that spans all keys, and starts with a cell of its own that is all dead.
	d.delete([]byte("a"))
	d.set(key(20_000), nil)
	d.flush()
	d.wantNothingToDo(t, dir, store.Reclaim)
}

func TestASmallClosedStoreIsTargetedToo(t *testing.T) {
	each(t, func(t *testing.T, o owner) {
		dir := t.TempDir()
		d := o.open(t, dir)
		d.fillBottom(100_000)
		d.deleteRange(key(50_000), key(60_000))
		for i := 0; i < 100_000; i += 1000 {
			d.set(key(i), nil)
		}
		d.close()
		before := sizeOf(t, dir, "*.sst")
		wantShare(t, "the rewrite", o.compact(t, dir, store.Request{}).Written, before, 0, 0.2)
		wantShare(t, "the tables", sizeOf(t, dir, "*.sst"), before, 0.88, 0.92)
	})
}

func TestDeletedRangeKeysAreReclaimed(t *testing.T) {
	d, dir := newOwner.serve(t)
	for i := range 2000 {
		d.setRange(key(2*i), key(2*i+1), bytes.Repeat(key(i), 10))
	}
	d.fillBottom(100)
	before := sizeOf(t, dir, "*.sst")
	testutil.Must(t, d.v2.RangeKeyDelete(key(0), key(4000), nil))
	d.tamp(store.Request{})
	wantShare(t, "the tables", sizeOf(t, dir, "*.sst"), before, 0, 0.5)
}

func TestNoMarkerIsWrittenWhereItCouldBeRejected(t *testing.T) {
	for words, tweak := range map[string]func(*v2.Options){
		"collectors": func(options *v2.Options) {
			options.BlockPropertyCollectors = append(options.BlockPropertyCollectors, sstable.NewTestKeysBlockPropertyCollector)
		},
		"comparer": func(options *v2.Options) {
			comparer := *v2.DefaultComparer
			comparer.Split = func(key []byte) int { return min(len(key), 8) }
			options.Comparer = &comparer
		},
	} {
		d, _ := owner{version: 2, format: 13, v2: tweak}.serve(t)
		d.fillBottom(2000)
		snapshot := d.snapshot()
		d.fill(2000)
		d.compact()
		testutil.Must(t, snapshot.Close())
		if result := d.tamp(store.Request{}); len(result.Notes) != 1 || !strings.Contains(result.Notes[0], words) {
			t.Errorf("%s: got %+v", words, result)
		}
	}
}

func TestBeforeIsTrueInAStoreWithoutTables(t *testing.T) {
	each(t, func(t *testing.T, o owner) {
		d, dir := o.serve(t)
		d.fill(100)
		d.do(func(p *v1.DB) error { return p.LogData(nil, v1.Sync) }, func(p *v2.DB) error { return p.LogData(nil, v2.Sync) })
		if before, result := sizeOf(t, dir, "*"), d.tamp(store.Request{}); result.Before != before {
			t.Errorf("got %+v, with %d bytes before", result, before)
		}
	})
}
