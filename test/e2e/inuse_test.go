//go:build unix

package e2e

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"go.etcd.io/bbolt"

	"github.com/tamp/tamp/internal/app/demo"
	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/base/wait"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

// openStores makes a Pebble store and a bbolt file in dir that are mostly garbage, and keeps
// both open until the test ends.
func openStores(t *testing.T, dir string) (db *pebble.DB, directory, file string) {
	t.Helper()
	directory = bloatedStore(t, demo.Pebble, dir, "pebble")
	file = bloatedStore(t, demo.Bolt, dir, "bolt")
	db = testutil.Value(pebble.Open(directory, &pebble.Options{DisableAutomaticCompactions: true}))(t)
	owner := testutil.Value(bbolt.Open(file, 0, nil))(t)
	t.Cleanup(func() {
		testutil.Must(t, db.Close())
		testutil.Must(t, owner.Close())
	})
	return db, directory, file
}

// compactionCommand returns a command that has db compact itself. It notes each call in the
// file "steps", and waits until the file that it makes for a goroutine of the test is gone.
func compactionCommand(t *testing.T, s hookedService, db *pebble.DB) string {
	t.Helper()
	request := filepath.Join(s.dir, "request")
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		for wait.Sleep(ctx, 10*time.Millisecond) == nil {
			if _, err := os.Stat(request); err == nil && db.Compact(ctx, nil, []byte{0xff}, false) == nil {
				_ = os.Remove(request) // The command waits for ever if this fails.
			}
		}
	}()
	t.Cleanup(func() {
		cancel()
		<-done
	})
	return `echo run >>"$D/steps"; touch "$D/request"; while test -e "$D/request"; do sleep 0.05; done`
}

func TestStoresInUseAreMeasured(t *testing.T) {
	t.Parallel()
	s := newHookedService(t)
	_, directory, file := openStores(t, s.dir)
	type inspection struct {
		Stores []struct {
			store.Info
			Top []store.Part
		}
	}
	inspected := decode[inspection](s.run(t, 0, "inspect", directory, file, "--top=1", "--exact", "--json")).Stores
	for i, name := range []string{"record/", "log"} {
		got := inspected[i]
		if !got.InUse || got.Exact || got.Reclaimable < got.Size/2 || len(got.Top) != 1 || got.Top[0].Name != name {
			t.Errorf("got %+v, want an estimate of over half garbage, and %q as the largest part", got, name)
		}
	}
	s.run(t, 0, "inspect", directory, "--top=3").awaitOutput(`(?s)about \S+ MB \(\d+%\); an estimate, because the store is in use.*KEY PREFIX.*record/`)
	s.run(t, 2, "inspect", directory, "--top=0").awaitOutput("from 1 to 10000")

	s.run(t, 0, "compact", directory, file, "--dry-run").awaitOutput(`(?s)total .* about .*in use, so its figures are estimates.*would be refused: the store is open`)
	for _, b := range decode[record](s.run(t, 0, compactWithHooks(directory, file, "--dry-run")...)).Results {
		if e := b.Estimate; !e.InUse || e.Freed < e.Before/2 || e.Refusal != "" {
			t.Errorf("%s: got %+v, want over half to be freed, and no refusal with hooks", b.Bucket, e)
		}
	}

	for _, args := range [][]string{{"compact", "--json"}, compactWithHooks(), {"compact", "--json", "--run", noteStop}} {
		result := decode[record](s.run(t, 0, append(args, directory, file, "--min-garbage=99%")...))
		equal(t, "counts", result.Buckets, messages.Counts{Total: 2, Succeeded: 2})
		equal(t, "bytes freed", result.Bytes.Before-result.Bytes.After, 0)
	}
	equal(t, "steps", s.read("steps"), "")
	s.run(t, 1, "compact", directory, "--min-garbage=30%").awaitOutput("open in another process")
}

