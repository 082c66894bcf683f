package disk

import (
	"io/fs"

	"golang.org/x/sys/windows"
)

// Free returns the number of bytes that may still be written on the file system of the
// directory path.
func Free(path string) (int64, error) {
	var free uint64
	name, err := windows.UTF16PtrFromString(path)
	if err == nil {
		err = windows.GetDiskFreeSpaceEx(name, &free, nil, nil)
	}
	if err != nil {
		return 0, &fs.PathError{Op: "get free space", Path: path, Err: err}
	}
	return int64(free), nil
}
