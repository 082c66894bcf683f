package disktest

import (
	"encoding/binary"
	"errors"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/tamp/tamp/internal/base/testutil"
)

// The extended attributes that hold a file's ACL, and the ACL that a directory
// gives to new files.
const (
	AccessACL  = "system.posix_acl_access"
	DefaultACL = "system.posix_acl_default"
)

// ACL returns an encoded ACL that lets the file's owner and the user uid read and write,
// and nobody else.
func ACL(uid uint32) []byte {
	const noID = ^uint32(0)
	list := binary.LittleEndian.AppendUint32(nil, 2)
	for _, e := range [][3]uint32{{0x01, 6, noID}, {0x02, 6, uid}, {0x04, 0, noID}, {0x10, 6, noID}, {0x20, 0, noID}} {
		list = binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(list, e[0]|e[1]<<16), e[2])
	}
	return list
}

// SetAttribute sets an extended attribute, and skips the test where there are none.
func SetAttribute(t testing.TB, path, name string, value []byte) {
	t.Helper()
	err := unix.Setxattr(path, name, value, 0)
	if errors.Is(err, errors.ErrUnsupported) {
		t.Skip("this file system has no attributes or ACLs")
	}
	testutil.Must(t, err)
}

// Attribute returns the value of an extended attribute, which is empty if the file lacks
// it.
func Attribute(path, name string) []byte {
	value := make([]byte, 256)
	n, _ := unix.Getxattr(path, name, value)
	return value[:max(n, 0)]
}
