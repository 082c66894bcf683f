package load

import (
	"strings"
	"testing"
)

func TestDebeziumEvents(t *testing.T) {
	cases := map[string]string{
		`{"op":"r","before":null,"after":{"id":1,"n":2}}`:             `+I 1 {"id":1,"n":2}`,
		`{"op":"c","after":{"id":1,"n":2},"source":{"key":"other"}}`:  `+I 1 {"id":1,"n":2}`,
		`{"op":"u","before":null,"after":{"id":1,"n":3}}`:             `+U 1 {"id":1,"n":3}`,
		`{"op":"u","before":{"id":1,"n":2},"after":{"id":1,"n":3}}`:   `+U 1 {"id":1,"n":3}`,
		`{"op":"u","before":{"id":"1","n":2},"after":{"id":1,"n":3}}`: `+U 1 {"id":1,"n":3}`,
		`{"op":"u","before":{"id":1,"n":2},"after":{"id":2,"n":2}}`:   `-D 1 {"id":1,"n":2}` + "\n" + `+I 2 {"id":2,"n":2}`,
		`{"op":"d","before":{"id":1,"n":null},"after":null}`:          `-D 1 {"id":1,"n":null}`,
		"null":                     "",
		`{"op":"d","before":null}`: `error: line 1: the event has no object "before"`,
		`{"op":"t","source":{}}`:   "error: line 1: the event truncates its table",
		`{"op":"m","source":{}}`:   `error: line 1: the event has the op "m"`,
		`{"op":"u","after":{"id":1,"n":"__debezium_unavailable_value"}}`: "error: line 1: the event has __debezium_unavailable_value",
	}
	for event, want := range cases {
		if !strings.Contains(event, "payload") {
			cases[`{"schema":null,"payload":`+event+"}"] = want
		}
	}
	newTable(t, "id:int", "n:int").expect(t, Options{Format: Debezium}, cases)
	newTable(t).expect(t, Options{Format: Debezium, Key: []string{"id"}}, cases)
}

func TestAnUpdateKeepsItsOldRowForTheInputProducer(t *testing.T) {
	newTable(t, "id:int", "n:int", "changelog-producer=input").expect(t, Options{Format: Debezium}, map[string]string{
		`{"op":"u","before":{"id":1,"n":2},"after":{"id":1,"n":3}}`: `-U 1 {"id":1,"n":2}` + "\n" + `+U 1 {"id":1,"n":3}`,
	})
}

func TestABadUpdateDeletesNothing(t *testing.T) {
	table := newTable(t)
	event := `{"op":"u","before":{"id":1},"after":{"id":2,"text":"` + strings.Repeat("x", 2<<20) + `"}}`
	rejected := 0
	opts := Options{Format: Debezium, Key: []string{"id"}, Reject: func(all []Rejected) error {
		rejected += len(all)
		return nil
	}}
	if got := table.load(t, event, opts); got != "" || rejected != 1 {
		t.Errorf("got %.80q and %d rejected, want no row and one rejected", got, rejected)
	}
}

func TestLogicalTypes(t *testing.T) {
	event := func(fieldSchema, value string) string {
		return `{"schema":{"fields":[{"field":"after","fields":[{"field":"x",` + fieldSchema + `}]}]},"payload":{"op":"c","after":{"id":1,"x":` + value + `}}}`
	}
	rowWith := func(value string) string { return `+I 1 {"id":1,"x":` + value + "}" }
	const decimal = `"name":"org.apache.kafka.connect.data.Decimal","parameters":{"scale":"2"}`
	newTable(t, "id:int", "x:number").expect(t, Options{Format: Debezium}, map[string]string{
		event(decimal, `"BNI="`): rowWith("12.34"),
		event(decimal, `"+y4="`): rowWith("-12.34"),
		event(decimal, "null"):   rowWith("null"),
		event(decimal, `"?"`):    `error: line 1: field "x" is a org.apache.kafka.connect.data.Decimal`,
		event(`"name":"io.debezium.data.VariableScaleDecimal"`, `{"scale":3,"value":"BNI="}`): rowWith("1.234"),
		event(`"name":"io.debezium.time.Date"`, "20812"):                                      rowWith("20812"),
	})
	newTable(t, "id:int", "x:timestamp").expect(t, Options{Format: Debezium}, map[string]string{
		event(`"name":"io.debezium.time.Date"`, "20812"):        rowWith(`"2026-12-25T00:00:00Z"`),
		event(`"name":"io.debezium.time.Timestamp"`, "-1"):      rowWith(`"1969-12-31T23:59:59.999Z"`),
		event(`"name":"io.debezium.time.MicroTimestamp"`, "15"): rowWith(`"1970-01-01T00:00:00.000015Z"`),
	})
	newTable(t, "id:int", "x:json").expect(t, Options{Format: Debezium}, map[string]string{
		event(`"name":"io.debezium.data.Json"`, `"{\"a\":1}"`): rowWith(`{"a":1}`),
	})
}

