//go:build unix

package swap

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/tamp/tamp/internal/base/disk"
	"github.com/tamp/tamp/pkg/store"
)

// RenamesOpenFiles says whether a file can be replaced while it is open.
const RenamesOpenFiles = true

func links(f *os.File) (uint64, error) {
	var stat unix.Stat_t
	err := unix.Fstat(int(f.Fd()), &stat)
	return uint64(stat.Nlink), err //nolint:unconvert // the field's type differs by platform
}

// CheckWritable fails unless this process may write the file at path.
func CheckWritable(path string) error {
	err := unix.Faccessat(unix.AT_FDCWD, path, unix.W_OK, unix.AT_EACCESS)
	switch {
	case errors.Is(err, unix.EROFS):
		return store.Errorf(store.CodePermission, "the file is on a %w; mount that for writing", err)
	case err != nil:
		return store.Errorf(store.CodePermission, "this user cannot write the file (%w); run as a user who may write the file", err)
	}
	return nil
}

// checkAccess foresees, writing nothing, whether this process can put a file
// with info's owner at path.
func checkAccess(path string, info fs.FileInfo) error {
	dir := filepath.Dir(path)
	if err := disk.CheckWritableDir(dir); err != nil {
		return &NoRenameError{
			Cause: fmt.Sprintf("the copy is made in %s, which this user cannot write (%v)", dir, err),
			code:  store.CodePermission, advice: "run as that directory's owner, or as root",
		}
	}
	dirInfo, err := os.Stat(dir)
	if err != nil {
		return err
	}
	if owner := disk.OwnerOf(info); !disk.CanGive(owner, dirInfo) {
		return &NoRenameError{
			Cause: fmt.Sprintf("this user cannot give a copy the file's owner, %d:%d", owner.UID, owner.GID),
			code:  store.CodePermission, advice: "run as that user and group, or as root",
		}
	}
	return nil
}

// Duplicate gives a second descriptor of the open file f, which shares its lock.
func Duplicate(f *os.File, name string) (*os.File, error) {
	fd, err := unix.FcntlInt(f.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), name), nil
}

// redirect makes f's descriptor stand for to's file.
func redirect(f, to *os.File) error {
	syscall.ForkLock.RLock() // no child may inherit it in between
	defer syscall.ForkLock.RUnlock()
	err := unix.Dup2(int(to.Fd()), int(f.Fd()))
	unix.CloseOnExec(int(f.Fd()))
	return err
}

// NoAddressSpace reports whether a map was refused for its size.
func NoAddressSpace(err error) bool { return errors.Is(err, unix.ENOMEM) }
