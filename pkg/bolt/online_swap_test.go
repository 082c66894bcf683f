//go:build unix

package bolt_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/format/bolttest"
	"github.com/tamp/tamp/pkg/bolt"
	"github.com/tamp/tamp/pkg/bolt/internal/swap"
	"github.com/tamp/tamp/pkg/store"
)

var onlineSteps = []swap.Step{
	swap.StepCreate, swap.StepCopy, swap.StepOpen, swap.StepCatchUp, swap.StepCompare,
	swap.StepSync, swap.StepRename, swap.StepSyncDir, swap.StepLockOut,
}

func TestAnErrorAtEachOnlineStepLeavesItServing(t *testing.T) {
	for _, step := range onlineSteps {
		t.Run(string(step), func(t *testing.T) {
			var broken atomic.Bool
			broken.Store(true)
			db, path := serve(t, during(step, func() error {
				if broken.Load() {
					return syscall.EIO
				}
				return nil
			}))
			if _, err := db.Compact(t.Context(), store.Request{}); !errors.Is(err, syscall.EIO) {
				t.Errorf("got %v", err)
			}
			wantAlone(t, path)
			twin := bloated(t)
			bolttest.Update(t, twin, small, bolttest.Fill(0, 50, 10, 1))
			testutil.Must(t, db.Update(bolttest.Fill(0, 50, 10, 1)))
			broken.Store(false)
			_, err := db.Compact(t.Context(), rewrite(db))
			testutil.Must(t, errors.Join(err, db.Close()))
			if bolttest.Content(t, path) != bolttest.Content(t, twin) {
				t.Error("the content differs from its twin's")
			}
		})
	}
}

// serveUntilKilled is a child that writes numbered keys, prints a dot for each
// that is acknowledged, and dies before a step of its compaction.
func serveUntilKilled(path string, step swap.Step) {
	var acknowledged atomic.Int32
	db, err := bolt.Open(path, 0, nil, bolt.WithPause(1<<40), during(step, func() error {
		_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
		select {}
	}))
	if err != nil {
		panic(err)
	}
	for n := 0; ; n++ {
		if err := db.Update(bolttest.Fill(10_000+n, 10_001+n, 10, 1)); err != nil {
			panic(err)
		}
		fmt.Print(".")
		if acknowledged.Add(1) == 3 {
			go func() { panic(fmt.Sprint(db.Compact(context.Background(), store.Request{Mode: store.Optimize}))) }()
		}
	}
}

func TestAKillAtEachOnlineStepLosesNoCommit(t *testing.T) {
	t.Parallel()
	for _, step := range onlineSteps {
		path := bloated(t)
		out, err := child(t, path, "TAMP_TEST_CHILD_SERVE="+string(step))
		if err == nil || !strings.Contains(err.Error(), "killed") {
			t.Fatalf("%s: the child was not killed: %v: %s", step, err, out)
		}
		bolttest.Check(t, path)
		bolttest.View(t, path, func(tx *bbolt.Tx) {
			for n := range len(out) {
				if tx.Bucket([]byte("data")).Get(bolttest.Key(10_000+n)) == nil {
					t.Fatalf("%s: commit %d of %d is lost", step, n, len(out))
				}
			}
		})
		testutil.Must(t, open(t, path, small).Close())
		wantAlone(t, path)
	}
}

func TestASpoiltCopyIsNeverSwappedInOnline(t *testing.T) {
	var path string
	db, path := serve(t, during(swap.StepCompare, func() error {
		raw, err := os.ReadFile(swap.TempPath(path))
		bolttest.Patch(t, swap.TempPath(path), int64(bytes.Index(raw, []byte("value-2000"))), []byte("a"))
		return err
	}))
	want := content(t, db)
	_, err := db.Compact(t.Context(), store.Request{})
	wantError(t, err, store.CodeMismatch, "left as it was")
	if content(t, db) != want {
		t.Error("the content changed")
	}
}

func TestAProcessWaitingOnAnOpenStoreNeverGetsTheOldFile(t *testing.T) {
	db, path := serve(t)
	testutil.Must(t, db.Update(bolttest.Fill(0, 30, 1<<20, 1))) // large enough to be freed in steps
	testutil.Must(t, db.Update(bolttest.Thin(0, 30, 100)))
	opened, outcome := make(chan struct{}), make(chan error, 1)
	go func() {
		_, err := bbolt.Open(path, 0, &bbolt.Options{OpenFile: func(name string, flag int, mode fs.FileMode) (*os.File, error) {
			defer close(opened)
			return os.OpenFile(name, flag, mode)
		}})
		outcome <- err
	}()
	<-opened
	_, err := db.Compact(t.Context(), store.Request{})
	testutil.Must(t, err)
	if !errors.Is(<-outcome, bolterrors.ErrInvalid) {
		t.Fatal("the waiting process could open the replaced file")
	}
}

func TestAFileThatCannotBeReplacedIsRefusedOnline(t *testing.T) {
	db, path := serve(t)
	testutil.Must(t, os.Link(path, path+".backup"))
	_, err := db.Compact(t.Context(), store.Request{})
	wantError(t, err, store.CodeUnsupported, "hard links")
	testutil.Must(t, os.Remove(path))
	_, err = db.Compact(t.Context(), store.Request{})
	wantError(t, err, store.CodeUnsupported, "no longer at")

	reader := open(t, bloated(t), bbolt.Options{ReadOnly: true})
	_, err = reader.Compact(t.Context(), store.Request{})
	wantError(t, err, store.CodeInvalid, "read-only")
	testutil.Must(t, reader.Close())
}