// Postgres logs only the key of a deleted row, and Debezium fills the columns that cannot be null with zeros.
func TestADeleteTakesPlaceholders(t *testing.T) {
	const event = `{"op":"d","before":{"id":7,"name":"","at":0,"doc":"","n":""}}`
	const want = `-D 7 {"id":7,"name":"","at":"1970-01-01T00:00:00Z","doc":null,"n":null}`
	newTable(t, "id:int", "name:text", "at:timestamp", "doc:json", "n:number").expect(t, Options{Format: Debezium}, map[string]string{
		event: want,
		`{"schema":{"fields":[{"field":"before","fields":[{"field":"doc","name":"io.debezium.data.Json"}]}]},"payload":` + event + "}": want,
		`{"op":"c","after":{"id":7,"n":""}}`: `error: line 1: column "n" (number) cannot take ""`,
	})
}

func TestAnUnavailableValueIsRefusedInEveryEncoding(t *testing.T) {
	cases := map[string]string{}
	for _, value := range []string{
		`["__debezium_unavailable_value"]`,
		`"{\"__debezium_unavailable_value\":\"__debezium_unavailable_value\"}"`,
		`"X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ=="`,
		`"5f5f646562657a69756d5f756e617661696c61626c655f76616c7565"`,
		"[95,95,100,101,98,101,122,105,117,109,95,117,110,97,118,97,105,108,97,98,108,101,95,118,97,108,117,101]",
	} {
		cases[`{"op":"u","after":{"id":1,"x":`+value+"}}"] = "error: line 1: the event has __debezium_unavailable_value"
	}
	newTable(t, "id:int", "x:json").expect(t, Options{Format: Debezium}, cases)
}

func TestOnlyAWrapperHasATombstone(t *testing.T) {
	newTable(t, "id:int", "payload:json").expect(t, Options{Format: Debezium}, map[string]string{
		`{"id":1,"payload":null}`: "error: line 1: the file seems to be plain JSON objects",
		`{"payload":null}`:        "",
	})
}

func TestADeleteThatTheTableWouldPassOverIsRefused(t *testing.T) {
	const refused = `error: line 1: the deleted row has no value for the sequence field "at"`
	newTable(t, "id:int", "at:timestamp", "sequence.field=at").expect(t, Options{Format: Debezium}, map[string]string{
		`{"op":"d","before":{"id":7,"at":0}}`:          refused,
		`{"op":"d","before":{"id":7,"at":null}}`:       refused,
		`{"op":"d","before":{"id":7,"at":1798156800}}`: `-D 7 {"id":7,"at":"2026-12-25T00:00:00Z"}`,
	})
}

func TestADeleteMayHaveItsSequenceFieldInsideAnother(t *testing.T) {
	const refused = `error: line 1: the deleted row has no value for the sequence field "meta.version"`
	newTable(t, "id:int", "meta:json", "sequence.field=meta.version").expect(t, Options{Format: Debezium}, map[string]string{
		`{"op":"d","before":{"id":7,"meta":{"version":3}}}`:    `-D 7 {"id":7,"meta":{"version":3}}`,
		`{"op":"d","before":{"id":7,"meta":{"version":null}}}`: refused,
		`{"op":"d","before":{"id":7}}`:                         refused,
	})
}

func TestAnUpdateIsRetractedFromSumsUnderEveryProducer(t *testing.T) {
	const update = `{"op":"u","before":{"id":1,"n":5},"after":{"id":1,"n":7}}`
	const sum, noOldRow = "fields.n.aggregate-function=sum", "error: line 1: the event lacks the old row"
	for _, producer := range []string{"changelog-producer=none", "changelog-producer=input"} {
		for _, table := range []*memoryTable{
			newTable(t, "id:int", "n:int", producer, "merge-engine=aggregation", sum),
			newTable(t, "id:int", "n:int", "g:int", producer, "merge-engine=partial-update", sum, "fields.g.sequence-group=n"),
		} {
			table.expect(t, Options{Format: Debezium}, map[string]string{
				update:                               `-U 1 {"id":1,"n":5}` + "\n" + `+U 1 {"id":1,"n":7}`,
				`{"op":"d","before":{"id":1,"n":7}}`: `-D 1 {"id":1,"n":7}`,
				`{"op":"u","before":null,"after":{"id":1,"n":7}}`: noOldRow,
				`{"op":"d","before":{"id":1}}`:                    noOldRow,
			})
		}
		newTable(t, "id:int", "n:int", producer, "merge-engine=partial-update").expect(t, Options{Format: Debezium}, map[string]string{update: `+U 1 {"id":1,"n":7}`})
	}
}
