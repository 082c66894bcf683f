package lsm_test

import (
	"encoding/hex"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	v1 "github.com/cockroachdb/pebble"
	v2 "github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/sstable"

	"github.com/tamp/tamp/internal/base/disk/disktest"
	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/pkg/lsm"
	"github.com/tamp/tamp/pkg/lsm/lsmv1"
	"github.com/tamp/tamp/pkg/store"
)

func TestSamples(t *testing.T) {
	for _, name := range []string{"pebble/fmv13-stage-2", "pebble/fmv13-stage-4"} {
		owner{version: 1, format: 13}.compact(t, disktest.Sample(t, name), store.Request{Verify: true})
	}
	for name, words := range map[string]string{
		"pebble/fmv11-mixed": "pebble.internal.testkeys", "pebble/fmv16-mixed": "pebble.internal.testkeys",
		"pebble/fmv20-cockroach-schema": "cockroach_comparator", "pebble/fmv24-blob-files": "crdb1",
		"foreign/leveldb": "a LevelDB store", "foreign/leveldb-log-only": "a LevelDB store", "foreign/rocksdb": "a RocksDB store",
	} {
		dir := disktest.Sample(t, name)
		refuses(t, lsm.Closed(dir), dir, store.CodeUnsupported, words)
		refuses(t, lsmv1.Closed(dir), dir, store.CodeUnsupported, words)
	}
}

func TestWhatOnlyTheOwnerUnderstandsIsRefused(t *testing.T) {
	comparer := *v2.DefaultComparer
	merger := *v2.DefaultMerger
	split := *v2.DefaultComparer
	comparer.Name = "shop.order"
	merger.Name = "shop.sum"
	split.Split = func(key []byte) int { return min(len(key), 12) }
	for words, tweak := range map[string]func(*v2.Options){
		`comparer "shop.order"`: func(o *v2.Options) { o.Comparer = &comparer },
		`merger "shop.sum"`:     func(o *v2.Options) { o.Merger = &merger },
		`"archive"`:             func(o *v2.Options) { o.Cleaner = v2.ArchiveCleaner{} },
		"Split":                 func(o *v2.Options) { o.Comparer = &split },
		"property collector": func(o *v2.Options) {
			o.BlockPropertyCollectors = append(o.BlockPropertyCollectors, sstable.NewTestKeysBlockPropertyCollector)
		},
	} {
		o := owner{version: 2, format: 16, tuned: true, v2: tweak}
		dir := t.TempDir()
		o.bloat(t, dir, 1000)
		s := o.closed(dir)
		refuses(t, s, dir, store.CodeUnsupported, words)
		if err := s.Check(t.Context()); store.CodeOf(err) != store.CodeUnsupported {
			t.Errorf("%s: Check gave %v", words, err)
		}
		running := o.open(t, dir)
		if err := s.Preflight(t.Context(), store.Request{}); store.CodeOf(err) != store.CodeUnsupported {
			t.Errorf("%s: beside the running owner, Preflight gave %v, want unsupported", words, err)
		}
		running.close()
		if info, err := s.Inspect(t.Context(), false); err != nil || info.Size == 0 || !strings.Contains(fmt.Sprint(info.Notes), words) {
			t.Errorf("%s: Inspect gave %+v, %v", words, info, err)
		}
	}
}

func TestWrongPackageIsRefused(t *testing.T) {
	old := t.TempDir()
	current := t.TempDir()
	oldOwner.bloat(t, old, 10)
	newOwner.bloat(t, current, 10)
	refuses(t, lsm.Closed(old), old, store.CodeUnsupported, "use package lsmv1")
	refuses(t, lsmv1.Closed(current), current, store.CodeUnsupported, "use package lsm")
}

func TestZstdOnV1NeedsABuildWithoutCgo(t *testing.T) {
	o := oldOwner
	dir := t.TempDir()
	o.v1 = func(options *v1.Options) { options.Levels[0].Compression = v1.ZstdCompression }
	if !cgo {
		o.bloat(t, dir, 1000)
		o.compact(t, dir, store.Request{Verify: true})
		return
	}
	d := o.open(t, dir)
	d.fill(1000)
	d.flush()
	d.close()
	refuses(t, o.closed(dir), dir, store.CodeUnsupported, "CGO_ENABLED=0")
}

