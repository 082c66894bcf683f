//go:build unix

package disk_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/tamp/tamp/internal/base/disk"
	"github.com/tamp/tamp/internal/base/testutil"
)

func TestAbsKeepsALinkUnlessThatNamesAnotherFile(t *testing.T) {
	volume := testutil.Value(filepath.EvalSymlinks(t.TempDir()))(t)
	home := t.TempDir()
	for _, dir := range []string{filepath.Join(volume, "work", "inside"), filepath.Join(volume, "db"), filepath.Join(home, "db")} {
		testutil.Must(t, os.MkdirAll(dir, 0o700))
	}
	testutil.Must(t, os.Symlink(filepath.Join(volume, "work"), filepath.Join(home, "work")))
	t.Chdir(filepath.Join(home, "work"))
	for path, want := range map[string]string{
		"inside":  filepath.Join(home, "work", "inside"),
		"missing": filepath.Join(home, "work", "missing"),
		"../db":   filepath.Join(volume, "db"),
	} {
		if got := testutil.Value(disk.Abs(path))(t); got != want {
			t.Errorf("%s is %s, want %s", path, got, want)
		}
	}
}
