package lsm_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tamp/tamp/internal/base/disk"
	"github.com/tamp/tamp/internal/base/disk/disktest"
	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/pkg/lsm"
	"github.com/tamp/tamp/pkg/lsm/lsmv1"
	"github.com/tamp/tamp/pkg/store"
)

func (o owner) closedWithOutput(dir, output string) closedStore {
	if o.format < 13 {
		return lsmv1.Closed(dir).WithOutput(output)
	}
	return lsm.Closed(dir).WithOutput(output)
}

func TestTheOutputHasTheContentAndNeedsNothingOfTheSource(t *testing.T) {
	each(t, func(t *testing.T, o owner) {
		for _, separateWAL := range []bool{false, true} {
			source := t.TempDir()
			dir := filepath.Join(source, "db")
			if separateWAL {
				o.walDir = filepath.Join(source, "wal")
			}
			d := o.open(t, dir)
			d.fill(20_000)
			d.compact()
			d.deleteHalf(10_000) // so that some tables are rewritten, and some copied
			d.flush()
			d.merge([]byte("newest"), []byte("write"))
			d.close()
			testutil.Must(t, os.Mkdir(filepath.Join(dir, "ancient"), 0o700))
			content, before := o.content(t, dir), disktest.Fingerprint(t, source)

			otherDisk := disktest.Small(t, 32<<20)
			output := filepath.Join(otherDisk, "db")
			s := o.closedWithOutput(dir, output)
			estimate := testutil.Value(s.Estimate(t.Context(), store.Request{}))(t)
			disktest.Leave(t, otherDisk, estimate.Scratch/3)
			refuses(t, s, otherDisk, store.CodeNoSpace, "need")
			disktest.Leave(t, otherDisk, estimate.Scratch+4096)
			result := testutil.Value(s.Compact(t.Context(), store.Request{Verify: true}))(t)

			if disktest.Fingerprint(t, source) != before {
				t.Error("the source changed")
			}
			if result.After != sizeOf(t, output, "*") || !strings.Contains(strings.Join(result.Notes, " "), ": ancient;") {
				t.Errorf("got %+v, want the output's size of %d, and ancient named", result, sizeOf(t, output, "*"))
			}
			wantShare(t, "the output", result.After, sizeOf(t, dir, "*.sst"), 0.65, 0.8)
			if left := glob(t, otherDisk, ".*"); len(left) > 0 || optionsText(t, output) != optionsText(t, dir) {
				t.Errorf("%v is left over, or the options differ; want neither", left)
			}
			refuses(t, s, otherDisk, store.CodeInvalid, "exists already")

			testutil.Must(t, os.RemoveAll(source), os.Remove(filepath.Join(otherDisk, "ballast")))
			for _, path := range glob(t, output, "*") {
				if disk.Linked(path) {
					t.Errorf("%s is a link, want a file of its own", path)
				}
			}
			o.open(t, output).close()
			if o.content(t, output) != content {
				t.Error("the output's content differs from the source's")
			}
		}
	}, libraryFormats...)
}

func TestACancelledOutputLeavesNothing(t *testing.T) {
	each(t, func(t *testing.T, o owner) {
		dir, parent := t.TempDir(), t.TempDir()
		o.bloat(t, dir, 5000)
		refuses(t, o.closedWithOutput(dir, filepath.Join(dir, "inside")), dir, store.CodeInvalid, "inside the store")
		for _, phase := range []store.Phase{store.PhaseFlush, store.PhaseCompact, store.PhaseVerify} {
			ctx, cancel := context.WithCancel(t.Context())
			_, err := o.closedWithOutput(dir, filepath.Join(parent, "db")).Compact(ctx, store.Request{Verify: true, OnProgress: func(p store.Progress) {
				if p.Phase == phase {
					cancel()
				}
			}})
			cancel()
			if left := testutil.Value(os.ReadDir(parent))(t); !errors.Is(err, context.Canceled) || len(left) > 0 {
				t.Errorf("cancelled at %s: got %v, and %v is left; want a cancel and nothing", phase, err, left)
			}
		}
	})
}

func TestTheOutputOfReadOnlyFilesCanBeLocked(t *testing.T) {
	dir, output := t.TempDir(), filepath.Join(t.TempDir(), "db")
	newOwner.bloat(t, dir, 1000)
	for _, path := range glob(t, dir, "*") {
		testutil.Must(t, os.Chmod(path, 0o444))
	}
	testutil.Value(newOwner.closedWithOutput(dir, output).Compact(t.Context(), store.Request{}))(t)
	// Root can lock a read-only file too, so the mode has to show it.
	if mode := testutil.Value(os.Stat(filepath.Join(output, "LOCK")))(t).Mode(); mode&0o200 == 0 {
		t.Errorf("the LOCK file has the mode %v, want one that its owner can write", mode)
	}
}

// A shell that has followed a link keeps the link's path in PWD, whose parent is not "..".
func TestTheOutputOfRelativePathsFromALinkedDirectoryIsOfTheNamedStore(t *testing.T) {
	volume, home := t.TempDir(), t.TempDir()
	newOwner.bloat(t, filepath.Join(volume, "db"), 1000)
	newOwner.bloat(t, filepath.Join(home, "db"), 500)
	want := newOwner.content(t, filepath.Join(volume, "db"))
	testutil.Must(t, os.Mkdir(filepath.Join(volume, "work"), 0o700))
	testutil.Must(t, os.Symlink(filepath.Join(volume, "work"), filepath.Join(home, "work")))
	t.Chdir(filepath.Join(home, "work"))

	result := testutil.Value(newOwner.closedWithOutput("../db", "../output").Compact(t.Context(), store.Request{Verify: true}))(t)

	if newOwner.content(t, result.Output) != want {
		t.Error("the output has another store's content, want that of the source")
	}
	if _, err := os.Stat("../output"); err != nil {
		t.Errorf("the output is at %s, want it at the given path: %v", result.Output, err)
	}
}
