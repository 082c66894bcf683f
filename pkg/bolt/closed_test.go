package bolt_test

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.etcd.io/bbolt"

	"github.com/tamp/tamp/internal/base/disk"
	"github.com/tamp/tamp/internal/base/disk/disktest"
	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/format/bolttest"
	"github.com/tamp/tamp/pkg/bolt"
	"github.com/tamp/tamp/pkg/bolt/internal/swap"
	"github.com/tamp/tamp/pkg/store"
)

const pageSize = 4096

var (
	small = bbolt.Options{PageSize: pageSize}
)

// bloated makes a file of 1 MB, of which a tenth is live.
func bloated(t *testing.T) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "store.db")
	bolttest.Update(t, path, small, bolttest.Fill(0, 4000, 100, 0.5), bolttest.Thin(0, 4000, 5))
	return path
}

func compact(t *testing.T, path string, req store.Request) store.Result {
	t.Helper()
	want := bolttest.Content(t, path)
	result, err := bolt.Closed(path).Compact(t.Context(), req)
	testutil.Must(t, err)
	if bolttest.Content(t, path) != want {
		t.Fatal("the content changed")
	}
	if size := bolttest.Size(t, path); result.After != size {
		t.Fatalf("After = %d, but the file has %d bytes", result.After, size)
	}
	return result
}

func wantError(t *testing.T, err error, code store.Code, text string) {
	t.Helper()
	if store.CodeOf(err) != code || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %q: %v; want %q with %q", store.CodeOf(err), err, code, text)
	}
}

// unchanged fails the test if path's directory is different when it ends.
func unchanged(t *testing.T, path string) {
	t.Helper()
	before := disktest.Fingerprint(t, filepath.Dir(path))
	t.Cleanup(func() {
		if after := disktest.Fingerprint(t, filepath.Dir(path)); after != before {
			t.Errorf("the directory changed from\n%sto\n%s", before, after)
		}
	})
}

func wantAlone(t *testing.T, path string) {
	t.Helper()
	entries, err := os.ReadDir(filepath.Dir(path))
	testutil.Must(t, err)
	if len(entries) != 1 {
		t.Fatalf("the directory holds %v", entries)
	}
}

func TestFiguresAgree(t *testing.T) {
	path := bloated(t)
	before := disktest.Fingerprint(t, filepath.Dir(path))
	testutil.Must(t, bolt.Closed(path).Check(t.Context()))
	info, err := bolt.Closed(path).Inspect(t.Context(), false)
	testutil.Must(t, err)
	estimate, err := bolt.Closed(path).Estimate(t.Context(), store.Request{})
	testutil.Must(t, err)
	if disktest.Fingerprint(t, filepath.Dir(path)) != before {
		t.Fatal("looking changed the directory")
	}
	var stats bbolt.BucketStats
	bolttest.View(t, path, func(tx *bbolt.Tx) { stats = tx.Cursor().Bucket().Stats() })
	if used := int64(2 + stats.LeafPageN + stats.BranchPageN); info.Pages.Total-info.Pages.Free != used {
		t.Errorf("pages = %+v, want %d in use", info.Pages, used)
	}
	live := 0.0
	for _, fill := range info.Pages.Fill {
		live += fill * float64(info.Size) / 64
	}
	if want := float64(2*pageSize + stats.LeafInuse + stats.BranchInuse); live < want-1 || live > want+1 {
		t.Errorf("the picture shows %v live bytes, want %v", live, want)
	}

	size := bolttest.Size(t, path)
	result := compact(t, path, store.Request{})
	if result.Before != size || info.Size != size || estimate.Before != size || result.After > size/5 ||
		result.Freed() != estimate.Freed || result.Freed() != info.Reclaimable || result.Written != estimate.Written {
		t.Errorf("a file of %d bytes:\n%+v\n%+v\n%+v", size, result, estimate, info)
	}
	wantAlone(t, path)
}

