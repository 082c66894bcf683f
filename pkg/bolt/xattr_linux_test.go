package bolt_test

import (
	"bytes"
	"path/filepath"
	"testing"

	"github.com/tamp/tamp/internal/base/disk/disktest"
	"github.com/tamp/tamp/pkg/store"
)

func TestAttributesAreKept(t *testing.T) {
	for _, want := range []map[string][]byte{{"user.origin": []byte("node-1")}, {disktest.AccessACL: disktest.ACL(1234)}} {
		path := bloated(t)
		disktest.SetAttribute(t, filepath.Dir(path), disktest.DefaultACL, disktest.ACL(4321))
		for name, value := range want {
			disktest.SetAttribute(t, path, name, value)
		}
		if compact(t, path, store.Request{}).Written == 0 {
			t.Fatal("nothing was rewritten")
		}
		for _, name := range []string{"user.origin", disktest.AccessACL} {
			if got := disktest.Attribute(path, name); !bytes.Equal(got, want[name]) {
				t.Errorf("%s = %q, want %q", name, got, want[name])
			}
		}
	}
}
