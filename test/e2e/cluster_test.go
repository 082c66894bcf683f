//go:build unix

package e2e

import (
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/tamp/tamp/internal/app/demo"
	"github.com/tamp/tamp/internal/base/disk/disktest"
	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/jetstream/natstest"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

// startCluster runs a planner, a tracker and an executor of the stores in dir, each
// as a process of its own.
func startCluster(t *testing.T, dir string, executorFlags ...string) (cluster env, executor *process) {
	t.Helper()
	cluster = env{"NATS_URL=" + natstest.Single(t).URL()}
	cluster.start(t, "serve", "planner")
	cluster.start(t, "serve", "tracker")
	executor = cluster.start(t, append([]string{
		"serve", "executor", "--id=e1", "--data", t.TempDir(), "--log-format=json", "--store=shop.orders=" + dir + "/*",
	}, executorFlags...)...)
	executor.awaitOutput(`"msg":"ready"`)
	eventually(t, "a planner answers", func() bool {
		p := cluster.start(t, "list")
		<-p.ended
		return p.cmd.ProcessState.Success()
	})
	return cluster, executor
}

func TestAnOperationFromStartToRetry(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	bloatedStore(t, demo.Pebble, dir, "a")
	bloatedStore(t, demo.Bolt, dir, "b")
	cluster, executor := startCluster(t, dir)
	equal(t, "an empty list", cluster.run(t, 0, "list", "--json").stdout.String(), "[]\n")

	requester := cluster.start(t, "compact", "--database=shop", slowRate)
	id := requester.awaitOutput(`operation (\w{26})`)
	requester.awaitOutput(`/a on e1: compact`)
	requester.signal(syscall.SIGINT).awaitExit(130).awaitOutput("goes on.*`tamp cancel " + id + "`")
	cluster.run(t, 0, "get", strings.ToLower(id)).awaitOutput(`(?s)state +running.*running +shop.orders:\S+/a on e1`)

	refusal := decode[record](cluster.run(t, 3, "compact", "--cluster", "--json")).Error
	equal(t, "refusal", [2]string{string(refusal.Code), string(refusal.Operation)}, [2]string{"busy", id})
	equal(t, "the same request again", string(decode[record](cluster.run(t, 0, "compact", "--database=shop", slowRate, "--detach", "--json")).ID), id)
	equal(t, "state", decode[record](cluster.run(t, 0, "pause", id, "--json")).State, messages.Paused)
	equal(t, "state", decode[record](cluster.run(t, 0, "resume", id, "--json")).State, messages.Running)

	watcher := cluster.start(t, "watch", id)
	watcher.awaitOutput(`/a on e1: `)
	equal(t, "counts", decode[record](cluster.run(t, 0, "cancel", id, "--json")).Buckets, messages.Counts{Total: 2, Cancelled: 2})
	watcher.awaitExit(130).awaitOutput(`/b on e1 .* cancelled`)

	retried := decode[record](cluster.run(t, 0, "compact", "--retry", id, "--rate=1GB", "--verify", "--executor=e1", "--parallel=1", "--json"))
	equal(t, "counts", retried.Buckets, messages.Counts{Total: 2, Succeeded: 2})
	if len(retried.Results) != 2 || retried.Results[1].Result.Digest == "" || retried.Bytes.After > retried.Bytes.Before/2 {
		t.Errorf("want two verified stores of half the size; got %+v", retried)
	}
	executor.awaitOutput(`"trace_id":"` + retried.TraceID)
	cluster.run(t, 0, "get", string(retried.ID), "--buckets").awaitOutput(`(?s)succeeded.*/b on e1 .*total`)
	cluster.run(t, 0, "list", "--database=shop").awaitOutput(`(?s)` + string(retried.ID) + ` +succeeded.*` + id + ` +cancelled`)
	equal(t, "another scope's list", len(decode[[]record](cluster.run(t, 0, "list", "--database=other", "--json"))), 0)
	equal(t, "code", decode[record](cluster.run(t, 1, "compact", "--database=other", "--json")).Error.Code, store.CodeNotFound)
	equal(t, "code", decode[record](cluster.run(t, 1, "get", "01ARZ3NDEKTSV4RRFFQ69G5FAV", "--json")).Error.Code, store.CodeNotFound)

	cluster.run(t, 0, "status").awaitOutput(`(?s)planner.*leads.*e1 +up .* shop.orders \(2\)`)
	executor.signal(syscall.SIGTERM).awaitExit(0)
	cluster.run(t, 0, "forget", "e1")
	equal(t, "executors", len(decode[messages.Status](cluster.run(t, 0, "status", "--json")).Executors), 0)
}

func TestAnExecutorOutlivesDamagedStoresAndFindsNewOnes(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	cut := filepath.Join(dir, "cut")
	zeroed := filepath.Join(dir, "zeroed")
	testutil.Must(t, demo.Bloat(t.Context(), demo.Bolt, cut, 1000))
	testutil.Must(t, halve(cut))
	testutil.Must(t, demo.Bloat(t.Context(), demo.Bolt, zeroed, 1000))
	zeroBranchPages(t, zeroed)
	testutil.Must(t, os.WriteFile(filepath.Join(dir, "notes.txt"), []byte("not a store"), 0o600))
	before := disktest.Fingerprint(t, dir)
	cluster, executor := startCluster(t, dir)
	executor.awaitOutput(`"left out".*notes.txt`)

	got := decode[record](cluster.run(t, 1, "compact", "--cluster", "--keep-going", "--json"))
	equal(t, "counts", got.Buckets, messages.Counts{Total: 2, Failed: 2})
	for _, result := range got.Results {
		equal(t, result.Bucket, result.Error.Code, store.CodeDamaged)
	}
	equal(t, "the files", disktest.Fingerprint(t, dir), before)

	testutil.Must(t, os.Symlink(bloatedStore(t, demo.Pebble, t.TempDir(), "db"), filepath.Join(dir, "new")))
	testutil.Must(t, os.Remove(cut))
	testutil.Must(t, os.Remove(zeroed))
	eventually(t, "only the new store is registered", func() bool {
		return decode[messages.Status](cluster.run(t, 0, "status", "--json")).Executors[0].Stores == 1
	})
	cluster.run(t, 0, "compact", "--cluster").awaitOutput(`/new on e1 .*%`)
}

// zeroBranchPages damages a bbolt file by clearing its branch pages.
func zeroBranchPages(t *testing.T, path string) {
	t.Helper()
	const flagsOffset, branchFlag = 8, 1
	content, err := os.ReadFile(path)
	testutil.Must(t, err)
	for rest := content; len(rest) > 0; rest = rest[os.Getpagesize():] {
		if rest[flagsOffset] == branchFlag && rest[flagsOffset+1] == 0 {
			clear(rest[:os.Getpagesize()])
		}
	}
	testutil.Must(t, os.WriteFile(path, content, 0o600))
}

func TestAnExecutorDrains(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		rate, timeout string
		signals, done int
	}{
		"it finishes its job":     {"--rate=300kB", "5m", 1, 1},
		"a second signal cancels": {"--rate=100B", "5m", 2, 0},
		"the timeout cancels":     {"--rate=100B", "100ms", 1, 0},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			bloatedStore(t, demo.Pebble, dir, "a")
			cluster, executor := startCluster(t, dir, "--drain-timeout", c.timeout)
			requester := cluster.start(t, "compact", "--cluster", c.rate)
			requester.awaitOutput(`/a on e1: compact`)
			for range c.signals {
				executor.signal(syscall.SIGTERM).awaitOutput("draining")
			}
			executor.awaitExit(0)
			if c.done == 1 {
				requester.awaitExit(0)
			}
			op := decode[record](cluster.run(t, 0, "get", "--json", requester.awaitOutput(`operation (\w{26})`)))
			equal(t, "succeeded and failed", [2]int{op.Buckets.Succeeded, op.Buckets.Failed}, [2]int{c.done, 0})
		})
	}
}