func TestHalfEmptyPagesBecomeNineTenthsFull(t *testing.T) {
	for _, valueSize := range []int{10, 100, 2100} {
		path := filepath.Join(t.TempDir(), "store.db")
		bolttest.Update(t, path, small, bolttest.Fill(0, 1_000_000/(valueSize+30), valueSize, 0.5))
		compact(t, path, store.Request{})
		bolttest.View(t, path, func(tx *bbolt.Tx) {
			stats := tx.Bucket([]byte("data")).Stats()
			if fill := float64(stats.LeafInuse) / float64(stats.LeafAlloc); fill < 0.75 || fill > 0.91 || valueSize <= 100 && fill < 0.86 {
				t.Errorf("values of %d bytes: leaves are %.2f full", valueSize, fill)
			}
		})
	}
}

func TestLeftAlone(t *testing.T) {
	dense := func(t *testing.T) string {
		path := filepath.Join(t.TempDir(), "store.db")
		bolttest.Update(t, path, small, bolttest.Fill(0, 9000, 100, 1))
		var size int64
		bolttest.View(t, path, func(tx *bbolt.Tx) { size = tx.Size() })
		testutil.Must(t, os.Truncate(path, size))
		return path
	}
	compacted := func(t *testing.T) string {
		path := bloated(t)
		compact(t, path, store.Request{})
		return path
	}
	withHole := func(t *testing.T) string {
		path := dense(t)
		testutil.Must(t, os.Truncate(path, 4<<20))
		if info, err := os.Stat(path); err != nil || disk.Allocated(info) >= 4<<20 {
			t.Skip("this file system makes no holes")
		}
		return path
	}
	for name, c := range map[string]struct {
		make func(*testing.T) string
		req  store.Request
		why  string
	}{
		"dense":                {dense, store.Request{}, "already dense"},
		"dense before a hole":  {withHole, store.Request{}, "already dense"},
		"just compacted":       {compacted, store.Request{}, "already dense"},
		"optimize would grow":  {dense, store.Request{Mode: store.Optimize}, "larger"},
		"too little garbage":   {bloated, store.Request{MinGarbage: 0.99}, "minimum of 99%"},
		"optimize, too little": {bloated, store.Request{Mode: store.Optimize, MinGarbage: 0.99}, "minimum of 99%"},
		"migrate to nothing":   {bloated, store.Request{Mode: store.Migrate}, "stays 4.0 KiB"},
		"migrate to the same":  {bloated, store.Request{Mode: store.Migrate, Layout: store.Layout{PageSize: pageSize}}, "stays"},
	} {
		t.Run(name, func(t *testing.T) {
			path := c.make(t)
			unchanged(t, path)
			c.req.Verify = true
			result := compact(t, path, c.req)
			if !strings.Contains(result.Skipped, c.why) || result.Freed() != 0 || result.Written != 0 || len(result.Digest) != len("sha256:")+64 {
				t.Errorf("result = %+v", result)
			}
			if estimate, err := bolt.Closed(path).Estimate(t.Context(), c.req); err != nil || estimate.Before != result.Before || estimate.Freed != 0 || estimate.Written != 0 || estimate.Scratch != 0 {
				t.Errorf("estimate = %+v, %v", estimate, err)
			}
		})
	}
}

func TestOnlyMigrateChangesThePageSize(t *testing.T) {
	path := bloated(t)
	digests := map[string]bool{}
	for _, c := range []struct {
		mode store.Mode
		want int
	}{{store.Reclaim, pageSize}, {store.Optimize, pageSize}, {store.Migrate, 1 << 20}} {
		result := compact(t, path, store.Request{Mode: c.mode, Verify: true, Layout: store.Layout{PageSize: 1 << 20}})
		digests[result.Digest] = true
		bolttest.View(t, path, func(tx *bbolt.Tx) {
			if got := tx.DB().Info().PageSize; got != c.want || result.Skipped != "" {
				t.Errorf("%s: page size %d, result %+v", c.mode, got, result)
			}
		})
	}
	if len(digests) != 1 {
		t.Errorf("the digest depends on the layout: %v", digests)
	}
}

