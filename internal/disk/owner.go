// Package disk holds what every engine needs to know of a file system: the
// free space, and who owns a file.
package disk

import (
	"fmt"
	"io/fs"
	"os"
)

// Owner is a file's user, group and permission bits.
type Owner struct {
	UID, GID int
	Mode     fs.FileMode
}

// Give makes the open file f the owner's. It fails, rather than leave a file
// that the owner might be unable to open.
func (o Owner) Give(f *os.File) error {
	info, err := f.Stat()
	if err != nil {
		return err
	}
	now := OwnerOf(info)
	if now.UID != o.UID || now.GID != o.GID {
		if err := f.Chown(o.UID, o.GID); err != nil {
			return fmt.Errorf("keep the owner %d:%d (run as that user, or as root): %w", o.UID, o.GID, err)
		}
	}
	if now.Mode == o.Mode {
		return nil
	}
	return f.Chmod(o.Mode)
}
