package lsm_test

import (
	"bytes"
	"path/filepath"
	"testing"

	"github.com/tamp/tamp/internal/base/disk/disktest"
	"github.com/tamp/tamp/pkg/store"
)

func TestNewFilesHaveTheACLOfTheOldOnes(t *testing.T) {
	each(t, func(t *testing.T, o owner) {
		for _, want := range [][]byte{disktest.ACL(1234), nil} {
			dir := filepath.Join(t.TempDir(), "db")
			o.bloat(t, dir, 1000)
			if want != nil {
				for _, path := range glob(t, dir, "*") {
					disktest.SetAttribute(t, path, disktest.AccessACL, want)
				}
			}
			// What the directory gives to new files must not let another user in.
			disktest.SetAttribute(t, dir, disktest.DefaultACL, disktest.ACL(4321))
			if o.compact(t, dir, store.Request{}).Written == 0 {
				t.Fatal("nothing was rewritten")
			}
			for _, path := range glob(t, dir, "*") {
				if got := disktest.Attribute(path, disktest.AccessACL); !bytes.Equal(got, want) {
					t.Errorf("%s has the ACL %x, want %x", filepath.Base(path), got, want)
				}
			}
		}
	})
}
