//go:build unix

package e2e

import (
	"bytes"
	"crypto/sha256"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"go.etcd.io/bbolt"

	"github.com/tamp/tamp/internal/app/demo"
	"github.com/tamp/tamp/internal/base/disk/disktest"
	"github.com/tamp/tamp/internal/base/testutil"
)

// saveSnapshot writes the bbolt file at path to backup as `etcdctl snapshot save` does.
func saveSnapshot(t *testing.T, path, backup string) {
	t.Helper()
	db, err := bbolt.Open(path, 0, &bbolt.Options{ReadOnly: true})
	testutil.Must(t, err)
	var content bytes.Buffer
	testutil.Must(t, db.View(func(tx *bbolt.Tx) error {
		_, err := tx.WriteTo(&content)
		return err
	}))
	testutil.Must(t, db.Close())
	sum := sha256.Sum256(content.Bytes())
	testutil.Must(t, os.WriteFile(backup, append(content.Bytes(), sum[:]...), 0o600))
}

func TestAnEtcdSnapshotIsSkippedOrRefused(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	backup := filepath.Join(dir, "snapshot.db")
	saveSnapshot(t, bloatedStore(t, demo.Bolt, dir, "db"), backup)
	before := disktest.Fingerprint(t, backup)
	env{}.run(t, 1, "compact", backup, "--verify").awaitOutput("etcd snapshot")
	env{}.run(t, 0, "compact", "-r", dir, "--verify").awaitOutput("snapshot.db.*etcd snapshot")
	equal(t, "the snapshot", disktest.Fingerprint(t, backup), before)
}

func TestTheReasonForSkippingTheOnlyFileIsPrintedOnce(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	saveSnapshot(t, bloatedStore(t, demo.Bolt, t.TempDir(), "db"), filepath.Join(dir, "snapshot.db"))
	p := env{}.run(t, 1, "compact", "-r", dir, "--json")
	equal(t, "reasons on standard error", strings.Count(p.stderr.String(), "snapshot.db: "), 1)
	equal(t, "the JSON error has the reason", strings.Contains(decode[record](p).Error.Message, "etcd snapshot"), true)
}

func TestARefusalThatCanBeKnownComesBeforeTheStop(t *testing.T) {
	t.Parallel()
	s := newHookedService(t)
	path := bloatedStore(t, demo.Bolt, s.dir, "db")
	testutil.Must(t, os.Link(path, path+".bak"))
	owner, err := bbolt.Open(path, 0, nil)
	testutil.Must(t, err)
	s.run(t, 1, compactWithHooks(path)...).awaitOutput("2 hard links")
	testutil.Must(t, owner.Close())
	old := bloatedStore(t, demo.PebbleV1, s.dir, "old")
	s.run(t, 1, compactWithHooks(old, "--mode=migrate", "--compression=minlz")...).awaitOutput("(?i)minlz")
	equal(t, "steps", s.read("steps"), "")
}

func TestCommandsThatChangeNothingNeedOnlyReadAccess(t *testing.T) {
	t.Parallel()
	if os.Geteuid() != 0 {
		t.Skip("needs root, to become another user")
	}
	dir := t.TempDir()
	binary, err := exec.LookPath("tamp")
	testutil.Must(t, err)
	disktest.Copy(t, binary, filepath.Join(dir, "tamp"))
	stores := filepath.Join(dir, "stores")
	testutil.Must(t, os.Mkdir(stores, 0o700))
	for _, kind := range []demo.Kind{demo.Pebble, demo.PebbleV1, demo.Bolt} {
		bloatedStore(t, kind, stores, string(kind))
	}
	testutil.Must(t, exec.CommandContext(t.Context(), "chmod", "-R", "a+rx", filepath.Dir(dir)).Run())
	asReader := func(args ...string) string {
		cmd := exec.CommandContext(t.Context(), filepath.Join(dir, "tamp"), args...)
		cmd.Env = isolatedEnv(dir)
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 1000, Gid: 1000}}
		out, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("tamp %v: %v, want success:\n%s", args, err, out)
		}
		return string(out)
	}
	equal(t, "inspected stores", strings.Count(asReader("inspect", "--exact", "-r", stores), "engine"), 3)
	dryRun := asReader("compact", "--dry-run", "-r", stores)
	equal(t, "reasons for a refusal", strings.Count(dryRun, "a real run would be refused"), 3)
	equal(t, "figures of what would be freed, with the total", strings.Count(dryRun, "%)"), 4)
}
