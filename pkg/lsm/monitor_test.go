package lsm_test

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	v1 "github.com/cockroachdb/pebble"
	v2 "github.com/cockroachdb/pebble/v2"

	"github.com/tamp/tamp/internal/base/disk/disktest"
	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/format/pebbledir"
	"github.com/tamp/tamp/pkg/lsm"
	"github.com/tamp/tamp/pkg/lsm/internal/compactor"
	"github.com/tamp/tamp/pkg/lsm/internal/offline"
	"github.com/tamp/tamp/pkg/lsm/internal/sampler"
	"github.com/tamp/tamp/pkg/store"
)

// monitoredKeys is the number of keys in the stores that garbageHistories make.
const monitoredKeys = 15_000

func randomValue(random *rand.Rand, size int) []byte {
	value := make([]byte, size+8)
	for i := 0; i < size; i += 8 {
		binary.LittleEndian.PutUint64(value[i:], random.Uint64())
	}
	return value[:size]
}

// garbageHistories each put garbage into a store of monitoredKeys keys on its bottom level.
var garbageHistories = map[string]func(d db, random *rand.Rand){
	"every second key deleted": func(d db, _ *rand.Rand) {
		for i := 0; i < monitoredKeys; i += 2 {
			d.delete(key(i))
		}
		d.flush()
	},
	"deletes only in the log": func(d db, _ *rand.Rand) {
		for i := 0; i < monitoredKeys; i += 3 {
			d.delete(key(i))
		}
	},
	"random overwrites in many tables": func(d db, random *rand.Rand) {
		for i := range monitoredKeys / 2 {
			d.set(key(random.IntN(monitoredKeys)), randomValue(random, 100))
			if i%2000 == 0 {
				d.flush()
			}
		}
	},
	"one range deleted": func(d db, _ *rand.Rand) {
		d.deleteRange(key(monitoredKeys/10), key(monitoredKeys*2/3))
		d.flush()
	},
	"a queue pruned in the log": func(d db, _ *rand.Rand) {
		for i := 1; i < monitoredKeys/2; i += 50 {
			d.deleteRange(key(0), key(i))
		}
	},
	"large values replaced by small ones": func(d db, random *rand.Rand) {
		for i := 0; i < monitoredKeys; i += 1000 {
			d.set(key(i), randomValue(random, 60_000))
		}
		d.compact()
		for i := 0; i < monitoredKeys; i += 1000 {
			d.set(key(i), []byte("small"))
		}
		d.flush()
	},
	"versions that a snapshot kept": func(d db, random *rand.Rand) {
		snapshot := d.snapshot()
		for i := 0; i < monitoredKeys; i += 2 {
			d.set(key(i), randomValue(random, 100))
		}
		d.compact()
		testutil.Must(d.t, snapshot.Close())
	},
}

func wantNear(t *testing.T, what string, got, want int64) {
	t.Helper()
	if math.Abs(float64(got-want)) > 0.1*float64(want) {
		t.Errorf("%s is %d, want within 10%% of %d", what, got, want)
	}
}

func TestAStoreInUseIsMeasuredWithinATenth(t *testing.T) {
	t.Parallel()
	blobOwner := owner{version: 2, format: 24, v2: func(options *v2.Options) {
		options.Experimental.ValueSeparationPolicy = func() v2.ValueSeparationPolicy {
			return v2.ValueSeparationPolicy{Enabled: true, MinimumSize: 50, MaxBlobReferenceDepth: 10}
		}
	}}
	for name, history := range garbageHistories {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			each(t, func(t *testing.T, o owner) {
				dir := t.TempDir()
				d := o.open(t, dir)
				d.fill(monitoredKeys)
				d.compact()
				// Reopening drops the logs that Pebble keeps for reuse, which would be most of the garbage.
				d.close()
				o.tidy(t, dir)
				d = o.open(t, dir)
				history(d, rand.New(rand.NewPCG(1, 2)))
				d.do(func(p *v1.DB) error { return p.LogData(nil, v1.Sync) }, func(p *v2.DB) error { return p.LogData(nil, v2.Sync) })

				monitor := lsm.Closed(dir).Monitor()
				estimate := testutil.Value(monitor.Estimate(t.Context(), store.Request{}))(t)
				info := testutil.Value(monitor.Inspect(t.Context()))(t)
				if !estimate.InUse || !info.InUse || info.Exact || len(info.Levels) == 0 {
					t.Errorf("got %+v and %+v, want estimates of a store in use, with its levels", estimate, info)
				}
				d.close()
				result := o.compact(t, dir, store.Request{})
				wantNear(t, "the estimate", estimate.Freed, result.Freed())
				wantNear(t, "the reclaimable size", info.Reclaimable, result.Freed())
			}, oldOwner, owner{version: 2, format: 13, tuned: true}, blobOwner)
		})
	}
}

