package disktest

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/tamp/tamp/internal/base/testutil"
)

// Formatted mounts a new file system of size bytes, on a loop device, for the length of the
// test. Mkfs is the command that makes it, without the device, such as "mkfs.ext4", "-q".
// It skips the test where that command is missing or mounting is not allowed.
func Formatted(t testing.TB, size int64, mkfs ...string) string {
	t.Helper()
	image := filepath.Join(t.TempDir(), "image")
	dir := t.TempDir()
	testutil.Must(t, os.WriteFile(image, nil, 0o600), os.Truncate(image, size))
	for _, command := range [][]string{append(mkfs, image), {"mount", "-o", "loop", image, dir}} {
		if out, err := exec.CommandContext(t.Context(), command[0], command[1:]...).CombinedOutput(); err != nil {
			t.Skipf("cannot make a small disk with %s: %v: %s", command[0], err, out)
		}
	}
	t.Cleanup(func() { unmount(t, dir) })
	return dir
}

// Ext4 is Formatted for ext4 with blocks of 4 KiB, of which 5% are reserved for root.
func Ext4(t testing.TB, size int64) string {
	t.Helper()
	return Formatted(t, size, "mkfs.ext4", "-q", "-b", "4096", "-m", "5")
}

// Fill writes a file named "ballast" in dir until the disk takes no further byte.
func Fill(t testing.TB, dir string) {
	t.Helper()
	f := testutil.Value(os.OpenFile(filepath.Join(dir, "ballast"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600))(t)
	for _, size := range []int{1 << 20, 4 << 10, 4 << 10} {
		for err := error(nil); err == nil; {
			_, err = f.Write(make([]byte, size))
		}
		_ = f.Sync() // A file system may find a few more free blocks once it has placed the data.
	}
	testutil.Must(t, f.Close())
}

// Bind mounts the file at path over a new file, as a container's single-file volume is, and
// returns that file's path. It skips the test where mounting is not allowed.
func Bind(t testing.TB, path string) string {
	t.Helper()
	target := filepath.Join(t.TempDir(), filepath.Base(path))
	testutil.Must(t, os.WriteFile(target, nil, 0o600))
	if out, err := exec.CommandContext(t.Context(), "mount", "-o", "bind", path, target).CombinedOutput(); err != nil {
		t.Skipf("cannot mount a file: %v: %s", err, out)
	}
	t.Cleanup(func() { unmount(t, target) })
	return target
}

func unmount(t testing.TB, path string) {
	if out, err := exec.CommandContext(context.Background(), "umount", "-l", path).CombinedOutput(); err != nil {
		t.Errorf("unmount: %v: %s", err, out)
	}
}
