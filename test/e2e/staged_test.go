//go:build unix

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2"

	"github.com/tamp/tamp/internal/app/demo"
	"github.com/tamp/tamp/internal/app/term"
	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

// tableBytes returns the size of a Pebble store's tables.
func tableBytes(t *testing.T, dir string) (size int64) {
	t.Helper()
	for _, path := range testutil.Value(filepath.Glob(filepath.Join(dir, "*.sst")))(t) {
		size += testutil.Value(os.Stat(path))(t).Size()
	}
	return size
}

func openPebble(t *testing.T, dir string) *pebble.DB {
	t.Helper()
	return testutil.Value(pebble.Open(dir, &pebble.Options{DisableAutomaticCompactions: true}))(t)
}

func TestStageAndApplyTheStoresOfANode(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	tamp.run(t, 0, "apply", "-r", dir).awaitOutput("no Pebble store here")
	current := bloatedStore(t, demo.Pebble, dir, "current")
	old := bloatedStore(t, demo.PebbleV1, dir, "old")
	file := bloatedStore(t, demo.Bolt, dir, "file")
	owner := openPebble(t, current)
	before := tableBytes(t, current)

	tamp.run(t, 0, "apply", current).awaitOutput("nothing is staged")
	tamp.run(t, 1, "stage", file).awaitOutput("only Pebble stores")
	tamp.run(t, 2, "stage", current, "--budget=10").awaitOutput("with its sign")
	tamp.run(t, 2, "stage", current, "--discard", "--dry-run").awaitOutput("leave out --dry-run")
	tamp.run(t, 0, "stage", current, "--budget=10kB").awaitOutput("(?s)nothing is staged.*left for another round.*budget of 10 kB is too small")
	tamp.run(t, 0, "stage", current, "--budget=50%", "--dry-run").awaitOutput(`would stage \d+ tables in about`)
	tamp.run(t, 0, "stage", current, "--budget=50%").awaitOutput("To free .* run `tamp apply`")
	tamp.run(t, 0, "stage", current, "--discard").awaitOutput(`removed 1\.\d MB of staged work`)

	staged := decode[term.StagingReport](tamp.run(t, 0, "stage", "-r", dir, "--budget=50%", "--rate=50MB", "--json"))
	if len(staged.Stores) != 2 || staged.Stores[0].Frees < before/2 || staged.Skipped[0].Path != file {
		t.Fatalf("got %+v, want two stores staged to free over half, and the bbolt file skipped", staged)
	}
	tamp.run(t, 0, "inspect", current).awaitOutput(`staged +\d+ tables staged in .* an apply would free`)
	tamp.run(t, 1, "apply", current).awaitOutput("open in another process; stop its owner, apply")
	equal(t, "the tables before the apply", tableBytes(t, current), before)

	testutil.Must(t, owner.Close())
	tamp.run(t, 0, "apply", "-r", dir, "--verify").awaitOutput("(?s)current: applied .*verified.*old: applied .*verified")
	owner = openPebble(t, current)
	eventually(t, "the owner has deleted the replaced tables", func() bool { return tableBytes(t, current) == before-staged.Stores[0].Frees })
	testutil.Must(t, owner.Close())
	tamp.run(t, 0, "apply", old).awaitOutput("nothing is staged")
}

func TestStaleWorkIsNoFailure(t *testing.T) {
	t.Parallel()
	dir := bloatedStore(t, demo.Pebble, t.TempDir(), "db")
	tamp.run(t, 0, "stage", dir, "--budget=50%")
	owner := openPebble(t, dir)
	testutil.Must(t, owner.Compact(t.Context(), nil, []byte{0xff}, false))
	testutil.Must(t, owner.Close())
	tamp.run(t, 0, "inspect", dir).awaitOutput("cannot be applied, because the owner has replaced")
	tamp.run(t, 0, "apply", dir).awaitOutput("gone stale")
	tamp.run(t, 0, "apply", dir).awaitOutput("nothing is staged")
	tamp.run(t, 0, "stage", dir).awaitOutput("no table that can be replaced has enough garbage")
}

