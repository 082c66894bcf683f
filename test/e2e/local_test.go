//go:build unix

package e2e

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2"
	"go.etcd.io/bbolt"

	"github.com/tamp/tamp/internal/app/demo"
	"github.com/tamp/tamp/internal/base/disk/disktest"
	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

var tamp env

// slowRate makes the job of a bloated store last far longer than a test's steps.
const slowRate = "--rate=10kB"

func TestASignalCancelsALocalJob(t *testing.T) {
	t.Parallel()
	for kind, sig := range map[demo.Kind]syscall.Signal{demo.Pebble: syscall.SIGINT, demo.Bolt: syscall.SIGTERM} {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			p := tamp.start(t, "compact", "--json", slowRate, bloatedStore(t, kind, dir, "a"), bloatedStore(t, kind, dir, "b"))
			p.awaitOutput(`/a: compact`)
			got := decode[record](p.signal(sig).awaitExit(130))
			equal(t, "state", got.State, messages.Cancelled)
			equal(t, "counts", got.Buckets, messages.Counts{Total: 2, Cancelled: 2})
			entries, err := os.ReadDir(dir)
			testutil.Must(t, err)
			equal(t, "entries beside the stores", len(entries), 2)
		})
	}
}

func TestTheChildDiesWithItsParent(t *testing.T) {
	t.Parallel()
	path := bloatedStore(t, demo.Pebble, t.TempDir(), "db")
	// At this rate a child that lived on would hold the store for hours.
	p := tamp.start(t, "compact", "--rate=100B", path)
	p.awaitOutput(`db: compact`)
	group, err := syscall.Getpgid(p.child())
	testutil.Must(t, err)
	if group == p.cmd.Process.Pid {
		t.Error("the child shares its parent's process group, and so its Ctrl-C")
	}
	p.signal(syscall.SIGKILL).awaitExit(-1)
	eventually(t, "the store is unlocked", func() bool {
		_, err := demo.Read(demo.Pebble, path)
		return err == nil
	})
	tamp.run(t, 0, "compact", path)
}

func TestAKilledChildFailsItsBucket(t *testing.T) {
	t.Parallel()
	p := tamp.start(t, "compact", "--json", slowRate, bloatedStore(t, demo.Pebble, t.TempDir(), "db"))
	p.awaitOutput(`db: compact`)
	testutil.Must(t, syscall.Kill(p.child(), syscall.SIGKILL))
	got := decode[record](p.awaitExit(1))
	equal(t, "counts", got.Buckets, messages.Counts{Total: 1, Failed: 1})
	equal(t, "code", got.Errors[0].Code, store.CodeInternal)
	p.awaitOutput(`ended early \(signal: killed\)`)
}

func TestTimeoutFailsALocalJob(t *testing.T) {
	t.Parallel()
	tamp.run(t, 1, "compact", slowRate, "--timeout=1s", bloatedStore(t, demo.Pebble, t.TempDir(), "db")).awaitOutput(`raise --timeout`)
}

func TestAStoreInUseRefusesTheRun(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	lsm, err := pebble.Open(bloatedStore(t, demo.Pebble, dir, "lsm"), &pebble.Options{ReadOnly: true})
	testutil.Must(t, err)
	defer func() { testutil.Must(t, lsm.Close()) }()
	file, err := bbolt.Open(bloatedStore(t, demo.Bolt, dir, "file"), 0, nil)
	testutil.Must(t, err)
	defer func() { testutil.Must(t, file.Close()) }()
	idle := bloatedStore(t, demo.Bolt, dir, "idle")
	before := disktest.Fingerprint(t, idle)

	p := tamp.run(t, 1, "compact", "--json", "-r", dir)
	equal(t, "code", decode[record](p).Error.Code, store.CodeLocked)
	p.awaitOutput(`(?m)^tamp: .*/lsm: .*lsm\.Attach`)
	p.awaitOutput(`(?m)^tamp: .*/file: .*bolt\.Open`)
	equal(t, "the idle store", disktest.Fingerprint(t, idle), before)
}

func TestAFullTemporaryDirectoryIsNoObstacle(t *testing.T) {
	t.Parallel()
	full := disktest.Small(t, 1<<20)
	disktest.Leave(t, full, 0)
	dir := t.TempDir()
	paths := []string{bloatedStore(t, demo.Pebble, dir, "lsm"), bloatedStore(t, demo.Bolt, dir, "file")}
	got := decode[record](env{"TMPDIR=" + full, "HOME=" + full}.run(t, 0, "compact", "--json", paths[0], paths[1]))
	if got.Bytes.After > got.Bytes.Before/2 {
		t.Errorf("got %+v, want at least half freed", got.Bytes)
	}
	env{"TMPDIR=" + full}.run(t, 1, "demo").awaitOutput(`not enough disk space.*TMPDIR`)
}

