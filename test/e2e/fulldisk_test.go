//go:build linux

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/tamp/tamp/internal/app/demo"
	"github.com/tamp/tamp/internal/base/disk/disktest"
	"github.com/tamp/tamp/internal/base/testutil"
)

func TestABoltFileIsShrunkOnAFullDisk(t *testing.T) {
	t.Parallel()
	dir := disktest.Small(t, 32<<20)
	path := bloatedStore(t, demo.Bolt, dir, "db")
	content := testutil.Value(demo.Read(demo.Bolt, path))(t)
	disktest.Fill(t, dir)
	wantPrinted(t, env{}.run(t, 0, "compact", path, "--dry-run"), "would be shrunk in place")
	wantPrinted(t, env{}.run(t, 0, "compact", path, "--verify"), "shrunk in place, because its copy needs")
	equal(t, "the content", testutil.Value(demo.Read(demo.Bolt, path))(t), content)
}

func TestAHardLinkedFileNeedsInPlace(t *testing.T) {
	t.Parallel()
	path := bloatedStore(t, demo.Bolt, t.TempDir(), "db")
	testutil.Must(t, os.Link(path, path+".other"))
	env{}.run(t, 1, "compact", path).awaitOutput("--in-place")
	env{}.run(t, 1, "compact", "-r", filepath.Dir(path)).awaitOutput("skipped .*hard links.*--in-place")
	wantPrinted(t, env{}.run(t, 0, "compact", path, "--in-place"), "shrunk in place")
	env{}.run(t, 2, "compact", "--cluster", "--in-place").awaitOutput("needs a PATH")
}

func TestADryRunNamesTheRefusalThatRoomWouldNotLift(t *testing.T) {
	t.Parallel()
	dir := disktest.Small(t, 64<<20)
	linked := bloatedStore(t, demo.Bolt, dir, "linked")
	stores := []string{bloatedStore(t, demo.Bolt, dir, "bolt"), bloatedStore(t, demo.Pebble, dir, "pebble")}
	testutil.Must(t, os.Link(linked, linked+".other"))
	disktest.Fill(t, dir)
	wantRefused := func(path, flag string) {
		dryRun := env{}.run(t, 0, "compact", path, "--dry-run")
		wantPrinted(t, dryRun, "would be refused\n")
		wantPrinted(t, dryRun, flag)
	}
	wantRefused(linked, "--in-place")
	testutil.Must(t, exec.CommandContext(t.Context(), "mount", "-o", "remount,ro,bind", dir).Run())
	for _, path := range stores {
		wantRefused(path, "--output")
	}
	// The check of the stores' content at the end of the test opens them for writing.
	testutil.Must(t, exec.CommandContext(t.Context(), "mount", "-o", "remount,rw,bind", dir).Run())
	testutil.Must(t, os.Remove(filepath.Join(dir, "ballast")))
}

func TestAJobThatDoesNotFitNamesTheWaysOut(t *testing.T) {
	t.Parallel()
	dir := disktest.Small(t, 64<<20)
	small := disktest.Small(t, 64<<10)
	pebble := bloatedStore(t, demo.Pebble, dir, "a")
	// The first compaction removes the obsolete files, which would make room for the second.
	env{}.run(t, 0, "compact", pebble)
	bolt := bloatedStore(t, demo.Bolt, dir, "b")
	disktest.Fill(t, dir)
	migrate := []string{"compact", "--mode=migrate", "--compression=none"}
	wantPrinted(t, env{}.run(t, 0, append(migrate, pebble, "--dry-run")...), "--output NEW_PATH")
	failed := env{}.run(t, 1, append(migrate, "-r", dir)...)
	failed.awaitOutput("not enough disk space.*--output NEW_PATH")
	failed.awaitOutput("0 of 2 stores done; add --keep-going")
	for _, path := range []string{pebble, bolt} {
		env{}.run(t, 1, "compact", path, "--output", filepath.Join(small, "db")).awaitOutput("the output's disk is too full.*give --output")
	}
}

