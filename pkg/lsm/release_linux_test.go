package lsm_test

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/tamp/tamp/internal/base/disk/disktest"
	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/pkg/store"
)

// After a failed sync, Linux still shows a MANIFEST record that the disk does not have. A
// power loss then brings back the state that needs the tables which that record replaced.
func TestTablesStayWhileTheRecordThatReplacesThemIsNotOnTheDisk(t *testing.T) {
	root, saved := disktest.Ext4(t, 48<<20), filepath.Join(t.TempDir(), "saved")
	dir := filepath.Join(root, "db")
	oldOwner.bloat(t, dir, 5000)
	disktest.Copy(t, dir, saved)
	d := oldOwner.open(t, dir)
	manifest := strings.TrimSpace(string(testutil.Value(os.ReadFile(filepath.Join(dir, "CURRENT")))(t)))
	durable := testutil.Value(os.ReadFile(filepath.Join(dir, manifest)))(t)
	d.compact()
	d.close()
	var replaced []string
	for _, path := range glob(t, saved, "*.sst") {
		table := filepath.Join(dir, filepath.Base(path))
		if _, err := os.Stat(table); err != nil {
			disktest.Copy(t, path, table)
			replaced = append(replaced, table)
		}
	}
	loseEndOnDisk(t, root, filepath.Join(dir, manifest), len(durable))

	kept := 0
	oldOwner.compact(t, dir, store.Request{OnProgress: func(p store.Progress) {
		for _, table := range replaced {
			// This phase begins just before Pebble writes a new MANIFEST.
			if _, err := os.Stat(table); err == nil && p.Phase == store.PhaseFlush {
				kept++
			}
		}
	}})
	if kept == 0 || kept < len(replaced) {
		t.Errorf("%d of the %d replaced tables outlived the old MANIFEST, want all", kept, len(replaced))
	}
}

// loseEndOnDisk zeroes all but the first bytes of a short file on the device that is mounted
// at root, and leaves the page cache as it is.
func loseEndOnDisk(t *testing.T, root, path string, first int) {
	t.Helper()
	dir := testutil.Value(os.Open(root))(t)
	testutil.Must(t, unix.Syncfs(int(dir.Fd())), dir.Close())
	source := testutil.Value(exec.CommandContext(t.Context(), "findmnt", "-n", "-o", "SOURCE", root).Output())(t)
	device := filepath.Base(strings.TrimSpace(string(source)))
	backing := testutil.Value(os.ReadFile(filepath.Join("/sys/block", device, "loop/backing_file")))(t)
	imagePath := strings.TrimSpace(string(backing))
	content := testutil.Value(os.ReadFile(path))(t)
	offset := bytes.Index(testutil.Value(os.ReadFile(imagePath))(t), content)
	if offset < 0 || len(content) <= first {
		t.Fatalf("%s is at offset %d and has %d bytes, want it in one piece and longer than %d", path, offset, len(content), first)
	}
	image := testutil.Value(os.OpenFile(imagePath, os.O_WRONLY, 0))(t)
	_, err := image.WriteAt(make([]byte, len(content)-first), int64(offset+first))
	testutil.Must(t, err, image.Close())
}

func TestSpaceReservedPastTheEndOfALogGetsANote(t *testing.T) {
	each(t, func(t *testing.T, o owner) {
		dir := filepath.Join(disktest.Small(t, 64<<20), "db")
		o.bloat(t, dir, 1000)
		logs := glob(t, dir, "*.log")
		for _, path := range logs {
			// Truncating a file to its own length drops what Pebble has reserved.
			testutil.Must(t, os.Truncate(path, testutil.Value(os.Stat(path))(t).Size()))
		}
		if note := testutil.Value(o.closed(dir).Estimate(t.Context(), store.Request{}))(t).Note; note != "" {
			t.Errorf("the note is %q, want none while no space is reserved", note)
		}
		log := testutil.Value(os.OpenFile(logs[0], os.O_WRONLY, 0))(t)
		testutil.Must(t, unix.Fallocate(int(log.Fd()), unix.FALLOC_FL_KEEP_SIZE, testutil.Value(log.Stat())(t).Size(), 40e6), log.Close())
		if note := testutil.Value(o.closed(dir).Estimate(t.Context(), store.Request{}))(t).Note; !strings.Contains(note, "would free another 40 MB") {
			t.Errorf("the dry run's note is %q, want another 40 MB", note)
		}
		if notes := o.compact(t, dir, store.Request{}).Notes; !strings.Contains(strings.Join(notes, " "), "freed another 40 MB") {
			t.Errorf("the notes are %q, want another 40 MB", notes)
		}
	})
}
