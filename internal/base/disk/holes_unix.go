//go:build linux || darwin || freebsd

package disk

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// EachHole visits the ranges of f that have no disk space behind them, in order. A file
// system that does not keep track of holes reports none. It moves f's offset.
func EachHole(f *os.File, visit func(from, to int64)) error {
	info, err := f.Stat()
	if err != nil {
		return err
	}
	for offset := int64(0); offset < info.Size(); {
		from, err := f.Seek(offset, unix.SEEK_HOLE)
		if err != nil || from >= info.Size() {
			return err
		}
		offset, err = f.Seek(from, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) { // the hole reaches the end of the file
			offset, err = info.Size(), nil
		}
		if err != nil {
			return err
		}
		visit(from, offset)
	}
	return nil
}
