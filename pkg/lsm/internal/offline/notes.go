package offline

import (
	"fmt"
	"os"

	"github.com/tamp/tamp/internal/base/disk"
	"github.com/tamp/tamp/internal/format/pebbledir"
	"github.com/tamp/tamp/pkg/lsm/internal/compactor"
	"github.com/tamp/tamp/pkg/store"
)

// leastNotedPreallocation is the space past the ends of logs from which a note mentions it.
// It is more than Pebble reserves with its default options, so that not every store gets the note.
const leastNotedPreallocation = 32e6

// preallocated is the disk space that the logs among files take beyond their lengths, and
// that removing them would free.
func preallocated(files []pebbledir.File) (size int64) {
	for _, f := range files {
		if f.Kind == pebbledir.WALFile && !f.Linked {
			size += f.Allocated - f.Size
		}
	}
	return size
}

// preallocationNote says that removing logs frees size bytes beyond their lengths, which no
// figure of a job includes. Verb is "freed" or "would free". It is empty for a small size.
func preallocationNote(verb string, size int64) string {
	if size < leastNotedPreallocation {
		return ""
	}
	return fmt.Sprintf("removing the logs %s another %s of disk, which Pebble had reserved past their ends; the sizes shown are file lengths",
		verb, compactor.Bytes(size))
}

// ownerNote says who the new files will belong to, or is empty if that is the owner of the
// old ones. It must be called before the job, which replaces the MANIFEST.
func (s *storeHandle) ownerNote() (string, error) {
	manifest, err := os.Stat(s.dir.ManifestPath())
	if err != nil {
		return "", err
	}
	former := disk.OwnerOf(manifest).UID
	if former == s.access.UID {
		return "", nil
	}
	means := fmt.Sprintf("group %d", s.access.GID)
	if s.access.HasACL() {
		means = "an ACL entry"
	}
	return fmt.Sprintf("the new files belong to user %d, who ran the job; their former owner, user %d, keeps its access through %s",
		s.access.UID, former, means), nil
}

// addNote adds a note to the result, unless it is empty.
func (c *compaction) addNote(note string) {
	if note != "" {
		c.result.Notes = append(c.result.Notes, note)
	}
}

// nameFullDisk adds to an error for want of space that the disk is the output's, if there is an
// output. The source's disk is usually full too, and would be taken for the cause.
func (c *Store) nameFullDisk(err error) error {
	if c.output != "" && store.CodeOf(err) == store.CodeNoSpace {
		return fmt.Errorf("the output's disk is too full: %w", err)
	}
	return err
}
