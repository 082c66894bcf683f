package blob_test

import (
	"flag"
	"io/fs"
	"path/filepath"
	"testing"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/blob"
	"github.com/tamp/tamp/internal/blob/blobtest"
	"github.com/tamp/tamp/internal/jetstream/natstest"
)

func TestMain(m *testing.M) {
	// These tests mostly wait for elections and timeouts, so more run than there are cores.
	_ = flag.Set("test.parallel", "6")
	m.Run()
}

func TestEachStoreKeepsTheContract(t *testing.T) {
	t.Parallel()
	for name, open := range map[string]func(*testing.T) blobtest.Fixture{
		"one node":    func(t *testing.T) blobtest.Fixture { return onNATS(t, natstest.Single(t)).Fixture },
		"three nodes": func(t *testing.T) blobtest.Fixture { return onNATS(t, natstest.Cluster(t)).Fixture },
		"directory":   func(t *testing.T) blobtest.Fixture { return onDir(t, t.TempDir()) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			blobtest.Run(t, open)
		})
	}
}

func onDir(t *testing.T, root string) blobtest.Fixture {
	return blobtest.Fixture{T: t, Store: blob.Dir(root), Leftovers: func() int {
		n := -1
		testutil.Must(t, filepath.WalkDir(root, func(_ string, _ fs.DirEntry, err error) error { n++; return err }))
		return n
	}}
}
