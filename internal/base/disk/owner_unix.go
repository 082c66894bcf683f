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

// HardLinks is the number of names that the file has.
func HardLinks(info fs.FileInfo) uint64 {
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		return uint64(stat.Nlink) //nolint:unconvert // the field's type differs by platform
	}
	return 1
}

// Allocated is the disk space that a file takes, which leaves out its holes.
func Allocated(info fs.FileInfo) int64 {
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		return stat.Blocks * 512
	}
	return info.Size()
}

// IDOf identifies the file that info describes. Known is false on a file system that does not
// number its files.
func IDOf(info fs.FileInfo) (id FileID, known bool) {
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		id = FileID{device: uint64(stat.Dev), inode: stat.Ino} //nolint:unconvert // the field's type differs by platform
	}
	return id, id.inode != 0
}
