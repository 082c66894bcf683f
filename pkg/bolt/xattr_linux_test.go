package bolt_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/tamp/tamp/pkg/store"
)

// accessList lets the file's owner and user uid read and write.
func accessList(uid uint32) []byte {
	const nobody = ^uint32(0)
	list := binary.LittleEndian.AppendUint32(nil, 2)
	for _, e := range [][3]uint32{{0x01, 6, nobody}, {0x02, 6, uid}, {0x04, 0, nobody}, {0x10, 6, nobody}, {0x20, 0, nobody}} {
		list = binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(list, e[0]|e[1]<<16), e[2])
	}
	return list
}

func TestAttributesAreKept(t *testing.T) {
	const acl = "system.posix_acl_access"
	for _, want := range []map[string][]byte{{"user.origin": []byte("node-1")}, {acl: accessList(1234)}} {
		path := bloated(t)
		err := unix.Setxattr(filepath.Dir(path), "system.posix_acl_default", accessList(4321), 0)
		for name, value := range want {
			err = errors.Join(err, unix.Setxattr(path, name, value, 0))
		}
		if errors.Is(err, errors.ErrUnsupported) {
			t.Skip("this file system has no attributes or access lists")
		}
		must(t, err)
		if compact(t, path, store.Request{}).Written == 0 {
			t.Fatal("nothing was rewritten")
		}
		for _, name := range []string{"user.origin", acl} {
			got := make([]byte, 256)
			n, _ := unix.Getxattr(path, name, got) // an absent one has no bytes
			if !bytes.Equal(got[:max(n, 0)], want[name]) {
				t.Errorf("%s = %q, want %q", name, got[:max(n, 0)], want[name])
			}
		}
	}
}
