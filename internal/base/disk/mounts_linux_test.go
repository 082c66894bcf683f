package disk_test

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/tamp/tamp/internal/base/disk"
	"github.com/tamp/tamp/internal/base/disk/disktest"
	"github.com/tamp/tamp/internal/base/testutil"
)

func create(t testing.TB, dir, name string) *os.File {
	t.Helper()
	f := testutil.Value(os.Create(filepath.Join(dir, name)))(t)
	t.Cleanup(func() { testutil.Must(t, f.Close()) })
	return f
}

// wantMountedAt waits for the list of mounts to be read again, and wants it to show f at want.
func wantMountedAt(t *testing.T, f *os.File, want string) {
	t.Helper()
	got, found := disk.MountedAt(f)
	for deadline := time.Now().Add(10 * time.Second); !found && time.Now().Before(deadline); {
		time.Sleep(10 * time.Millisecond)
		got, found = disk.MountedAt(f)
	}
	if got != want {
		t.Errorf("the file is mounted at %q, want %q", got, want)
	}
}

func TestOnlyTheSourceOfAMountIsFound(t *testing.T) {
	const name = `a b\c#d`
	dir := disktest.Small(t, 1<<20)
	source := create(t, dir, name)
	others := []*os.File{create(t, dir, "neighbour"), create(t, disktest.Small(t, 1<<20), name)}
	wantMountedAt(t, source, disktest.Bind(t, source.Name()))
	for _, other := range others {
		if point, found := disk.MountedAt(other); found {
			t.Errorf("%s is mounted at %s, want nowhere", other.Name(), point)
		}
	}
}

func TestAMountInAnotherNamespaceIsFound(t *testing.T) {
	dir := t.TempDir()
	source := create(t, dir, "source")
	target := create(t, dir, "target")
	const script = `mount --bind "$0" "$1" && echo mounted && exec sleep 60`
	container := exec.CommandContext(t.Context(), "unshare", "--mount", "sh", "-c", script, source.Name(), target.Name())
	out := testutil.Value(container.StdoutPipe())(t)
	if err := container.Start(); err != nil {
		t.Skipf("cannot make a mount namespace: %v", err)
	}
	t.Cleanup(func() { _ = container.Wait() }) // The end of the test kills it.
	if !bufio.NewScanner(out).Scan() {
		t.Skip("cannot mount a file in a new namespace")
	}
	wantMountedAt(t, source, fmt.Sprint(target.Name(), " for process ", container.Process.Pid))
}

func BenchmarkMountedAt(b *testing.B) {
	f := create(b, b.TempDir(), "db")
	for b.Loop() {
		disk.MountedAt(f)
	}
}
