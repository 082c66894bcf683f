package disk

import (
	"os"

	"golang.org/x/sys/unix"
)

// RootReserve is the number of free bytes on path's file system that this process may use and
// ordinary users may not. That is ext4's reserve, and only for root.
func RootReserve(path string) int64 {
	if os.Geteuid() != 0 {
		return 0
	}
	return reserve(path)
}

// ReservedFromUser is the number of free bytes on path's file system that root may use and this
// process may not.
func ReservedFromUser(path string) int64 {
	if os.Geteuid() == 0 {
		return 0
	}
	return reserve(path)
}

// reserve is the number of free bytes that ext4 keeps for root, and 0 on other file systems.
func reserve(path string) int64 {
	var stat unix.Statfs_t
	if unix.Statfs(path, &stat) != nil || stat.Type != unix.EXT4_SUPER_MAGIC {
		return 0
	}
	// ext4 keeps 2% of its blocks, and at most 4,096, even from root. Those are counted from
	// the whole device, which may be half as large again as the blocks that it reports.
	kept := min(stat.Blocks/32, 4096)
	return max(int64(stat.Bfree-kept)-int64(stat.Bavail), 0) * int64(stat.Bsize) //nolint:unconvert // the field's type differs by platform
}
