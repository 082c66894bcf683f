package console

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/jetstream/natstest"
	"github.com/tamp/tamp/internal/tablehost"
	"github.com/tamp/tamp/pkg/client"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/row"
)

var orders = messages.TableName{Database: "shop", Table: "orders"}

// newViewerRig returns a rig whose console logs in with the viewer's shipped permissions.
// The services and the test's client may do anything.
func newViewerRig(t *testing.T) *rig {
	shipped := testutil.Value(os.ReadFile("../../../deploy/nats/permissions.conf"))(t)
	// NATS refuses a variable that is not used, so every role gets a user.
	config := string(shipped) + "authorization { users: [\n{user: admin, password: secret}\n"
	for _, role := range []string{"VIEWER", "OPERATOR", "APPLICATION", "EXECUTOR", "CONTROL"} {
		config += fmt.Sprintf("{user: %s, password: secret, permissions: $TAMP_%s}\n", strings.ToLower(role), role)
	}
	path := filepath.Join(t.TempDir(), "nats.conf")
	testutil.Must(t, os.WriteFile(path, []byte(config+"]}\n"), 0o600))
	parsed := testutil.Value(server.ProcessConfigFile(path))(t)
	r := newRig(t, func(opts *server.Options) {
		opts.Users = parsed.Users
		opts.NoAuthUser = "admin"
	})
	r.nc = r.nats.Connect(t, nats.UserInfo("viewer", "secret"), nats.CustomInboxPrefix("_INBOX.viewer"))
	r.server = httptest.NewServer(Handler(testutil.Value(client.New(r.nc))(t)))
	t.Cleanup(r.server.Close)
	return r
}

func tablePath(name messages.TableName) string {
	return "table?" + url.Values{"database": {name.Database}, "table": {name.Table}}.Encode()
}

func (r *rig) table(name messages.TableName) (view tableView) {
	r.Helper()
	var body json.RawMessage
	if got := r.get(tablePath(name), &body); got != http.StatusOK {
		r.Fatalf("table %q gave %d %s, want 200", name, got, body)
	}
	testutil.Must(r.T, json.Unmarshal(body, &view))
	return view
}

func TestAViewerSeesATableWithItsBucketsAndConsumers(t *testing.T) {
	r := newViewerRig(t)
	var empty json.RawMessage
	if got := r.get("tables", &empty); got != http.StatusOK || string(empty) != "[]" {
		t.Errorf("no tables gave %d %s, want 200 and an empty list", got, empty)
	}
	r.spawn(testutil.Value(tablehost.New(r.nats.Connect(t), tablehost.Config{Name: "east", Dir: t.TempDir()}))(t).Run)
	columns := []messages.Column{{Name: "id", Type: messages.IntColumn}}
	testutil.Value(r.client.CreateTable(t.Context(), messages.CreateTableRequest{
		TableName: orders, Buckets: 2, Key: []string{"id"}, Columns: columns, Options: map[string]string{"changelog-producer": "lookup"},
	}))(t)
	table := testutil.Value(r.client.Table(t.Context(), orders))(t)
	insert := func(ids ...int) {
		for _, id := range ids {
			testutil.Value(table.Write(t.Context(), messages.Row{Kind: row.Insert, Value: fmt.Appendf(nil, `{"id":%d}`, id)}))(t)
		}
		testutil.Value(table.Commit(t.Context(), "", ""))(t)
	}
	insert(1, 2)
	for _, err := range table.Changelog(t.Context(), client.ChangelogOptions{Consumer: "billing"}) {
		testutil.Must(t, err)
	}
	insert(3, 4, 5)

	view := r.table(orders)
	if !slices.Equal(view.Table.Columns, columns) || view.Table.Options["changelog-producer"] != "lookup" {
		t.Errorf("the definition is %+v, want its column and option", view.Table)
	}
	if view.Total.Records != 5 || view.Total.Bytes == 0 || view.Total.Problems != 0 || view.ChangelogBytes == 0 {
		t.Errorf("the total is %+v with %d bytes of changelog, want 5 records, both sizes and no problem", view.Total, view.ChangelogBytes)
	}
	if b := view.Buckets; len(b) != 2 || b[1].Leader != "east" || b[1].LeaderEpoch == 0 {
		t.Errorf("the buckets are %+v, want two that east leads", b)
	}
	if c := view.Consumers; len(c) != 1 || c[0].Name != "billing" || c[0].Lag != 3 || c[0].Oldest.IsZero() || c[0].Lost {
		t.Errorf("the consumers are %+v, want billing, three rows behind", c)
	}

	var tables []messages.Table
	natstest.Eventually(t, "the table to be listed", func() bool {
		return r.get("tables", &tables) == http.StatusOK && len(tables) == 1
	})
	if got := tables[0]; got.TableName != orders || len(got.Key) != 1 || got.Columns != nil || got.Options != nil {
		t.Errorf("the list has %+v, want the table with its key, and without columns or options", got)
	}
	testutil.Must(t, r.nc.Flush())
	if err := r.nc.LastError(); err != nil {
		t.Errorf("NATS told the viewer %v, want no refusal", err)
	}
}

