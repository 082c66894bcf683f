package lsm_test

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/tamp/tamp/internal/base/disk"
	"github.com/tamp/tamp/internal/base/disk/disktest"
	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/pkg/lsm"
	"github.com/tamp/tamp/pkg/lsm/internal/staged"
	"github.com/tamp/tamp/pkg/store"
)

// serviceUser is the user and the group of the owner in these tests.
const serviceUser = 1000

// giveToService gives the files at paths to serviceUser, with a mode and an ACL.
func giveToService(t *testing.T, paths []string, acl []byte) {
	for _, path := range paths {
		testutil.Must(t, os.Chown(path, serviceUser, serviceUser))
		disktest.SetAttribute(t, path, disktest.AccessACL, acl)
	}
}

// pebbleFiles lists the files in a store's directory, without the staged folder.
func pebbleFiles(t *testing.T, dir string) []string {
	return slices.DeleteFunc(glob(t, dir, "*"), func(path string) bool { return filepath.Base(path) == staged.FolderName })
}

// serviceStore makes a store that belongs to serviceUser. It skips the test unless that runs as root.
func (o owner) serviceStore(t *testing.T) (dir string) {
	if os.Geteuid() != 0 {
		t.Skip("only root can act for another user")
	}
	dir = t.TempDir()
	o.prune(t, dir, 40, 50, 60)
	testutil.Must(t, os.Chmod(filepath.Dir(dir), 0o755), os.Chmod(dir, 0o700), os.Chown(dir, serviceUser, serviceUser))
	giveToService(t, pebbleFiles(t, dir), disktest.ACL(1234))
	// What the directory gives to new files must not let another user in.
	disktest.SetAttribute(t, dir, disktest.DefaultACL, disktest.ACL(4321))
	return dir
}

func wantServiceAccess(t *testing.T, dir string, acl []byte) {
	t.Helper()
	want := disk.Owner{UID: serviceUser, GID: serviceUser, Mode: 0o660}
	for _, path := range pebbleFiles(t, dir) {
		got := disk.OwnerOf(testutil.Value(os.Stat(path))(t))
		if gotACL := disktest.Attribute(path, disktest.AccessACL); got != want || !bytes.Equal(gotACL, acl) {
			t.Errorf("%s has %v and the ACL %x, want %v and %x", filepath.Base(path), got, gotACL, want, acl)
		}
	}
}

// asService runs the calling test again in a process that has given up root. There it calls use
// with the directory that prepare has returned here.
func asService(t *testing.T, prepare func() (dir string), use func(dir string)) (dir string, inParent bool) {
	const variable = "TAMP_TEST_SERVICE_STORE"
	if dir = os.Getenv(variable); dir != "" {
		testutil.Must(t, syscall.Setgroups(nil), syscall.Setgid(serviceUser), syscall.Setuid(serviceUser))
		use(dir)
		return dir, false
	}
	dir = prepare()
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$", "-test.v")
	child.Env = append(os.Environ(), variable+"="+dir)
	// The exit status is not used, because this user cannot write the files of a coverage run.
	if out, err := child.CombinedOutput(); !bytes.Contains(out, []byte("--- PASS: "+t.Name())) || bytes.Contains(out, []byte("--- FAIL")) {
		t.Fatalf("the owner's user got %v, want the test to pass:\n%s", err, out)
	}
	return dir, true
}

func TestAppliedFilesHaveTheStoresAccessAtTheTimeOfTheApply(t *testing.T) {
	t.Parallel()
	each(t, func(t *testing.T, o owner) {
		for _, acl := range [][]byte{disktest.ACL(1234), disktest.ACL(5678)} {
			dir := o.serviceStore(t)
			stageAll(t, dir)
			giveToService(t, pebbleFiles(t, dir), acl)
			if applied := testutil.Value(o.apply(dir, false))(t); applied.Tables != 3 {
				t.Fatalf("applied %+v, want three tables", applied)
			}
			wantServiceAccess(t, dir, acl)
		}
	})
}

func TestTheOwnersUserAppliesWhatRootHasStaged(t *testing.T) {
	t.Parallel()
	o := oldOwner
	dir, inParent := asService(t, func() string {
		dir := o.serviceStore(t)
		// A run that was killed as it began has left a folder and a lock file that are root's alone.
		folder := filepath.Join(dir, staged.FolderName)
		testutil.Must(t, os.Mkdir(folder, 0o700), os.WriteFile(filepath.Join(folder, "lock"), nil, 0o600))
		stageAll(t, dir)
		return dir
	}, func(dir string) {
		content := o.content(t, dir)
		applied := testutil.Value(o.apply(dir, false))(t)
		if applied.Tables != 3 || o.content(t, dir) != content {
			t.Errorf("applied %+v, want three tables and the same content", applied)
		}
	})
	if inParent {
		wantServiceAccess(t, dir, disktest.ACL(1234))
		wantNoStagedFolder(t, dir)
	}
}

func TestADryRunOfStagingNeedsOnlyReadAccess(t *testing.T) {
	t.Parallel()
	asService(t, func() string {
		dir := newOwner.serviceStore(t)
		for _, path := range pebbleFiles(t, dir) {
			testutil.Must(t, os.Chmod(path, 0o400))
		}
		testutil.Must(t, os.Chmod(dir, 0o500))
		return dir
	}, func(dir string) {
		req := wholeStore
		_, err := lsm.Closed(dir).Stage(t.Context(), req)
		wantFailure(t, err, store.CodePermission, "cannot write")
		req.DryRun = true
		report := testutil.Value(lsm.Closed(dir).Stage(t.Context(), req))(t)
		wantNoteWith(t, report.Notes, "a real run would be refused")
		if report.Tables != 3 {
			t.Errorf("got %+v, want three tables", report)
		}
	})
}