func TestRefusals(t *testing.T) {
	replace := func(content []byte) func(*testing.T, string) {
		return func(t *testing.T, path string) { testutil.Must(t, os.WriteFile(path, content, 0o600)) }
	}
	patch := func(offset int64, b []byte) func(*testing.T, string) {
		return func(t *testing.T, path string) { bolttest.Patch(t, path, offset, b) }
	}
	open := func(t *testing.T, path string) {
		db, err := bbolt.Open(path, 0, nil)
		testutil.Must(t, err)
		t.Cleanup(func() { testutil.Must(t, db.Close()) })
	}
	for name, c := range map[string]struct {
		invalidate func(*testing.T, string)
		code       store.Code
		text       string
		recognized bool
		needsScan  bool
	}{
		"empty":   {replace(nil), store.CodeUnsupported, "empty file", false, false},
		"foreign": {replace(bytes.Repeat([]byte("SQLite format 3\x00"), 999)), store.CodeUnsupported, "not a bbolt", false, false},
		"owned":   {open, store.CodeLocked, "online", true, false},
		"cut in half": {func(t *testing.T, path string) { testutil.Must(t, os.Truncate(path, bolttest.Size(t, path)/2)) },
			store.CodeDamaged, "truncated", true, false},
		"cut to a header": {func(t *testing.T, path string) { testutil.Must(t, os.Truncate(path, 100)) },
			store.CodeDamaged, "truncated", true, false},
		"first meta zeroed": {patch(0, make([]byte, pageSize)), store.CodeDamaged, "meta page 0", true, false},
		"newest meta torn":  {patch(pageSize+64, []byte{0}), store.CodeDamaged, "meta page 1", true, false},
		"branch zeroed": {func(t *testing.T, path string) {
			var root int64
			bolttest.View(t, path, func(tx *bbolt.Tx) { root = int64(tx.Bucket([]byte("data")).Root()) })
			bolttest.Patch(t, path, root*pageSize, make([]byte, pageSize))
		}, store.CodeDamaged, "calls itself page 0", true, true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			path := bloated(t)
			c.invalidate(t, path)
			unchanged(t, path)
			if got, err := bolt.Recognize(path); got != c.recognized || err != nil {
				t.Errorf("Recognize = %v, %v", got, err)
			}
			s := bolt.Closed(path)
			if !c.needsScan {
				wantError(t, s.Check(t.Context()), c.code, c.text)
			}
			_, err := s.Estimate(t.Context(), store.Request{})
			wantError(t, err, c.code, c.text)
			_, err = s.Compact(t.Context(), store.Request{Verify: true})
			wantError(t, err, c.code, c.text)
		})
	}
}

func TestWhatIsNoFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "missing.db")
	unchanged(t, path)
	_, err := bolt.Closed(path).Compact(t.Context(), store.Request{})
	wantError(t, err, store.CodeNotFound, "missing.db")
	wantError(t, bolt.Closed(filepath.Dir(path)).Check(t.Context()), store.CodeUnsupported, "directory")
}

func TestFileCutShortDuringTheJob(t *testing.T) {
	for _, step := range []swap.Step{swap.StepCopy, swap.StepCompare} {
		path := bloated(t)
		_, err := bolt.At(path, step, func() error { return os.Truncate(path, 0) }).Compact(t.Context(), store.Request{})
		wantError(t, err, store.CodeDamaged, "cut short")
		wantAlone(t, path)
	}
}

func TestSamples(t *testing.T) {
	for _, name := range []string{"lnd-sphinxreplay", "lnd-watchtower", "containerd-meta-small", "containerd-snapshotter-long-lived"} {
		for _, mode := range []store.Mode{store.Reclaim, store.Optimize} {
			path := disktest.Sample(t, "bbolt/"+name+".db")
			before := header(t, path)
			if result := compact(t, path, store.Request{Mode: mode, Verify: true}); result.Freed() < 0 || header(t, path) != before {
				t.Errorf("%s: %+v; header %+v, was %+v", name, result, header(t, path), before)
			}
			bolttest.Check(t, path)
		}
	}
	path := disktest.Sample(t, "bbolt/etcd-kubernetes.db")
	unchanged(t, path)
	_, err := bolt.Closed(path).Compact(t.Context(), store.Request{})
	wantError(t, err, store.CodeDamaged, "freelist")
}

