package lsm_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/tamp/tamp/internal/base/disk/disktest"
	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/format/pebbledir"
	"github.com/tamp/tamp/pkg/lsm"
	"github.com/tamp/tamp/pkg/lsm/internal/staged"
	"github.com/tamp/tamp/pkg/store"
)

func TestStagingChangesNoneOfTheOwnersFiles(t *testing.T) {
	t.Parallel()
	each(t, func(t *testing.T, o owner) {
		dir := t.TempDir()
		o.prune(t, dir, 40, 50, 60)
		before := disktest.Fingerprint(t, dir)
		dryRun := wholeStore
		dryRun.DryRun = true
		estimate := testutil.Value(lsm.Closed(dir).Stage(t.Context(), dryRun))(t)
		wantUnchanged(t, before, disktest.Fingerprint(t, dir))
		report := stageAll(t, dir)
		wantUnchanged(t, before, ownersFiles(t, dir))
		if report.Tables != 3 || estimate.Tables != 3 {
			t.Errorf("estimated %+v and staged %+v, want three tables in both", estimate, report)
		}
		// A dry run does not even remove work that is of no use.
		testutil.Must(t, os.Truncate(stagedTables(t, dir)[0], 1))
		before = disktest.Fingerprint(t, dir)
		testutil.Value(lsm.Closed(dir).Stage(t.Context(), dryRun))(t)
		wantUnchanged(t, before, disktest.Fingerprint(t, dir))
	})
}

// wantResumed stages a store again, and wants the earlier work kept and the rest added.
func (o owner) wantResumed(t *testing.T, dir string, tables int) {
	t.Helper()
	kept := staged.Summary(testutil.Value(staged.In(dir).Load())(t).Replacements)
	report := stageAll(t, dir)
	if kept.Staged == 0 || report.Written == 0 || report.Written != report.Staged-kept.Staged {
		t.Errorf("staged %+v after %+v, want only the rest written", report, kept)
	}
	o.wantApplied(t, dir, tables, o.content(t, dir))
	wantNoStagedFolder(t, dir)
}

func TestTheWorkOfACancelledStagingIsKept(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	newOwner.prune(t, dir, 40, 50, 60, 70)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_, err := lsm.Closed(dir).Stage(ctx, afterFirstTable(t, dir, cancel))
	wantFailure(t, err, store.CodeCancelled, "")
	newOwner.wantResumed(t, dir, 4)
}

func TestTheWorkOfAKilledStagingIsKept(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	newOwner.prune(t, dir, 40, 50, 60, 70)
	// A copy that is taken during the run is what a kill would leave.
	var killed string
	req := wholeStore
	req.OnProgress = func(p store.Progress) {
		if _, err := staged.In(dir).Load(); err == nil && killed == "" {
			killed = copyOfStore(t, dir)
		} else if p.Phase == store.PhaseCompact && p.Done == 0 {
			time.Sleep(time.Second) // The plan is saved that often.
		}
	}
	testutil.Value(lsm.Closed(dir).Stage(t.Context(), req))(t)
	if killed == "" {
		t.Fatal("no plan was saved during the run, want one after a second")
	}
	for _, path := range stagedTables(t, dir) {
		if unfinished := filepath.Join(killed, staged.FolderName, filepath.Base(path)); !slices.Contains(stagedTables(t, killed), unfinished) {
			testutil.Must(t, os.WriteFile(unfinished, []byte("half of a table"), 0o600))
		}
	}
	newOwner.wantResumed(t, killed, 4)
}

