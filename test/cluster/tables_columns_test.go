package cluster

import (
	"fmt"
	"iter"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/cluster/catalog"
	"github.com/tamp/tamp/internal/jetstream/natstest"
	"github.com/tamp/tamp/internal/tablehost"
	"github.com/tamp/tamp/pkg/client"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/row"
	"github.com/tamp/tamp/pkg/store"
)

// wantKeys fails the test unless the rows have these keys, between spaces.
func (r *rig) wantKeys(what any, all iter.Seq2[messages.Row, error], want string) {
	r.Helper()
	var keys []string
	for each, err := range all {
		r.check(err)
		keys = append(keys, each.Key)
	}
	if got := strings.Join(keys, " "); got != want {
		r.Errorf("%+v gives the keys %s, want %s", what, got, want)
	}
}

func TestTypedRowsKeepTheirDigitsAndScanByValue(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.startControlPlane()
		r.tableExecutor("a", tablehost.Config{})
		tb := r.typedTable(2, "changelog-producer=lookup", "id", "id:int code:text price:number")
		for _, id := range []int{10, -3, 2, 0, 100} {
			tb.write(upsert(fmt.Sprint(id), fmt.Sprintf(`{"id":%d}`, id)))
		}
		tb.commit()
		const exact = `{"id":9007199254740993,"code":"007","price":123456789012.345678901234}`
		testutil.Value(tb.Write(r.Context(), upsert("", `{"price":"123456789012.345678901234","code":"007","id":"9007199254740993"}`)))(r)
		tb.want.apply(upsert("9007199254740993", exact))
		for words, bad := range map[string]messages.Row{`the nearest is "price"`: upsert("1", `{"prise":1}`), "disagrees": upsert("1", `{"id":2}`)} {
			_, err := tb.Write(r.Context(), upsert("7", "{}"), bad)
			r.wantFailure(err, store.CodeInvalid, words)
		}
		for opts, want := range map[client.ScanOptions]string{
			{}: "-3 0 2 10 100 9007199254740993", {From: "2", To: "100", PageRows: 1}: "2 10", {To: "0"}: "-3", {From: "3", To: "3"}: "",
			{From: "-1", Limit: 3}: "0 2 10", {From: "0", After: messages.RowKey{Key: "10"}}: "100 9007199254740993",
		} {
			r.wantKeys(opts, tb.Scan(r.Context(), opts), want)
		}
		r.wantFailure(firstError(tb.Scan(r.Context(), client.ScanOptions{Prefix: "1"})), store.CodeInvalid, "give a range")

		testutil.Value(tb.Delete(r.Context(), "", "02", "55"))(r)
		delete(tb.want, messages.RowKey{Key: "2"})
		var got string
		for each, err := range tb.GetRows(r.Context(), "", "9007199254740993", "9007199254740992", "2", "010") {
			r.check(err)
			got += fmt.Sprintf("%s=%s ", each.Key, string(each.Value))
		}
		if want := `9007199254740993=` + exact + ` 9007199254740992= 2= 10={"id":10} `; got != want {
			r.Errorf("got %s, want %s", got, want)
		}
		tb.wantScan()
		tb.wantChangelog()
	})
}

func TestARangeScanFetchesOnlyItsRows(t *testing.T) {
	r := singleNodeRig(t)
	r.tableExecutor("a", tablehost.Config{})
	tb := r.table(2, "")
	tb.write(generation(5000, 0)...)
	tb.commit()
	for opts, want := range map[client.ScanOptions]string{
		{From: "key 2001", To: "key 2004"}: "key 2001 key 2003", {Prefix: "key 100", To: "key 1003"}: "key 1000 key 1002",
		{Limit: 2}: "key 0001 key 0002", {Prefix: "key 1", From: "key 3"}: "",
	} {
		before := r.nc.Stats().InBytes
		r.wantKeys(opts, tb.Scan(r.Context(), opts), want)
		if fetched := r.nc.Stats().InBytes - before; fetched > 4<<10 {
			t.Errorf("%+v fetches %d bytes, want a few rows", opts, fetched)
		}
	}
	_, err := tb.Delete(r.Context(), "missing", "k")
	r.wantFailure(err, store.CodeNotFound, "no partition")
}

// converse sends requests about the table orders. Each step is a request's name, its fields and
// part of its reply.
func (r *rig) converse(steps [][3]string) {
	r.Helper()
	for _, step := range steps {
		body := `{"database":"shop","table":"orders"` + step[1] + "}"
		var reply *nats.Msg
		natstest.Eventually(r.T, "a responder", func() bool {
			reply, _ = r.nc.Request("tamp.api.table."+step[0], []byte(body), time.Minute)
			return reply != nil
		})
		if !strings.Contains(string(reply.Data), step[2]) {
			r.Fatalf("%s %s gives %s, want %s", step[0], body, reply.Data, step[2])
		}
	}
}

