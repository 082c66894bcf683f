package lsm_test

import (
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/tamp/tamp/internal/base/disk/disktest"
	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/pkg/lsm"
	"github.com/tamp/tamp/pkg/lsm/internal/staged"
	"github.com/tamp/tamp/pkg/store"
)

// unevenGarbage is the dead percentage of each table in a store of about 600 kB.
var unevenGarbage = []int{40, 90, 30, 60, 80, 20, 70, 50, 0, 0, 0, 0}

// largeValue makes a table of prune take about 50 kB.
const largeValue = 500

// stageWithin stages a store, and wants the files on the disk to keep to the expected budget.
func stageWithin(t *testing.T, dir string, req store.StageRequest, budget func(store.Staging) int64) {
	t.Helper()
	report := testutil.Value(lsm.Closed(dir).Stage(t.Context(), req))(t)
	taken := sizeOf(t, filepath.Join(dir, staged.FolderName), "*.table")
	if want := budget(report); report.Budget > want || taken > want || taken < want/2 || taken != report.Staged || report.Left == 0 {
		t.Fatalf("got %+v with %d bytes of files, want over half and at most all of %d, and garbage left", report, taken, want)
	}
}

func TestStagingTakesTheRichestTablesWithinItsBudget(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	newOwner.prune(t, dir, largeValue, unevenGarbage...)
	stageWithin(t, dir, store.StageRequest{}, func(report store.Staging) int64 { return report.Size / 10 })
	testutil.Value(lsm.Closed(dir).Discard())(t)

	tiny := testutil.Value(lsm.Closed(dir).Stage(t.Context(), store.StageRequest{Budget: store.Budget{Bytes: 1000}}))(t)
	wantNoteWith(t, tiny.Notes, "is too small")
	wantNoStagedFolder(t, dir)

	req := store.StageRequest{Budget: store.Budget{Bytes: 30_000}, StagedElsewhere: 10_000}
	stageWithin(t, dir, req, func(store.Staging) int64 { return 20_000 })
	var firstKeys []string
	for _, r := range testutil.Value(staged.In(dir).Load())(t).Replacements {
		firstKeys = append(firstKeys, string(r.File.Points.Smallest.User))
	}
	if want := []string{string(key(190)), string(key(480))}; !slices.Equal(firstKeys, want) {
		t.Errorf("the replacements start at %q, want %q, in the tables that are 90%% and 80%% dead", firstKeys, want)
	}
}

func TestRoundsOfStagingFreeWhatTheFirstSaysIsLeft(t *testing.T) {
	t.Parallel()
	each(t, func(t *testing.T, o owner) {
		dir := t.TempDir()
		o.prune(t, dir, largeValue, unevenGarbage...)
		content := o.content(t, dir)
		var promised, freed int64
		for round, left := 0, int64(1); left > 0; round++ {
			report := testutil.Value(lsm.Closed(dir).Stage(t.Context(), store.StageRequest{Budget: store.Budget{Bytes: 70_000}}))(t)
			if round == 0 {
				promised = report.Frees + report.Left
			} else if report.Left >= left {
				t.Fatalf("round %d leaves %d bytes, want less than %d", round, report.Left, left)
			}
			left = report.Left
			applied := testutil.Value(o.apply(dir, false))(t)
			testutil.Must(t, lsm.Closed(dir).RemoveReplaced(applied))
			freed += applied.Frees
		}
		wantShare(t, "what all rounds have freed", freed, promised, 0.95, 1.05)
		o.wantIntact(t, dir, content)
	})
}

func TestStagingTakesAtMostHalfOfTheFreeSpace(t *testing.T) {
	t.Parallel()
	root := disktest.Small(t, 4<<20)
	dir := filepath.Join(root, "db")
	newOwner.withSmallMemtable().prune(t, dir, largeValue, unevenGarbage...)
	const free = 160 << 10
	disktest.Leave(t, root, free)
	// The second run must not take half of what the first has left.
	for range 2 {
		stageWithin(t, dir, wholeStore, func(store.Staging) int64 { return free / 2 })
	}
}

func TestStagingLeavesNothingUselessOnADiskThatFills(t *testing.T) {
	t.Parallel()
	root := disktest.Small(t, 4<<20)
	dir := filepath.Join(root, "db")
	o := newOwner.withSmallMemtable()
	o.prune(t, dir, largeValue, unevenGarbage...)
	before := disktest.Fingerprint(t, dir)
	_, err := lsm.Closed(dir).Stage(t.Context(), afterFirstTable(t, dir, func() { disktest.Fill(t, root) }))
	wantFailure(t, err, store.CodeNoSpace, "no space")
	wantUnchanged(t, before, ownersFiles(t, dir))
	// A slow run has saved its plan before the disk was full, and that work is of use.
	if work := testutil.Value(lsm.Closed(dir).Staged())(t); work != nil && work.Tables != len(stagedTables(t, dir)) {
		t.Errorf("the files %q are left for %+v, want only those that can be applied", stagedTables(t, dir), work)
	}
}

func TestStagingKeepsToItsRate(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	newOwner.prune(t, dir, largeValue, 50, 50)
	req := wholeStore
	req.Rate = 100_000
	var start time.Time
	var took time.Duration
	req.OnProgress = func(p store.Progress) {
		if p.Phase == store.PhaseScan {
			start = time.Now()
		}
		took = time.Since(start)
	}
	report := testutil.Value(lsm.Closed(dir).Stage(t.Context(), req))(t)
	if report.Written < 50_000 || took < 400*time.Millisecond {
		t.Errorf("wrote %d bytes in %v, want 50 kB or more in at least 400 ms", report.Written, took)
	}
}
