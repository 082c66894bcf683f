//go:build unix

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/pkg/messages"
)

// startTables starts a cluster in one process, and returns the environment of its clients.
func startTables(t *testing.T) env {
	t.Helper()
	return env{"NATS_URL=" + tamp.start(t, "serve", "all", "--listen=127.0.0.1:0").awaitOutput(`listening on (\S+)`)}
}

func TestTheLoadingGuidePrintsWhatItShows(t *testing.T) {
	t.Parallel()
	dir := runGuide(t, "docs/guides/loading.md")
	if file := testutil.Value(os.ReadFile(filepath.Join(dir, "orders.parquet")))(t); !strings.HasSuffix(string(file), "PAR1") {
		t.Errorf("the export is %q, want a whole Parquet file", file)
	}
}

func TestTheGuideToMergeEnginesPrintsWhatItShows(t *testing.T) {
	t.Parallel()
	runGuide(t, "docs/guides/merge-engines.md")
}

// runGuide runs a page's commands against a new cluster, compares their output with the page, and returns
// the directory in which they ran.
func runGuide(t *testing.T, page string) string {
	t.Helper()
	script, want := commandsOf(t, page)
	shell := exec.CommandContext(t.Context(), "sh", "-e", "-c", script)
	shell.Dir = t.TempDir()
	shell.Env = slices.Concat(os.Environ(), isolatedEnv(t.TempDir()), startTables(t))
	got, err := shell.CombinedOutput()
	position := regexp.MustCompile(`"position":"[^"]+"`)
	if err != nil || position.ReplaceAllString(string(got), "") != position.ReplaceAllString(want, "") {
		t.Errorf("the commands ended with %v, and printed:\n%s\nwant:\n%s", err, got, want)
	}
	return shell.Dir
}

func TestEveryExportLoadsAgain(t *testing.T) {
	t.Parallel()
	cluster := startTables(t)
	for name, source := range map[string]struct{ definition, rows []string }{
		"typed": {
			[]string{"--key=region,id", "--column=region:text", "--column=id:int", "--column=n:number", "--column=doc:json", "--column=at:timestamp"},
			[]string{
				`{"key":["a,\"b",9007199254740993],"value":{"n":-123456789012345678901.230,"doc":"x","at":"1500-01-02T03:04:05.000000006Z"}}`,
				`{"value":{"region":"=007\n","id":-1,"n":1.234,"doc":{"a":[1.0]},"at":null},"partition":"eu"}`,
			},
		},
		"untyped": {nil, []string{`{"key":"007","value":{"a":"x"}}`, `{"key":"=b","value":[1.10],"partition":"eu"}`}},
	} {
		table := func(suffix, command string, args ...string) string {
			return cluster.run(t, 0, append([]string{"table", command, "shop." + name + suffix}, args...)...).stdout.String()
		}
		table("", "create", append(source.definition, "--buckets=1")...)
		table("", "write", rowsFile(t, source.rows...))
		table("", "commit")
		want := table("", "scan")
		equal(t, name+" rows", strings.Count(want, "\n"), len(source.rows))
		for format, exported := range map[string]string{
			"json": table("", "scan", "--format=json"), "csv": table("", "scan", "--format=csv", "--raw"), "debezium": table("", "changelog", "--format=debezium"),
		} {
			table(format, "create", append(source.definition, "--buckets=2")...)
			table(format, "write", "--format", format, rowsFile(t, exported))
			equal(t, name+" through "+format, table(format, "scan"), want)
		}
	}
}

func TestCommandsThatChangeATable(t *testing.T) {
	t.Parallel()
	cluster := startTables(t)
	table := func(status int, command string, args ...string) *process {
		t.Helper()
		return cluster.run(t, status, append([]string{"table", command, "shop.stock"}, args...)...)
	}
	table(0, "create", "--key=id", "--column=id:int").awaitOutput("with 4 buckets")
	rows := rowsFile(t, "id,n", "1,5", "2,6", "3,7")
	table(1, "write", "--format=csv", rows).awaitOutput("tamp table alter")
	missing := table(1, "write", "--format=csv", rowsFile(t, "id", "4"), rows+".missing")
	equal(t, "the output if a file is missing", missing.stdout.String(), "")
	table(0, "alter", "--column=n:int", "--option=commit.interval=1h")
	table(1, "alter", "--option=merge-engine=first-row").awaitOutput("merge-engine")
	table(0, "write", "--format=csv", rows)
	table(0, "write", "--format=csv", rows, "--partition=eu")
	table(0, "delete", "2", "9").awaitOutput("Deleted 2 keys")
	got, _ := printedRows(table(1, "get", "3", "2", "01"))
	equal(t, "rows that were found", got, `+I 3 {"id":3,"n":7};+I 1 {"id":1,"n":5};`)

	table(0, "changelog", "--consumer=audit")
	table(0, "drop", "--partition=eu").awaitOutput(`Dropped partition "eu"`)
	equal(t, "what is left", table(0, "scan", "--format=csv").stdout.String(), "id,n\n1,5\n3,7\n")
	table(0, "describe").awaitOutput(`(?s)id:int, n:int.*commit.interval=1h.*CONSUMER.*audit +[1-9]`)
	table(0, "drop", "--consumer=audit")
	equal(t, "consumers", len(decode[messages.TableStatus](table(0, "describe", "--json")).Consumers), 0)
}
