package offline

import (
	"bytes"
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// isOnDisk reports whether the disk holds what the page cache shows of a synced file. A file
// system that cannot be read past its cache is trusted.
func isOnDisk(path string) (bool, error) {
	const chunk = 1 << 20
	cachedFile, err := os.Open(path)
	if err != nil {
		return false, err
	}
	defer cachedFile.Close() //nolint:errcheck // only read
	storedFile, err := unix.Open(path, unix.O_RDONLY|unix.O_DIRECT|unix.O_CLOEXEC, 0)
	if err != nil {
		return errors.Is(err, unix.EINVAL), nil
	}
	defer unix.Close(storedFile) //nolint:errcheck // only read
	// A direct read needs a buffer that is aligned, as a map is.
	stored, err := unix.Mmap(-1, 0, chunk, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		return false, err
	}
	defer unix.Munmap(stored) //nolint:errcheck // the map is valid
	cached := make([]byte, chunk)
	for offset := int64(0); ; offset += chunk {
		length, err := cachedFile.ReadAt(cached, offset)
		if err != nil && !errors.Is(err, io.EOF) {
			return false, err
		}
		storedLength, err := unix.Pread(storedFile, stored, offset)
		if err != nil {
			return errors.Is(err, unix.EINVAL), nil
		}
		if !bytes.Equal(cached[:length], stored[:storedLength]) {
			return false, nil
		}
		if length < chunk {
			return true, nil
		}
	}
}
