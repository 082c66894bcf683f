//go:build unix

package bolt_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/tamp/tamp/internal/base/disk"
	"github.com/tamp/tamp/internal/base/disk/disktest"
	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/format/bolttest"
	"github.com/tamp/tamp/pkg/bolt"
	"github.com/tamp/tamp/pkg/bolt/internal/swap"
	"github.com/tamp/tamp/pkg/store"
)

var (
	beforeRename = []swap.Step{swap.StepCreate, swap.StepCopy, swap.StepEarlySync, swap.StepCompare, swap.StepSync, swap.StepRename}
	steps        = append(slices.Clone(beforeRename), swap.StepSyncDir, swap.StepLockOut, swap.StepRelease)
)

// TestMain lets the test binary be a tamp that is killed, or is another user's.
func TestMain(m *testing.M) {
	path := os.Getenv("TAMP_TEST_CHILD_STORE")
	if path == "" {
		os.Exit(m.Run())
	}
	if step := os.Getenv("TAMP_TEST_CHILD_SERVE"); step != "" {
		serveUntilKilled(path, swap.Step(step))
	}
	if os.Getenv("TAMP_TEST_CHILD_USER") != "" {
		if err := errors.Join(syscall.Setgroups(nil), syscall.Setgid(1000), syscall.Setuid(1000)); err != nil {
			panic(err)
		}
	}
	s := bolt.At(path, swap.Step(os.Getenv("TAMP_TEST_CHILD_KILL")), func() error {
		_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
		select {}
	})
	checked := s.Check(context.Background())
	_, err := s.Compact(context.Background(), store.Request{})
	fmt.Printf("check=%s compact=%s %v", string(store.CodeOf(checked)), string(store.CodeOf(err)), err)
}

