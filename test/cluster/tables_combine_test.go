package cluster

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/jetstream/natstest"
	"github.com/tamp/tamp/internal/tablehost"
	"github.com/tamp/tamp/pkg/client"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/row"
	"github.com/tamp/tamp/pkg/store"
)

func rowOf(key, value string) messages.Row { return messages.Row{Key: key, Value: []byte(value)} }

// writeAll writes rows of one key without recording them, because the table does not keep them as they are.
func (t *table) writeAll(key string, values ...string) {
	t.r.Helper()
	for _, value := range values {
		testutil.Value(t.Write(t.r.Context(), rowOf(key, value)))(t.r)
	}
}

func (t *table) wantValue(key, want string) {
	t.r.Helper()
	got, _, err := t.Get(t.r.Context(), "", key)
	if err != nil || string(got) != want {
		t.r.Errorf("key %s has %.200s and %v, want %.200s", key, got, err, want)
	}
	t.want[messages.RowKey{Key: key}] = want
}

func TestEachAddCountsOnceThroughRepeatsAndFailovers(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.startControlPlane()
		leader := r.tableExecutor("0", tablehost.Config{})
		tb := r.typedTable(1, "merge-engine=aggregation fields.default-aggregate-function=sum changelog-producer=lookup commit.interval=1h", "id", "id:int n:int total:number")
		const writers, writes, rounds = 2, 10, 3
		for round := range rounds {
			add := func() {
				var all sync.WaitGroup
				for writer := range writers {
					all.Go(func() {
						for i := range writes {
							if _, err := tb.WriteOnce(r.Context(), fmt.Sprint(round, writer, i), rowOf("7", `{"total":0.10,"n":1}`)); err != nil {
								r.Error(err)
							}
						}
					})
				}
				all.Wait()
			}
			add()
			if round > 0 { // The first round's rows are only in the log.
				tb.commit()
			}
			tb.writeAll("7", `{"n":9223372036854775807,"total":1}`)
			testutil.Must(r, firstError(tb.Scan(r.Context(), client.ScanOptions{})))
			leader.stop()
			leader = r.tableExecutor(fmt.Sprint(round+1), tablehost.Config{})
			add()
		}
		tb.wantValue("7", `{"id":7,"n":60,"total":6.00}`)
		tb.wantChangelog()
		if got := tb.describe()[0]; got.Skipped != rounds || !strings.Contains(got.LastSkipped, `key "7": field "n": the result does not fit`) {
			r.Errorf("got %+v, want each overflow counted once, with its key and field", got)
		}
	})
}

func TestAListThatOutgrowsAMessageBlocksNothing(t *testing.T) {
	r := singleNodeRig(t)
	r.tableExecutor("a", tablehost.Config{})
	tb := r.table(1, "merge-engine=aggregation fields.List.aggregate-function=listagg changelog-producer=lookup")
	part := strings.Repeat(`\u0001`, 50_000)
	tb.writeAll("k", `{"List":"`+part+`"}`, `{"List":"`+part+`"}`, `{"List":"`+part+`"}`, `{"List":"end"}`)
	tb.wantValue("k", `{"List":"`+part+","+part+`,end"}`)
	tb.wantChangelog()
	if got := tb.describe()[0]; got.Skipped != 1 {
		r.Errorf("got %+v, want one row left out", got)
	}
	if err := tb.Check(rowOf("k", `{"List":"`+strings.Repeat(part, 3)+`"}`)); err == nil {
		r.Error("a row that is too large by itself is accepted")
	}
}

func TestATableIsRefusedIfItsValuesCouldOutgrowAMessage(t *testing.T) {
	t.Parallel()
	r := newRig(t, natstest.Single(t, func(o *server.Options) { o.MaxPayload = 512 << 10 }))
	r.startControlPlane()
	_, err := r.client.CreateTable(r.Context(), messages.CreateTableRequest{TableName: orders, Buckets: 1, Options: optionsOf("merge-engine=partial-update")})
	if !errors.Is(err, store.CodeUnsupported) || !strings.Contains(err.Error(), "max_payload") {
		t.Errorf("got %v, want a refusal that names max_payload", err)
	}
}

