package swap

import (
	"errors"
	"io/fs"
	"math"
	"os"

	"golang.org/x/sys/windows"
)

// RenamesOpenFiles says whether a file can be replaced while it is open.
const RenamesOpenFiles = false

// lockedByte is the byte, far past the end, that bbolt locks.
func lockedByte() *windows.Overlapped {
	return &windows.Overlapped{Offset: math.MaxUint32, OffsetHigh: math.MaxUint32}
}

func tryLock(f *os.File, exclusive bool) (bool, error) {
	var flags uint32 = windows.LOCKFILE_FAIL_IMMEDIATELY
	if exclusive {
		flags |= windows.LOCKFILE_EXCLUSIVE_LOCK
	}
	err := windows.LockFileEx(windows.Handle(f.Fd()), flags, 0, 1, 0, lockedByte())
	if errors.Is(err, windows.ERROR_LOCK_VIOLATION) {
		return false, nil
	}
	return err == nil, err
}

// Unlock releases f's lock.
func Unlock(f *os.File) error {
	return windows.UnlockFileEx(windows.Handle(f.Fd()), 0, 1, 0, lockedByte())
}

func links(f *os.File) (uint64, error) {
	var info windows.ByHandleFileInformation
	err := windows.GetFileInformationByHandle(windows.Handle(f.Fd()), &info)
	return uint64(info.NumberOfLinks), err
}

// Allocated is the disk space that a file takes. bbolt makes no holes here.
func Allocated(info fs.FileInfo) int64 { return info.Size() }

// Windows cannot sync a directory.
func syncDir(string) error { return nil }

// checkAccess foresees nothing on Windows: creating the copy is the test.
func checkAccess(string, fs.FileInfo) error { return nil }

// An open file is never replaced here, so nothing needs these.
func duplicate(*os.File, string) (*os.File, error) { return nil, errors.ErrUnsupported }
func redirect(_, _ *os.File) error                 { return errors.ErrUnsupported }

// NoAddressSpace is false: no larger map than the owner's is asked for here.
func NoAddressSpace(error) bool { return false }