func TestBoltOpenTakesTheNewFileEvenWithoutTheLockOut(t *testing.T) {
	db, path := serve(t, during(swap.StepLockOut, func() error { return syscall.EIO }))
	second := make(chan *bolt.DB)
	descriptors := func() (n int) {
		links, _ := filepath.Glob("/proc/self/fd/*")
		for _, link := range links {
			if target, _ := os.Readlink(link); target == path {
				n++
			}
		}
		return n
	}
	if descriptors() != 1 {
		t.Skip("this needs Linux's /proc")
	}
	go func() {
		waiter, _ := bolt.Open(path, 0, nil)
		second <- waiter
	}()
	for descriptors() == 1 {
		<-time.After(time.Millisecond)
	}
	_, _ = db.Compact(t.Context(), store.Request{})
	testutil.Must(t, db.Close())
	waiter := <-second
	testutil.Must(t, errors.Join(waiter.Update(bolttest.Fill(9000, 9001, 10, 1)), waiter.Close()))
	bolttest.View(t, path, func(tx *bbolt.Tx) {
		if tx.Bucket([]byte("data")).Get(bolttest.Key(9000)) == nil {
			t.Error("the waiter wrote to the nameless file")
		}
	})
}

func TestACommitThatTampCannotVouchForEndsTheCompaction(t *testing.T) {
	t.Parallel()
	var raw *bbolt.DB
	// To tamp this looks as a commit does whose last sync has failed.
	db, path := serve(t, during(swap.StepSync, func() error { return raw.Update(bolttest.Fill(0, 1, 10, 1)) }), bolt.WithPause(time.Second))
	testutil.Must(t, db.View(func(tx *bbolt.Tx) error { raw = tx.DB(); return nil }))
	_, err := db.Compact(t.Context(), store.Request{})
	wantError(t, err, store.CodeInternal, "failed half way")
	wantAlone(t, path)
}

func TestARemapWhileTwoStatesArePinned(t *testing.T) {
	t.Parallel()
	var db *bolt.DB
	var writer sync.WaitGroup
	path := bloated(t)
	valueSize := int(bolttest.Size(t, path))
	grow := sync.OnceFunc(func() {
		writer.Go(func() {
			if err := db.Update(bolttest.Fill(5000, 5004, valueSize, 1)); err != nil {
				t.Error(err)
			}
		})
		// A writer that waits to remap keeps new readers out, which is how to see it wait.
		for blocked := false; !blocked; {
			read := make(chan error, 1)
			writer.Go(func() { read <- db.View(func(*bbolt.Tx) error { return nil }) })
			select {
			case err := <-read:
				blocked = err != nil
			case <-time.After(100 * time.Millisecond):
				blocked = true
			}
		}
	})
	// A compaction starts over only when it has given way to a writer that must remap.
	copies := 0
	db = open(t, path, small, bolt.Blocking(), bolt.Before(func(step swap.Step) error {
		switch step {
		case swap.StepCopy:
			copies++
		case swap.StepCatchUp:
			grow()
		default:
		}
		return nil
	}))
	db.Unblock()
	_, err := db.Compact(t.Context(), store.Request{Mode: store.Optimize})
	writer.Wait()
	testutil.Must(t, err, db.Close())
	if copies < 2 {
		t.Errorf("the file was copied %d times, want a second copy after the remap", copies)
	}
	bolttest.View(t, path, func(tx *bbolt.Tx) {
		if got := len(tx.Bucket([]byte("data")).Get(bolttest.Key(5003))); got != valueSize {
			t.Errorf("the write that caused the remap has %d bytes, want %d", got, valueSize)
		}
	})
}

func TestMaxSizeMeansWhatItDoesInBbolt(t *testing.T) {
	const limit = 4 << 20
	var db *bolt.DB
	path := bloated(t)
	db = open(t, path, bbolt.Options{MaxSize: limit}, during(swap.StepCopy, func() (err error) {
		for i := 0; i < 1000 && err == nil; i++ {
			err = db.Update(bolttest.Fill(0, 1, 10, 1))
		}
		return err
	}))
	_, err := db.Compact(t.Context(), store.Request{})
	testutil.Must(t, err)
	for i := 0; err == nil; i++ {
		err = db.Update(bolttest.Fill(10_000+i, 10_001+i, 10_000, 1))
	}
	if size := bolttest.Size(t, path); !errors.Is(err, bolterrors.ErrMaxSizeReached) || size > limit || size < limit*9/10 {
		t.Errorf("got %v at %d bytes", err, size)
	}
	testutil.Must(t, db.Close())
}

func TestWhatIsDeletedDuringTheCopyIsFreedToo(t *testing.T) {
	var db *bolt.DB
	retention := sync.OnceValue(func() error { return db.Update(bolttest.Thin(0, 30_000, 100)) })
	db, path := serve(t, during(swap.StepCopy, retention))
	testutil.Must(t, db.Update(bolttest.Fill(0, 30_000, 100, 0.5)))
	result, err := db.Compact(t.Context(), store.Request{})
	testutil.Must(t, err)
	if result.After != bolttest.Size(t, path) || result.After > 200<<10 {
		t.Errorf("got %+v", result)
	}
}

func TestAPanicInTheCallersProgressLeavesNoPin(t *testing.T) {
	db, path := serve(t) // whose Close would hang
	defer func() {
		wantAlone(t, path)
		if recover() == nil {
			t.Error("the panic was swallowed")
		}
	}()
	_, _ = db.Compact(t.Context(), store.Request{OnProgress: func(p store.Progress) {
		if p.Phase == store.PhaseVerify {
			panic("the caller's own")
		}
	}})
}