func TestNearlyFullDisk(t *testing.T) {
	dir := disktest.Small(t, 140<<20)
	path := filepath.Join(dir, "store.db")
	bolttest.Update(t, path, small, bolttest.Fill(0, 1000, 100_000, 1), bolttest.Thin(0, 1000, 20))
	size := bolttest.Size(t, path)

	// Only a migration has no other way than a copy.
	migrate := store.Request{Mode: store.Migrate, Layout: store.Layout{PageSize: 2 * pageSize}}
	disktest.Leave(t, dir, 1<<20)
	_, err := bolt.At(path, swap.StepCreate, func() error { return errors.New("began to write") }).Compact(t.Context(), migrate)
	if refusal, ok := errors.AsType[*store.NoSpaceError](err); !ok || refusal.Free != 1<<20 || refusal.Need < 5e6 || refusal.Need > 6e6 {
		t.Fatalf("got %v, want a need of 5 to 6 MB with 1 MiB free", err)
	}

	fillsDuringTheCopy := bolt.At(path, swap.StepCopy, func() error {
		disktest.Leave(t, dir, 1<<20)
		return nil
	})
	disktest.Leave(t, dir, 30<<20)
	_, err = fillsDuringTheCopy.Compact(t.Context(), migrate)
	wantError(t, err, store.CodeNoSpace, "write the copy")
	if _, err := os.Stat(swap.TempPath(path)); err == nil {
		t.Fatal("the copy was left behind")
	}

	disktest.Leave(t, dir, 30<<20)
	content := bolttest.Content(t, path)
	result, err := fillsDuringTheCopy.Compact(t.Context(), store.Request{})
	if err != nil || result.Before != size || result.After > 6e6 || bolttest.Content(t, path) != content {
		t.Errorf("got %+v, %v; want the file shrunk in place to under 6 MB, with its content", result, err)
	}
}

func TestProgressAndRate(t *testing.T) {
	const rate = 400_000
	var last store.Progress
	reports := map[store.Phase]int{}
	result := compact(t, bloated(t), store.Request{Rate: rate, Verify: true, OnProgress: func(p store.Progress) {
		if p.Done > p.Total || p.Phase == last.Phase && p.Done < last.Done || p.Phase != last.Phase && last.Done != last.Total {
			t.Errorf("%+v after %+v", p, last)
		}
		reports[p.Phase]++
		last = p
	}})
	if last.Done != last.Total || reports[store.PhaseScan] < 2 || reports[store.PhaseCompact] < 4 || reports[store.PhaseVerify] < 2 {
		t.Errorf("reports = %v, the last %+v", reports, last)
	}
	if least := time.Duration(result.Written)*time.Second/rate - 60*time.Millisecond; result.Duration < least {
		t.Errorf("wrote %d bytes in %v", result.Written, result.Duration)
	}
}

func TestCancel(t *testing.T) {
	for _, phase := range []store.Phase{store.PhaseScan, store.PhaseCompact, store.PhaseVerify} {
		path := bloated(t)
		unchanged(t, path)
		ctx, cancel := context.WithCancel(t.Context())
		_, err := bolt.Closed(path).Compact(ctx, store.Request{OnProgress: func(p store.Progress) {
			if p.Phase == phase && p.Done > 0 {
				cancel()
			}
		}})
		cancel()
		wantError(t, err, store.CodeCancelled, "")
	}
}

func TestSecondCallIsBusy(t *testing.T) {
	var s *bolt.ClosedStore
	var second error
	s = bolt.At(bloated(t), swap.StepCopy, func() error {
		_, second = s.Compact(t.Context(), store.Request{})
		return nil
	})
	_, err := s.Compact(t.Context(), store.Request{})
	testutil.Must(t, err)
	wantError(t, second, store.CodeBusy, "being compacted")
	testutil.Must(t, s.Check(t.Context()))
}