func TestServeAllKeepsItsHistory(t *testing.T) {
	t.Parallel()
	home := env{"XDG_STATE_HOME=" + t.TempDir()}
	path := bloatedStore(t, demo.Bolt, t.TempDir(), "raft.db")
	serve := []string{"serve", "all", "--listen=127.0.0.1:0", "--store=shop.orders.eu=" + path, "--page-size=16KiB"}
	const listening = `listening on (\S+) with state in \S+/tamp`

	all := home.start(t, serve...)
	done := decode[record](tamp.run(t, 0, "compact", "--json", "--server", all.awaitOutput(listening),
		"--database=shop", "--table=orders", "--partition=eu", "--mode=migrate"))
	equal(t, "page size", pageSizeOrFormat(t, demo.Bolt, path), 16<<10)
	home.run(t, 1, serve...).awaitOutput(`another tamp uses`)
	all.signal(syscall.SIGTERM).awaitExit(0)

	again := home.start(t, serve...)
	tamp.run(t, 0, "watch", string(done.ID), "--server", again.awaitOutput(listening)).awaitOutput(`raft.db on local`)
	again.signal(syscall.SIGINT).awaitExit(0)
}

func TestAWrongServerFailsWithoutShowingSecrets(t *testing.T) {
	t.Parallel()
	// The port stays ours, and hangs up on whoever calls.
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testutil.Must(t, err)
	defer func() { testutil.Must(t, listener.Close()) }()
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_ = conn.Close()
		}
	}()
	for login, command := range map[string]string{"user:sesame": "list", "sesame": "serve tracker", "user:sesame%zz": "status"} {
		p := tamp.run(t, 1, append(strings.Fields(command), "--json", "--server=nats://"+login+"@"+listener.Addr().String())...)
		p.awaitOutput(`"error":.*nats://` + listener.Addr().String())
		if out := p.stdout.String() + p.stderr.String(); strings.Contains(out, "sesame") {
			t.Errorf("the secret is in %q, want it left out", out)
		}
	}
}
