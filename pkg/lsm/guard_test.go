package lsm_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	v1 "github.com/cockroachdb/pebble"
	v2 "github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/tamp/tamp/internal/base/disk/disktest"
	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/pkg/store"
)

func (d db) deleteHalf(n int) {
	for i := 0; i < n; i += 2 {
		d.delete(key(i))
	}
	d.flush()
}

func TestANearlyFullDiskIsCompactedOnline(t *testing.T) {
	each(t, func(t *testing.T, o owner) {
		root := disktest.Small(t, 64<<20)
		dir := filepath.Join(root, "db")
		o.v1 = func(options *v1.Options) {
			options.LBaseMaxBytes = 4 << 20
			options.MemTableSize = 512 << 10
			options.Levels[0].TargetFileSize = 32 << 10
		}
		o.v2 = func(options *v2.Options) {
			options.LBaseMaxBytes = 4 << 20
			options.MemTableSize = 512 << 10
			options.TargetFileSizes[0] = 32 << 10
		}
		d := o.open(t, dir)
		defer d.close()
		d.fillBottom(150_000)
		d.deleteHalf(150_000)
		before := sizeOf(t, dir, "*.sst")

		disktest.Leave(t, root, 100<<10)
		var waited string
		_, err := d.shard().Compact(t.Context(), store.Request{OnProgress: func(p store.Progress) { waited += p.Waiting }})
		if full, ok := errors.AsType[*store.NoSpaceError](err); !ok || full.Need <= full.Free || !strings.Contains(waited, "disk space") {
			t.Errorf("got %v after waiting for %q", err, waited)
		}
		disktest.Leave(t, root, before/5)
		d.tamp(store.Request{})
		wantShare(t, "the tables", sizeOf(t, dir, "*.sst"), before, 0.4, 0.55)
	})
}

func TestAPacedJobStopsCleanlyAndItsRerunDoesTheRest(t *testing.T) {
	const n = 40_000
	for name, prepared := range map[string]bool{"prepared": true, "plain": false} {
		t.Run(name, func(t *testing.T) {
			each(t, func(t *testing.T, o owner) {
				o = o.deep()
				o.prepared = prepared
				d, dir := o.serve(t)
				d.fillBottom(n)
				d.deleteHalf(n)
				rerun := func() store.Result { return d.tamp(store.Request{}) }
				stopHalfWay(t, dir, d.shard(), func() bool { return d.compactions() == 0 }, rerun)
			})
		})
	}
	t.Run("closed", func(t *testing.T) {
		each(t, func(t *testing.T, o owner) {
			dir := t.TempDir()
			o.bloat(t, dir, n)
			stopHalfWay(t, dir, o.closed(dir), func() bool { return true }, func() store.Result { return o.compact(t, dir, store.Request{}) })
		})
	})
}

func stopHalfWay(t *testing.T, dir string, s store.Store, idle func() bool, rerun func() store.Result) {
	const rate = 1 << 20
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	before := sizeOf(t, dir, "*.sst")
	start := time.Now()
	reports := 0
	_, err := s.Compact(ctx, store.Request{Rate: rate, OnProgress: func(p store.Progress) {
		if p.Phase == store.PhaseCompact {
			reports++
			if p.Done > p.Total*6/10 {
				cancel()
			}
		}
	}})
	if took := time.Since(start); !errors.Is(err, context.Canceled) || !idle() || reports < 3 || took < 500*time.Millisecond {
		t.Fatalf("got %v after %v and %d reports; idle: %v", err, took, reports, idle())
	}
	written := rerun().Written
	after := sizeOf(t, dir, "*.sst")
	wantShare(t, "the tables", after, before, 0.4, 0.55)
	wantShare(t, "the rerun", written, after, 0, 0.8)
}

func TestACancelStopsAPreparedStoreInMidStep(t *testing.T) {
	each(t, func(t *testing.T, o owner) {
		var backgroundErrors atomic.Int32
		countError := func(error) { backgroundErrors.Add(1) }
		o.prepared = true
		o.v1 = func(options *v1.Options) { options.EventListener = &v1.EventListener{BackgroundError: countError} }
		o.v2 = func(options *v2.Options) { options.EventListener = &v2.EventListener{BackgroundError: countError} }
		d, _ := o.serve(t)
		d.fillBottom(20_000)
		d.deleteHalf(20_000)
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		shard := d.shard()
		var second error
		// At this rate the one step would take a day.
		_, err := shard.Compact(ctx, store.Request{Rate: 10, OnProgress: func(p store.Progress) {
			if p.Phase == store.PhaseCompact && p.Done == 0 {
				go func() {
					for d.compactions() == 0 {
						<-time.After(time.Millisecond)
					}
					d.set(key(1), nil) // neither writes nor flushes wait for the job
					d.flush()
					_, second = shard.Compact(t.Context(), store.Request{})
					cancel()
				}()
			}
		}})
		if !errors.Is(err, context.Canceled) || !errors.Is(second, store.CodeBusy) || d.compactions() != 0 || backgroundErrors.Load() != 0 {
			t.Errorf("got %v and %v, with %d compactions and %d background errors", err, second, d.compactions(), backgroundErrors.Load())
		}
		if result := d.tamp(store.Request{}); result.Written == 0 {
			t.Errorf("the rerun gave %+v", result)
		}
	})
}