func TestDemo(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	got := decode[struct {
		messages.Operation
		Proofs []demo.Proof
	}](env{"TMPDIR=" + dir}.run(t, 0, "demo", "--json"))
	equal(t, "counts", got.Buckets, messages.Counts{Total: 3, Succeeded: 3})
	equal(t, "proofs", len(got.Proofs), 3)
	if live := got.Proofs[0].Live; live == nil || live.Acknowledged == 0 || live.Found != live.Acknowledged || live.Worst <= 0 {
		t.Errorf("writes to the open store: got %+v, want some, all found, with a worst time", live)
	}
	equal(t, "records of the open store", got.Proofs[0].After.Records, 15_000)
	equal(t, "writes to a closed store", got.Proofs[1].Live, nil)
	if got.Bytes.After > got.Bytes.Before/2 {
		t.Errorf("got %+v, want at least half freed", got.Bytes)
	}
	left, err := os.ReadDir(dir)
	testutil.Must(t, err)
	equal(t, "entries left behind", len(left), 0)
}

func TestSamplesKeepTheirContent(t *testing.T) {
	t.Parallel()
	for name, kind := range map[string]demo.Kind{
		"bbolt/lnd-sphinxreplay.db": demo.Bolt, "bbolt/lnd-watchtower.db": demo.Bolt,
		"bbolt/containerd-meta-small.db": demo.Bolt, "bbolt/containerd-snapshotter-long-lived.db": demo.Bolt,
		"pebble/fmv13-stage-2": demo.Pebble, "pebble/fmv13-stage-4": demo.Pebble,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			path := disktest.Sample(t, name)
			requireContentKept(t, kind, path)
			before := pageSizeOrFormat(t, kind, path)
			got := decode[record](tamp.run(t, 0, "compact", "--json", "--verify", path))
			equal(t, "page size or format", pageSizeOrFormat(t, kind, path), before)
			if kind == demo.Bolt && got.Bytes.After > got.Bytes.Before {
				t.Errorf("got %+v, want a file that is no larger", got.Bytes)
			}
		})
	}
}

// pageSizeOrFormat is a bbolt file's page size, or a Pebble store's format.
func pageSizeOrFormat(t *testing.T, kind demo.Kind, path string) int {
	t.Helper()
	if kind == demo.Bolt {
		db, err := bbolt.Open(path, 0, &bbolt.Options{ReadOnly: true})
		testutil.Must(t, err)
		defer func() { testutil.Must(t, db.Close()) }()
		return db.Info().PageSize
	}
	db, err := pebble.Open(path, &pebble.Options{ReadOnly: true})
	testutil.Must(t, err)
	defer func() { testutil.Must(t, db.Close()) }()
	return int(db.FormatMajorVersion())
}

func TestTheSampleWithABadFreelistIsRefusedOrMadeSound(t *testing.T) {
	t.Parallel()
	path := disktest.Sample(t, "bbolt/etcd-kubernetes.db")
	requireContentKept(t, demo.Bolt, path)
	before := disktest.Fingerprint(t, filepath.Dir(path))
	p := tamp.start(t, "compact", "--json", "--keep-going", path)
	<-p.ended
	if got := decode[record](p); got.State != messages.Succeeded {
		equal(t, "code", got.Errors[0].Code, store.CodeDamaged)
		equal(t, "the files", disktest.Fingerprint(t, filepath.Dir(path)), before)
		return
	}
	db, err := bbolt.Open(path, 0, nil) // this panics on the original
	testutil.Must(t, err)
	testutil.Must(t, db.Close())
}

func TestSamplesThatAreNotUnderstoodAreRefused(t *testing.T) {
	t.Parallel()
	for name, cause := range map[string]string{
		"pebble/fmv11-mixed": "pebble.internal.testkeys", "pebble/fmv16-mixed": "pebble.internal.testkeys",
		"pebble/fmv20-cockroach-schema": "cockroach_comparator", "pebble/fmv24-blob-files": "schema",
		"foreign/leveldb": "LevelDB", "foreign/leveldb-log-only": "LevelDB", "foreign/rocksdb": "RocksDB",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			path := disktest.Sample(t, name)
			before := disktest.Fingerprint(t, path)
			p := tamp.run(t, 1, "compact", "--json", path)
			equal(t, "code", decode[record](p).Error.Code, store.CodeUnsupported)
			p.awaitOutput(`(?m)^tamp: \S+: .*` + cause)
			tamp.run(t, 1, "compact", "-r", filepath.Dir(path)).awaitOutput(`(?m)^skipped \S+: .*` + cause)
			equal(t, "the files", disktest.Fingerprint(t, path), before)
		})
	}
}
