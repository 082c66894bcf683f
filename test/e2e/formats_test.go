//go:build unix

package e2e

import (
	"archive/zip"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/pkg/client"
	"github.com/tamp/tamp/pkg/messages"
)

// firstFormats is the state of a cluster whose formats all have version 1: a record with its
// plan and events, a policy, an inventory, and a table with its log, changelog, snapshots,
// table files and a deletion vector. It must never be written again.
const firstFormats = "testdata/formats/1.zip"

// columnFormats is the state of a cluster with a table that has columns, whose record has version 2.
// Its key has a part of each type, and its sequence fields are a timestamp and a number. It has been
// altered, has a dropped partition, and has a consumer that stopped inside its snapshots. It must
// never be written again.
const columnFormats = "testdata/formats/2.zip"

// combinedFormats is the state of a cluster with two tables whose snapshots have version 2. Their records
// have decimals, marks, sequences and hidden keys, and one row was left out. It must never be written again.
const combinedFormats = "testdata/formats/2-combined.zip"

func serveFrom(t *testing.T, data string) (*process, env) {
	server := tamp.start(t, "serve", "all", "--listen=127.0.0.1:0", "--retention=36500d", "--data", data)
	return server, env{"NATS_URL=" + server.awaitOutput(`listening on (\S+)`)}
}

// serveSample serves a copy of the sample at path. If that is missing, it has fill make it.
func serveSample(t *testing.T, path string, fill func(*testing.T, env)) env {
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		writeSample(t, path, fill)
		t.Fatal("the sample was missing, and has been written by this version")
	}
	sample, err := zip.OpenReader(path)
	testutil.Must(t, err)
	data := t.TempDir()
	testutil.Must(t, errors.Join(os.CopyFS(filepath.Join(data, "nats"), sample), sample.Close()))
	_, cluster := serveFrom(t, data)
	return cluster
}