func TestPlainJSONRequestsKnowColumns(t *testing.T) {
	r := singleNodeRig(t)
	r.tableExecutor("a", tablehost.Config{})
	const columns = `,"buckets":1,"columns":[{"name":"city","type":"text"},{"name":"n","type":"int"},{"name":"sum","type":"number"}]`
	const big = `{"kind":"+I","key":"Oslo,9007199254740993","value":{"city":"Oslo","n":9007199254740993,"sum":123456789012.345678901234}}`
	const nine = `{"kind":"+I","key":"Oslo,9","value":{"city":"Oslo","n":9}}`
	const comma = `{"kind":"+I","key":"\"Rome, NY\",1","value":{"city":"Rome, NY","n":1}}`
	r.converse([][3]string{
		{"create", columns, "needs a key"},
		{"create", `,"buckets":1,"options":{"primary-key":"n"}`, `"kind":"give_key"`},
		{"create", columns + `,"key":["city","n"],"options":{"sequence.field":"at"}`, "neither a column"},
		{"create", columns + `,"key":["city","n"]`, `"state":"ready"`},
		{"create", columns + `,"key":["city","n"]`, `"state":"ready"`},
		{"create", columns + `,"key":["n"]`, "another key"},
		{"write", `,"rows":[{"value":{"city":"Oslo","n":9007199254740993,"sum":123456789012.345678901234}},{"key":["Oslo",9],"value":{}},` +
			`{"key":"Os,10","value":{"n":"10"}},{"key":["Rome, NY",1],"value":{}}]`, `{"written":4}`},
		{"write", `,"rows":[{"key":["Oslo",1],"value":{"n":2}}]`, "disagrees"},
		{"write", `,"rows":[{"key":["Oslo",1],"value":{"note":2}}]`, `"kind":"add_column"`},
		{"write", `,"rows":[{"key":{"n":1},"value":{}}]`, "cannot be an object"},
		{"write", `,"rows":[{"key":"Oslo","value":{}}]`, "write it as city,n"},
		{"get", `,"key":["Oslo",9007199254740992]`, `{"found":false}`},
		{"get", `,"keys":[["Oslo",9007199254740993],"Oslo,1","Oslo,09"]`, `{"rows":[` + big + `,` + nine + `]}`},
		{"get", `,"keys":[]`, `{"rows":[]}`},
		{"get", `,"key":"Oslo,9","keys":[]`, "not both"},
		{"scan", `,"prefix":"Oslo,"`, `{"rows":[` + nine + `,` + big + `]}`},
		{"scan", `,"prefix":"Os","limit":2`, nine + `],"next":{"key":"Oslo,9"}}`},
		{"scan", `,"prefix":"Os","after":{"key":"Oslo,9"}`, `{"rows":[` + big + `]}`},
		{"scan", `,"from":["Oslo",10],"to":["Rome, NY"]`, `{"rows":[` + big + `]}`},
		{"scan", `,"from":["Rome, NY"]`, `{"rows":[` + comma + `]}`},
		{"scan", `,"from":"b","to":"a"`, "swap them"},
		{"delete", `,"keys":[["Oslo",9],"Os,10"]`, `{"written":2}`},
		{"delete", `,"key":"Oslo,9007199254740993"`, `{"written":1}`},
		{"scan", "", `{"rows":[` + comma + `]}`},
		{"alter", `,"columns":[{"name":"note","type":"text"}]`, `"version":1`},
		{"alter", `,"columns":[{"name":"note","type":"text"}]`, `"version":1`},
		{"write", `,"partition":"p","rows":[{"key":["Oslo",1],"value":{"note":2}}]`, `{"written":1}`},
		{"get", `,"partition":"p","key":"Oslo,1"`, `"note":"2"`},
		{"consumer", `,"consumer":"audit"`, `"consumer":"audit"`},
		{"describe", "", `"consumers":[{"name":"audit"`},
		{"drop-consumer", `,"consumer":"audit"`, `"consumer":"audit"`},
		{"drop-consumer", `,"consumer":"audit"`, "has no consumer"},
		{"drop-partition", "", "name the partition"},
		{"drop-partition", `,"partition":"q"`, "has no partition"},
		{"drop-partition", `,"partition":"p"`, `"partition":"p"`},
	})
}

func TestATimestampOrdersRowsAndAForeignKeyInTheLogIsSkipped(t *testing.T) {
	r := singleNodeRig(t)
	r.tableExecutor("a", tablehost.Config{})
	tb := r.typedTable(1, "sequence.field=at changelog-producer=lookup", "id", "id:int at:timestamp")
	tb.write(upsert("1", `{"id":1,"at":"2026-12-25T00:00:00.5Z"}`))
	testutil.Value(tb.Write(r.Context(), upsert("1", `{"at":"2026-12-25"}`)))(r) // This row is late.
	_, err := tb.Delete(r.Context(), "", "1")
	r.wantFailure(err, store.CodeInvalid, "sequence.field")
	foreign := catalog.Batch{}.Add(row.Row{Key: []byte("2"), Value: []byte(`{"at":null}`)})
	testutil.Value(r.js.Publish(r.Context(), catalog.Bucket{Table: tb.Definition().ID}.LogSubject(), foreign))(r)
	tb.wantScan()
	tb.wantChangelog()
	if got := tb.describe()[0]; got.Skipped != 1 {
		t.Errorf("got %+v, want one skipped record", got)
	}
}