func TestDamageIsFoundBeforeAnyWrite(t *testing.T) {
	edit := func(t *testing.T, path string, change func([]byte) []byte) {
		content, err := os.ReadFile(path)
		testutil.Must(t, err)
		testutil.Must(t, os.WriteFile(path, change(content), 0o600))
	}
	flip := func(b []byte) []byte { b[len(b)/2] ^= 0xff; return b }
	halve := func(b []byte) []byte { return b[:len(b)/2] }
	each(t, func(t *testing.T, o owner) {
		sound := t.TempDir()
		o.bloat(t, sound, 3000)
		for name, damage := range map[string]struct {
			files  string
			change func([]byte) []byte
		}{
			"flipped table": {"*.sst", flip}, "short table": {"*.sst", halve}, "missing table": {"*.sst", nil},
			"zeroed table":     {"*.sst", func(b []byte) []byte { return make([]byte, len(b)) }},
			"flipped manifest": {"MANIFEST-*", flip}, "missing manifest": {"MANIFEST-*", nil},
			"short manifest": {"MANIFEST-*", func(b []byte) []byte { return b[:len(b)-5] }},
			"empty options":  {"OPTIONS-*", func([]byte) []byte { return nil }},
		} {
			t.Run(name, func(t *testing.T) {
				dir := filepath.Join(t.TempDir(), "db")
				disktest.Copy(t, sound, dir)
				path := slices.Min(glob(t, dir, damage.files))
				if name == "short manifest" { // the log that the lost record replaced is gone
					logs := glob(t, dir, "*.log")
					for _, log := range logs[:len(logs)-1] {
						testutil.Must(t, os.Remove(log))
					}
				}
				if damage.change == nil {
					testutil.Must(t, os.Remove(path))
				} else {
					edit(t, path, damage.change)
				}
				refuses(t, o.closed(dir), dir, store.CodeDamaged, "damaged")
			})
		}
	})
}

func TestCorruptLogIsRefusedAndTornLogIsNot(t *testing.T) {
	each(t, func(t *testing.T, o owner) {
		dir := t.TempDir()
		d := o.open(t, dir)
		d.fill(1000)
		d.close()
		path := slices.Max(glob(t, dir, "*.log"))
		log, err := os.ReadFile(path)
		testutil.Must(t, err)
		log[len(log)/2] ^= 0xff
		testutil.Must(t, os.WriteFile(path, log, 0o600))
		refuses(t, o.closed(dir), dir, store.CodeDamaged, "corrupt record")
		testutil.Must(t, os.WriteFile(path, log[:len(log)/2], 0o600))
		o.compact(t, dir, store.Request{Mode: store.Optimize})
	})
}

// writeToWAL leaves an operand in the log, where a second replay would double it.
func (o owner) writeToWAL(t *testing.T, dir string) {
	o.bloat(t, dir, 1000)
	d := o.open(t, dir)
	d.merge([]byte("newest"), []byte("write"))
	d.close()
}

func TestSeparateWAL(t *testing.T) {
	each(t, func(t *testing.T, o owner) {
		dir := t.TempDir()
		o.walDir = filepath.Join(t.TempDir(), "wal")
		o.writeToWAL(t, dir)

		testutil.Must(t, os.Rename(o.walDir, o.walDir+".away"))
		refuses(t, o.closed(dir), dir, store.CodeNotFound, o.walDir)
		testutil.Must(t, os.Mkdir(o.walDir, 0o700)) // as a mount point without its disk
		refuses(t, o.closed(dir), dir, store.CodeNotFound, o.walDir)
		testutil.Must(t, os.Remove(o.walDir))
		testutil.Must(t, os.Rename(o.walDir+".away", o.walDir))

		// A copy names the same WAL, and must leave it to the original.
		copied := filepath.Join(t.TempDir(), "copy")
		logs := disktest.Fingerprint(t, o.walDir)
		stale := filepath.Join(t.TempDir(), "stale")
		awaitClockTick(t)
		disktest.Copy(t, dir, copied)
		disktest.Copy(t, dir, stale)
		refuses(t, o.closed(copied), copied, store.CodeUnsupported, "may be another store's")

		result := o.compact(t, dir, store.Request{Verify: true})
		if disktest.Fingerprint(t, o.walDir) != logs {
			t.Error("the WAL directory changed")
		}
		if want := sizeOf(t, dir, "*") + sizeOf(t, o.walDir, "*"); result.After != want || result.Written == 0 {
			t.Errorf("%+v, want %d bytes after", result, want)
		}
		o.compact(t, dir, store.Request{})
		content := o.content(t, dir)
		o.open(t, dir).close()
		if o.content(t, dir) != content {
			t.Error("the owner's next start changed the content")
		}

		for range 2 {
			d := o.open(t, dir)
			d.fill(10)
			d.close()
		}
		refuses(t, o.closed(stale), stale, store.CodeUnsupported, "may be another store's")
	}, oldOwner, owner{version: 1, format: 16}, newOwner)
}

