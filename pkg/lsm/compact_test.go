package lsm_test

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	v1 "github.com/cockroachdb/pebble"
	v2 "github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"
	"pgregory.net/rapid"

	"github.com/tamp/tamp/internal/base/disk/disktest"
	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/pkg/store"
)

var everyOwner = []owner{
	oldOwner, {version: 1, format: 11}, {version: 1, format: 13}, {version: 1, format: 16},
	{version: 2, format: 13}, {version: 2, format: 19}, newOwner,
}

func wantShare(t *testing.T, what string, part, whole int64, low, high float64) {
	t.Helper()
	if share := float64(part) / float64(whole); share < low || share > high {
		t.Errorf("%s is %d of %d bytes, want a share from %v to %v", what, part, whole, low, high)
	}
}

func TestEveryFormatGoesBackToItsOwner(t *testing.T) {
	each(t, func(t *testing.T, o owner) {
		dir := t.TempDir()
		o.bloat(t, dir, 5000)
		bloated := sizeOf(t, dir, "*.sst")
		result := o.compact(t, dir, store.Request{Verify: true})
		wantShare(t, "the store", result.After, bloated, 0.4, 0.55)
		if tables := sizeOf(t, dir, "*.sst"); result.Written < tables || result.Skipped != "" {
			t.Errorf("%+v for %d bytes of new tables", result, tables)
		}

		before := disktest.Fingerprint(t, dir)
		for _, mode := range []store.Mode{store.Reclaim, store.Optimize} {
			again := o.compact(t, dir, store.Request{Mode: mode, Verify: true})
			if again.Skipped == "" || again.Digest != result.Digest || disktest.Fingerprint(t, dir) != before {
				t.Errorf("a second %s was not a no-op: %+v", mode, again)
			}
		}
		d := o.open(t, dir)
		d.set(key(0), nil)
		d.compact()
		d.close()
	}, everyOwner...)
}

func TestTinyStores(t *testing.T) {
	each(t, func(t *testing.T, o owner) {
		for _, keys := range [][]string{{}, {"k"}, {""}} {
			if o.format >= 19 && slices.Contains(keys, "") {
				continue // Pebble cannot write a columnar block of the empty key alone
			}
			for _, mode := range []store.Mode{store.Reclaim, store.Optimize} {
				dir := t.TempDir()
				d := o.open(t, dir)
				for _, k := range keys {
					d.set([]byte(k), []byte("v"))
				}
				d.close()
				o.compact(t, dir, store.Request{Mode: mode})
			}
		}
	}, everyOwner...)
}

