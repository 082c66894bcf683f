//go:build unix

package e2e

import (
	"archive/zip"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/pkg/messages"
)

// firstFormats is the state of a cluster whose formats all have version 1: a record with its
// plan and events, a policy, an inventory, and a table with its log, changelog, snapshots,
// table files and a deletion vector. It must never be written again.
const firstFormats = "testdata/formats/1.zip"

func serveFrom(t *testing.T, data string) (*process, env) {
	server := tamp.start(t, "serve", "all", "--listen=127.0.0.1:0", "--retention=36500d", "--data", data)
	return server, env{"NATS_URL=" + server.awaitOutput(`listening on (\S+)`)}
}

func TestTheFirstFormatsStillOpen(t *testing.T) {
	t.Parallel()
	if _, err := os.Stat(firstFormats); errors.Is(err, fs.ErrNotExist) {
		writeSample(t, firstFormats)
		t.Fatal("the sample was missing, and has been written by this version")
	}
	sample, err := zip.OpenReader(firstFormats)
	testutil.Must(t, err)
	data := t.TempDir()
	testutil.Must(t, errors.Join(os.CopyFS(filepath.Join(data, "nats"), sample), sample.Close()))
	_, cluster := serveFrom(t, data)

	ops := decode[[]messages.Operation](cluster.run(t, 0, "list", "--json"))
	results := decode[record](cluster.run(t, 0, "get", string(ops[len(ops)-1].ID), "--buckets", "--json")).Results
	equal(t, "the operation's snapshot", results[0].Result.Snapshot, 1)
	equal(t, "the policy", decode[[]messages.PolicyStatus](cluster.run(t, 0, "policy", "list", "--json"))[0].Cron, "0 0 29 2 *")
	rows, _ := printedRows(cluster.run(t, 0, "table", "scan", "shop.prices"))
	equal(t, "the rows", rows, `+I oil {"at":4};+I tea {"at":3,"cents":3.50};`)
	cluster.run(t, 0, "compact", "--cluster", "--mode=optimize", "--verify")
	cluster.run(t, 0, "table", "commit", "shop.prices")
	rows, _ = printedRows(cluster.run(t, 0, "table", "changelog", "shop.prices", "--from-start"))
	equal(t, "the changelog", rows, `+I jam {"at":1};+I tea {"at":1};-D jam {"at":1};-U tea {"at":1};+U tea {"at":3,"cents":3.50};+I oil {"at":4};`)
}

// writeSample builds a cluster with this version, and archives its state at path.
func writeSample(t *testing.T, path string) {
	data := t.TempDir()
	server, cluster := serveFrom(t, data)
	write := func(lines ...string) { cluster.run(t, 0, "table", "write", "shop.prices", rowsFile(t, lines...)) }
	cluster.run(t, 0, "table", "create", "shop.prices", "--buckets=1", "--option=changelog-producer=lookup", "--option=sequence.field=at",
		"--option=deletion-vectors.enabled=true", "--option=compaction.size-ratio=0", "--option=commit.interval=1h", "--option=changelog.time-retained=36500d")
	write(`{"key":"tea","value":{"at":1}}`, `{"key":"jam","value":{"at":1}}`)
	cluster.run(t, 0, "compact", "--cluster", "--mode=optimize")
	write(`{"key":"tea","value":{"at":3,"cents":3.50}}`, `{"kind":"-D","key":"jam","value":{"at":2}}`)
	cluster.run(t, 0, "table", "commit", "shop.prices")
	write(`{"key":"oil","value":{"at":4}}`) // which only the log has
	cluster.run(t, 0, "policy", "set", "leap", "--cluster", "--cron=0 0 29 2 *", "--window=1s")
	server.signal(syscall.SIGTERM).awaitExit(0)

	testutil.Must(t, os.MkdirAll(filepath.Dir(path), 0o750))
	file, err := os.Create(path)
	testutil.Must(t, err)
	archive := zip.NewWriter(file)
	testutil.Must(t, errors.Join(archive.AddFS(os.DirFS(filepath.Join(data, "nats"))), archive.Close(), file.Close()))
}
