package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/tamp/tamp/internal/base/disk/disktest"
	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/pkg/client"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
	"github.com/tamp/tamp/streams"
)

// openTable connects to the NATS server at url, and opens the table shop.prices.
func openTable(t *testing.T, url string) (*client.Table, *nats.Conn) {
	t.Helper()
	nc := testutil.Value(nats.Connect(url, nats.MaxReconnects(-1)))(t)
	t.Cleanup(nc.Close)
	c := testutil.Value(client.New(nc))(t)
	return testutil.Value(c.Table(t.Context(), messages.TableName{Database: "shop", Table: "prices"}))(t), nc
}

// write writes one row, and adds it to c if it is acknowledged.
func (c content) write(t *testing.T, table *client.Table, key string, size int) error {
	r := messages.Row{Key: key, Value: fmt.Appendf(nil, `"%s"`, strings.Repeat("v", size))}
	_, err := table.Write(t.Context(), r)
	if err == nil {
		c.apply(r)
	}
	return err
}

func TestServeAllOutlivesAFullDiskOfItsOwn(t *testing.T) {
	t.Parallel()
	data := disktest.Small(t, 64<<20)
	server := tamp.start(t, "serve", "all", "--listen=127.0.0.1:0", "--lease=3s", "--data", data, anyPort)
	url := server.awaitOutput(`listening on (\S+)`)
	cluster := env{"NATS_URL=" + url}
	site := siteOf(server)
	cluster.run(t, 0, "table", "create", "shop.prices", "--buckets=2", "--option=changelog-producer=lookup", "--option=commit.interval=200ms")
	table, _ := openTable(t, url)
	acknowledged := content{}
	for round := range 2 {
		key := func(n int) string { return fmt.Sprint(round, "-", n) }
		for n := range 50 {
			testutil.Must(t, acknowledged.write(t, table, key(n), 1000))
		}
		disktest.Fill(t, data)
		// The first writes may still fit into a block that their file has.
		var err error
		n := 50
		for ; err == nil; n++ {
			err = acknowledged.write(t, table, key(n), 1000)
		}
		if store.CodeOf(err) != store.CodeNoSpace || !strings.Contains(err.Error(), data) {
			t.Fatalf("a write failed with %v, want it to name the full disk", err)
		}
		site.awaitResponse("/readyz", http.StatusServiceUnavailable, "disk")
		cluster.run(t, 1, "table", "create", fmt.Sprint("shop.other", round), "--buckets=1").awaitOutput(`disk of tamp's own state, \S+, is full`)

		testutil.Must(t, os.Remove(filepath.Join(data, "ballast")))
		site.awaitResponse("/readyz", http.StatusOK, "ok")
		// The refused write is repeated, since it may or may not have been stored.
		testutil.Must(t, acknowledged.write(t, table, key(n-1), 1000))
		cluster.run(t, 0, "table", "commit", "shop.prices")
		acknowledged.mustEqual(t, "the scan", table.Scan(t.Context(), client.ScanOptions{}))
		acknowledged.mustEqual(t, "the changelog", table.Changelog(t.Context(), client.ChangelogOptions{FromStart: true}))
	}
}

func TestTheFirstRequestAfterTheDiskFillsNamesIt(t *testing.T) {
	t.Parallel()
	for _, command := range [][]string{{"status"}, {"table", "create", "shop.other", "--buckets=1"}, {"compact", "--cluster"}} {
		t.Run(command[0], func(t *testing.T) {
			data := disktest.Small(t, 16<<20)
			server := tamp.start(t, "serve", "all", "--listen=127.0.0.1:0", "--data", data)
			cluster := env{"NATS_URL=" + server.awaitOutput(`listening on (\S+)`)}
			cluster.run(t, 0, "table", "create", "shop.prices", "--buckets=1")
			cluster.run(t, 0, "table", "commit", "shop.prices")
			cluster.run(t, 0, "status")
			disktest.Fill(t, data)
			cluster.run(t, 1, command...).awaitOutput(`disk of tamp's own state, \S+, is full`)
		})
	}
}

func TestServeAllDoesNotStartOnAFullDisk(t *testing.T) {
	t.Parallel()
	data := disktest.Small(t, 8<<20)
	disktest.Fill(t, data)
	tamp.run(t, 1, "serve", "all", "--listen=127.0.0.1:0", "--data", data).awaitOutput(`disk of tamp's own state, \S+, is full`)
}

func TestAChangelogStaysWithinItsRetainedSize(t *testing.T) {
	t.Parallel()
	const limit, rowSize = 1 << 20, 50_000
	url := tamp.start(t, "serve", "all", "--listen=127.0.0.1:0").awaitOutput(`listening on (\S+)`)
	cluster := env{"NATS_URL=" + url}
	create := []string{"table", "create", "shop.prices", "--buckets=4", "--option=changelog-producer=input"}
	cluster.run(t, 2, append(create, "--option=changelog.size-retained=1kb")...).awaitOutput("at least 1 MB")
	cluster.run(t, 0, append(create, "--option=changelog.size-retained=1mb")...)
	table, nc := openTable(t, url)
	written := content{}
	for n := range 20 {
		testutil.Must(t, written.write(t, table, fmt.Sprint("idle", n), 10))
	}
	cluster.run(t, 0, "table", "commit", "shop.prices")
	_, early := printedRows(cluster.run(t, 0, "table", "changelog", "shop.prices"))
	for n := range 80 {
		testutil.Must(t, written.write(t, table, "busy", rowSize+n))
		if n%2 == 1 {
			testutil.Value(table.Commit(t.Context(), "", ""))(t)
		}
	}

	kept := decode[messages.TableStatus](cluster.run(t, 0, "table", "describe", "shop.prices", "--json")).ChangelogBytes
	if kept > limit || kept < limit-3*rowSize {
		t.Errorf("the changelog has %d bytes, want just under %d", kept, limit)
	}
	js := testutil.Value(jetstream.New(nc))(t)
	stream := testutil.Value(js.Stream(t.Context(), streams.Changelog(table.Definition().ID)))(t)
	equal(t, "subjects: four cursors and the busy bucket's rows", stream.CachedInfo().State.NumSubjects, 5)
	cluster.run(t, 1, "table", "changelog", "shop.prices", "--after", early).awaitOutput("aged out.*changelog.size-retained")
	written.mustEqual(t, "the changelog from the snapshots", table.Changelog(t.Context(), client.ChangelogOptions{}))
}
