package lsm_test

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/tamp/tamp/internal/base/disk"
	"github.com/tamp/tamp/internal/base/disk/disktest"
	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/format/pebbledir"
	"github.com/tamp/tamp/pkg/lsm/internal/offline"
	"github.com/tamp/tamp/pkg/lsm/internal/staged"
	"github.com/tamp/tamp/pkg/store"
)

func TestAnApplyThatFailsAtAnyStepSaysWhatItLeaves(t *testing.T) {
	t.Parallel()
	each(t, func(t *testing.T, o owner) {
		o = o.withSmallMemtable()
		original := t.TempDir()
		content := o.stageSmall(t, original)
		var steps []offline.Change
		testutil.Value(o.applyObserved(copyOfStore(t, original), func(c offline.Change) error {
			steps = append(steps, c)
			return nil
		}))(t)
		prepared := slices.IndexFunc(steps, func(c offline.Change) bool { return c.Kind == offline.ChangeSyncDir })
		for failing, step := range steps {
			t.Run(fmt.Sprint(failing, " ", step.Kind), func(t *testing.T) {
				dir := copyOfStore(t, original)
				before := disktest.Fingerprint(t, dir)
				seen := 0
				_, err := o.applyObserved(dir, func(offline.Change) error {
					seen++
					if seen == failing+1 {
						return syscall.EIO
					}
					return nil
				})
				switch {
				case step.Kind == offline.ChangeRemove: // An old marker that stays does no harm.
					testutil.Must(t, err)
				case !errors.Is(err, syscall.EIO):
					t.Fatalf("got %v, want the step's error", err)
				case failing <= prepared:
					wantFailure(t, err, store.CodeOf(syscall.EIO), "the store is as it was")
					wantUnchanged(t, before, disktest.Fingerprint(t, dir))
					o.wantApplied(t, dir, 3, content)
				default:
					wantFailure(t, err, store.CodeOf(syscall.EIO), "either its old or its new tables")
				}
				o.wantIntact(t, dir, content)
			})
		}
	})
}

// editPlan changes a store's plan, and saves it as staging would.
func editPlan(t *testing.T, dir string, edit func(*staged.Folder, *staged.Replacement)) {
	folder := staged.In(dir)
	plan := testutil.Value(folder.Load())(t)
	for i := range plan.Replacements {
		edit(folder, &plan.Replacements[i])
	}
	info := testutil.Value(os.Stat(filepath.Join(dir, "LOCK")))(t)
	testutil.Must(t, folder.Lock(disk.Access{Owner: disk.OwnerOf(info)}))
	defer folder.Unlock()
	testutil.Must(t, folder.Save(plan))
}

func TestAVersionThatPebbleRejectsLeavesTheStoreAsItWas(t *testing.T) {
	t.Parallel()
	each(t, func(t *testing.T, o owner) {
		original := t.TempDir()
		content := o.stageSmall(t, original)
		for name, c := range map[string]struct {
			verify bool
			words  string
			edit   func(*staged.Folder, *staged.Replacement)
		}{
			"files that are no tables": {false, "Pebble does not open the new version", func(folder *staged.Folder, r *staged.Replacement) {
				if r.File != nil {
					zeros := make([]byte, r.File.Size)
					r.File.Checksum = crc32.Checksum(zeros, staged.Castagnoli)
					testutil.Must(t, os.WriteFile(folder.TablePath(r.Table), zeros, 0o600))
				}
			}},
			"tables that overlap": {false, "Pebble does not open the new version", func(_ *staged.Folder, r *staged.Replacement) {
				if r.File != nil {
					r.File.Points.Smallest.User = key(0)
				}
			}},
			"lost keys": {true, "would have become", func(_ *staged.Folder, r *staged.Replacement) { r.File = nil }},
		} {
			t.Run(name, func(t *testing.T) {
				dir := copyOfStore(t, original)
				editPlan(t, dir, c.edit)
				before := disktest.Fingerprint(t, dir)
				_, err := o.apply(dir, c.verify)
				wantFailure(t, err, store.CodeMismatch, c.words)
				wantFailure(t, err, store.CodeMismatch, "the store is as it was")
				wantUnchanged(t, before, disktest.Fingerprint(t, dir))
				o.wantIntact(t, dir, content)
			})
		}
	})
}

func TestAnApplyDoesNotBlameTheStagedWorkForADamagedStore(t *testing.T) {
	t.Parallel()
	each(t, func(t *testing.T, o owner) {
		dir := t.TempDir()
		o.prune(t, dir, 40, 0, 100, 60)
		stageAll(t, dir)
		version := testutil.Value(testutil.Value(pebbledir.Identify(dir))(t).ReadVersion())(t)
		for _, table := range version.Tables {
			if bytes.Equal(table.Bounds().Smallest.User, key(0)) {
				testutil.Must(t, os.Remove(filepath.Join(dir, pebbledir.TableName(table.File))))
			}
		}
		before := disktest.Fingerprint(t, dir)
		_, err := o.apply(dir, false)
		wantFailure(t, err, store.CodeDamaged, "restore it from a backup")
		wantUnchanged(t, before, disktest.Fingerprint(t, dir))
	})
}

func TestAnApplyOnAFullDiskLeavesTheStoreAsItWas(t *testing.T) {
	t.Parallel()
	each(t, func(t *testing.T, o owner) {
		root := disktest.Small(t, 2<<20)
		dir := filepath.Join(root, "db")
		o = o.withSmallMemtable()
		content := o.stageSmall(t, dir)
		disktest.Fill(t, root)
		before := disktest.Fingerprint(t, dir)
		_, err := o.apply(dir, false)
		wantFailure(t, err, store.CodeNoSpace, "the store is as it was")
		wantUnchanged(t, before, disktest.Fingerprint(t, dir))
		disktest.Leave(t, root, 512<<10)
		o.wantApplied(t, dir, 3, content)
	})
}
