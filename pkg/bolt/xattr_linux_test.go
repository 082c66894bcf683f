package bolt_test

import (
	"bytes"
	"path/filepath"
	"testing"

	"github.com/tamp/tamp/internal/testdisk"
	"github.com/tamp/tamp/pkg/store"
)

func TestAttributesAreKept(t *testing.T) {
	for _, want := range []map[string][]byte{{"user.origin": []byte("node-1")}, {testdisk.AccessACL: testdisk.ACL(1234)}} {
		path := bloated(t)
		testdisk.SetAttribute(t, filepath.Dir(path), testdisk.DefaultACL, testdisk.ACL(4321))
		for name, value := range want {
			testdisk.SetAttribute(t, path, name, value)
		}
		if compact(t, path, store.Request{}).Written == 0 {
			t.Fatal("nothing was rewritten")
		}
		for _, name := range []string{"user.origin", testdisk.AccessACL} {
			if got := testdisk.Attribute(path, name); !bytes.Equal(got, want[name]) {
				t.Errorf("%s = %q, want %q", name, got, want[name])
			}
		}
	}
}