func TestTheFirstFormatsStillOpen(t *testing.T) {
	t.Parallel()
	cluster := serveSample(t, firstFormats, fillFirstFormats)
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

func fillFirstFormats(t *testing.T, cluster env) {
	write := func(lines ...string) { cluster.run(t, 0, "table", "write", "shop.prices", rowsFile(t, lines...)) }
	cluster.run(t, 0, "table", "create", "shop.prices", "--buckets=1", "--option=changelog-producer=lookup", "--option=sequence.field=at",
		"--option=deletion-vectors.enabled=true", "--option=compaction.size-ratio=0", "--option=commit.interval=1h", "--option=changelog.time-retained=36500d")
	write(`{"key":"tea","value":{"at":1}}`, `{"key":"jam","value":{"at":1}}`)
	cluster.run(t, 0, "compact", "--cluster", "--mode=optimize")
	write(`{"key":"tea","value":{"at":3,"cents":3.50}}`, `{"kind":"-D","key":"jam","value":{"at":2}}`)
	cluster.run(t, 0, "table", "commit", "shop.prices")
	write(`{"key":"oil","value":{"at":4}}`) // which only the log has
	cluster.run(t, 0, "policy", "set", "leap", "--cluster", "--cron=0 0 29 2 *", "--window=1s")
}

var sampleSales = messages.TableName{Database: "shop", Table: "sales"}

// sampleClient connects to a cluster that serveFrom has started.
func sampleClient(t *testing.T, cluster env) *client.Client {
	nc := testutil.Value(nats.Connect(strings.TrimPrefix(cluster[0], "NATS_URL=")))(t)
	t.Cleanup(nc.Close)
	return testutil.Value(client.New(nc))(t)
}

// sampleSale returns a row of the table in columnFormats.
func sampleSale(partition, id, more string) messages.Row {
	return messages.Row{Partition: partition, Key: `"a,b",` + id + `,-1.50,true,2026-12-25T00:00:00.5Z,007`, Value: []byte("{" + more + "}")}
}

func fillColumnFormats(t *testing.T, cluster env) {
	c := sampleClient(t, cluster)
	req := messages.CreateTableRequest{TableName: sampleSales, Buckets: 1, Key: strings.Fields("shop id size paid at code"), Options: map[string]string{
		"changelog-producer": "lookup", "sequence.field": "seen,sum", "commit.interval": "1h", "changelog.time-retained": "36500d",
	}}
	for column := range strings.FieldsSeq("shop:text id:int size:number paid:bool at:timestamp code:text seen:timestamp sum:number") {
		name, kind, _ := strings.Cut(column, ":")
		req.Columns = append(req.Columns, messages.Column{Name: name, Type: messages.ColumnType(kind)})
	}
	testutil.Value(c.CreateTable(t.Context(), req))(t)
	table := testutil.Value(c.Table(t.Context(), sampleSales))(t)
	const first = `"seen":"2026-12-25T00:00:00.5Z","sum":123456789012345678901234`
	testutil.Value(table.Write(t.Context(), sampleSale("", "9007199254740993", first), sampleSale("", "-2", first), sampleSale("p", "3", first), sampleSale("dropped", "4", first)))(t)
	testutil.Value(table.Commit(t.Context(), "", ""))(t)
	testutil.Must(t, c.DropPartition(t.Context(), messages.Partition{TableName: sampleSales, Partition: "dropped"}))
	testutil.Value(c.AlterTable(t.Context(), messages.AlterTableRequest{TableName: sampleSales, Columns: []messages.Column{{Name: "more", Type: messages.JSONColumn}}}))(t)
	for r, err := range table.Changelog(t.Context(), client.ChangelogOptions{Consumer: "audit"}) {
		testutil.Must(t, err)
		if r.Partition == "p" {
			break
		}
	}
	testutil.Value(table.Write(t.Context(), sampleSale("", "10", first+`,"more":[1]`)))(t) // Only the log has this row.
}

func TestATableWithColumnsStillOpens(t *testing.T) {
	t.Parallel()
	c := sampleClient(t, serveSample(t, columnFormats, fillColumnFormats))
	table := testutil.Value(c.Table(t.Context(), sampleSales))(t)
	ids := func(all iter.Seq2[messages.Row, error]) (text string) {
		for r, err := range all {
			testutil.Must(t, err)
			text += fmt.Sprintf("%s %s:%s;", r.Kind, r.Partition, strings.Split(r.Key, ",")[2])
		}
		return text
	}
	// The first two rows are earlier than the stored ones, and the third is later by its last digit.
	testutil.Value(table.Write(t.Context(),
		sampleSale("", "10", `"seen":"2026-12-25T00:00:00Z","sum":1e30`),
		sampleSale("", "9007199254740993", `"seen":"2026-12-25T00:00:00.5Z","sum":123456789012345678901233`),
		sampleSale("", "-2", `"seen":"2026-12-25T00:00:00.5Z","sum":123456789012345678901235`),
		sampleSale("dropped", "5", `"seen":null,"sum":null`)))(t)
	equal(t, "the rows", ids(table.Scan(t.Context(), client.ScanOptions{})), "+I :-2;+I :10;+I :9007199254740993;+I dropped:5;+I p:3;")
	for id, want := range map[string]string{"10": `4,"more":[1]}`, "9007199254740993": "4}", "-2": "5}"} {
		value, _, err := table.Get(t.Context(), "", sampleSale("", id, "").Key)
		testutil.Must(t, err)
		equal(t, "the row "+id, string(value), `{"shop":"a,b","id":`+id+`,"size":-1.50,"paid":true,"at":"2026-12-25T00:00:00.5Z","code":"007",`+
			`"seen":"2026-12-25T00:00:00.5Z","sum":12345678901234567890123`+want)
	}
	equal(t, "the rest of the consumer's snapshots", ids(table.Changelog(t.Context(), client.ChangelogOptions{Consumer: "audit"})), "+I p:3;")
	testutil.Value(table.Commit(t.Context(), "dropped", ""))(t)
	equal(t, "the dropped partition's changelog", ids(table.Changelog(t.Context(), client.ChangelogOptions{Partition: "dropped", FromStart: true})),
		"+I dropped:4;-D dropped:4;+I dropped:5;")
}

func fillCombinedFormats(t *testing.T, cluster env) {
	for name, table := range map[string]struct {
		options string
		rows    []string
	}{
		"shop.groups": {"fields.g.sequence-group=n,total,first fields.n.aggregate-function=sum fields.total.aggregate-function=sum " +
			"fields.first.aggregate-function=first_value fields.first.ignore-retract=true", []string{
			`{"key":"tea","value":{"g":1,"n":1,"total":0.10}}`, `{"key":"tea","value":{"g":1,"n":9223372036854775807}}`, `{"kind":"-U","key":"jam","value":{"g":5,"n":2}}`,
		}},
		"shop.ordered": {"sequence.field=at.s partial-update.remove-record-on-delete=true", []string{
			`{"key":"tea","value":{"a":3,"at":{"s":3}}}`, `{"key":"tea","value":{"b":1,"at":{"s":1}}}`, `{"kind":"-D","key":"jam","value":{"at":{"s":3}}}`,
		}},
	} {
		args := []string{"table", "create", name, "--buckets=1", "--option=merge-engine=partial-update"}
		for option := range strings.FieldsSeq(table.options) {
			args = append(args, "--option", option)
		}
		cluster.run(t, 0, args...)
		cluster.run(t, 0, "table", "write", name, rowsFile(t, table.rows...))
		cluster.run(t, 0, "table", "commit", name, "--compact=full")
	}
}

func TestCombinedRecordsStillOpen(t *testing.T) {
	t.Parallel()
	cluster := serveSample(t, combinedFormats, fillCombinedFormats)
	for name, c := range map[string]struct{ value, want string }{
		"shop.groups":  {`{"g":2,"n":1,"total":0.2,"first":2}`, `+I jam {"g":5,"n":-1,"first":null,"total":0.2};+I tea {"g":2,"n":2,"total":0.30,"first":null};`},
		"shop.ordered": {`{"a":2,"b":2,"at":{"s":2}}`, `+I tea {"a":3,"at":{"s":3},"b":2};`},
	} {
		cluster.run(t, 0, "table", "write", name, rowsFile(t, `{"key":"tea","value":`+c.value+"}", `{"key":"jam","value":`+c.value+"}"))
		rows, _ := printedRows(cluster.run(t, 0, "table", "scan", name))
		equal(t, name, rows, c.want)
	}
	cluster.run(t, 0, "table", "commit", "shop.groups")
	cluster.run(t, 0, "table", "describe", "shop.groups").awaitOutput(`skipped 1 row; the last: key "tea": field "n"`)
}

// writeSample has fill build a cluster with this version, and archives its state at path.
func writeSample(t *testing.T, path string, fill func(*testing.T, env)) {
	data := t.TempDir()
	server, cluster := serveFrom(t, data)
	fill(t, cluster)
	server.signal(syscall.SIGTERM).awaitExit(0)

	testutil.Must(t, os.MkdirAll(filepath.Dir(path), 0o750))
	file, err := os.Create(path)
	testutil.Must(t, err)
	archive := zip.NewWriter(file)
	testutil.Must(t, errors.Join(archive.AddFS(os.DirFS(filepath.Join(data, "nats"))), archive.Close(), file.Close()))
}
