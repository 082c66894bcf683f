package disk

import (
	"io/fs"
	"os"
)

// Linked reports whether removing path would free no space, because path is a
// symbolic link or its file has another hard link.
func Linked(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && (info.Mode()&fs.ModeSymlink != 0 || HardLinks(info) > 1)
}

// FileID identifies a file or a directory on this machine, whichever of its names leads to it.
type FileID struct{ device, inode uint64 }