func TestRelativeWAL(t *testing.T) {
	for _, o := range []owner{oldOwner, newOwner} {
		for _, o.walDir = range []string{"data/wal", "data/db/wal", "data/db"} {
			home := t.TempDir()
			t.Chdir(home)
			o.writeToWAL(t, "data/db")
			content := o.content(t, "data/db")
			t.Chdir(t.TempDir())
			_, err := o.closed(filepath.Join(home, "data/db")).Compact(t.Context(), store.Request{})
			testutil.Must(t, err)
			t.Chdir(home)
			if o.content(t, "data/db") != content {
				t.Errorf("%v with its WAL in %s: the content changed", o, o.walDir)
			}
		}
	}
}

func TestCopyWhoseWALIsInsideTheOriginal(t *testing.T) {
	o := newOwner
	dir := t.TempDir()
	copied := filepath.Join(t.TempDir(), "copy")
	o.walDir = filepath.Join(dir, "wal")
	o.writeToWAL(t, dir)
	disktest.Copy(t, dir, copied)
	refuses(t, o.closed(copied), copied, store.CodeUnsupported, "another store")
}

func TestWALRelativeToTheStoreWithFailover(t *testing.T) {
	o := newOwner
	dir := t.TempDir()
	o.walDir = "{store_path}/wal"
	spare := t.TempDir()
	o.v2 = func(options *v2.Options) {
		options.EnsureDefaults()
		options.WALFailover = &v2.WALFailoverOptions{}
		options.WALFailover.Secondary.FS = options.FS
		options.WALFailover.Secondary.Dirname = spare
	}
	o.writeToWAL(t, dir)
	o.compact(t, dir, store.Request{})
	testutil.Must(t, os.RemoveAll(spare))
	refuses(t, o.closed(dir), dir, store.CodeNotFound, spare)
	testutil.Must(t, os.Mkdir(spare, 0o700)) // as a mount point without its disk
	refuses(t, o.closed(dir), dir, store.CodeNotFound, spare)
}

func TestLogsThatFailedOverAreReplayed(t *testing.T) {
	for _, inStore := range []bool{false, true} {
		o := newOwner
		dir := t.TempDir()
		spare := t.TempDir()
		stale := filepath.Join(t.TempDir(), "stale")
		o.walDir = t.TempDir()
		if inStore {
			spare = dir
		}
		o.v2 = func(options *v2.Options) {
			options.EnsureDefaults()
			options.WALFailover = &v2.WALFailoverOptions{}
			options.WALFailover.Secondary.FS = options.FS
			options.WALFailover.Secondary.Dirname = spare
		}
		o.writeToWAL(t, dir)
		// As if the primary had stalled before the first write.
		log := slices.Max(glob(t, o.walDir, "*.log"))
		testutil.Must(t, os.Rename(log, filepath.Join(spare, strings.TrimSuffix(filepath.Base(log), ".log")+"-001.log")))
		testutil.Must(t, os.WriteFile(log, nil, 0o600))
		disktest.Copy(t, dir, stale)
		reader := o.openReadOnly(t, dir)
		if !strings.Contains(reader.listing(), hex.EncodeToString([]byte("newest"))) {
			t.Fatal("the owner does not see its own write")
		}
		reader.close()
		o.compact(t, dir, store.Request{})
		if !inStore {
			for range 2 {
				d := o.open(t, dir)
				d.fill(10)
				d.close()
			}
			refuses(t, o.closed(stale), stale, store.CodeUnsupported, "may be another store's")
		}
	}
}

func TestAnotherNodesRelativeWALIsNotTakenIn(t *testing.T) {
	o := newOwner
	data := t.TempDir()
	o.walDir = "wal"
	first := filepath.Join(data, "first")
	second := filepath.Join(data, "second")
	t.Chdir(t.TempDir())
	o.writeToWAL(t, first)
	t.Chdir(t.TempDir())
	o.writeToWAL(t, filepath.Join(t.TempDir(), "elsewhere"))
	refuses(t, o.closed(first), first, store.CodeNotFound, "relative WAL directory")
	t.Chdir(data)
	o.writeToWAL(t, second)
	refuses(t, o.closed(first), first, store.CodeUnsupported, "may be either's")
}
