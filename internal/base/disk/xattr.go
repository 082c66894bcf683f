//go:build linux || darwin

package disk

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"
)

// setAttributes gives dst the wanted extended attributes, and no other ACL.
func setAttributes(dst *os.File, want map[string][]byte) error {
	have, err := attributes(dst)
	if err != nil {
		return err
	}
	for name := range have {
		// An access list inherited from the directory must go. Labels that the
		// system puts on every new file cannot.
		if _, wanted := want[name]; !wanted && strings.HasPrefix(name, "system.posix_acl") {
			if err := unix.Fremovexattr(int(dst.Fd()), name); err != nil {
				return fmt.Errorf("drop the inherited attribute %q: %w", name, err)
			}
		}
	}
	for name, value := range want {
		if current, ok := have[name]; ok && bytes.Equal(current, value) {
			continue
		}
		if err := unix.Fsetxattr(int(dst.Fd()), name, value, 0); err != nil {
			return fmt.Errorf("keep the extended attribute %q: %w", name, err)
		}
	}
	return nil
}

// attributes returns the extended attributes of f that can be copied to another file.
func attributes(f *os.File) (map[string][]byte, error) {
	fd := int(f.Fd())
	names, err := readSized(func(b []byte) (int, error) { return unix.Flistxattr(fd, b) })
	if err != nil && !errors.Is(err, errors.ErrUnsupported) {
		return nil, fmt.Errorf("list extended attributes: %w", err)
	}
	all := map[string][]byte{}
	for name := range strings.SplitSeq(string(names), "\x00") {
		if name == "" || name == "security.ima" || name == "security.evm" { // these two are hashes of one file's bytes
			continue
		}
		if all[name], err = readSized(func(b []byte) (int, error) { return unix.Fgetxattr(fd, name, b) }); err != nil {
			return nil, fmt.Errorf("read the extended attribute %q: %w", name, err)
		}
	}
	return all, nil
}

// readSized calls read once for the size, and again for the bytes.
func readSized(read func([]byte) (int, error)) ([]byte, error) {
	size, err := read(nil)
	if err != nil || size == 0 {
		return nil, err
	}
	b := make([]byte, size)
	if size, err = read(b); err != nil {
		return nil, err
	}
	return b[:size], nil
}

// HasACLs reports whether the file system of the open file f can store a Linux ACL.
func HasACLs(f *os.File) bool {
	_, err := unix.Fgetxattr(int(f.Fd()), aclAttribute, nil)
	return runtime.GOOS == "linux" && !errors.Is(err, errors.ErrUnsupported)
}