func TestAJobWaitsWhileLevel0IsDeep(t *testing.T) {
	var hold atomic.Bool
	release := make(chan struct{})
	o := newOwner
	o.v2 = func(options *v2.Options) {
		options.L0StopWritesThreshold = 6
		options.FS = errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
			if op.Kind == errorfs.OpCreate && strings.HasSuffix(op.Path, ".sst") && hold.CompareAndSwap(true, false) {
				<-release
			}
			return nil
		}))
	}
	d, _ := o.serve(t)
	for range 4 {
		d.fill(1000)
		d.flush()
	}
	hold.Store(true)
	var owners sync.WaitGroup
	owners.Go(d.compact)
	for hold.Load() {
		<-time.After(time.Millisecond)
	}
	free := sync.OnceFunc(func() { close(release) })
	d.tamp(store.Request{OnProgress: func(p store.Progress) {
		if strings.Contains(p.Waiting, "level 0 is 4 deep") {
			free()
		}
	}})
	owners.Wait()
}

// openBloated makes a store that needs merging, forcing and several steps.
func openBloated(t *testing.T, fs vfs.FS) (owner, db) {
	o := newOwner
	o.v2 = func(options *v2.Options) {
		options.FS = fs
		options.LBaseMaxBytes = 64 << 10
		options.TargetFileSizes[0] = 4 << 10
	}
	d := o.open(t, "db")
	d.fillBottom(1500)
	snapshot := d.snapshot()
	d.deleteRange(key(0), key(300))
	d.setRange(key(100), key(1400), []byte("range"))
	d.compact()
	testutil.Must(t, snapshot.Close())
	for i := 900; i < 1500; i += 2 {
		d.delete(key(i))
		d.merge(key(i+1), []byte("more"))
	}
	testutil.Must(t, d.v2.LogData(nil, v2.Sync))
	return o, d
}

// lockedReuseFS holds mu during ReuseForWrite. MemFS takes its read lock twice there, so
// a CrashClone that asks for the write lock in between deadlocks. The only other method
// that does so is Lock, which runs before a store has goroutines.
type lockedReuseFS struct {
	vfs.FS
	mu *sync.Mutex
}

func (fs lockedReuseFS) ReuseForWrite(oldname, newname string, category vfs.DiskWriteCategory) (vfs.File, error) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	return fs.FS.ReuseForWrite(oldname, newname, category)
}

func TestPowerLossAtEveryWrite(t *testing.T) {
	t.Parallel()
	memory := vfs.NewCrashableMem()
	random := rand.New(rand.NewPCG(3, 4))
	var mu sync.Mutex
	var recording bool
	var crashes []vfs.FS
	o, d := openBloated(t, errorfs.Wrap(lockedReuseFS{memory, &mu}, errorfs.InjectorFunc(func(op errorfs.Op) error {
		mu.Lock()
		defer mu.Unlock()
		if recording && op.Kind.ReadOrWrite() == errorfs.OpIsWrite {
			crashes = append(crashes, memory.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 50 * (len(crashes) % 3), RNG: random}))
		}
		return nil
	})))
	defer d.close()
	record := func(on bool) {
		mu.Lock()
		defer mu.Unlock()
		recording = on
	}
	content := d.content(nil)
	record(true)
	d.tamp(store.Request{})
	record(false)
	if len(crashes) < 50 {
		t.Fatalf("only %d writes", len(crashes))
	}
	for i, crashed := range crashes {
		o.v2 = func(options *v2.Options) { options.FS = crashed }
		survivor := o.open(t, "db")
		if survivor.content(nil) != content {
			t.Fatalf("power loss at write %d of %d changed the content", i, len(crashes))
		}
		survivor.close()
	}
}

func TestAnErrorAtEveryTableWrite(t *testing.T) {
	t.Parallel()
	var countdown atomic.Int64

	countdown.Store(-1)
	inject := errorfs.InjectorFunc(func(op errorfs.Op) error {
		writes := op.Kind == errorfs.OpCreate || op.Kind == errorfs.OpFileWrite || op.Kind == errorfs.OpFileSyncData || op.Kind == errorfs.OpFileSync
		if writes && strings.HasSuffix(op.Path, ".sst") && countdown.Add(-1) == 0 {
			return syscall.ENOSPC
		}
		return nil
	})
	failures := 0
	for at := int64(1); ; at++ {
		countdown.Store(-1)
		_, d := openBloated(t, errorfs.Wrap(vfs.NewMem(), inject))
		content := d.content(nil)
		countdown.Store(at)
		_, err := d.shard().Compact(t.Context(), store.Request{})
		reached := countdown.Swap(-1) <= 0
		// Pebble repeats a flush that has failed.
		if err != nil && !errors.Is(err, syscall.ENOSPC) || d.content(nil) != content {
			t.Fatalf("an error at write %d gave %v, or changed the content", at, err)
		}
		if err != nil {
			failures++
		}
		d.tamp(store.Request{})
		d.close()
		if !reached {
			break
		}
	}
	if failures < 10 {
		t.Errorf("only %d errors reached the job", failures)
	}
}

func TestEveryTableWriteFailing(t *testing.T) {
	t.Parallel()
	for name, unflushed := range map[string]bool{"in a compaction": false, "in a flush": true} {
		var full atomic.Bool
		o, d := openBloated(t, errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
			if full.Load() && op.Kind == errorfs.OpFileWrite && strings.HasSuffix(op.Path, ".sst") {
				return syscall.ENOSPC
			}
			return nil
		})))
		if !unflushed {
			d.flush()
		}
		content := d.content(nil)
		full.Store(true)
		if _, err := d.shard().Compact(t.Context(), store.Request{}); store.CodeOf(err) != store.CodeNoSpace {
			t.Errorf("%s: got %v", name, err)
		}
		full.Store(false)
		d.close()
		if o.content(t, "db") != content {
			t.Errorf("%s: the content changed", name)
		}
	}
}
