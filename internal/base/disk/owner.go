// Package disk holds what every engine needs to know of a file system: the free
// space, and a file's owner, access rules, links and age.
package disk

import "io/fs"

// Owner is a file's user, group and permission bits.
type Owner struct {
	UID, GID int
	Mode     fs.FileMode
}
