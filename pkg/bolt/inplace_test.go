package bolt_test

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/tamp/tamp/internal/base/disk/disktest"
	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/format/bolttest"
	"github.com/tamp/tamp/pkg/bolt"
	"github.com/tamp/tamp/pkg/store"
)

// wantShrunkInPlace wants a dry run to foresee, and a job to make, a shrink in place for the
// given reason, which keeps the file's identity and content.
func wantShrunkInPlace(t *testing.T, s *bolt.ClosedStore, path, why string) {
	t.Helper()
	content, identity := bolttest.Content(t, path), testutil.Value(os.Stat(path))(t)
	estimate := testutil.Value(s.Estimate(t.Context(), store.Request{}))(t)
	if !estimate.InPlace || estimate.Scratch != 0 || estimate.Refusal != "" {
		t.Errorf("Estimate = %+v, want a job in place that needs no space", estimate)
	}
	testutil.Must(t, s.Check(t.Context()))
	result := testutil.Value(s.Compact(t.Context(), store.Request{Verify: true}))(t)
	if notes := strings.Join(result.Notes, " "); !strings.Contains(notes, "shrunk in place") || !strings.Contains(notes, why) {
		t.Errorf("the notes are %q, want a shrink in place because of %q", notes, why)
	}
	after := testutil.Value(os.Stat(path))(t)
	if result.After != after.Size() || result.Freed() < estimate.Freed*9/10 || result.Digest == "" || !os.SameFile(identity, after) {
		t.Errorf("got %+v for a file of %d bytes; want the same file, verified, and about %d freed", result, after.Size(), estimate.Freed)
	}
	bolttest.Check(t, path)
	if bolttest.Content(t, path) != content {
		t.Error("the content changed")
	}
}

func TestAFileShrinksOnADiskWithNoByteFree(t *testing.T) {
	for name, mount := range map[string]func(testing.TB, int64) string{"tmpfs": disktest.Small, "ext4": disktest.Ext4} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := mount(t, 16<<20)
			for _, shape := range []bolttest.Shape{bolttest.Queue, bolttest.HalfFull, bolttest.Nested} {
				path := filepath.Join(dir, string(shape))
				shape.Make(t, path, small, 1<<20, 1)
				// bbolt keeps a hole at the end of its file, which a full disk cannot fill.
				testutil.Must(t, os.Truncate(path, bolttest.Size(t, path)+1<<20))
				disktest.Fill(t, dir)
				wantShrunkInPlace(t, bolt.Closed(path), path, "its copy needs")
				testutil.Must(t, os.Remove(filepath.Join(dir, "ballast")))
			}
		})
	}
}

func TestAFileThatIsAMountPointShrinksInPlace(t *testing.T) {
	path := disktest.Bind(t, bloated(t))
	wantShrunkInPlace(t, bolt.Closed(path), path, "mount point")
	_, err := bolt.Closed(path).Compact(t.Context(), store.Request{Mode: store.Migrate, Layout: store.Layout{PageSize: 2 * pageSize}})
	wantError(t, err, store.CodeUnsupported, "a new page size needs a copy")
}

func TestTheSourceOfAMountShrinksInPlace(t *testing.T) {
	path := bloated(t)
	view := disktest.Bind(t, path)
	// The list of mounts that another test has read is reused for a moment.
	for deadline := time.Now().Add(10 * time.Second); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		if testutil.Value(bolt.Closed(path).Estimate(t.Context(), store.Request{}))(t).InPlace {
			break
		}
	}
	wantShrunkInPlace(t, bolt.Closed(path), path, "also mounted at "+view)
	if got, want := bolttest.Size(t, view), bolttest.Size(t, path); got != want {
		t.Errorf("the mount shows %d bytes, want the %d of the shrunk file", got, want)
	}
}

func TestAHardLinkedFileShrinksInPlaceOnlyWhenAsked(t *testing.T) {
	path := bloated(t)
	testutil.Must(t, os.Link(path, path+".other"))
	_, err := bolt.Closed(path).Compact(t.Context(), store.Request{})
	if store.RemedyOf(err).Kind != store.RemedyShrinkInPlace {
		t.Errorf("got %v, want a refusal whose remedy is to shrink in place", err)
	}
	wantShrunkInPlace(t, bolt.Closed(path).InPlace(), path+".other", "asked for")
}

func TestACancelledShrinkKeepsWhatItHasDone(t *testing.T) {
	path := filepath.Join(t.TempDir(), "db")
	bolttest.EverySecond.Make(t, path, small, 4<<20, 1)
	content := bolttest.Content(t, path)
	disktest.Copy(t, path, path+".twin")
	whole := testutil.Value(bolt.Closed(path+".twin").InPlace().Compact(t.Context(), store.Request{}))(t)
	ctx, cancel := context.WithCancel(t.Context())
	first, err := bolt.Closed(path).InPlace().Compact(ctx, store.Request{Rate: 50e6, OnProgress: func(p store.Progress) {
		if p.Phase == store.PhaseCompact && p.Done > p.Total*2/3 {
			cancel()
		}
	}})
	if !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v, want a cancel", err)
	}
	second := testutil.Value(bolt.Closed(path).InPlace().Compact(t.Context(), store.Request{}))(t)
	if second.Written > whole.Written*3/4 || second.After > first.Before/3 || bolttest.Content(t, path) != content {
		t.Errorf("the second run gave %+v; want it to write only the rest of %d bytes, and to keep the content", second, whole.Written)
	}
}

