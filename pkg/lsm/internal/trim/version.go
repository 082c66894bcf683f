package trim

import (
	"context"
	"errors"
	"io/fs"
	"time"

	"github.com/tamp/tamp/internal/base/disk"
	"github.com/tamp/tamp/internal/base/wait"
	"github.com/tamp/tamp/internal/format/pebbledir"
	"github.com/tamp/tamp/pkg/lsm/internal/staged"
	"github.com/tamp/tamp/pkg/store"
)

const (
	// readAttempts is how often the MANIFEST is read while it seems missing or damaged, as it can
	// while the owner writes or replaces it.
	readAttempts = 10
	// tableAttempts is how often a table is tried while the owner keeps replacing those above it.
	tableAttempts = 5
	// saveEvery is the least time between two saves of the plan.
	saveEvery = time.Second
)

// refresh reads the store's current version, and drops the replacements that no longer fit it.
// If that version does not descend from the last one, nothing that was found so far holds, and
// refresh fails with a staged.StaleError.
func (j *job) refresh(ctx context.Context) (err error) {
	var version pebbledir.Version
	for attempt := 1; ; attempt++ {
		version, err = j.readVersion()
		if attempt == readAttempts || !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, store.CodeDamaged) {
			break
		}
		if err := wait.Sleep(ctx, 20*time.Millisecond); err != nil {
			return err
		}
	}
	if err != nil {
		return err
	}
	if j.levels, err = levelsOf(version); err != nil {
		return err
	}
	if !j.DryRun && version.Position.Manifest != j.version.Position.Manifest {
		j.Folder.KeepManifest(version.Position.Manifest)
	}
	j.version = version
	j.plan.Format = j.dir.Format
	j.plan.Scanned = version.Position
	return j.keep(staged.Valid(j.plan.Replacements, version, func(staged.Replacement) bool { return true }))
}

// readVersion reads the MANIFEST and then syncs it. Otherwise a power cut could undo the write
// that makes a value dead.
func (j *job) readVersion() (version pebbledir.Version, err error) {
	dir, err := pebbledir.Identify(j.Path)
	if err != nil {
		return version, err
	}
	j.dir = dir
	if j.plan.Scanned == (pebbledir.Position{}) {
		version, err = dir.ReadVersion()
	} else {
		version, err = j.Folder.Follow(j.plan, dir)
	}
	if err != nil || j.DryRun {
		return version, err
	}
	return version, disk.SyncFile(dir.ManifestPath())
}

// keep makes the given replacements the plan's, and deletes the files of all others.
func (j *job) keep(replacements []staged.Replacement) error {
	dropped := len(replacements) < len(j.plan.Replacements)
	j.plan.Replacements = nil
	j.staged = 0
	clear(j.replaced)
	for _, r := range replacements {
		j.add(r)
	}
	if j.DryRun || !dropped {
		return nil
	}
	return j.Folder.RemoveOthers(replacements, time.Time{})
}

// add puts a replacement into the plan.
func (j *job) add(r staged.Replacement) {
	j.plan.Replacements = append(j.plan.Replacements, r)
	j.replaced[r.Table] = r
	j.staged += r.Staged()
}

// withTable calls use with a table's current entry, and again after a refresh if a file is gone.
// It does nothing for a table that the owner has replaced.
func (j *job) withTable(ctx context.Context, number uint64, use func(pebbledir.Table) error) error {
	for range tableAttempts {
		t, live := j.version.Tables[number]
		if !live {
			return nil
		}
		errUse := use(t)
		if !errors.Is(errUse, fs.ErrNotExist) {
			return errUse
		}
		before := j.version.Position
		if err := j.refresh(ctx); err != nil {
			return err
		}
		if j.version.Position == before {
			return store.Errorf(store.CodeDamaged, "the Pebble store is damaged: %s; restore it from a backup", errUse.Error())
		}
	}
	j.unsteady++
	return nil
}

// saveIfDue saves the plan now and then, so that a kill loses little.
func (j *job) saveIfDue() error {
	if time.Now().Before(j.nextSave) {
		return nil
	}
	return j.save()
}

// save writes the plan.
func (j *job) save() error {
	if j.DryRun {
		return nil
	}
	// A MANIFEST records to the second when a table was made. Once that second is over, no
	// restored copy of the store can make a table whose entry is the same and whose content is not.
	var newest uint64
	for _, t := range j.version.Tables {
		newest = max(newest, t.Created)
	}
	time.Sleep(min(time.Until(time.Unix(int64(newest)+1, 0)), time.Second))
	start := time.Now()
	err := j.Folder.Save(j.plan)
	j.nextSave = time.Now().Add(max(saveEvery, 20*time.Since(start)))
	return err
}
