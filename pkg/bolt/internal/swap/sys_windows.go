package swap

import (
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/windows"
)

// RenamesOpenFiles says whether a file can be replaced while it is open.
const RenamesOpenFiles = false

func links(f *os.File) (uint64, error) {
	var info windows.ByHandleFileInformation
	err := windows.GetFileInformationByHandle(windows.Handle(f.Fd()), &info)
	return uint64(info.NumberOfLinks), err
}

// checkAccess foresees nothing on Windows: creating the copy is the test.
func checkAccess(string, fs.FileInfo) error { return nil }

// Duplicate fails, since an open file is never replaced or shrunk here.
func Duplicate(*os.File, string) (*os.File, error) { return nil, errors.ErrUnsupported }

func redirect(_, _ *os.File) error { return errors.ErrUnsupported }

// CheckWritable foresees nothing on Windows: opening the file is the test.
func CheckWritable(string) error { return nil }

// NoAddressSpace is false: no larger map than the owner's is asked for here.
func NoAddressSpace(error) bool { return false }
