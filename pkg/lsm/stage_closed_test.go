package lsm_test

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tamp/tamp/internal/base/disk/disktest"
	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/pkg/lsm"
	"github.com/tamp/tamp/pkg/lsm/internal/staged"
	"github.com/tamp/tamp/pkg/store"
)

func TestAStoreWithSeparateLogsCanBeCompactedAfterAnApply(t *testing.T) {
	t.Parallel()
	each(t, func(t *testing.T, o owner) {
		dir := t.TempDir()
		o.walDir = filepath.Join(t.TempDir(), "wal")
		o.prune(t, dir, largeValue, 90, 80, 30)
		content := o.content(t, dir)
		logs := disktest.Fingerprint(t, o.walDir)
		for _, verify := range []bool{false, true} {
			testutil.Value(lsm.Closed(dir).Stage(t.Context(), store.StageRequest{Budget: store.Budget{Bytes: 13_000}}))(t)
			if applied := testutil.Value(o.apply(dir, verify))(t); applied.Tables == 0 {
				t.Fatalf("applied %+v, want a table replaced in each round", applied)
			}
		}
		if result := o.compact(t, dir, store.Request{}); result.Written == 0 {
			t.Errorf("got %+v, want the last table rewritten", result)
		}
		wantUnchanged(t, logs, disktest.Fingerprint(t, o.walDir))
		o.wantIntact(t, dir, content)
	})
}

func TestAClosedCompactionRemovesTheStagedWorkOnlyIfItWrites(t *testing.T) {
	t.Parallel()
	each(t, func(t *testing.T, o owner) {
		dir := t.TempDir()
		o.prune(t, dir, largeValue, 50, 60)
		content := o.content(t, dir)
		stageAll(t, dir)
		before := disktest.Fingerprint(t, dir)
		if result := testutil.Value(o.closed(dir).Compact(t.Context(), store.Request{MinGarbage: 0.99}))(t); result.Skipped == "" {
			t.Fatalf("got %+v, want it skipped", result)
		}
		output := testutil.Value(o.closedWithOutput(dir, filepath.Join(t.TempDir(), "output")).Compact(t.Context(), store.Request{}))(t)
		if strings.Contains(fmt.Sprint(output.Notes), staged.FolderName) {
			t.Errorf("the output's notes are %q, want none that the owner may need the staged work", output.Notes)
		}
		wantUnchanged(t, before, disktest.Fingerprint(t, dir))

		result := testutil.Value(o.closed(dir).Compact(t.Context(), store.Request{}))(t)
		wantNoteWith(t, result.Notes, "was removed, because this compaction makes it useless")
		wantNoStagedFolder(t, dir)
		if size := sizeOf(t, dir, "*"); result.Linked != 0 || result.After != size {
			t.Errorf("got %+v, want %d bytes afterwards and none kept by links", result, size)
		}
		o.wantIntact(t, dir, content)
	})
}

func TestAClosedCompactionHasTheSpaceOfTheStagedWork(t *testing.T) {
	t.Parallel()
	root := disktest.Small(t, 8<<20)
	dir := filepath.Join(root, "db")
	o := newOwner.withSmallMemtable()
	o.prune(t, dir, largeValue, slices.Repeat([]int{20}, 30)...)
	content := o.content(t, dir)
	need := testutil.Value(o.closed(dir).Estimate(t.Context(), store.Request{}))(t).Scratch
	if report := stageAll(t, dir); need == 0 || report.Staged < need {
		t.Fatalf("staged %+v, want more than the %d bytes that a compaction needs", report, need)
	}
	disktest.Fill(t, root)
	testutil.Must(t, o.closed(dir).Preflight(t.Context(), store.Request{}))
	result := testutil.Value(o.closed(dir).Compact(t.Context(), store.Request{}))(t)
	wantShare(t, "the compacted store", result.After, result.Before, 0.7, 0.85)
	o.wantIntact(t, dir, content)
}

func TestAClosedCompactionLeavesARunningStagingItsFolder(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	newOwner.prune(t, dir, largeValue, 50, 60)
	content := newOwner.content(t, dir)
	var result store.Result
	_, err := lsm.Closed(dir).Stage(t.Context(), afterFirstTable(t, dir, func() {
		result = testutil.Value(lsm.Closed(dir).Compact(t.Context(), store.Request{}))(t)
	}))
	wantNoteWith(t, result.Notes, "another tamp is staging")
	if result.Linked != 0 || err != nil && store.CodeOf(err) != store.CodeBusy {
		t.Errorf("compacted %+v and staging gave %v, want nothing kept by links and no error but a busy store", result, err)
	}
	newOwner.wantApplied(t, dir, 0, content)
}
