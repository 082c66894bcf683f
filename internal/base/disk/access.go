package disk

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"strings"
)

// Access is everything that decides who may read and write a file: its owner, its
// mode, and its extended attributes, which on Linux hold the ACL.
type Access struct {
	Owner
	attributes map[string][]byte
}

// AccessOf reads the access rules of the open file f, with all of its extended
// attributes, for a file that is to replace it.
func AccessOf(f *os.File) (Access, error) {
	info, err := f.Stat()
	if err != nil {
		return Access{}, err
	}
	access := Access{Owner: OwnerOf(info)}
	access.Mode |= info.Mode() & (fs.ModeSetuid | fs.ModeSetgid | fs.ModeSticky)
	access.attributes, err = attributes(f)
	return access, err
}

// ForOtherFiles keeps only the ACL and the security label among the attributes.
// The others, such as a backup tool's checksum, describe the one file that has them.
func (a Access) ForOtherFiles() Access {
	a.Mode = a.Mode.Perm()
	a.attributes = maps.Clone(a.attributes)
	maps.DeleteFunc(a.attributes, func(name string, _ []byte) bool {
		return !strings.HasPrefix(name, "system.") && name != "security.selinux"
	})
	return a
}

// Give applies the access rules to the open file f. It fails, rather than leave a
// file that the owner might be unable to open.
func (a Access) Give(f *os.File) error {
	info, err := f.Stat()
	if err != nil {
		return err
	}
	current := OwnerOf(info)
	if current.UID != a.UID || current.GID != a.GID {
		if err := f.Chown(a.UID, a.GID); err != nil {
			return fmt.Errorf("keep the owner %d:%d (run as that user, or as root): %w", a.UID, a.GID, err)
		}
	}
	// The ACL comes before the mode. The mode's group bits are the ACL's mask, and
	// without the ACL they would open the file to its group.
	if err := setAttributes(f, a.attributes); err != nil {
		return err
	}
	if current.Mode == a.Mode && len(a.attributes) == 0 {
		return nil
	}
	return f.Chmod(a.Mode)
}
