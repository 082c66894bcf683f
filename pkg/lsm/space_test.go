package lsm_test

import (
	"flag"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	v1 "github.com/cockroachdb/pebble"
	v2 "github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/objstorage/objstorageprovider"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tamp/tamp/internal/base/disk"
	"github.com/tamp/tamp/internal/base/disk/disktest"
	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/pkg/store"
)

var spaceSteps = flag.Int("space-steps", 1, "free sizes on each side of the stated need in TestTheStatedNeedIsEnough")

// writeRandomly writes n values that do not compress, under random ones of the first keys.
func (d db) writeRandomly(random *rand.Rand, n, keys int) {
	value := make([]byte, 100)
	for range n {
		for i := range value {
			value[i] = byte(random.Uint32())
		}
		d.set(key(random.IntN(keys)), value)
	}
}

// histories make stores whose compactions need room for different reasons.
var histories = map[string]func(d db, random *rand.Rand){
	"unflushed writes": func(d db, random *rand.Rand) {
		d.fill(10_000)
		d.compact()
		d.flush()
		d.writeRandomly(random, 10_000, 10_000)
	},
	"one wide table of deletes": func(d db, _ *rand.Rand) {
		d.fill(24_000)
		d.compact()
		d.deleteHalf(24_000)
		d.flush()
	},
	"overlapping tables on level 0": func(d db, random *rand.Rand) {
		d.fill(16_000)
		d.compact()
		for range 3 {
			d.writeRandomly(random, 2000, 16_000)
			d.flush()
		}
	},
	"no bottom level": func(d db, random *rand.Rand) {
		for range 3 {
			d.writeRandomly(random, 5000, 6000)
			d.flush()
		}
	},
	"every level in use": func(d db, random *rand.Rand) {
		for range 12 {
			d.writeRandomly(random, 2500, 15_000)
			d.flush()
		}
	},
}

func TestTheStatedNeedIsEnough(t *testing.T) {
	each(t, func(t *testing.T, o owner) {
		for name, history := range histories {
			t.Run(name, func(t *testing.T) {
				o := o
				if name == "every level in use" {
					o.v1 = func(options *v1.Options) {
						options.DisableAutomaticCompactions, options.LBaseMaxBytes = false, 256<<10
					}
					o.v2 = func(options *v2.Options) {
						options.DisableAutomaticCompactions, options.LBaseMaxBytes = false, 256<<10
					}
				}
				original := t.TempDir()
				d := o.open(t, original)
				history(d, rand.New(rand.NewPCG(1, 1)))
				d.close()
				if name != "unflushed writes" {
					o.tidy(t, original)
				}
				o.tryFreeSizes(t, original)
			})
		}
	})
}

// tryFreeSizes compacts copies of a store with free space around what its dry run asks for.
// From that need on each job must succeed, and below it none may use up space.
func (o owner) tryFreeSizes(t *testing.T, original string) {
	t.Helper()
	root := disktest.Small(t, 64<<20)
	dir := filepath.Join(root, "db")
	req, content := store.Request{Mode: store.Optimize}, o.content(t, original)
	for step := -*spaceSteps; step <= *spaceSteps; step++ {
		testutil.Must(t, os.RemoveAll(dir), os.RemoveAll(filepath.Join(root, "ballast")))
		disktest.Copy(t, original, dir)
		need := testutil.Value(o.closed(dir).Estimate(t.Context(), req))(t).Scratch
		free := max(need+4096+need*int64(step)/int64(*spaceSteps+1), 0)
		disktest.Leave(t, root, free)
		before := testutil.Value(disk.Free(root))(t)
		_, err := o.closed(dir).Compact(t.Context(), req)
		after := testutil.Value(disk.Free(root))(t)
		if before >= need && err != nil || err != nil && (store.CodeOf(err) != store.CodeNoSpace || after < before) {
			t.Errorf("with %d bytes free and a need of %d: got %v, and then %d free", before, need, err, after)
		}
		if o.content(t, dir) != content {
			t.Fatalf("with %d bytes free the content changed", before)
		}
	}
}

func TestObsoleteFilesMakeRoomOnAFullDisk(t *testing.T) {
	each(t, func(t *testing.T, o owner) {
		for name, mount := range map[string]func(testing.TB, int64) string{"tmpfs": disktest.Small, "ext4": disktest.Ext4} {
			t.Run(name, func(t *testing.T) {
				root := mount(t, 48<<20)
				dir := filepath.Join(root, "db")
				d := o.open(t, dir)
				d.fill(20_000) // which leaves logs that Pebble keeps for reuse
				d.compact()
				d.deleteHalf(20_000)
				d.close()
				disktest.Fill(t, root)
				if result := o.compact(t, dir, store.Request{Verify: true}); result.Written == 0 || result.After > result.Before/2 {
					t.Errorf("got %+v, want the tables rewritten and over half freed", result)
				}
			})
		}
	})
}

