package node

import (
	"path/filepath"
	"strings"
	"testing"
)

func TestAMissingMemberGetsAdviceForAConfiguredStore(t *testing.T) {
	dir := t.TempDir()
	for path, want := range map[string]string{
		filepath.Join(dir, "gone"): "does not exist; bring the store back",
		dir:                        "is an empty directory, not a store; bring the store back",
	} {
		err := (&groupMember{path: path}).Missing()
		if err == nil || !strings.HasPrefix(err.Error(), path+": "+want) {
			t.Errorf("got %v, want %s: %s", err, path, want)
		}
	}
}
