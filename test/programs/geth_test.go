//go:build unix

package programs

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/pkg/store"
)

const hooksPage = "docs/guides/hooks.md"

// gethService stands in for systemctl. It runs a development chain that listens on no port.
const gethService = `#!/bin/sh
echo "$1" >>"$HOME/steps"
case $1 in
start)
  geth --dev --nodiscover --maxpeers 0 --port 0 --authrpc.port 0 --datadir "$DATADIR" >>"$HOME/geth.log" 2>&1 &
  echo $! >"$HOME/geth.pid" ;;
stop)
  test -e "$HOME/geth.pid" || exit 0
  kill "$(cat "$HOME/geth.pid")"
  rm "$HOME/geth.pid"
  while test -S "$DATADIR/geth.ipc"; do sleep 0.1; done ;;
esac
`

// gethNode is a running geth.
type gethNode struct {
	shell
	chaindata string
}

// startGeth starts geth with a new chain, and kills it when the test ends.
func startGeth(t *testing.T) gethNode {
	t.Helper()
	geth := os.Getenv("TAMP_TEST_GETH")
	if geth == "" {
		t.Skip("TAMP_TEST_GETH is not set; run `make test-programs`")
	}
	scripts := t.TempDir()
	testutil.Must(t, os.WriteFile(filepath.Join(scripts, "systemctl"), []byte(gethService), 0o700))
	s := newShell(t, scripts, filepath.Dir(geth))
	g := gethNode{shell: s.with("DATADIR=" + s.dir + "/d"), chaindata: s.dir + "/d/geth/chaindata"}
	t.Cleanup(func() {
		g.script(`test ! -e geth.pid || kill -9 "$(cat geth.pid)"`)
		eventually(t, "geth has ended", func() bool { return !g.inspect().InUse })
	})
	g.script("systemctl start geth")
	eventually(t, "geth answers", func() bool { return g.ask("eth.blockNumber") == "0" })
	return g
}

// ask returns what geth prints for a script.
func (g gethNode) ask(script string) string {
	return strings.TrimSpace(g.with("SCRIPT=" + script).script(`geth attach --exec "$SCRIPT" d/geth.ipc || true`).stdout.String())
}

// pay mines n payments, each to an account of its own and in a block of its own. It takes each
// nonce from the chain, because the one that geth picks can be stale while a block is mined.
func (g gethNode) pay(n int) {
	g.t.Helper()
	const script = `from = eth.accounts[0];
		for (i = 0; i < %d; i++) {
			nonce = eth.getTransactionCount(from);
			eth.sendTransaction({from: from, to: "0x" + web3.sha3("" + i).slice(26), value: 1, nonce: nonce});
			while (eth.getTransactionCount(from) == nonce) {}
		}
		"mined"`
	if got := g.ask(fmt.Sprintf(script, n)); got != `"mined"` {
		g.t.Fatalf("geth answers %s, want the payments mined", got)
	}
}

// state sums up what the chain holds of the first payments.
func (g gethNode) state() string {
	return g.ask(`var sum = 0; for (i = 0; i < 200; i++) sum += +eth.getBalance("0x" + web3.sha3("" + i).slice(26)); sum + " " + eth.getBlock(100).hash`)
}

func (g gethNode) inspect() store.Info {
	g.t.Helper()
	return decode[struct{ Stores []store.Info }](g.tamp(0, "inspect", g.chaindata, "--json")).Stores[0]
}

// steps returns the calls of systemctl so far.
func (g gethNode) steps() string {
	return strings.Join(strings.Fields(g.script("cat steps").stdout.String()), " ")
}

func TestTheRecipesForGeth(t *testing.T) {
	t.Parallel()
	g := startGeth(t)
	g.pay(400)
	state := g.state()
	if !strings.HasPrefix(state, `"200 0x`) {
		t.Fatalf("the chain's state is %s, want 200 payments", state)
	}
	g.tamp(0, "inspect", g.chaindata, "--top=20").prints("because the store is in use", `\n  h +\d`)

	withoutStop := recipe(t, hooksPage, "geth without a stop", "sh")
	g.start("sh", "-c", strings.Replace(withoutStop, "chaindbCompact", "noSuchMethod", 1)).awaitExit(1).prints("has no member")
	g.script(withoutStop)
	before := g.inspect()
	if len(before.Levels) != 1 || before.Levels[0].Level != 6 || g.steps() != "start" {
		t.Errorf("after the steps %q geth has the levels %v, want only the last and no stop", g.steps(), before.Levels)
	}

	withStop := recipe(t, hooksPage, "geth", "sh")
	g.script(strings.Replace(withStop, "20%", "100%", 1)).prints("no store needs the service stopped")
	result := decode[struct{ Bytes struct{ Before, After int64 } }](g.script(strings.TrimSpace(withStop) + " --json")).Bytes
	freed := result.Before - result.After
	t.Logf("estimated %d bytes, and freed %d", before.Reclaimable, freed)
	if math.Abs(float64(before.Reclaimable-freed)) > 0.1*float64(freed) {
		t.Errorf("the estimate was %d bytes, want within 10%% of the %d freed", before.Reclaimable, freed)
	}
	if got := g.state(); got != state || g.steps() != "start stop start" {
		t.Errorf("after the steps %q the chain's state is %s, want one stop and %s", g.steps(), got, state)
	}
	g.pay(1)
}

// doubleEveryKey writes each key of a closed store again, and has a snapshot keep the old versions
// on the bottom level. On a chain as small as these, geth collects all other garbage by itself.
func doubleEveryKey(t *testing.T, dir string) {
	t.Helper()
	db := testutil.Value(pebble.Open(dir, &pebble.Options{}))(t)
	snapshot := db.NewSnapshot()
	iter := testutil.Value(snapshot.NewIter(nil))(t)
	for valid := iter.First(); valid; valid = iter.Next() {
		testutil.Must(t, db.Set(iter.Key(), iter.Value(), pebble.NoSync))
	}
	testutil.Must(t, errors.Join(iter.Close(), db.Compact(t.Context(), nil, []byte{0xff}, false), snapshot.Close(), db.Close()))
}

func TestStagingBesideGeth(t *testing.T) {
	t.Parallel()
	g := startGeth(t)
	g.pay(200)
	g.script("systemctl stop geth")
	eventually(t, "geth has ended", func() bool { return !g.inspect().InUse })
	doubleEveryKey(t, g.chaindata)
	g.script("systemctl start geth")
	eventually(t, "geth answers", func() bool { return strings.HasPrefix(g.state(), `"200 0x`) })
	g.pay(20)
	state := g.state()
	before := g.inspect()
	staging := recipe(t, "docs/guides/staging.md", "Compacting Pebble beside its running owner", "sh")
	result := decode[struct{ Bytes struct{ Before, After int64 } }](g.script(strings.TrimSpace(staging) + " --json")).Bytes
	t.Logf("staging freed %d of %d bytes, with the levels %v", result.Before-result.After, result.Before, before.Levels)
	if result.Before-result.After < before.Levels[0].Size/10 || g.steps() != "start stop start stop start" {
		t.Errorf("got %+v after the steps %q, want space freed in one more stop", result, g.steps())
	}
	if got := g.state(); got != state {
		t.Errorf("the chain's state is %s, want %s", got, state)
	}
	g.pay(1)
	g.ask("debug.chaindbCompact()")
	if got := g.ask("eth.getBlock(100).hash"); !strings.Contains(state, strings.Trim(got, `"`)) {
		t.Errorf("after geth's own compaction block 100 is %s, want that of %s", got, state)
	}
}
