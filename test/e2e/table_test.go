//go:build unix

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

func rowsFile(t *testing.T, lines ...string) string {
	t.Helper()
	name := filepath.Join(t.TempDir(), "rows.jsonl")
	testutil.Must(t, os.WriteFile(name, []byte(strings.Join(lines, "\n")), 0o600))
	return name
}

// printedRows gives the rows of p's output in short, and the position of the last.
func printedRows(p *process) (rows, position string) {
	p.t.Helper()
	for line := range strings.Lines(p.stdout.String()) {
		var r messages.Row
		testutil.Must(p.t, json.Unmarshal([]byte(line), &r))
		rows += fmt.Sprintf("%s %s %s;", r.Kind, r.Key, r.Value)
		position = r.Position
	}
	return rows, position
}

func TestTableCommands(t *testing.T) {
	t.Parallel()
	cluster := startTables(t)
	table := func(status int, command string, args ...string) *process {
		t.Helper()
		return cluster.run(t, status, append([]string{"table", command, "shop.prices"}, args...)...)
	}
	prints := func(p *process, want string) (position string) {
		t.Helper()
		got, position := printedRows(p)
		equal(t, strings.Join(p.cmd.Args, " "), got, want)
		return position
	}
	equal(t, "no table", decode[record](table(1, "scan", "--json")).Error.Code, store.CodeNotFound)
	table(0, "create", "--buckets=1", "--option=changelog-producer=lookup").awaitOutput("shop.prices is ready, with 1 bucket")
	equal(t, "tables", len(decode[[]messages.Table](cluster.run(t, 0, "table", "list", "--json"))), 1)

	table(0, "write", rowsFile(t, "\ufeff"+`{"key":"tea","value":1}`+"\r", "", `{"key":"jam","value":{"n": 2}}`)).awaitOutput(`Wrote 2 rows\.`)
	broken := table(1, "write", rowsFile(t, `{"key":"oil","value":3}`, "", `{"key":`, `{"key":"never","value":4}`))
	broken.awaitOutput(`(?s)Wrote 1 row\..*line 3`)
	refused := decode[struct {
		Written int
		Error   messages.Error
	}](table(1, "write", "--json", rowsFile(t, `{"kind":"-D","key":"oil"}`, `{"key":"","value":4}`, `{"key":"never","value":4}`)))
	if refused.Written != 1 || refused.Error.Code != store.CodeInvalid || !strings.Contains(refused.Error.Message, "line 2") {
		t.Errorf("want 1 row written, and line 2 invalid; got %+v", refused)
	}
	const both = `+I jam {"n":2};+I tea 1;`
	prints(table(0, "scan"), both)
	prints(table(0, "get", "tea"), "+I tea 1;")
	table(1, "get", "never").awaitOutput(`has no key "never"`)

	equal(t, "committed", decode[messages.CommitReply](table(0, "commit", "--json")).Buckets, 1)
	position := prints(table(0, "changelog"), both)
	follower := cluster.start(t, "table", "changelog", "shop.prices", "--follow")
	follower.awaitOutput(`"tea"`)
	table(0, "write", rowsFile(t, `{"key":"tea","value":5}`, `{"kind":"-D","key":"jam"}`))
	table(0, "commit", "--compact=full")
	const changes = `-D jam {"n":2};-U tea 1;+U tea 5;`
	follower.awaitOutput(`"\+U".*\n`)
	end := prints(follower.signal(syscall.SIGINT).awaitExit(0), both+changes)
	prints(table(0, "changelog", "--after", position), changes)
	prints(table(0, "changelog", "--after", end), "")
	prints(table(0, "changelog", "--from-start"), both+changes)
	table(1, "changelog", "--after=yesterday").awaitOutput("position")

	equal(t, "records", decode[messages.TableStatus](table(0, "describe", "--json")).Hosted[0].Records, 1)
	table(0, "drop").awaitOutput("Dropped table shop.prices")
	table(1, "get", "tea").awaitOutput("no hosted table shop.prices")
}

func TestTheDemoHostsATable(t *testing.T) {
	t.Parallel()
	p := env{"TMPDIR=" + t.TempDir()}.run(t, 0, "demo")
	p.awaitOutput(`-U +tea +\{"cents":350\}\n\+U +tea +\{"cents":375\}`)
	p.awaitOutput(`-D +scone`)
	p.awaitOutput("the same 3 rows as a scan")
}