// The sample is a file whose shrink was killed. Its owner had stored a freelist.
func TestTheFirstFormatOfAnInterruptedShrinkIsFinished(t *testing.T) {
	path := filepath.Join(t.TempDir(), "db")
	disktest.Copy(t, "testdata/formats/shrinking-1.db", path)
	info := testutil.Value(bolt.Closed(path).Inspect(t.Context(), false))(t)
	if !strings.Contains(strings.Join(info.Notes, " "), "interrupted") || header(t, path).storesFreelist {
		t.Fatalf("the notes are %q, want an interrupted shrink without a freelist", info.Notes)
	}
	wantShrunkInPlace(t, bolt.Closed(path), path, "an interrupted run")
	if !header(t, path).storesFreelist {
		t.Error("the file has no stored freelist, want one as before the shrink")
	}
}

func TestWhereOverwritingNeedsSpaceTheShrinkStopsCleanly(t *testing.T) {
	dir := disktest.Formatted(t, 300<<20, "mkfs.xfs", "-q", "-m", "reflink=1")
	path := filepath.Join(dir, "db")
	bolttest.EverySecond.Make(t, path, small, 8<<20, 1)
	content := bolttest.Content(t, path)
	testutil.Must(t, exec.CommandContext(t.Context(), "cp", "--reflink=always", path, path+".clone").Run())
	disktest.Fill(t, dir)
	_, err := bolt.Closed(path).Compact(t.Context(), store.Request{})
	wantError(t, err, store.CodeNoSpace, "needs free space even to overwrite")
	bolttest.Check(t, path)
	if bolttest.Content(t, path) != content {
		t.Error("the content changed")
	}
}

func TestAServiceFreesItsOwnFullDisk(t *testing.T) {
	dir := disktest.Small(t, 16<<20)
	path := filepath.Join(dir, "db")
	bolttest.EverySecond.Make(t, path, small, 4<<20, 1)
	disktest.Fill(t, dir)
	db := open(t, path, small, bolt.WithShrinkInPlace())
	if estimate := testutil.Value(db.Estimate(t.Context(), store.Request{}))(t); !estimate.InPlace || estimate.Refusal != "" {
		t.Errorf("Estimate = %+v, want a job in place", estimate)
	}

	// The writer uses pages that are free in the file, and so gets on despite the full disk.
	stop, acknowledged := make(chan struct{}), uint64(0)
	var writer sync.WaitGroup
	writer.Go(func() {
		for {
			err := db.Update(func(tx *bbolt.Tx) error { return tx.Bucket([]byte("data")).SetSequence(acknowledged + 1) })
			if err == nil {
				acknowledged++
			}
			select {
			case <-stop:
				return
			default:
			}
		}
	})
	result, err := db.Compact(t.Context(), store.Request{Verify: true})
	close(stop)
	writer.Wait()
	if err != nil || result.After > result.Before/2 || result.Pause == 0 {
		t.Fatalf("got %+v, %v; want over half freed, and the pause reported", result, err)
	}
	testutil.Must(t, db.Update(bolttest.Fill(1e6, 1e6+5000, 100, 1)), db.Close())
	bolttest.Check(t, path)
	bolttest.View(t, path, func(tx *bbolt.Tx) {
		if got := tx.Bucket([]byte("data")).Sequence(); got != acknowledged {
			t.Errorf("the sequence is %d, want the %d that was acknowledged", got, acknowledged)
		}
	})
}

func TestCallsDoNotHangIfAnotherOwnerTakesTheClosedFile(t *testing.T) {
	t.Parallel()
	path := bloated(t)
	db := testutil.Value(bolt.Open(path, 0o600, nil))(t)
	var other *bbolt.DB
	err := db.WhileClosed(func() (err error) {
		other, err = bbolt.Open(path, 0o600, nil)
		return err
	})
	if !errors.Is(err, bolterrors.ErrTimeout) {
		t.Errorf("got %v, want a timeout of the lock", err)
	}
	if err := db.View(func(*bbolt.Tx) error { return nil }); !errors.Is(err, bolterrors.ErrDatabaseNotOpen) {
		t.Errorf("got %v, want the database to be closed", err)
	}
	testutil.Must(t, db.Close(), other.Close())
}

func TestCloseCancelsAShrinkInPlace(t *testing.T) {
	dir := disktest.Small(t, 16<<20)
	path := filepath.Join(dir, "db")
	bolttest.EverySecond.Make(t, path, small, 4<<20, 1)
	content := bolttest.Content(t, path)
	disktest.Fill(t, dir)
	db := open(t, path, small, bolt.WithShrinkInPlace())
	var closing sync.WaitGroup
	closeOnce := sync.OnceFunc(func() { closing.Go(func() { _ = db.Close() }) })
	// At this rate the shrink would take many seconds.
	_, err := db.Compact(t.Context(), store.Request{Rate: 100 << 10, OnProgress: func(p store.Progress) {
		if p.Phase == store.PhaseCompact {
			closeOnce()
		}
	}})
	closing.Wait()
	if err == nil {
		t.Error("the compaction has finished, want it cancelled")
	}
	if bolttest.Content(t, path) != content {
		t.Error("the content changed")
	}
}