func child(t *testing.T, path, setting string) (string, error) {
	t.Helper()
	self, err := os.Executable()
	testutil.Must(t, err)
	cmd := exec.CommandContext(t.Context(), self)
	cmd.Env = append(os.Environ(), "TAMP_TEST_CHILD_STORE="+path, setting)
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func TestErrorAtEachStep(t *testing.T) {
	for _, step := range steps {
		t.Run(string(step), func(t *testing.T) {
			path := bloated(t)
			want := bolttest.Content(t, path)
			if slices.Contains(beforeRename, step) {
				unchanged(t, path)
			}
			result, err := bolt.At(path, step, func() error { return syscall.EIO }).Compact(t.Context(), store.Request{})
			if !errors.Is(err, syscall.EIO) || result.After != bolttest.Size(t, path) || bolttest.Content(t, path) != want {
				t.Errorf("got %+v, %v", result, err)
			}
			wantAlone(t, path)
		})
	}
}

func TestKillAtEachStep(t *testing.T) {
	for _, step := range steps {
		t.Run(string(step), func(t *testing.T) {
			path := bloated(t)
			want := bolttest.Content(t, path)
			if out, err := child(t, path, "TAMP_TEST_CHILD_KILL="+string(step)); err == nil || !strings.Contains(err.Error(), "killed") {
				t.Fatalf("the child was not killed: %v: %s", err, out)
			}
			if bolttest.Content(t, path) != want {
				t.Fatal("the content changed")
			}
			if found, _ := bolt.Recognize(swap.TempPath(path)); found {
				t.Error("the leftover passes for a store")
			}
			// A reused copy would bring these keys back.
			bolttest.Update(t, path, small, bolttest.Thin(0, 4000, 10))
			compact(t, path, store.Request{})
			wantAlone(t, path)
		})
	}
}

func TestOnlyItsOwnLeftoverIsRemoved(t *testing.T) {
	path := bloated(t)
	for _, name := range []string{path + ".tmp", path + ".tamp", swap.TempPath(path + "2")} {
		testutil.Must(t, os.WriteFile(name, []byte("not this store's"), 0o600))
	}
	unchanged(t, path)
	testutil.Must(t, os.Symlink(path+".tmp", swap.TempPath(path)))
	_, err := bolt.Closed(path).Compact(t.Context(), store.Request{})
	wantError(t, err, store.CodeUnsupported, "in the way")
	testutil.Must(t, os.Remove(swap.TempPath(path)))

	disktest.Copy(t, path, swap.TempPath(path))
	compact(t, path, store.Request{MinGarbage: 1}) // even a run that rewrites nothing cleans up
}

func TestSpoiltCopyIsNeverSwappedIn(t *testing.T) {
	for _, target := range []string{"value-2000", "key-000002000"} {
		path := bloated(t)
		unchanged(t, path)
		_, err := bolt.At(path, swap.StepCompare, func() error {
			raw, err := os.ReadFile(swap.TempPath(path))
			bolttest.Patch(t, swap.TempPath(path), int64(bytes.Index(raw, []byte(target))), []byte("a"))
			return err
		}).Compact(t.Context(), store.Request{})
		wantError(t, err, store.CodeMismatch, "left as it was")
	}
}

func TestWaitingOwnerNeverGetsTheOldFile(t *testing.T) {
	path := bloated(t)
	opened, outcome := make(chan struct{}), make(chan error, 1)
	owner := func() {
		db, err := bbolt.Open(path, 0, &bbolt.Options{OpenFile: func(name string, flag int, mode fs.FileMode) (*os.File, error) {
			defer close(opened)
			return os.OpenFile(name, flag, mode)
		}})
		if err == nil {
			_ = db.Close()
		}
		outcome <- err
	}
	_, err := bolt.At(path, swap.StepRename, func() error { go owner(); <-opened; return nil }).Compact(t.Context(), store.Request{})
	testutil.Must(t, err)
	if err := <-outcome; !errors.Is(err, bolterrors.ErrInvalid) {
		t.Fatalf("the waiting owner's open gave %v", err)
	}
	bolttest.Update(t, path, small, bolttest.Fill(0, 10, 10, 1))
}

func TestNobodyOpensTheStoreDuringTheJob(t *testing.T) {
	for _, step := range steps {
		path := bloated(t)
		_, err := bolt.At(path, step, func() error {
			if _, err := bbolt.Open(path, 0, &bbolt.Options{ReadOnly: true, Timeout: time.Nanosecond}); !errors.Is(err, bolterrors.ErrTimeout) {
				t.Errorf("before %s, an open gave %v", step, err)
			}
			return nil
		}).Compact(t.Context(), store.Request{})
		testutil.Must(t, err)
	}
}

func TestRacingTampsAndOwnerLoseNothing(t *testing.T) {
	path, twin := bloated(t), bloated(t)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	ended := make(chan error, 2)
	for range cap(ended) {
		go func() {
			for {
				_, err := bolt.Closed(path).Compact(ctx, store.Request{Mode: store.Optimize})
				if err != nil && !errors.Is(err, store.CodeLocked) && !errors.Is(err, store.CodeBusy) {
					ended <- err
					return
				}
				time.Sleep(10 * time.Millisecond) // leaves the owner some turns
			}
		}()
	}
	for i := 5000; i < 5020; {
		db, err := bbolt.Open(path, 0, &bbolt.Options{Timeout: 120 * time.Millisecond})
		if errors.Is(err, bolterrors.ErrInvalid) || errors.Is(err, bolterrors.ErrTimeout) {
			continue
		}
		testutil.Must(t, err)
		testutil.Must(t, errors.Join(db.Update(bolttest.Fill(i, i+1, 10, 1)), db.Close()))
		i++
		time.Sleep(5 * time.Millisecond) // and the tamps too
	}
	stop()
	for range cap(ended) {
		wantError(t, <-ended, store.CodeCancelled, "")
	}
	bolttest.Update(t, twin, small, bolttest.Fill(5000, 5020, 10, 1))
	if bolttest.Content(t, path) != bolttest.Content(t, twin) {
		t.Error("a commit was lost")
	}
	wantAlone(t, path)
}

func TestLinkMadeDuringTheJobIsKeptWhole(t *testing.T) {
	path := bloated(t)
	want := bolttest.Content(t, path)
	_, err := bolt.At(path, swap.StepRename, func() error { return os.Link(path, path+".bak") }).Compact(t.Context(), store.Request{})
	wantError(t, err, store.CodeUnsupported, "hard links")
	if bolttest.Content(t, path+".bak") != want {
		t.Error("the link's content changed")
	}
}

func TestOwnerModeAndSymlinkAreKept(t *testing.T) {
	path := filepath.Join(t.TempDir(), strings.Repeat("n", 255))
	testutil.Must(t, os.Rename(bloated(t), path))
	if os.Geteuid() == 0 {
		testutil.Must(t, os.Chown(path, 1000, 1001))
	}
	testutil.Must(t, os.Chmod(path, 0o640|fs.ModeSetgid))
	before, err := os.Stat(path)
	testutil.Must(t, err)
	link := filepath.Join(t.TempDir(), "link.db")
	testutil.Must(t, os.Symlink(path, link))

	compact(t, link, store.Request{})
	after, err := os.Stat(path)
	testutil.Must(t, err)
	if disk.OwnerOf(after) != disk.OwnerOf(before) || after.Mode() != before.Mode() || after.Size() >= before.Size() {
		t.Errorf("got %v %v, %d bytes", disk.OwnerOf(after), after.Mode(), after.Size())
	}
	if target, err := os.Readlink(link); err != nil || target != path {
		t.Errorf("the link leads to %q, %v", target, err)
	}
	wantAlone(t, path)
	wantAlone(t, link)
}

func TestOrdinaryUser(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("needs root, to become another user")
	}
	for _, c := range []struct {
		dirUID, uid, gid int
		want             string
	}{
		{1000, 1000, 1000, "check= compact= <nil>"},
		{0, 1000, 1000, "check= compact= <nil>"},
		{1000, 1001, 1000, "check= compact= <nil>"},
		{1000, 1000, 1001, "check= compact= <nil>"},
	} {
		path := bloated(t)
		dir := filepath.Dir(path)
		testutil.Must(t, errors.Join(os.Chmod(filepath.Dir(dir), 0o755), os.Chmod(dir, 0o755), os.Chown(dir, c.dirUID, 0),
			os.Chmod(path, 0o666), os.Chown(path, c.uid, c.gid)))
		if out, err := child(t, path, "TAMP_TEST_CHILD_USER=1"); err != nil || !strings.HasPrefix(out, c.want) {
			t.Errorf("%+v: %v: %s", c, err, out)
		}
		wantAlone(t, path)
		// Where no copy can keep the owner, the file is shrunk in place.
		info := testutil.Value(os.Stat(path))(t)
		if want := (disk.Owner{UID: c.uid, GID: c.gid, Mode: 0o666}); disk.OwnerOf(info) != want || info.Size() > 200<<10 {
			t.Errorf("%+v: the file has %d bytes and belongs to %+v, want it compacted and still %+v's", c, info.Size(), disk.OwnerOf(info), want)
		}
	}
}

func TestPipeDoesNotBlock(t *testing.T) {
	path := filepath.Join(t.TempDir(), "pipe")
	testutil.Must(t, syscall.Mkfifo(path, 0o600))
	if found, err := bolt.Recognize(path); found || err != nil {
		t.Errorf("Recognize = %v, %v", found, err)
	}
	_, err := bolt.Closed(path).Inspect(t.Context(), false)
	wantError(t, err, store.CodeUnsupported, "pipe")
}

func TestTheMinimumGoesByTheShareThatAnEstimateShows(t *testing.T) {
	path := bloated(t)
	testutil.Must(t, os.Truncate(path, 4*bolttest.Size(t, path))) // a hole
	estimate, err := bolt.Closed(path).Estimate(t.Context(), store.Request{})
	testutil.Must(t, err)
	share := float64(estimate.Freed) / float64(estimate.Before)
	above, below := compact(t, path, store.Request{MinGarbage: share + 0.001}), compact(t, path, store.Request{MinGarbage: share - 0.001})
	if above.Skipped == "" || below.Skipped != "" {
		t.Errorf("around %.3f: %+v and %+v", share, above, below)
	}
}
