//go:build unix

package disk

import (
	"io/fs"
	"syscall"
)

// OwnerOf is the owner of the file that info describes.
func OwnerOf(info fs.FileInfo) Owner {
	owner := Owner{Mode: info.Mode().Perm()}
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		owner.UID, owner.GID = int(stat.Uid), int(stat.Gid)
	}
	return owner
}
