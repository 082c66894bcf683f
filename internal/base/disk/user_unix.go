//go:build unix

package disk

import (
	"io/fs"
	"os"
	"runtime"
	"slices"

	"golang.org/x/sys/unix"
)

// CheckWritableDir fails unless this process may list the directory and make files in it.
func CheckWritableDir(dir string) error {
	return unix.Faccessat(unix.AT_FDCWD, dir, unix.R_OK|unix.W_OK|unix.X_OK, unix.AT_EACCESS)
}

// IsOwn reports whether a file belongs to this process's user.
func IsOwn(info fs.FileInfo) bool { return OwnerOf(info).UID == os.Geteuid() }

// CanGive reports whether this process can give the owner's user and group to a file that it
// makes in the directory dir.
func CanGive(owner Owner, dir fs.FileInfo) bool {
	return os.Geteuid() == 0 || owner.UID == os.Geteuid() && CanGiveGroup(owner.GID, dir)
}

// CanGiveGroup reports whether a file that this process makes in dir can have the group.
func CanGiveGroup(gid int, dir fs.FileInfo) bool {
	// On the BSDs and macOS, a new file always gets its directory's group.
	inherits := dir.Mode()&fs.ModeSetgid != 0 || runtime.GOOS != "linux"
	groups, _ := os.Getgroups() // without them, the process's own group still counts
	return os.Geteuid() == 0 || gid == os.Getegid() || slices.Contains(groups, gid) || inherits && OwnerOf(dir).GID == gid
}
