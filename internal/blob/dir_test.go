package blob_test

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/blob/blobtest"
	"github.com/tamp/tamp/pkg/store"
)

func TestAMissingDirectoryIsNeitherEmptyNorCreated(t *testing.T) {
	root := filepath.Join(t.TempDir(), "share")
	f := onDir(t, root)
	ctx := t.Context()
	_, errList := f.List(ctx)
	for _, err := range []error{errList, f.Put(ctx, "a/b", blobtest.Random(1), 1), f.Get(ctx, "a", io.Discard), f.Delete(ctx, "a"), f.Tidy(ctx, time.Now())} {
		f.WantCode(err, store.CodeUnavailable)
	}
	if _, err := os.Stat(root); !errors.Is(err, fs.ErrNotExist) {
		t.Fatalf("stat of the directory gave %v, want it not to exist", err)
	}
	testutil.Must(t, os.Mkdir(root, 0o700))
	f.PutRandom("a", 1)
	f.WantContent("a", 1)
}

func TestADirectoryLeavesAloneWhatIsNotItsOwn(t *testing.T) {
	root := t.TempDir()
	target := t.TempDir()
	f := onDir(t, root)
	ctx := t.Context()
	outside := onDir(t, target)
	outside.PutRandom("file", 3)
	testutil.Must(t, errors.Join(
		os.Symlink(target, filepath.Join(root, "out")),
		os.Symlink(filepath.Join(target, "file"), filepath.Join(root, "link")),
		os.Mkdir(filepath.Join(root, "lost+found"), 0),
		os.WriteFile(filepath.Join(root, ".DS_Store"), nil, 0o600),
		os.WriteFile(filepath.Join(root, "read me"), nil, 0o600),
	))
	for _, err := range []error{
		f.Put(ctx, "out/new", blobtest.Random(1), 1), f.Get(ctx, "out/file", io.Discard), f.Get(ctx, "link", io.Discard), f.Delete(ctx, "out/file"),
	} {
		f.WantCode(err, store.CodeInternal)
	}
	testutil.Must(t, f.Tidy(ctx, time.Now().Add(time.Hour)))
	f.WantNames()
	outside.WantNames("file")
	if entries, err := os.ReadDir(root); len(entries) != 5 {
		t.Errorf("the directory holds %v (%v), want all 5 entries", entries, err)
	}
}