func TestAPartialUpdateKeepsTheOtherFields(t *testing.T) {
	r := singleNodeRig(t)
	r.tableExecutor("a", tablehost.Config{})
	tb := r.typedTable(2, "merge-engine=partial-update partial-update.remove-record-on-delete=true", "shop id", "status:text shop:text id:int doc:json")
	tb.writeAll(`"a,b",1`, `{"doc":{"x":[1.10,"\n"]},"status":"open"}`, `{"status":"paid","doc":null}`)
	tb.writeAll("c,2", `{"status":"open"}`)
	tb.commit()
	testutil.Value(tb.Delete(r.Context(), "", "c,2"))(r)
	tb.wantValue(`"a,b",1`, `{"status":"paid","shop":"a,b","id":1,"doc":{"x":[1.10,"\n"]}}`)
	tb.wantScan()
}

func TestTheNewerRowWinsHoweverItsSequenceIsWritten(t *testing.T) {
	r := singleNodeRig(t)
	r.tableExecutor("a", tablehost.Config{})
	tb := r.table(1, "sequence.field=source.lsn changelog-producer=lookup")
	for i, pair := range [][2]string{
		{"123456789012345678901235", "123456789012345678901234"},
		{"1700000000.123456789", "1700000000.123456701"},
		{"9007199254740993", "9007199254740992.5"},
		{`"2025-03-01T10:00:00.5Z"`, `"2025-03-01T10:00:00Z"`},
		{`"2025-03-01T10:00:00Z"`, `"2025-03-01T11:30:00+02:00"`},
	} {
		for j, form := range []string{`{"source":{"lsn":%s}}`, `{"source.lsn":%s}`} {
			key, newer := fmt.Sprint(i, j), fmt.Sprintf(form, pair[0])
			tb.writeAll(key, newer, fmt.Sprintf(form, pair[1]))
			tb.wantValue(key, newer)
		}
	}
	tb.wantChangelog()
}

func TestADeclaredColumnOrdersQuotedNumbers(t *testing.T) {
	r := singleNodeRig(t)
	r.tableExecutor("a", tablehost.Config{})
	tb := r.typedTable(1, "sequence.field=v", "id", "id:int v:int")
	tb.writeAll("1", `{"v":"10"}`, `{"v":"9"}`)
	tb.writeAll("2", `{"v":6}`, `{"v":"5"}`)
	tb.wantValue("1", `{"id":1,"v":10}`)
	tb.wantValue("2", `{"id":2,"v":6}`)
}

func TestFieldsInAnotherOrderAreNoUpdate(t *testing.T) {
	for _, more := range []string{"", "changelog-producer.row-deduplicate-ignore-fields=c.at"} {
		t.Run(more, func(t *testing.T) {
			r := singleNodeRig(t)
			r.tableExecutor("a", tablehost.Config{})
			tb := r.table(1, "changelog-producer=lookup changelog-producer.row-deduplicate=true "+more)
			at := map[bool]string{true: "1", false: "2"}[more == ""]
			for _, value := range []string{`{"a":1,"c":{"at":1,"x":1,"y":2}}`, `{"c":{"y":2,"x":1,"at":` + at + `},"a":1}`, `{"a":2}`} {
				tb.writeAll("k", value)
				tb.commit()
			}
			var kinds []row.Kind
			for each, err := range tb.Changelog(r.Context(), client.ChangelogOptions{FromStart: true}) {
				r.check(err)
				kinds = append(kinds, each.Kind)
			}
			if !slices.Equal(kinds, []row.Kind{row.Insert, row.UpdateBefore, row.UpdateAfter}) {
				r.Errorf("got %v, want an insert and one update", kinds)
			}
		})
	}
}

func TestAChangeIsToldWithoutFurtherWrites(t *testing.T) {
	r := singleNodeRig(t)
	r.tableExecutor("a", tablehost.Config{})
	tb := r.table(1, "changelog-producer=full-compaction full-compaction.delta-commits=3 commit.interval=100ms")
	tb.write(upsert("k", 1))
	natstest.Eventually(t, "the row to reach the changelog", func() bool {
		told := rows{}
		tb.replay(told, tb.Changelog(r.Context(), client.ChangelogOptions{FromStart: true}))
		return len(told) == 1
	})
}
