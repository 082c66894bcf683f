package lsm_test

import (
	"bytes"
	"path/filepath"
	"testing"

	"github.com/tamp/tamp/internal/testdisk"
	"github.com/tamp/tamp/pkg/store"
)

func TestNewFilesHaveTheACLOfTheOldOnes(t *testing.T) {
	each(t, func(t *testing.T, o owner) {
		for _, want := range [][]byte{testdisk.ACL(1234), nil} {
			dir := filepath.Join(t.TempDir(), "db")
			o.bloat(t, dir, 1000)
			if want != nil {
				for _, path := range glob(t, dir, "*") {
					testdisk.SetAttribute(t, path, testdisk.AccessACL, want)
				}
			}
			// What the directory gives to new files must not let another user in.
			testdisk.SetAttribute(t, dir, testdisk.DefaultACL, testdisk.ACL(4321))
			if o.compact(t, dir, store.Request{}).Written == 0 {
				t.Fatal("nothing was rewritten")
			}
			for _, path := range glob(t, dir, "*") {
				if got := testdisk.Attribute(path, testdisk.AccessACL); !bytes.Equal(got, want) {
					t.Errorf("%s has the ACL %x, want %x", filepath.Base(path), got, want)
				}
			}
		}
	})
}