func TestDigestIsTheDocumentedOne(t *testing.T) {
	dir := t.TempDir()
	d := newOwner.open(t, dir)
	d.set([]byte("a"), []byte("bc"))
	d.setRange([]byte("x"), []byte("y"), []byte("z"))
	d.close()
	const n = "\x00\x00\x00\x00\x00\x00\x00"
	want := fmt.Sprintf("sha256:%x", sha256.Sum256([]byte("p"+n+"\x01a"+n+"\x02bc"+"r"+n+"\x01x"+n+"\x01y"+n+"\x00"+n+"\x01z")))
	if got := newOwner.compact(t, dir, store.Request{Verify: true}).Digest; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestDeletesStillInTheWAL(t *testing.T) {
	const n = 100_000
	each(t, func(t *testing.T, o owner) {
		full := t.TempDir()
		d := o.open(t, full)
		d.fill(n)
		d.flush()
		d.close()
		for _, deleted := range []int{n, n * 9 / 10} {
			dir := filepath.Join(t.TempDir(), "db")
			disktest.Copy(t, full, dir)
			d := o.open(t, dir)
			if deleted == n {
				d.deleteRange(key(0), key(n))
			} else {
				for i := range deleted {
					d.delete(key(i))
				}
			}
			d.close()
			o.compact(t, dir, store.Request{})
			live := float64(n-deleted) / n
			wantShare(t, "the store", sizeOf(t, dir, "*"), sizeOf(t, full, "*.sst"), live*0.9, live+0.01)
		}
	})
}

func TestGarbageThatASnapshotOncePinned(t *testing.T) {
	each(t, func(t *testing.T, o owner) {
		for _, spoil := range []func(db){
			func(d db) { d.deleteRange(key(0), key(2500)) },
			func(d db) { d.fill(5001) },
		} {
			dir := t.TempDir()
			d := o.open(t, dir)
			d.fill(5000)
			snapshot := d.snapshot()
			spoil(d)
			d.compact()
			testutil.Must(t, snapshot.Close())
			tables := glob(t, dir, "*.sst")
			d.compact()
			d.close()
			for _, path := range glob(t, dir, "*.sst") {
				if !slices.Contains(tables, path) {
					t.Error("Pebble's own Compact now rewrites the bottom level")
				}
			}
			before := sizeOf(t, dir, "*.sst")
			if result := o.compact(t, dir, store.Request{}); len(result.Notes) > 0 {
				t.Error(result.Notes)
			}
			wantShare(t, "the tables", sizeOf(t, dir, "*.sst"), before, 0.4, 0.6)
		}
	})
}

func TestReclaimFindsOverwritesAndSparesTheRest(t *testing.T) {
	each(t, func(t *testing.T, o owner) {
		dir := t.TempDir()
		d := o.open(t, dir)
		d.fill(20_000)
		d.compact()
		d.fill(4000)
		d.flush()
		d.close()
		before := sizeOf(t, dir, "*.sst")
		if result := o.compact(t, dir, store.Request{MinGarbage: 0.9}); !strings.Contains(result.Skipped, "minimum of 90%") {
			t.Errorf("skipped = %q", result.Skipped)
		}
		result := o.compact(t, dir, store.Request{})
		wantShare(t, "the tables", sizeOf(t, dir, "*.sst"), before, 0.8, 0.86)
		wantShare(t, "the rewrite", result.Written, before, 0.15, 0.35)
	})
}

func TestOverlapWithoutGarbage(t *testing.T) {
	each(t, func(t *testing.T, o owner) {
		dir := t.TempDir()
		d := o.open(t, dir)
		for run := range 3 {
			for i := run; i < 3000; i += 3 {
				d.set(key(i), key(i))
			}
			d.flush()
		}
		d.close()
		if result := o.compact(t, dir, store.Request{}); result.Skipped == "" || result.Written != 0 {
			t.Errorf("reclaim gave %+v", result)
		}
		o.compact(t, dir, store.Request{Mode: store.Optimize})
		o.wantOneCleanRun(t, dir)
	})
}

func TestObsoleteLogsGoWithoutARewrite(t *testing.T) {
	each(t, func(t *testing.T, o owner) {
		dir := t.TempDir()
		d := o.open(t, dir)
		d.fill(10_000)
		d.compact()
		d.close()
		tables := glob(t, dir, "*.sst")
		result := o.compact(t, dir, store.Request{})
		if result.Skipped == "" || result.Freed() <= 0 || sizeOf(t, dir, "*.log") > 100 || !slices.Equal(glob(t, dir, "*.sst"), tables) {
			t.Errorf("%+v left %v", result, glob(t, dir, "*"))
		}
	})
}

func (o owner) wantOneCleanRun(t failer, dir string) {
	t.Helper()
	check := func(level int, dead uint64) {
		if level != 6 || dead != 0 {
			t.Fatalf("a table on level %d has %d dead entries", level, dead)
		}
	}
	d := o.open(t, dir)
	defer d.close()
	d.do(func(p *v1.DB) error {
		levels, err := p.SSTables(v1.WithProperties())
		for level, tables := range levels {
			for _, table := range tables {
				check(level, table.Properties.NumDeletions+table.Properties.SnapshotPinnedKeys)
			}
		}
		return err
	}, func(p *v2.DB) error {
		levels, err := p.SSTables(v2.WithProperties())
		for level, tables := range levels {
			for _, table := range tables {
				check(level, table.Properties.NumDeletions+table.Properties.SnapshotPinnedKeys)
			}
		}
		return err
	})
}

func TestNewTablesKeepTheLayout(t *testing.T) {
	each(t, func(t *testing.T, o owner) {
		dir := t.TempDir()
		o.bloat(t, dir, 10_000)
		o.compact(t, dir, store.Request{})
		check := func(compression string, keys, filterSize, dataSize, blocks uint64) {
			if want := map[int]string{1: "Snappy", 2: "ZSTD"}[o.version]; compression != want {
				t.Errorf("compression %s, want %s", compression, want)
			}
			if keys > 1000 && (filterSize*8/keys != 14 || dataSize/blocks < 6<<10) {
				t.Errorf("%d filter bits and %d-byte blocks", filterSize*8/keys, dataSize/blocks)
			}
		}
		d := o.open(t, dir)
		defer d.close()
		d.do(func(p *v1.DB) error {
			levels, err := p.SSTables(v1.WithProperties())
			for _, table := range slices.Concat(levels...) {
				p := table.Properties
				check(p.CompressionName, p.NumEntries, p.FilterSize, p.DataSize, p.NumDataBlocks)
			}
			return err
		}, func(p *v2.DB) error {
			levels, err := p.SSTables(v2.WithProperties())
			for _, table := range slices.Concat(levels...) {
				p := table.Properties
				check(p.CompressionName, p.NumEntries, p.FilterSize, p.DataSize, p.NumDataBlocks)
			}
			return err
		})
	}, owner{version: 1, format: 1, tuned: true}, owner{version: 1, format: 16, tuned: true}, owner{version: 2, format: 24, tuned: true})
}

func TestBottomLevelWithoutFiltersGetsNone(t *testing.T) {
	o := newOwner
	dir := t.TempDir()
	o.v2 = func(options *v2.Options) {
		options.Levels[0].FilterPolicy = bloom.FilterPolicy(10)
		options.Levels[6].FilterPolicy = v2.NoFilterPolicy
	}
	o.bloat(t, dir, 3000)
	o.compact(t, dir, store.Request{})
	info, err := o.closed(dir).Inspect(t.Context(), false)
	testutil.Must(t, err)
	if info.Layout.BloomBits != store.NoBloom {
		t.Errorf("layout %v", info.Layout)
	}
}

func TestBlobFilesShrink(t *testing.T) {
	o := newOwner
	dir := t.TempDir()
	o.v2 = func(options *v2.Options) {
		options.Experimental.ValueSeparationPolicy = func() v2.ValueSeparationPolicy {
			return v2.ValueSeparationPolicy{Enabled: true, MinimumSize: 50, MaxBlobReferenceDepth: 10}
		}
	}
	for _, merged := range []bool{false, true} {
		o.bloat(t, dir, 5000)
		if merged { // which leaves the garbage in the blob files alone
			d := o.open(t, dir)
			d.compact()
			d.close()
		}
		before := sizeOf(t, dir, "*.blob")
		o.compact(t, dir, store.Request{Verify: true})
		wantShare(t, "the blob files", sizeOf(t, dir, "*.blob"), before, 0.4, 0.6)
		dir = t.TempDir()
	}
}

func TestFileBehindVirtualTablesShrinks(t *testing.T) {
	dir := t.TempDir()
	d := newOwner.open(t, dir)
	d.fill(1000)
	d.compact()
	testutil.Must(t, d.v2.Excise(t.Context(), v2.KeyRange{Start: key(200), End: key(700)}))
	d.close()
	before := sizeOf(t, dir, "*.sst")
	newOwner.compact(t, dir, store.Request{})
	wantShare(t, "the tables", sizeOf(t, dir, "*.sst"), before, 0.4, 0.6)
}

func TestInspectAndEstimateOnlyRead(t *testing.T) {
	each(t, func(t *testing.T, o owner) {
		o.tuned = true
		dir := t.TempDir()
		o.bloat(t, dir, 10_000)
		size := sizeOf(t, dir, "*")
		testutil.Must(t, os.Remove(filepath.Join(dir, "LOCK")))
		testutil.Must(t, os.Mkdir(filepath.Join(dir, "ancient"), 0o700))
		testutil.Must(t, os.WriteFile(filepath.Join(dir, "ancient", "000001.sst"), make([]byte, 123), 0o600))
		before := disktest.Fingerprint(t, dir)

		s := o.closed(dir)
		testutil.Must(t, s.Check(t.Context()))
		info, err := s.Inspect(t.Context(), true)
		testutil.Must(t, err)
		estimate, err := s.Estimate(t.Context(), store.Request{})
		testutil.Must(t, err)
		if disktest.Fingerprint(t, dir) != before {
			t.Error("the directory changed")
		}
		if info.Format != o.format || info.Size != size || info.Other != 123 || !info.Exact || len(info.Levels) != 2 ||
			info.Layout.BloomBits != 14 || info.Layout.BlockSize != 8<<10 {
			t.Errorf("info %+v", info)
		}
		result, err := s.Compact(t.Context(), store.Request{})
		testutil.Must(t, err)
		wantShare(t, "reclaimable", info.Reclaimable, result.Freed(), 0.9, 1.1)
		wantShare(t, "estimated freed", estimate.Freed, result.Freed(), 0.9, 1.1)
		wantShare(t, "estimated written", estimate.Written, result.Written, 0.9, 1.1)
	})
}

func TestRandomHistories(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		o := rapid.SampledFrom(everyOwner).Draw(r, "owner")
		dir := t.TempDir()
		d := o.open(r, dir)
		// Few letters, so that keys collide and follow each other directly.
		keys := rapid.SliceOfN(rapid.SampledFrom([]byte{0, 'a', 'b'}), 1, 3)
		var snapshots []io.Closer
		for _, op := range rapid.SliceOfN(rapid.IntRange(0, 10), 0, 30).Draw(r, "ops") {
			a := keys.Draw(r, "a")
			b := keys.Draw(r, "b")
			switch ordered := bytes.Compare(a, b) < 0; {
			case op == 0:
				d.flush()
			case op == 1:
				d.compact()
			case op == 2:
				snapshots = append(snapshots, d.snapshot())
			case op == 3:
				d.delete(a)
			case op == 4:
				d.merge(a, b)
			case op == 5 && ordered:
				d.deleteRange(a, b)
			case op == 6 && ordered && o.format >= 8:
				d.setRange(a, b, b[:1])
			default:
				d.set(a, b)
			}
		}
		for _, snapshot := range snapshots {
			testutil.Must(r, snapshot.Close())
		}
		d.close()
		mode := rapid.SampledFrom([]store.Mode{store.Reclaim, store.Optimize}).Draw(r, "mode")
		o.compact(r, dir, store.Request{Mode: mode, Verify: true})
		if mode == store.Optimize {
			o.wantOneCleanRun(r, dir)
		}
	})
}

func TestEachPackageLinksOnePebble(t *testing.T) {
	const pebble = "github.com/cockroachdb/pebble"
	for pkg, want := range map[string][]string{".": {pebble + "/v2"}, "./lsmv1": {pebble}, "../../internal/format/pebbledir": nil} {
		out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", pkg).Output()
		testutil.Must(t, err)
		got := slices.DeleteFunc(strings.Fields(string(out)), func(dep string) bool { return dep != pebble && dep != pebble+"/v2" })
		if !slices.Equal(got, want) {
			t.Errorf("%s links %v, want %v", pkg, got, want)
		}
	}
}
