package offline

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/tamp/tamp/internal/base/disk"
	"github.com/tamp/tamp/internal/format/pebbledir"
)

// Pebble deletes a store's obsolete files only after it has flushed the logs and written a
// new MANIFEST, for which a full disk has no room. So tamp deletes them first, and again
// after a job that has failed.

// isObsolete reports whether Pebble will never read a file of the store's directory again.
// Replayed holds the names of the logs that it has just read, and live the numbers of the
// table files that the MANIFEST names.
func (s *storeHandle) isObsolete(f pebbledir.File, replayed map[string]bool, live map[uint64]bool, logsIngest bool) bool {
	switch f.Kind {
	case pebbledir.TempFile:
		return true
	case pebbledir.ManifestFile:
		// Format 2 names its MANIFEST in two places, which can differ after a crash.
		return f.Name != s.dir.Manifest && s.dir.Format != 2
	case pebbledir.WALFile:
		// Pebble does not look at the logs here if it keeps them elsewhere.
		return s.wal.Primary == "" && !replayed[f.Name] && f.Number < s.oldestLog
	case pebbledir.TableFile:
		// An ingested table can be named by a log, and not yet by the MANIFEST.
		return !live[f.Number] && !logsIngest
	default:
		return false
	}
}

// release deletes the obsolete files.
func (s *storeHandle) release(obsolete []pebbledir.File) error {
	// The draft of an output holds only links, whose removal frees nothing.
	if len(obsolete) == 0 || s.output != nil {
		return nil
	}
	// A killed owner may have left unsynced the very record that made them obsolete.
	if err := errors.Join(disk.SyncFile(s.dir.ManifestPath()), disk.SyncDir(s.dir.Path)); err != nil {
		return err
	}
	// After a sync has failed, later ones succeed although the record is only in memory. The
	// files then stay until Pebble has written a new MANIFEST, and deletes them itself.
	if stored, err := isOnDisk(s.dir.ManifestPath()); err != nil || !stored {
		return err
	}
	for _, f := range obsolete {
		if err := os.Remove(filepath.Join(s.dir.Path, f.Name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	// A journalling file system hands out the freed blocks only after its next commit.
	return disk.SyncDir(s.dir.Path)
}

// releaseAfterFailure deletes what a failed job has written in vain, so that it does not
// keep the next job from starting. Whatever it cannot delete, the owner's next start does.
func (s *storeHandle) releaseAfterFailure(ctx context.Context, d *Disk) {
	d.abandon(errReadOnly)
	for _, path := range d.uncommitted {
		// An abandoned database may still have the file open, which would keep its space.
		_ = os.Truncate(path, 0)
		_ = os.Remove(path)
	}
	ctx = context.WithoutCancel(ctx)
	now := &storeHandle{driver: s.driver}
	if now.examine(s.dir.Path) != nil || now.logRefusal != nil || now.dir.CheckHistory(ctx, now.wal) != nil {
		return
	}
	var found inventory
	err := now.read(ctx, func(db DB, d *Disk) (err error) {
		found, err = now.takeInventory(db, d)
		return err
	})
	if err == nil {
		_ = now.release(found.obsoleteFiles)
	}
}
