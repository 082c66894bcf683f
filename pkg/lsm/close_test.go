package lsm_test

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"runtime"
	"sync"
	"testing"
	"time"

	v1 "github.com/cockroachdb/pebble"
	v2 "github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	vfsv1 "github.com/cockroachdb/pebble/vfs"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/pkg/store"
)

// eachAttachment runs a test on both Pebbles, with and without Prepare.
func eachAttachment(t *testing.T, test func(*testing.T, owner)) {
	t.Parallel()
	for _, prepared := range []bool{false, true} {
		t.Run(fmt.Sprint("prepared=", prepared), func(t *testing.T) {
			t.Parallel()
			each(t, func(t *testing.T, o owner) {
				o.prepared = prepared
				test(t, o)
			}, forcible[0], newOwner)
		})
	}
}

// openWithGarbage opens a store in memory whose compaction has to flush, scan,
// force bottom tables and merge. The returned owner can open it again as "db".
func (o owner) openWithGarbage(t *testing.T) (owner, db) {
	const keys = 2000
	oldFS := vfsv1.NewMem()
	newFS := vfs.NewMem()
	o.v1 = func(options *v1.Options) {
		options.FS = oldFS
		options.LBaseMaxBytes = 64 << 10
		options.Levels[0].TargetFileSize = 4 << 10
	}
	o.v2 = func(options *v2.Options) {
		options.FS = newFS
		options.LBaseMaxBytes = 64 << 10
		options.TargetFileSizes[0] = 4 << 10
	}
	d := o.open(t, "db")
	d.fill(keys)
	snapshot := d.snapshot()
	d.deleteRange(key(0), key(keys/4))
	d.compact()
	testutil.Must(t, snapshot.Close())
	for i := keys / 2; i < keys; i += 2 {
		d.set(key(i), nil)
	}
	return o, d
}

// closer is the Pebble database itself.
func (d db) closer() io.Closer {
	if d.v1 != nil {
		return d.v1
	}
	return d.v2
}

// background starts call. The returned function waits for its error, and fails
// the test with every stack if it hangs.
func background(t *testing.T, name string, call func() error) (wait func() error) {
	done := make(chan error, 1)
	go func() { done <- call() }()
	return func() error {
		t.Helper()
		select {
		case err := <-done:
			return err
		case <-time.After(30 * time.Second):
			stacks := make([]byte, 1<<20)
			t.Fatalf("%s hangs, want it to return:\n%s", name, stacks[:runtime.Stack(stacks, true)])
			return nil
		}
	}
}

func wantClosed(t *testing.T, name string, err error) {
	t.Helper()
	if store.CodeOf(err) != store.CodeClosed {
		t.Errorf("%s gave %v, want the code %q", name, err, store.CodeClosed)
	}
}

// startSlowJob starts a compaction that would take hours, and returns once Pebble
// is working on it or has finished its first step.
func (d db) startSlowJob(t *testing.T, shard store.Store) (wait func() error) {
	stepped := make(chan struct{})
	markStepped := sync.OnceFunc(func() { close(stepped) })
	wait = background(t, "Compact", func() error {
		defer markStepped()
		_, err := shard.Compact(t.Context(), store.Request{Rate: 10, OnProgress: func(p store.Progress) {
			if p.Phase == store.PhaseCompact && p.Done > 0 {
				markStepped()
			}
		}})
		return err
	})
	for d.compactions() == 0 {
		select {
		case <-stepped:
			return wait
		case <-time.After(time.Millisecond):
		}
	}
	return wait
}

func TestClosingTheDatabaseEndsAPacedJob(t *testing.T) {
	eachAttachment(t, func(t *testing.T, o owner) {
		o, d := o.openWithGarbage(t)
		content := d.content(nil)
		job := d.startSlowJob(t, d.shard())
		testutil.Must(t, background(t, "db.Close", d.closer().Close)())
		wantClosed(t, "Compact", job())
		if o.content(t, "db") != content {
			t.Error("the content changed, want it as before the job")
		}
	})
}

// TestClosingTheDatabaseAtAnyMoment closes it a random time after each phase has
// begun, while one shard compacts and another estimates.
func TestClosingTheDatabaseAtAnyMoment(t *testing.T) {
	phases := []store.Phase{store.PhaseFlush, store.PhaseScan, store.PhaseVerify, store.PhaseCompact, store.PhaseCompact}
	eachAttachment(t, func(t *testing.T, o owner) {
		for seed := range 30 {
			random := rand.New(rand.NewPCG(uint64(seed), 0))
			phase := phases[seed%len(phases)]
			delay := time.Duration(random.Int64N(int64(time.Microsecond) << random.IntN(15)))
			name := fmt.Sprintf("seed %d, %s into the %s phase", seed, delay, phase)
			o, d := o.openWithGarbage(t)
			content := d.content(nil)
			compacting := d.shard()
			estimating := d.shard()

			reached := make(chan struct{})
			markReached := sync.OnceFunc(func() { close(reached) })
			req := store.Request{Verify: true, OnProgress: func(p store.Progress) {
				if p.Phase == phase {
					markReached()
				}
			}}
			// Both repeat their call, so that each ends with an error however late Close comes.
			compact := background(t, name+": Compact", func() (err error) {
				for err == nil {
					_, err = compacting.Compact(t.Context(), req)
					markReached()
				}
				return err
			})
			estimate := background(t, name+": Estimate", func() (err error) {
				<-reached
				for err == nil {
					_, err = estimating.Estimate(t.Context(), store.Request{})
				}
				return err
			})
			err := background(t, name+": db.Close", func() error {
				<-reached
				time.Sleep(delay)
				return d.closer().Close()
			})()
			if err != nil {
				t.Errorf("%s: db.Close gave %v, want no error", name, err)
			}
			wantClosed(t, name+": Compact", compact())
			wantClosed(t, name+": Estimate", estimate())
			if o.content(t, "db") != content {
				t.Fatalf("%s: the content changed, want it as before the job", name)
			}
		}
	})
}

func TestClosingFromTheProgressCallback(t *testing.T) {
	eachAttachment(t, func(t *testing.T, o owner) {
		_, d := o.openWithGarbage(t)
		shard := d.shard()
		closeErr := errors.New("the job never reached its compact phase")
		job := background(t, "Compact", func() error {
			_, err := shard.Compact(t.Context(), store.Request{OnProgress: func(p store.Progress) {
				if p.Phase == store.PhaseCompact {
					closeErr = d.closer().Close()
				}
			}})
			return err
		})
		wantClosed(t, "Compact", job())
		testutil.Must(t, closeErr)
	})
}

func TestClosingAShardEndsItsCallsAndLeavesTheDatabaseOpen(t *testing.T) {
	eachAttachment(t, func(t *testing.T, o owner) {
		_, d := o.openWithGarbage(t)
		defer d.close()
		content := d.content(nil)
		shard := d.shard()
		job := d.startSlowJob(t, shard)
		for range 2 {
			testutil.Must(t, background(t, "Shard.Close", shard.(io.Closer).Close)())
		}
		if running := d.compactions(); o.prepared && running != 0 {
			t.Errorf("%d compactions run after Close, want none", running)
		}
		wantClosed(t, "the running Compact", job())
		_, err := shard.Compact(t.Context(), store.Request{})
		wantClosed(t, "a later Compact", err)
		_, err = shard.Estimate(t.Context(), store.Request{})
		wantClosed(t, "a later Estimate", err)

		d.tamp(store.Request{})
		if d.content(nil) != content {
			t.Error("the content changed, want it as before the job")
		}
	})
}
