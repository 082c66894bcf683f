package blob_test

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/tamp/tamp/pkg/store"
)

func TestAMissingDirectoryIsNeitherEmptyNorCreated(t *testing.T) {
	root := filepath.Join(t.TempDir(), "share")
	f, ctx := onDir(t, root), t.Context()
	_, errList := f.List(ctx)
	for _, err := range []error{errList, f.Put(ctx, "a/b", noise(1), 1), f.Get(ctx, "a", io.Discard), f.Delete(ctx, "a"), f.Tidy(ctx, time.Now())} {
		f.fails(err, store.CodeUnavailable)
	}
	if _, err := os.Stat(root); !errors.Is(err, fs.ErrNotExist) {
		t.Fatalf("the directory: %v", err)
	}
	check(t, os.Mkdir(root, 0o700))
	f.put("a", 1)
	f.holds("a", 1)
}

func TestADirectoryLeavesAloneWhatIsNotItsOwn(t *testing.T) {
	root, target := t.TempDir(), t.TempDir()
	f, ctx := onDir(t, root), t.Context()
	outside := onDir(t, target)
	outside.put("file", 3)
	check(t, errors.Join(
		os.Symlink(target, filepath.Join(root, "out")),
		os.Symlink(filepath.Join(target, "file"), filepath.Join(root, "link")),
		os.Mkdir(filepath.Join(root, "lost+found"), 0),
		os.WriteFile(filepath.Join(root, ".DS_Store"), nil, 0o600),
		os.WriteFile(filepath.Join(root, "read me"), nil, 0o600),
	))
	for _, err := range []error{
		f.Put(ctx, "out/new", noise(1), 1), f.Get(ctx, "out/file", io.Discard), f.Get(ctx, "link", io.Discard), f.Delete(ctx, "out/file"),
	} {
		f.fails(err, store.CodeInternal)
	}
	check(t, f.Tidy(ctx, time.Now().Add(time.Hour)))
	f.lists()
	outside.lists("file")
	if entries, err := os.ReadDir(root); len(entries) != 5 {
		t.Errorf("left are %v (%v)", entries, err)
	}
}