func TestAMonitorChangesNothingAndFindsNoGarbageWhereThereIsNone(t *testing.T) {
	t.Parallel()
	each(t, func(t *testing.T, o owner) {
		dir := t.TempDir()
		d := o.open(t, dir)
		d.fill(5000)
		d.compact()
		for i := range 5000 {
			d.merge(key(i), []byte("a merge replaces nothing"))
		}
		d.flush()
		d.close()
		o.tidy(t, dir)
		before := disktest.Fingerprint(t, dir)
		monitor := lsm.Closed(dir).Monitor()
		estimate := testutil.Value(monitor.Estimate(t.Context(), store.Request{}))(t)
		if estimate.InUse || estimate.Freed != 0 || estimate.Written != 0 {
			t.Errorf("got %+v, want nothing to do in a closed store", estimate)
		}
		for _, req := range []store.Request{{Mode: store.Optimize}, {Mode: store.Migrate, Layout: store.Layout{BloomBits: 10}}} {
			wantNear(t, fmt.Sprint("what ", req.Mode, " writes"), testutil.Value(monitor.Estimate(t.Context(), req))(t).Written, sizeOf(t, dir, "*.sst"))
		}
		if estimate := testutil.Value(monitor.Estimate(t.Context(), store.Request{Mode: store.Migrate}))(t); estimate.Written != 0 {
			t.Errorf("a migration to the same layout would write %d bytes, want 0", estimate.Written)
		}
		if disktest.Fingerprint(t, dir) != before {
			t.Error("the monitor changed the directory")
		}
	})
}

func TestABusyOwnerIsNeverCalledDamagedNorLockedOut(t *testing.T) {
	t.Parallel()
	each(t, func(t *testing.T, o owner) {
		o.v1 = func(options *v1.Options) { options.MemTableSize, options.MaxManifestFileSize = 64<<10, 1 }
		o.v2 = func(options *v2.Options) { options.MemTableSize, options.MaxManifestFileSize = 64<<10, 1 }
		dir := t.TempDir()
		o.bloat(t, dir, 3000)
		stop, failure := make(chan struct{}), make(chan error)
		measured := 0
		go func() {
			for {
				select {
				case <-stop:
					failure <- nil
					return
				default:
				}
				_, err := lsm.Closed(dir).Monitor().Inspect(t.Context())
				if err == nil {
					measured++
					_, err = o.closed(dir).Estimate(t.Context(), store.Request{})
				}
				if err != nil && !errors.Is(err, store.CodeBusy) && !errors.Is(err, store.CodeLocked) {
					<-stop
					failure <- err
					return
				}
			}
		}()
		// Opening fails the test if it finds the store locked.
		for range 15 {
			d := o.open(t, dir)
			d.fill(1500)
			d.compact()
			d.close()
		}
		close(stop)
		if err := <-failure; err != nil {
			t.Errorf("after %d measurements: %v", measured, err)
		}
	})
}

