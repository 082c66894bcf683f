package lsm_test

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tamp/tamp/internal/base/disk/disktest"
	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/format/pebbledir"
	"github.com/tamp/tamp/pkg/lsm"
	"github.com/tamp/tamp/pkg/lsm/internal/staged"
	"github.com/tamp/tamp/pkg/store"
)

func TestADamagedStagedFileIsNotAppliedNorWhatNeedsIt(t *testing.T) {
	t.Parallel()
	for name, damage := range map[string]func(path string) error{
		"changed": func(path string) error {
			content, err := os.ReadFile(path)
			if err != nil {
				return err
			}
			content[10] ^= 1
			return os.WriteFile(path, content, 0o600)
		},
		"cut":     func(path string) error { return os.Truncate(path, 100) },
		"removed": os.Remove,
		"a link": func(path string) error {
			return errors.Join(os.Rename(path, path+".moved"), os.Symlink(path+".moved", path))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			content := newOwner.stageSmall(t, dir)
			awaitClockTick(t)
			testutil.Must(t, damage(stagedTables(t, dir)[0]))
			// The table of deletes must stay, or the values under it would come back.
			applied := newOwner.wantApplied(t, dir, 1, content)
			wantNoteWith(t, applied.Notes, "1 staged files were missing or damaged")
			wantNoteWith(t, applied.Notes, "1 staged tables were not applied")
		})
	}
}

// rewritePlan changes the text of a plan. With sign, it gives the new text a matching checksum.
func rewritePlan(t *testing.T, dir, from, to string, sign bool) {
	path := filepath.Join(dir, staged.FolderName, "plan")
	text, sum, _ := strings.Cut(string(testutil.Value(os.ReadFile(path))(t)), "\n")
	text = strings.Replace(text, from, to, 1)
	if sign {
		sum = fmt.Sprintf("%x\n", sha256.Sum256([]byte(text)))
	}
	testutil.Must(t, os.WriteFile(path, []byte(text+"\n"+sum), 0o600))
}

func TestStaleWorkIsRemovedAndIsNoError(t *testing.T) {
	t.Parallel()
	o := oldOwner
	original := t.TempDir()
	o.stageSmall(t, original)
	plan := filepath.Join(staged.FolderName, "plan")
	for name, c := range map[string]struct {
		reason string
		change func(t *testing.T, dir string)
	}{
		"a changed plan":        {"damaged", func(t *testing.T, dir string) { rewritePlan(t, dir, `"needs"`, `"other"`, false) }},
		"a plan without bounds": {"damaged", func(t *testing.T, dir string) { rewritePlan(t, dir, `"points"`, `"other"`, true) }},
		"a newer plan":          {"another version", func(t *testing.T, dir string) { rewritePlan(t, dir, `"version":1`, `"version":2`, true) }},
		"a cut plan":            {"damaged", func(t *testing.T, dir string) { testutil.Must(t, os.Truncate(filepath.Join(dir, plan), 50)) }},
		"no plan":               {"interrupted", func(t *testing.T, dir string) { testutil.Must(t, os.Remove(filepath.Join(dir, plan))) }},
		"a raised format":       {"from 1 to 12", func(t *testing.T, dir string) { owner{version: 1, format: 12}.tidy(t, dir) }},
		"the owner's compaction": {"replaced the tables itself", func(t *testing.T, dir string) {
			d := o.open(t, dir)
			d.compact()
			d.close()
		}},
	} {
		t.Run(name, func(t *testing.T) {
			dir := copyOfStore(t, original)
			c.change(t, dir)
			before := ownersFiles(t, dir)
			described := testutil.Value(lsm.Closed(dir).Staged())(t)
			applied := testutil.Value(o.apply(dir, false))(t)
			if applied.Tables != 0 || !strings.Contains(applied.Stale, c.reason) || described.Stale != applied.Stale {
				t.Errorf("described %+v and applied %+v, want both stale with %q", described, applied, c.reason)
			}
			wantUnchanged(t, before, ownersFiles(t, dir))
			wantNoStagedFolder(t, dir)
		})
	}
}

func TestAnApplyWithNothingStagedDoesNothing(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	newOwner.prune(t, dir, 40, 50)
	before := disktest.Fingerprint(t, dir)
	applied := testutil.Value(newOwner.apply(dir, false))(t)
	described := testutil.Value(lsm.Closed(dir).Staged())(t)
	if applied.Tables != 0 || applied.Stale != "" || described != nil {
		t.Errorf("applied %+v and described %+v, want nothing", applied, described)
	}
	wantUnchanged(t, before, disktest.Fingerprint(t, dir))
}

func TestAnApplyRefusesAStoreInUse(t *testing.T) {
	t.Parallel()
	each(t, func(t *testing.T, o owner) {
		dir := t.TempDir()
		content := o.stageSmall(t, dir)
		before := disktest.Fingerprint(t, dir)
		d := o.openReadOnly(t, dir)
		_, err := o.apply(dir, false)
		d.close()
		wantFailure(t, err, store.CodeLocked, "stop its owner")
		wantUnchanged(t, before, disktest.Fingerprint(t, dir))
		o.wantApplied(t, dir, 3, content)
	})
}

func TestReplacedTablesAreNotRemovedFromARestoredStore(t *testing.T) {
	t.Parallel()
	o := newOwner
	dir := t.TempDir()
	o.tidy(t, dir)
	empty := copyOfStore(t, dir)
	o.stageSmall(t, dir)
	backup := copyOfStore(t, dir)
	applied := testutil.Value(o.apply(dir, false))(t)
	// The owner of the older copy is writing a table, which its MANIFEST does not list yet.
	testutil.Must(t, os.WriteFile(filepath.Join(empty, pebbledir.TableName(slices.Max(applied.Replaced))), nil, 0o600))
	for _, restored := range []string{backup, empty} {
		before := disktest.Fingerprint(t, restored)
		wantFailure(t, lsm.Closed(restored).RemoveReplaced(applied), store.CodeInvalid, "not the one that was applied to")
		wantUnchanged(t, before, disktest.Fingerprint(t, restored))
	}
}
