package browser

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/nats-io/nats.go"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/tablehost"
	"github.com/tamp/tamp/pkg/client"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/row"
)

func TestPageFollowsAHostedTableAndKeepsNamesAsText(t *testing.T) {
	r := newRig(t)
	b := r.open("status of 404")
	b.click(`nav a[href="#tables"]`)
	b.shows("tables", "No table is hosted", "tamp table create")

	r.spawn(testutil.Value(tablehost.New(r.nats.Connect(t), tablehost.Config{Name: "east" + markup, Dir: t.TempDir()}))(t).Run)
	name := messages.TableName{Database: "a/b?c#d%", Table: "`é`+&" + markup}
	testutil.Value(r.client.CreateTable(t.Context(), messages.CreateTableRequest{
		TableName: name,
		Buckets:   2,
		Key:       []string{"id"},
		Columns:   []messages.Column{{Name: "id", Type: messages.IntColumn}, {Name: "note" + markup, Type: messages.TextColumn}},
		Options:   map[string]string{"changelog-producer": "lookup"},
	}))(t)
	b.shows("tables", name.String(), "ready")
	b.click("#tables a")
	b.shows("table", name.String(), "Key: id")
	b.shows("table-columns", "id int yes", "note"+markup+" text")
	b.shows("table-options", "changelog-producer lookup")
	b.shows("table-consumers", "no named consumer", "--consumer NAME")
	b.waitFor(`document.querySelector("nav [aria-current]").hash === "#tables"`)

	table := testutil.Value(r.client.Table(t.Context(), name))(t)
	insert := func(ids ...int) {
		for _, id := range ids {
			testutil.Value(table.Write(t.Context(), messages.Row{Kind: row.Insert, Partition: "eu" + markup, Value: fmt.Appendf(nil, `{"id":%d}`, id)}))(t)
		}
		testutil.Value(table.Commit(t.Context(), "", ""))(t)
	}
	insert(1, 2)
	for _, err := range table.Changelog(t.Context(), client.ChangelogOptions{Consumer: "billing" + markup}) {
		testutil.Must(t, err)
	}
	insert(3, 4, 5)
	b.shows("table", "Records 5", "Buckets 4 in 2 partitions", "With a problem 0")
	b.shows("table-buckets", "unnamed 0 east"+markup, "eu"+markup+" 1 east"+markup)
	b.shows("table-consumers", "billing"+markup+" all partitions 3 ", "behind")

	b.do(chromedp.EmulateViewport(400, 800))
	b.shows("table", name.String())
	testutil.Must(t, r.client.DropTable(t.Context(), name))
	b.shows("table", "There is no such table")
	b.waitFor(`document.getElementById("alerts").innerText === ""`)
	b.click("#table a")
	b.shows("tables", "No table is hosted")

	// A malformed address leads to the list.
	b.waitFor(`location.hash = "#table/%/x"`)
	b.shows("tables", "No table is hosted")
}

func TestPageCapsATablesBucketsAndShowsWhatIsWrong(t *testing.T) {
	r := newRig(t)
	r.stopPlanner()
	status := messages.TableStatus{Consumers: []messages.ConsumerStatus{
		{Name: "audit", Partition: markup, Position: "p", Lag: 1234, Oldest: time.Now().Add(-49*time.Hour - time.Minute), Lost: true, Updated: time.Now().Add(-72*time.Hour - time.Minute)},
		{Name: "search", Unnamed: true, Updated: time.Now()},
	}}
	status.TableName = messages.TableName{Database: "shop", Table: "orders"}
	status.State = messages.TableReady
	for i := range 2000 {
		status.Hosted = append(status.Hosted, messages.HostedStatus{Bucket: i, Leader: "east", LeaderEpoch: 7, Records: 3, Bytes: 1000})
	}
	status.Hosted[1999].Problem = "no room for " + markup
	status.Hosted[0].Skipped = 2
	reply := testutil.Value(json.Marshal(status))(t)
	nc := r.nats.Connect(t)
	testutil.Value(nc.Subscribe(messages.SubjectTableDescribe, func(request *nats.Msg) { _ = request.Respond(reply) }))(t)
	testutil.Must(t, nc.Flush())

	b := r.open("status of 503")
	b.waitFor(`location.hash = "#table/shop/orders"`)
	b.shows("table", "Size 2.0 MB", "Records 6,000", "With a problem 1", "empty or unknown", "declares no columns", "Every option has its default")
	b.shows("table-buckets", "500 of 2,000", "1999 east 7 3 1.0 kB no room for "+markup, "skipped 2 rows", "at most 500 buckets", "the other 1,500")
	b.waitFor(`document.querySelectorAll("#table-buckets tbody tr").length === 500`)
	b.shows("table-consumers", "audit "+markup+" 1,234 2 d 1 h 3 d 0 h ago ✕ lost", "tamp table drop D.T --consumer NAME",
		"search the unnamed partition 0", "has not finished the snapshots")

	b.click(`nav a[href="#tables"]`)
	b.shows("tables", "Not available")
	b.shows("alerts", "tamp serve planner")
}