func TestAMonitorReportsDamageOnlyInAClosedStore(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	newOwner.bloat(t, dir, 5000)
	d := newOwner.openReadOnly(t, dir) // It holds the lock, and reads no table by itself.
	testutil.Must(t, os.Truncate(glob(t, dir, "*.sst")[0], 100))
	_, err := lsm.Closed(dir).Monitor().Inspect(t.Context())
	if store.CodeOf(err) != store.CodeBusy {
		t.Errorf("in use: got %v, want the code busy", err)
	}
	d.close()
	for _, damage := range []func(){func() {}, func() { testutil.Must(t, os.Remove(glob(t, dir, "*.sst")[0])) }} {
		damage()
		if _, err = lsm.Closed(dir).Monitor().Inspect(t.Context()); store.CodeOf(err) != store.CodeDamaged {
			t.Errorf("closed: got %v, want the code damaged", err)
		}
	}
}

func TestAManifestThatGoesAfterTheSampleIsNoDamage(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	newOwner.bloat(t, dir, 500)
	defer newOwner.openReadOnly(t, dir).close()
	take := func(ctx context.Context, found pebbledir.Dir, files []pebbledir.File, logs []string) (compactor.Sample, int, error) {
		sample, missing, err := sampler.Take(ctx, found, files, logs)
		return sample, missing, errors.Join(err, os.Remove(filepath.Join(dir, found.Manifest)))
	}
	_, err := offline.New(offline.Driver{}, dir).Monitor(offline.Sampler{Take: take}).Inspect(t.Context())
	if store.CodeOf(err) != store.CodeBusy {
		t.Errorf("got %v, want the code busy", err)
	}
}

func TestASampleThatLacksFilesSaysSo(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	newOwner.bloat(t, dir, 5000)
	defer newOwner.openReadOnly(t, dir).close()
	monitor := lsm.Closed(dir).Monitor()
	for _, lacksFile := range []bool{false, true} {
		if lacksFile {
			testutil.Must(t, os.Remove(glob(t, dir, "*.sst")[0]))
		}
		info := testutil.Value(monitor.Inspect(t.Context()))(t)
		estimate := testutil.Value(monitor.Estimate(t.Context(), store.Request{}))(t)
		for _, note := range []string{strings.Join(info.Notes, "; "), estimate.Note} {
			if strings.Contains(note, "may be more garbage") != lacksFile {
				t.Errorf("got the note %q, where a file is lacking: %t", note, lacksFile)
			}
		}
	}
}

func TestTopNamesTheKindsOfKey(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	d := oldOwner.open(t, dir)
	random := rand.New(rand.NewPCG(1, 2))
	for i := range 4000 {
		d.set(append([]byte("h"), randomValue(random, 32)...), randomValue(random, 800))
		d.set(fmt.Appendf(nil, "user/%d", i), randomValue(random, 400))
		d.set(fmt.Appendf(nil, "usage/%x", random.Uint64()), randomValue(random, 200))
		d.set(binary.BigEndian.AppendUint64([]byte{0x1b}, uint64(i)), randomValue(random, 100))
		d.set(fmt.Appendf(nil, "z%d", i), nil)
	}
	d.compact()
	for i := 0; i < 4000; i += 2 {
		d.delete(fmt.Appendf(nil, "user/%d", i))
	}
	d.flush()
	defer d.close()
	top := testutil.Value(lsm.Closed(dir).Monitor().Top(t.Context(), 4))(t)
	var names []string
	for _, part := range top {
		names = append(names, part.Name)
	}
	if want := []string{"h", "user/", "usage/", `\x1b`}; !slices.Equal(names, want) {
		t.Fatalf("got %q, want %q", names, want)
	}
	wantNear(t, "the live size of h", top[0].Bytes, 4000*840)
	wantNear(t, "the live size of user/", top[1].Bytes, 2000*420)
	wantNear(t, "the garbage of user/", top[1].Garbage, 2000*420)
	if _, err := lsm.Closed(dir).Monitor().Top(t.Context(), 0); err == nil || !strings.Contains(err.Error(), "1 to 10000") {
		t.Errorf("asking for no part gives %v, want the range", err)
	}
}