func TestOutputIsWrittenFromAReadOnlySource(t *testing.T) {
	t.Parallel()
	source, target := disktest.Small(t, 64<<20), t.TempDir()
	kinds := []demo.Kind{demo.Pebble, demo.PebbleV1, demo.Bolt}
	for _, kind := range kinds {
		testutil.Must(t, demo.Bloat(t.Context(), kind, filepath.Join(source, string(kind)), 1000))
	}
	testutil.Must(t, exec.CommandContext(t.Context(), "mount", "-o", "remount,ro", source).Run())
	for _, kind := range kinds {
		from, to := filepath.Join(source, string(kind)), filepath.Join(target, string(kind))
		env{}.run(t, 1, "compact", from).awaitOutput("read-only file system.*--output")
		env{}.run(t, 1, "compact", from, "--keep-going").awaitOutput("read-only file system.*--output")
		wantPrinted(t, env{}.run(t, 0, "compact", from, "--output", to, "--verify"), "the source is unchanged")
		env{}.run(t, 1, "compact", from, "--output", to).awaitOutput("exists already")
		reference := filepath.Join(t.TempDir(), "reference")
		disktest.Copy(t, from, reference)
		equal(t, "the content", testutil.Value(demo.Read(kind, to))(t), testutil.Value(demo.Read(kind, reference))(t))
	}
	env{}.run(t, 2, "compact", "-r", source, "--output", filepath.Join(target, "all")).awaitOutput("leave out --recursive")
}

func TestAServiceIsNotStoppedForAJobThatCannotFit(t *testing.T) {
	t.Parallel()
	s, dir := newHookedService(t), disktest.Small(t, 32<<20)
	path := bloatedStore(t, demo.Pebble, dir, "db")
	small := disktest.Small(t, 64<<10)
	s.run(t, 1, compactWithHooks(path, "--output", filepath.Join(small, "db"))...).awaitOutput("not enough disk space")
	equal(t, "steps", s.read("steps"), "")
	wantPrinted(t, s.run(t, 0, "compact", path, "--output", filepath.Join(small, "db"), "--dry-run"), "would not fit")
}

func TestAnotherMemberOfTheGroupCompactsAndNobodyLosesAccess(t *testing.T) {
	t.Parallel()
	if os.Geteuid() != 0 {
		t.Skip("needs root, to become other users")
	}
	dir := t.TempDir()
	binary, stores := filepath.Join(dir, "tamp"), filepath.Join(dir, "stores")
	disktest.Copy(t, testutil.Value(exec.LookPath("tamp"))(t), binary)
	testutil.Must(t, os.Mkdir(stores, 0o700))
	for _, kind := range []demo.Kind{demo.Pebble, demo.PebbleV1, demo.Bolt} {
		bloatedStore(t, kind, stores, string(kind))
	}
	as := func(uid, gid uint32, program string, args ...string) (string, error) {
		cmd := exec.CommandContext(t.Context(), program, args...)
		cmd.Env = isolatedEnv(dir)
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uid, Gid: gid}}
		out, err := cmd.CombinedOutput()
		return string(out), err
	}
	testutil.Value(as(0, 0, "chmod", "-R", "a+rx", filepath.Dir(dir)))(t)
	testutil.Value(as(0, 0, "chown", "-R", "61000:62000", stores))(t)
	testutil.Value(as(0, 0, "chmod", "-R", "ug+rw,o-rwx", stores))(t)

	out, err := as(61001, 62000, binary, "compact", "-r", stores, "--verify")
	if err != nil || strings.Count(out, "verified") != 3 || strings.Contains(out, "left alone") {
		t.Fatalf("got %v, want three stores compacted:\n%s", err, out)
	}
	const ownerNote = "the new files belong to user 61001, who ran the job; their former owner, user 61000, keeps its access through an ACL entry"
	equal(t, "the notes on the new owner", strings.Count(out, ownerNote), 2)
	// The former owner keeps its access even without the group.
	for _, user := range [][2]uint32{{61000, 61000}, {61002, 62000}} {
		out, err := as(user[0], user[1], "find", stores, "!", "-readable", "-o", "!", "-writable")
		if err != nil || out != "" {
			t.Errorf("user %v has lost access to %s (%v)", user, out, err)
		}
	}
	equal(t, "files that others can read", testutil.Value(as(0, 0, "find", stores, "-perm", "/o+rw"))(t), "")
}

// wantPrinted wants a process that has ended to have printed text on its standard output.
func wantPrinted(t *testing.T, p *process, text string) {
	t.Helper()
	if got := p.stdout.String(); !strings.Contains(got, text) {
		t.Errorf("the output is %q, want %q in it", got, text)
	}
}