func TestTablesWithAwkwardNamesAreKeptApart(t *testing.T) {
	r := newRig(t)
	names := []messages.TableName{
		{Database: "<b>", Table: "?table=é#%2F+&"},
		{Database: "/", Table: "/"},
	}
	for _, name := range names {
		testutil.Value(r.client.CreateTable(t.Context(), messages.CreateTableRequest{TableName: name, Buckets: 1}))(t)
	}
	for _, name := range names {
		if got := r.table(name).Table.TableName; got != name {
			t.Errorf("got the table %#v, want %#v", got, name)
		}
	}
}

func TestTableRefusals(t *testing.T) {
	r := newRig(t)
	for path, want := range map[string]int{
		tablePath(orders):                  http.StatusNotFound,
		"table":                            http.StatusBadRequest,
		"table?database=shop":              http.StatusBadRequest,
		"table?database=shop&table=*":      http.StatusBadRequest,
		"table?database=shop&table=%ff%00": http.StatusBadRequest,
		"table?database=shop&table=" + strings.Repeat("x", messages.MaxNameLength+1): http.StatusBadRequest,
	} {
		var reply messages.ErrorReply
		if got := r.get(path, &reply); got != want || reply.Error.Message == "" {
			t.Errorf("%s gave %d %v, want %d", path, got, reply.Error, want)
		}
	}
}

func TestTheLargestTableIsCountedInFullAndListedInPart(t *testing.T) {
	r := newRig(t)
	testutil.Value(r.client.CreateTable(t.Context(), messages.CreateTableRequest{TableName: orders, Buckets: messages.MaxTableBuckets}))(t)
	const partitions = messages.MaxPartitionedBuckets / messages.MaxTableBuckets
	for i := 1; i < partitions; i++ {
		request := testutil.Value(json.Marshal(messages.Partition{TableName: orders, Partition: fmt.Sprint(i)}))(t)
		testutil.Value(r.nc.RequestWithContext(t.Context(), messages.SubjectTablePartition, request))(t)
	}
	view := r.table(orders)
	// Every bucket has a problem, because no executor hosts tables.
	want := tableTotal{Partitions: partitions, Buckets: messages.MaxPartitionedBuckets, Problems: messages.MaxPartitionedBuckets}
	if view.Total != want || len(view.Buckets) != maxTableBuckets {
		t.Errorf("got %d buckets and the total %+v, want %d and %+v", len(view.Buckets), view.Total, maxTableBuckets, want)
	}
}

func TestABucketWithAProblemIsListedFirst(t *testing.T) {
	const n = 2 * maxTableBuckets
	var status messages.TableStatus
	for i := range n {
		status.Hosted = append(status.Hosted, messages.HostedStatus{Bucket: i, Records: 2, Bytes: 10, LastSkipped: "a row"})
	}
	status.Hosted[n-1].Problem = "disk full"
	view := newTableView(status)
	if want := (tableTotal{Partitions: 1, Buckets: n, Problems: 1, Records: 2 * n, Bytes: 10 * n}); view.Total != want {
		t.Errorf("the total is %+v, want %+v", view.Total, want)
	}
	if b := view.Buckets; len(b) != maxTableBuckets || b[0].Bucket != n-1 || b[1].Bucket != 0 || b[1].LastSkipped != "" {
		t.Errorf("got %d buckets that start with %+v, want %d, the last one first, and no text of a row", len(b), b[:2], maxTableBuckets)
	}
}
