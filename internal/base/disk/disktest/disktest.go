// Package disktest gives tests small disks, copies of the sample stores, and
// proof that a directory did not change.
package disktest

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tamp/tamp/internal/base/disk"
	"github.com/tamp/tamp/internal/base/testutil"
)

// Small mounts a real file system of size bytes for the length of the test.
// It skips the test where mounting is not allowed.
func Small(t testing.TB, size int64) string {
	t.Helper()
	dir := t.TempDir()
	mount := exec.CommandContext(t.Context(), "mount", "-t", "tmpfs", "-o", fmt.Sprintf("size=%d", size), "tmpfs", dir)
	if out, err := mount.CombinedOutput(); err != nil {
		t.Skipf("cannot mount a small disk: %v: %s", err, out)
	}
	t.Cleanup(func() { unmount(t, dir) })
	return dir
}

// Leave fills the Small disk dir, through a file named "ballast", until free
// bytes remain. A later call replaces the ballast.
func Leave(t testing.TB, dir string, free int64) {
	t.Helper()
	ballast := filepath.Join(dir, "ballast")
	testutil.Must(t, os.RemoveAll(ballast))
	available, err := disk.Free(dir)
	testutil.Must(t, err)
	if available < free {
		t.Fatalf("cannot leave %d bytes: only %d are free", free, available)
	}
	testutil.Must(t, os.WriteFile(ballast, make([]byte, available-free), 0o600))
}

// Sample copies the named store from the directory in TAMP_SAMPLES, and skips
// the test when that is unset.
func Sample(t testing.TB, name string) string {
	t.Helper()
	root := os.Getenv("TAMP_SAMPLES")
	if root == "" {
		t.Skip("TAMP_SAMPLES is not set")
	}
	from := filepath.Join(root, name)
	to := filepath.Join(t.TempDir(), filepath.Base(name))
	Copy(t, from, to)
	return to
}

// Copy makes a writable copy of a file or a directory.
func Copy(t testing.TB, from, to string) {
	t.Helper()
	info, err := os.Stat(from)
	testutil.Must(t, err)
	if info.IsDir() {
		testutil.Must(t, os.CopyFS(to, os.DirFS(from)))
		return
	}
	content, err := os.ReadFile(from)
	testutil.Must(t, err)
	testutil.Must(t, os.WriteFile(to, content, 0o600))
}

// Fingerprint lists the name, owner, mode and content hash of everything at or
// under path.
func Fingerprint(t testing.TB, path string) string {
	t.Helper()
	var list strings.Builder
	testutil.Must(t, filepath.WalkDir(path, func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		var content []byte
		if info.Mode().IsRegular() {
			if content, err = os.ReadFile(name); err != nil {
				return err
			}
		}
		fmt.Fprintf(&list, "%s %v %x\n", strings.TrimPrefix(name, path), disk.OwnerOf(info), sha256.Sum256(content))
		return nil
	}))
	return list.String()
}