func TestRunHasTheOwnerCompactOnce(t *testing.T) {
	t.Parallel()
	s := newHookedService(t)
	db, directory, file := openStores(t, s.dir)
	command := compactionCommand(t, s, db)
	for _, other := range []string{"--verify", "--rate=1MB", "--stop=true", "--in-place", "--max-downtime=1m"} {
		s.run(t, 2, "compact", directory, "--run", command, other).awaitOutput("cannot apply")
	}
	s.run(t, 2, "compact", "--cluster", "--run", command).awaitOutput("no command travels")
	s.run(t, 1, "compact", directory, "--run", "echo 'unclosed").awaitOutput("cannot read the run command")
	s.run(t, 1, "compact", directory, "--run", "echo no such method; exit 3").awaitOutput(`(?s)no such method.*run command failed \(exit status 3\)`)
	s.run(t, 1, "compact", directory, "--run", "true", "--ready", "false", "--ready-timeout=1s").awaitOutput("ready command does not pass")
	s.run(t, 0, "compact", directory, "--run", command, "--dry-run")
	equal(t, "steps", s.read("steps"), "")

	slow := s.start(t, "compact", directory, "--run", `touch "$D/begun"; sleep 60`)
	eventually(t, "the command has begun", func() bool { _, err := os.Stat(filepath.Join(s.dir, "begun")); return err == nil })
	slow.signal(syscall.SIGINT).awaitExit(130).awaitOutput("the owner may still be compacting")

	results := decode[record](s.run(t, 0, "compact", directory, file, "--json", "--min-garbage=30%", "--run", command, "--ready", `echo ready >>"$D/steps"`)).Results
	equal(t, "steps", s.read("steps"), "run ready")
	slices.SortFunc(results, func(a, b messages.BucketStatus) int { return cmp.Compare(b.Result.Freed(), a.Result.Freed()) })
	if r := results[0].Result; r.Freed() < r.Before/2 || r.Downtime != 0 {
		t.Errorf("the Pebble store has the result %+v, want over half freed without downtime", r)
	}
	if r := results[1].Result; r.Freed() != 0 || !strings.Contains(r.Notes[0], "has not shrunk") {
		t.Errorf("the file that the command ignores has the result %+v, want a note that it has not shrunk", r)
	}
}

func TestAGarbagePolicyHasARunningOwnerCompact(t *testing.T) {
	t.Parallel()
	s := newHookedService(t)
	db, directory, _ := openStores(t, s.dir)
	config := s.write(t, "tamp.yaml", fmt.Sprintf("store:\n  - table: node.main\n    path: %s\n    run: %q\n    ready: 'true'\n", directory, compactionCommand(t, s, db)))
	server := s.start(t, "serve", "all", "--listen=127.0.0.1:0", "--config", config, anyPort)
	url := server.awaitOutput(`listening on (\S+)`)
	cluster := env{"NATS_URL=" + url}
	cluster.run(t, 0, "compact", "--cluster", "--dry-run").awaitOutput("in use")
	site := siteOf(server)
	site.awaitResponse("/metrics", http.StatusOK, `tamp_reclaimable_bytes{database="node"`)
	site.awaitResponse("/api/fleet", http.StatusOK, `"in_use":true,"levels"`)
	cluster.run(t, 1, "compact", "--cluster", "--verify").awaitOutput("cannot verify")
	equal(t, "steps", s.read("steps"), "")

	cluster.run(t, 0, "policy", "set", "bloated", "--cluster", "--min-garbage=30%", "--every=1s")
	var policy messages.PolicyStatus
	eventually(t, "the policy has measured again after its run", func() bool {
		policy = decode[[]messages.PolicyStatus](cluster.run(t, 0, "policy", "list", "--json"))[0]
		return !policy.LastSuccess.IsZero() && policy.Due.After(policy.LastSuccess.Add(3*time.Second))
	})
	equal(t, "runs", len(policy.Runs), 1)
	equal(t, "steps", s.read("steps"), "run")

	both := s.write(t, "both.yaml", "store:\n  - {table: a.b, path: x, run: 'true', stop: 'true', start: 'true'}\n")
	s.run(t, 2, "serve", "executor", "--config", both, "--server", url).awaitOutput("leave out stop, start")
}