// A table that only a log names must outlive the deletion of obsolete files.
func TestAnIngestedTableThatOnlyALogNamesIsKept(t *testing.T) {
	o, dir := newOwner, t.TempDir()
	o.bloat(t, dir, 2000)
	flushes := make(chan struct{})
	o.v2 = func(options *v2.Options) {
		options.FS = heldFlushes{vfs.Default, flushes}
		options.MemTableStopWritesThreshold = 10
	}
	d := o.open(t, dir)
	d.set(key(1), []byte("logged")) // An ingestion that overlaps the memtable goes through the log.
	path := filepath.Join(t.TempDir(), "external.sst")
	file := testutil.Value(vfs.Default.Create(path, vfs.WriteCategoryUnspecified))(t)
	table := sstable.NewWriter(objstorageprovider.NewFileWritable(file), sstable.WriterOptions{TableFormat: d.v2.TableFormat()})
	testutil.Must(t, table.Set(key(1), []byte("ingested")), table.Close(), d.v2.Ingest(t.Context(), []string{path}))
	crashed := filepath.Join(t.TempDir(), "crashed")
	disktest.Copy(t, dir, crashed)
	close(flushes)
	content := d.content(nil)
	d.close()

	newOwner.compact(t, crashed, store.Request{Verify: true})
	if newOwner.content(t, crashed) != content {
		t.Error("the content differs from what the owner had written")
	}
}

// heldFlushes keeps flushes from starting until release is closed.
type heldFlushes struct {
	vfs.FS
	release chan struct{}
}

func (f heldFlushes) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	if category == "pebble-memtable-flush" {
		<-f.release
	}
	return f.FS.Create(name, category)
}

func TestAFailedFlushLeavesNoTableBehind(t *testing.T) {
	each(t, func(t *testing.T, o owner) {
		root := disktest.Small(t, 32<<20)
		dir := filepath.Join(root, "db")
		o.bloat(t, dir, 5000)
		d := o.open(t, dir)
		d.writeRandomly(rand.New(rand.NewPCG(1, 1)), 1500, 5000)
		d.close()
		content, tables := o.content(t, dir), glob(t, dir, "*.sst")
		var left int64 = -1
		_, err := o.closed(dir).Compact(t.Context(), store.Request{OnProgress: func(p store.Progress) {
			if p.Phase == store.PhaseFlush && left < 0 {
				disktest.Leave(t, root, 40<<10) // Another program takes the room.
				left = testutil.Value(disk.Free(root))(t)
			}
		}})
		free := testutil.Value(disk.Free(root))(t)
		if store.CodeOf(err) != store.CodeNoSpace || free < left || !slices.Equal(glob(t, dir, "*.sst"), tables) {
			t.Errorf("got %v, with %d bytes free; want no_space, the %d bytes that were free, and no new table", err, free, left)
		}
		if o.content(t, dir) != content {
			t.Error("the content changed")
		}
	})
}

func TestPreflightFindsThatAJobCannotFitWhileTheOwnerRuns(t *testing.T) {
	each(t, func(t *testing.T, o owner) {
		root := disktest.Small(t, 32<<20)
		dir := filepath.Join(root, "db")
		o.bloat(t, dir, 10_000)
		o.tidy(t, dir)
		d := o.open(t, dir)
		defer d.close()
		for free, want := range map[int64]store.Code{50 << 10: store.CodeNoSpace, 2 << 20: ""} {
			disktest.Leave(t, root, free)
			if err := o.closed(dir).Preflight(t.Context(), store.Request{}); store.CodeOf(err) != want {
				t.Errorf("with %d bytes free: got %v, want %q", free, err, want)
			}
		}
	})
}

func TestRootCountsTheBlocksThatAreReservedForIt(t *testing.T) {
	dir := disktest.Ext4(t, 100<<20)
	free := testutil.Value(disk.Free(dir))(t)
	disktest.Fill(t, dir)
	written := testutil.Value(os.Stat(filepath.Join(dir, "ballast")))(t).Size()
	if free > written || free < written-written/50 {
		t.Errorf("Free = %d, want just under the %d bytes that could be written", free, written)
	}
}
