package offline

import (
	"fmt"
	"path/filepath"
	"time"

	"github.com/tamp/tamp/internal/base/disk"
	"github.com/tamp/tamp/internal/format/pebbledir"
	"github.com/tamp/tamp/pkg/lsm/internal/compactor"
	"github.com/tamp/tamp/pkg/lsm/internal/staged"
)

// A compaction in place makes a store's staged work useless. It is planned with the space of that
// work counted as free, and removes the work before its first write. One that is refused or
// skipped therefore leaves the work as it is.

// forgetStagedLink keeps the staged work's link to a MANIFEST from being taken for a checkpoint's.
func (s *storeHandle) forgetStagedLink() {
	folder := staged.In(s.dir.Path)
	for i, f := range s.files {
		if f.Kind == pebbledir.ManifestFile && f.Linked && folder.IsOnlyOtherLink(filepath.Join(s.dir.Path, f.Name)) {
			s.files[i].Linked = false
		}
	}
}

// stagedSpace returns the disk space that a compaction gains by removing the staged work.
func (s *storeHandle) stagedSpace() int64 {
	if s.output != nil || s.stagedStays != nil {
		return 0
	}
	return staged.In(s.dir.Path).Releasable()
}

// lockStaged returns the folder of the staged work, which the caller must unlock. It sets
// stagedStays if the lock cannot be had.
func (s *storeHandle) lockStaged() *staged.Folder {
	folder := staged.In(s.dir.Path)
	if folder.Exists() {
		s.stagedStays = folder.LockToRemove()
	}
	return folder
}

// removeStaged removes the staged work, and returns a note on it. That is empty if there is none.
func (s *storeHandle) removeStaged(folder *staged.Folder) (note string, err error) {
	if !folder.Exists() {
		return "", nil
	}
	if s.stagedStays != nil {
		return "the staged work is of no more use, and could not be removed: " + s.stagedStays.Error(), nil //nolint:nilerr // the compaction does not depend on it
	}
	size := folder.Size()
	if _, err := folder.Remove(time.Time{}); err != nil {
		return "", fmt.Errorf("remove the staged work: %w", err)
	}
	note = fmt.Sprintf("the staged work (%s) was removed, because this compaction makes it useless", compactor.Bytes(size))
	// A journalling file system hands out the freed blocks only after its next commit.
	return note, disk.SyncDir(s.dir.Path)
}