func TestAStagedCompactionStopsTheServiceOnceAndOnlyToApply(t *testing.T) {
	t.Parallel()
	s := newHookedService(t)
	node := filepath.Join(s.dir, "node")
	a := bloatedStore(t, demo.Pebble, node, "a")
	b := bloatedStore(t, demo.PebbleV1, node, "b")
	bloatedStore(t, demo.Bolt, node, "c")
	before := tableBytes(t, a) + tableBytes(t, b)
	owner := openPebble(t, a)
	s.run(t, 2, "compact", a, "--staged").awaitOutput("needs --stop and --start")
	s.run(t, 2, compactWithHooks(a, "--budget=1GB")...).awaitOutput("add --staged")
	s.run(t, 1, compactWithHooks(a, "--staged", "--mode=optimize")...).awaitOutput("only reclaims")
	s.run(t, 0, compactWithHooks(a, "--staged", "--min-garbage=99%")...)
	s.run(t, 0, compactWithHooks(a, "--staged", "--budget=10kB")...).awaitOutput("too small")
	if e := decode[record](s.run(t, 0, compactWithHooks(a, "--staged", "--dry-run", "--budget=100kB")...)).Results[0].Estimate; e.Written != 100_000 || e.Note == "" {
		t.Errorf("the dry run gives %+v, want it to keep to the budget", e)
	}
	equal(t, "steps", s.read("steps"), "")

	p := s.start(t, compactWithHooks("-r", node, "--staged", "--budget=50%")...)
	eventually(t, "the stop has run", func() bool { return s.read("steps") == "stop" })
	testutil.Value(os.Stat(filepath.Join(b, "tamp-staged", "plan")))(t)
	testutil.Must(t, owner.Close())
	result := decode[record](p.awaitExit(0))
	equal(t, "steps", s.read("steps"), "stop start")
	equal(t, "counts", result.Buckets, messages.Counts{Total: 3, Succeeded: 3})
	freed := before - tableBytes(t, a) - tableBytes(t, b)
	if result.Bytes.Before-result.Bytes.After != freed || freed < before/2 || result.LongestDowntime == 0 {
		t.Errorf("got %+v and a downtime of %v, want %d bytes freed, which is over half, and a downtime", result.Bytes, result.LongestDowntime, freed)
	}
	if skipped := result.Results[2].Result.Skipped; !strings.Contains(skipped, "only Pebble stores") {
		t.Errorf("the bbolt file is skipped as %q, want the reason", skipped)
	}
}

func TestTwoSignalsDuringAStagedStopStartTheService(t *testing.T) {
	t.Parallel()
	s := newHookedService(t)
	dir := bloatedStore(t, demo.Pebble, s.dir, "db")
	p := s.start(t, "compact", dir, "--staged", "--budget=50%", "--stop", noteStop+"; sleep 2", "--start", noteStart)
	eventually(t, "the stop has begun", func() bool { return s.read("steps") == "stop" })
	p.signal(syscall.SIGINT).awaitOutput("stopping; no content is lost")
	p.signal(syscall.SIGINT).awaitExit(130)
	equal(t, "steps", s.read("steps"), "stop start")
}

func TestAnExecutorRollsStagedWorkOverAReplicaGroup(t *testing.T) {
	t.Parallel()
	s := newHookedService(t)
	config := "store:\n"
	for _, name := range []string{"a", "b"} {
		// The ready command notes each check of the group, and whether the other member is staged by then.
		config += fmt.Sprintf(`  - table: chain.blocks
    path: %s
    group: validators
    staged: true
    budget: 50%%
    stop: echo stop-%[2]s >>steps
    start: echo start-%[2]s >>steps
    ready: if ls ./*/tamp-staged/plan; then echo checked-when-staged >>steps; fi
`, bloatedStore(t, demo.Pebble, s.dir, name), name)
	}
	url := s.start(t, "serve", "all", "--listen=127.0.0.1:0", "--config", s.write(t, "tamp.yaml", config)).awaitOutput(`listening on (\S+)`)
	result := decode[record](env{"NATS_URL=" + url}.run(t, 0, "compact", "--cluster", "--json"))
	for _, b := range result.Results {
		if b.State != messages.Succeeded || b.Result.Freed() < b.Result.Before/4 {
			t.Errorf("got %+v with %+v, want over a quarter freed", b, b.Result)
		}
	}
	steps := s.read("steps")
	for _, want := range []string{"checked-when-staged stop-a start-a", "checked-when-staged stop-b start-b"} {
		if strings.Count(steps, want) != 1 {
			t.Errorf("the steps are %q, want %q once", steps, want)
		}
	}
	bad := s.write(t, "bad.yaml", "store:\n  - {table: a.b, path: x, staged: true}\n")
	equal(t, "code", decode[record](s.run(t, 2, "serve", "executor", "--config", bad, "--server", url, "--json")).Error.Code, store.CodeInvalid)
}
