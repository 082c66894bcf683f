package lsm_test

import (
	"strings"
	"sync/atomic"
	"testing"

	v1 "github.com/cockroachdb/pebble"
	v2 "github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	vfsv1 "github.com/cockroachdb/pebble/vfs"

	"github.com/tamp/tamp/pkg/lsm"
	"github.com/tamp/tamp/pkg/lsm/lsmv1"
	"github.com/tamp/tamp/pkg/store"
)

// tableCalls counts the calls on table files that reach the owner's file system. A file's
// descriptor is asked for after each write whose write-back tamp paces.
type tableCalls struct{ writes, descriptors atomic.Int64 }

type countingFSV1 struct {
	vfsv1.FS
	calls *tableCalls
}

func (fs countingFSV1) Create(name string) (vfsv1.File, error) {
	file, err := fs.FS.Create(name)
	if err != nil || !strings.HasSuffix(name, ".sst") {
		return file, err
	}
	return countingFileV1{file, fs.calls}, nil
}

type countingFileV1 struct {
	vfsv1.File
	calls *tableCalls
}

func (f countingFileV1) Write(p []byte) (int, error) {
	f.calls.writes.Add(1)
	return f.File.Write(p)
}

func (f countingFileV1) Fd() uintptr {
	f.calls.descriptors.Add(1)
	return f.File.Fd()
}

type countingFSV2 struct {
	vfs.FS
	calls *tableCalls
}

func (fs countingFSV2) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	file, err := fs.FS.Create(name, category)
	if err != nil || !strings.HasSuffix(name, ".sst") {
		return file, err
	}
	return countingFileV2{file, fs.calls}, nil
}

type countingFileV2 struct {
	vfs.File
	calls *tableCalls
}

func (f countingFileV2) Write(p []byte) (int, error) {
	f.calls.writes.Add(1)
	return f.File.Write(p)
}

func (f countingFileV2) Fd() uintptr {
	f.calls.descriptors.Add(1)
	return f.File.Fd()
}

// preparation is what an owner can observe of options that went through Prepare.
type preparation struct {
	// slots is the number of compactions that may run at once.
	slots int
	// findsRoot is set if vfs.Root sees through Prepare's wrapper.
	findsRoot bool
	// wrapsOnce is set if a second Prepare changes nothing, even after the owner has put
	// a wrapper of its own around the file system.
	wrapsOnce bool
}

// prepare calls Prepare on options that allow the given number of compactions at once.
func (o owner) prepare(slots int) preparation {
	if o.version == 1 {
		root := vfsv1.NewMem()
		options := lsmv1.Prepare(&v1.Options{FS: root, MaxConcurrentCompactions: func() int { return slots }})
		wrapped := vfsv1.OnDiskFull(options.FS, func() {})
		options.FS = wrapped
		lsmv1.Prepare(options)
		return preparation{options.MaxConcurrentCompactions(), vfsv1.Root(options.FS) == root, options.FS == wrapped}
	}
	root := vfs.NewMem()
	options := lsm.Prepare(&v2.Options{FS: root, CompactionConcurrencyRange: func() (int, int) { return 1, slots }})
	wrapped := vfs.OnDiskFull(options.FS, func() {})
	options.FS = wrapped
	lsm.Prepare(options)
	_, upper := options.CompactionConcurrencyRange()
	return preparation{upper, vfs.Root(options.FS) == root, options.FS == wrapped}
}

// TestAdapterContract holds packages lsm and lsmv1 to the same behaviour where each has
// code of its own for it.
func TestAdapterContract(t *testing.T) {
	each(t, func(t *testing.T, o owner) {
		t.Run("options", func(t *testing.T) {
			for ownersSlots, wantSlots := range map[int]int{1: 2, 5: 5} {
				want := preparation{slots: wantSlots, findsRoot: true, wrapsOnce: true}
				if got := o.prepare(ownersSlots); got != want {
					t.Errorf("with %d slots Prepare gave %+v, want %+v", ownersSlots, got, want)
				}
			}
		})
		for name, rate := range map[string]int64{"write-back is paced under a rate": 1 << 30, "and only then": 0} {
			t.Run(name, func(t *testing.T) { o.checkWriteback(t, rate) })
		}
	})
}

// checkWriteback also checks that the owner's own listener still gets its events.
func (o owner) checkWriteback(t *testing.T, rate int64) {
	const keys = 5000
	var calls tableCalls
	var compactions atomic.Int64
	o.prepared = true
	o.v1 = func(options *v1.Options) {
		options.FS = countingFSV1{vfsv1.Default, &calls}
		options.EventListener = &v1.EventListener{CompactionBegin: func(v1.CompactionInfo) { compactions.Add(1) }}
	}
	o.v2 = func(options *v2.Options) {
		options.FS = countingFSV2{vfs.Default, &calls}
		options.EventListener = &v2.EventListener{CompactionBegin: func(v2.CompactionInfo) { compactions.Add(1) }}
	}
	d, _ := o.serve(t)
	d.fillBottom(keys)
	d.deleteHalf(keys)
	d.flush()
	calls.writes.Store(0)
	calls.descriptors.Store(0)
	compactions.Store(0)

	d.tamp(store.Request{Rate: rate})
	writes := calls.writes.Load()
	descriptors := calls.descriptors.Load()
	if paced := descriptors > writes/2; writes == 0 || paced != (rate > 0) {
		t.Errorf("at rate %d, %d of %d writes were handed to the disk; want most under a rate, and few without", rate, descriptors, writes)
	}
	if compactions.Load() == 0 {
		t.Error("the owner's listener saw no compaction, want at least one")
	}
}