func TestARunningStagingKeepsItsFolderToItself(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	newOwner.prune(t, dir, 40, 50, 60)
	var errStage, errDiscard error
	var applied store.Staging
	testutil.Value(lsm.Closed(dir).Stage(t.Context(), afterFirstTable(t, dir, func() {
		before := disktest.Fingerprint(t, dir)
		_, errStage = lsm.Closed(dir).Stage(t.Context(), wholeStore)
		_, errDiscard = lsm.Closed(dir).Discard()
		applied = testutil.Value(newOwner.apply(dir, false))(t)
		testutil.Must(t, lsm.Closed(dir).RemoveReplaced(applied))
		wantUnchanged(t, before, disktest.Fingerprint(t, dir))
	})))(t)
	wantFailure(t, errStage, store.CodeBusy, "another tamp is staging")
	wantFailure(t, errDiscard, store.CodeBusy, "another tamp is staging")
	wantNoteWith(t, applied.Notes, "still running")
	testutil.Must(t, lsm.Closed(dir).RemoveReplaced(applied))
	newOwner.wantApplied(t, dir, 3, newOwner.content(t, dir))
}

func TestDiscardWorksOnAFullDisk(t *testing.T) {
	t.Parallel()
	root := disktest.Small(t, 2<<20)
	dir := filepath.Join(root, "db")
	newOwner.withSmallMemtable().prune(t, dir, 40, 50, 60)
	before := disktest.Fingerprint(t, dir)
	report := stageAll(t, dir)
	disktest.Fill(t, root)
	for _, want := range []int64{report.Staged, 0} {
		if got := testutil.Value(lsm.Closed(dir).Discard())(t); got != want {
			t.Errorf("discarded %d bytes, want %d", got, want)
		}
		wantUnchanged(t, before, disktest.Fingerprint(t, dir))
	}
}

func TestDiscardRemovesOnlyWhatStagingHasMade(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	newOwner.stageSmall(t, dir)
	folder := filepath.Join(dir, staged.FolderName)
	other := filepath.Join(folder, "prices.table")
	testutil.Must(t, os.WriteFile(other, []byte("not tamp's"), 0o600))
	testutil.Value(lsm.Closed(dir).Discard())(t)
	if left := glob(t, folder, "*"); !slices.Equal(left, []string{other}) {
		t.Errorf("%q are left, want only %q", left, other)
	}
}

func TestStagingRefusesALinkInPlaceOfItsFolder(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	elsewhere := t.TempDir()
	newOwner.prune(t, dir, 40, 50)
	testutil.Must(t, os.Symlink(elsewhere, filepath.Join(dir, staged.FolderName)))
	before := disktest.Fingerprint(t, elsewhere)
	_, err := lsm.Closed(dir).Stage(t.Context(), wholeStore)
	wantFailure(t, err, store.CodeUnsupported, "is a link or a file")
	wantUnchanged(t, before, disktest.Fingerprint(t, elsewhere))
}

func TestStagingNamesTablesWithBlobFiles(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	o := newOwner
	o.v2 = separateValues
	o.prune(t, dir, 40, 90)
	version := testutil.Value(testutil.Value(pebbledir.Identify(dir))(t).ReadVersion())(t)
	bottom := version.SortedTables()[1]
	wantNoteWith(t, stageAll(t, dir).Notes, fmt.Sprintf("keep values in blob files: %06d", bottom.Number))
}

func TestStagingLeavesACheckpointAlone(t *testing.T) {
	t.Parallel()
	each(t, func(t *testing.T, o owner) {
		dir := t.TempDir()
		checkpoint := filepath.Join(t.TempDir(), "checkpoint")
		content := o.stageSmall(t, dir)
		d := o.open(t, dir)
		d.checkpoint(checkpoint)
		d.close()
		before := disktest.Fingerprint(t, checkpoint)
		report := stageAll(t, checkpoint)
		wantNoteWith(t, report.Notes, "as in a checkpoint")
		// The work that was staged before the checkpoint is applied, and frees nothing yet.
		applied := o.wantApplied(t, dir, 3, content)
		if report.Tables != 0 || applied.Frees > 0 {
			t.Errorf("staged %+v in the checkpoint and applied %+v in the store, want no tables and no gain", report, applied)
		}
		wantUnchanged(t, before, disktest.Fingerprint(t, checkpoint))
	})
}
