package mergetree_test

import (
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/format/codec"
	"github.com/tamp/tamp/internal/format/document"
	"github.com/tamp/tamp/pkg/row"
	"github.com/tamp/tamp/pkg/store"
)

// rowOf returns the row of the key k that is written like `+I {"a":1}`. A number with a fraction is a decimal.
func (r *rig) rowOf(text string) row.Row {
	kind, value, _ := strings.Cut(text, " ")
	result := row.Row{Key: []byte("k")}
	testutil.Must(r.t, result.Kind.UnmarshalText([]byte(kind)))
	if value != "" {
		result.Value = testutil.Value(document.FromJSON(nil, gjson.Parse(value), 0))(r.t)
	}
	return result
}

// valueOfK returns the value of the key k as JSON, or "absent".
func (r *rig) valueOfK() string {
	value, found, err := r.Get([]byte("k"))
	testutil.Must(r.t, err)
	if !found {
		return "absent"
	}
	testutil.Must(r.t, document.Check(value))
	return string(document.Value(value).AppendJSON(nil))
}

const (
	aggregation = "merge-engine=aggregation "
	partial     = "merge-engine=partial-update "
	group       = partial + "fields.g.sequence-group=a "
)

func function(name string) string { return "fields.a.aggregate-function=" + name + " " }

// wantUnderEveryGrouping writes rows that have semicolons between them. It tries each way of putting
// nothing, a flush or a full compaction after each row, and wants one value from all.
func wantUnderEveryGrouping(t *testing.T, options, rows, want string) {
	t.Helper()
	texts := strings.Split(rows, "; ")
	groupings := 1
	for range texts {
		groupings *= 3
	}
	for grouping := range groupings {
		r := newRig(t, options)
		steps := grouping
		for _, text := range texts {
			testutil.Must(t, r.Write(ctx, r.rowOf(text)))
			switch steps % 3 {
			case 1:
				testutil.Must(t, r.Flush(ctx))
			case 2:
				testutil.Must(t, errors.Join(r.Writer.Compact(ctx, true), r.Sync(ctx)))
			}
			steps /= 3
		}
		if got := r.valueOfK(); got != want {
			t.Fatalf("%s with %s gives %s in grouping %d, want %s", rows, options, got, grouping, want)
		}
		testutil.Must(t, r.Close())
	}
}

func TestNoGroupingOfRowsChangesAnAnswer(t *testing.T) {
	const removes, partialRemoves = "aggregation.remove-record-on-delete=true", "partial-update.remove-record-on-delete=true"
	for name, c := range map[string]struct{ options, rows, want string }{
		"an add after a removal":        {partial + partialRemoves, `+I {"a":1}; -D; +I {"b":2}`, `{"b":2}`},
		"the values of a removal":       {aggregation + function("sum") + removes, `+I {"a":1}; -D {"a":1}; +I {"a":2}`, `{"a":2}`},
		"the sequence of a removal":     {group + "partial-update.remove-record-on-sequence-group=g", `+I {"a":1,"g":1}; -D {"g":3}; +I {"a":2,"g":2}`, `{"a":2,"g":2}`},
		"only retractions":              {partial + partialRemoves, `+I {"a":1}; -U; -U`, `{"a":1}`},
		"a retraction before an add":    {aggregation + function("product"), `+I {"a":6}; -U {"a":2}; +U {"a":5}`, `{"a":15}`},
		"a retraction in a group":       {group + function("sum"), `+I {"a":5,"g":1}; -U {"a":5,"g":1}; +U {"a":7,"g":2}`, `{"a":7,"g":2}`},
		"ignored retractions":           {aggregation + function("last_value") + "fields.a.ignore-retract=true", `+I {"a":1}; -U; -U`, `{"a":1}`},
		"a late row among others":       {group + function("listagg"), `+I {"a":"x","g":2}; +I {"a":"y","g":1}; +I {"a":"z","g":3}`, `{"a":"y,x,z","g":3}`},
		"a mark and a removal":          {aggregation + function("first_value") + removes, `+I {"a":1}; -D; +I {"a":2}`, `{"a":2}`},
		"a mark of a null":              {aggregation + "fields.default-aggregate-function=first_value", `+I {}; +I {"a":2}`, `{"a":null}`},
		"a lone retraction":             {aggregation + function("sum"), `-U {"a":3}`, `{"a":-3}`},
		"a lone add without a sequence": {group, `+I {"a":1}`, `{"a":null}`},
		"an overflow on the way":        {aggregation + function("sum"), `+I {"a":9223372036854775807}; +I {"a":1,"b":1}; +I {"a":-1}`, `{"a":9223372036854775806}`},
		"an absent key with a sequence": {group, `-D {"g":5}; +I {"a":1,"g":4}`, `{"g":5,"a":null}`},
		"exact decimals":                {aggregation + function("sum"), `+I {"a":0.1}; +I {"a":0.20}; +I {"a":123456789012345678901234}`, `{"a":123456789012345678901234.30}`},
		"an exact quotient":             {aggregation + function("product"), `+I {"a":1.10}; +I {"a":0.125}; -U {"a":0.125}`, `{"a":1.1}`},
		"a rounded quotient":            {aggregation + function("product"), `+I {"a":1.0}; -U {"a":3}`, `{"a":0.` + strings.Repeat("3", 34) + "}"},
		"a rounded product":             {aggregation + function("product"), `+I {"a":0.` + strings.Repeat("9", 1000) + `}; +I {"a":0.2}`, `{"a":0.2}`},
		"times as instants":             {aggregation + function("max"), `+I {"a":"2025-03-01T10:00:00.5Z"}; +I {"a":"2025-03-01T10:00:00Z"}`, `{"a":"2025-03-01T10:00:00.5Z"}`},
		"a late row behind a removal":   {partial + partialRemoves + " sequence.field=s", `+I {"a":1,"s":1}; -D {"s":3}; +I {"a":2,"s":2}`, "absent"},
		"a late removal":                {partial + partialRemoves + " sequence.field=s", `+I {"a":1,"s":1}; +I {"b":2,"s":3}; -D {"s":2}`, `{"a":null,"s":3,"b":2}`},
		"a nested sequence field":       {partial + "sequence.field=m.s sequence.field.sort-order=descending", `+I {"a":1,"m":{"s":1}}; +I {"a":2,"b":2,"m":{"s":2}}`, `{"a":1,"m":{"s":1},"b":2}`},
		"a sequence field beside a field with a rule": {
			aggregation + "sequence.field=m.s fields.default-aggregate-function=sum fields.m.n.aggregate-function=max",
			`+I {"a":1,"m":{"s":5,"n":1}}; +I {"a":1,"m":{"s":4,"n":2}}`, `{"a":2,"m":{"s":5,"n":2}}`,
		},
		"nested fields": {
			aggregation + "fields.Stats.day.n.aggregate-function=sum fields.Stats.first.aggregate-function=first_value",
			`+I {"Stats":{"day":{"n":1},"x.y":1,"first":1},"b":{"n":1}}; +I {"b":{"m":2},"Stats":{"first":2,"day":{"n":2}}}; +I {"Stats":null}`,
			`{"Stats":{"day":{"n":3},"x.y":1,"first":1},"b":{"m":2}}`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			wantUnderEveryGrouping(t, c.options, c.rows, c.want)
		})
	}
}

func TestFloatsAreAddedInTheOrderOfTheirRows(t *testing.T) {
	r := newRig(t, aggregation+function("sum"))
	add := func(n float64) row.Row { return put("k", string(testutil.Value(codec.Pack(fields{"a": n}))(t))) }
	r.flush(add(1e16))
	r.flush(add(1), add(1))
	if got := r.valueOfK(); got != `{"a":1e+16}` {
		t.Errorf("got %s, want 1e16, to which a float cannot add one", got)
	}
}

func TestRowsThatTheOptionsRuleOutAreRefused(t *testing.T) {
	for options, rows := range map[string]map[string]string{
		partial:                       {"-D": "partial-update.remove-record-on-delete", "+I [1]": "not a map"},
		aggregation + function("sum"): {`+I {"a":"1"}`: "is text, which its function sum", `+I {"a":1e1001}`: "at most 1000 digits"},
		aggregation + function("max"): {"-U {}": "fields.a.ignore-retract", `+I {"a":[1]}`: "an object or an array"},
		group + function("listagg"):   {`-U {"g":1}`: "cannot retract", `+I {"g":{}}`: "orders a sequence-group"},

		group + "fields.default-aggregate-function=sum":               {`+I {"c":1}`: "only as a member of a sequence-group"},
		aggregation + "fields.default-aggregate-function=sum":         {`+I {"name":"x"}`: "fields.name.aggregate-function"},
		aggregation + "fields.stats.n.aggregate-function=sum":         {`+I {"stats":1}`: "must be an object or null"},
		aggregation + "sequence.field=s fields.x.ignore-retract=true": {`+I {"s":"` + strings.Repeat("x", 300) + `"}`: "the limit is 256"},
	} {
		r := newRig(t, options)
		for text, words := range rows {
			r.wantError(r.Write(ctx, r.rowOf(text)), store.CodeInvalid, words)
		}
	}
}

func TestAValueGrowsOnlyToItsLimit(t *testing.T) {
	r := newRig(t, aggregation+function("listagg")+"fields.n.aggregate-function=sum")
	r.config.MaxCombinedSize = 1000
	r.reopen()
	for i := range 200 {
		testutil.Must(t, r.Write(ctx, r.rowOf(`+I {"n":1,"a":"\u0001bc"}`)))
		if i%70 == 0 {
			testutil.Must(t, r.Flush(ctx))
		}
	}
	got := r.valueOfK()
	applied := strings.Count(got, "bc")
	leftOut := r.commit(1).LeftOut()
	if len(got) > 1000 || len(got) < 950 || !strings.HasPrefix(got, fmt.Sprintf(`{"n":%d,`, applied)) || leftOut.Rows != int64(200-applied) || string(leftOut.Key) != "k" {
		t.Errorf("got %d bytes, %.20s, and %+v; want nearly 1000, and each row applied wholly or counted", len(got), got, leftOut)
	}
}

func TestAnOlderViewDoesNotGetWhatALaterReadRemembers(t *testing.T) {
	r := newRig(t, aggregation+function("sum"))
	addTen := func() {
		for range 10 {
			testutil.Must(t, r.Write(ctx, r.rowOf(`+I {"a":1}`)))
		}
	}
	addTen()
	view := testutil.Value(r.View())(t)
	defer view.Close()
	for _, want := range []string{`{"a":20}`, `{"a":30}`} {
		addTen()
		old, _, err := view.Get([]byte("k"))
		if first, second := r.valueOfK(), r.valueOfK(); err != nil || first != want || second != want {
			t.Errorf("got %s, %s and %v, want %s", first, second, err, want)
		}
		if got := string(document.Value(old).AppendJSON(nil)); got != `{"a":10}` {
			t.Errorf("the view has %s, want the first ten rows", got)
		}
	}
}

func TestExpiryReadsEveryUnitAndKeepsWhatIsAmbiguous(t *testing.T) {
	const options, today = "record-level.expire-time=1d record-level.time-field=at.t", 1_798_156_800
	r := newRig(t, options)
	r.clock.Store(today + 3600)
	timed := func(key, time string) row.Row {
		return put(key, string(r.rowOf(`+I {"at":{"t":`+time+"}}").Value))
	}
	wantKeys := func(want string) {
		t.Helper()
		r.run(store.Request{Mode: store.Optimize})
		if got := strings.Join(slices.Sorted(maps.Keys(r.content())), " "); got != want {
			t.Errorf("the table has %s, want %s", got, want)
		}
	}
	r.wantError(r.Write(ctx, timed("days", "20812")), store.CodeInvalid, "record-level.time-unit")
	testutil.Must(t, r.Write(ctx, timed("date", "20261225"), timed("us", "1798156800000000"), timed("second", "20261225003000"),
		timed("old-date", "20261223"), timed("old-ns", "1700000000000000000"), timed("old-zero", "0")))
	testutil.Must(t, r.WriteAt(ctx, 1, timed("days", "20812"), timed("old-days", "20000")))
	wantKeys("date days old-days second us")
	r.config.Options = optionsOf(options + " record-level.time-unit=days")
	r.reopen()
	wantKeys("date days second us")
}

func TestARowThatCanNeverFitIsRefused(t *testing.T) {
	manyFields := func(count int) string {
		var entries []string
		for i := range count {
			entries = append(entries, fmt.Sprintf(`"%d":1`, i))
		}
		return "+I {" + strings.Join(entries, ",") + "}"
	}
	r := newRig(t, partial)
	testutil.Must(t, r.Write(ctx, r.rowOf(manyFields(10_000))))
	r.wantError(r.Write(ctx, r.rowOf(manyFields(10_001))), store.CodeInvalid, "10000 fields")
	r.config.MaxCombinedSize = 1000
	r.reopen()
	// A field with a name of one letter takes 15 bytes beside its text.
	testutil.Must(t, r.Write(ctx, r.rowOf(`+I {"a":"`+strings.Repeat("x", 985)+`"}`)))
	tooLong := r.rowOf(`+I {"a":"` + strings.Repeat("x", 986) + `"}`)
	r.wantError(r.Write(ctx, tooLong), store.CodeInvalid, "1000 bytes")
	testutil.Must(t, r.WriteAt(ctx, 1, tooLong))
	if leftOut := r.commit(1).LeftOut(); leftOut.Rows != 1 {
		t.Errorf("got %+v, want only the row from the log left out", leftOut)
	}
}

func TestADottedNameCannotMakeAValueTooDeepToRead(t *testing.T) {
	nested := func(levels int) string { return strings.Repeat("[", levels) + "1" + strings.Repeat("]", levels) }
	const options = aggregation + "fields.a.b.n.aggregate-function=sum"
	r := newRig(t, options)
	for _, form := range []string{`+I {"a.b.x":%s}`, `+I {"a":{"b.x":%s}}`, `+I {"a.b":{"x":%s}}`} {
		r.wantError(r.Write(ctx, r.rowOf(fmt.Sprintf(form, nested(62)))), store.CodeInvalid, "64 levels")
	}
	wantUnderEveryGrouping(t, options, `+I {"a.b.x":`+nested(61)+`}; +I {"a":{"b":{"x":null}},"c":1}`, `{"a":{"b":{"x":`+nested(61)+`}},"c":1}`)
}

func TestAListHasTheSameLimitWithAndWithoutFlushes(t *testing.T) {
	var values []string
	for _, flushes := range []bool{false, true} {
		r := newRig(t, group+function("listagg")+"fields.a.list-agg-delimiter=")
		r.config.MaxCombinedSize = 200
		r.reopen()
		for i := range 60 {
			testutil.Must(t, r.Write(ctx, r.rowOf(fmt.Sprintf(`+I {"g":%d,"a":"\u0001"}`, 1-i%2))))
			if flushes {
				testutil.Must(t, r.Flush(ctx))
			}
		}
		values = append(values, r.valueOfK())
	}
	if values[0] != values[1] || len(values[0]) > 200 {
		t.Errorf("got %s without flushes and %s with them, want one value within the limit", values[0], values[1])
	}
}

func TestAnIgnoredFieldHidesNoOtherThatStartsWithItsName(t *testing.T) {
	r := newRig(t, "changelog-producer=lookup changelog-producer.row-deduplicate=true changelog-producer.row-deduplicate-ignore-fields=a sequence.field=a.s")
	for _, text := range []string{`+I {"a.s":1,"a.b":1}`, `+I {"a.s":2,"a.b":1}`, `+I {"a.s":3,"a.b":2}`} {
		r.flush(r.rowOf(text))
		r.commit(1)
	}
	if _, end := r.commit(1).Changelog(); end != 3 {
		t.Errorf("the changelog has %d rows, want an insert and the update of a.b", end)
	}
}

func TestOnlySnapshotsThatTheFirstFormatCannotHoldHaveTheSecond(t *testing.T) {
	for options, second := range map[string]bool{"": false, "sequence.field=s": false, "sequence.field=m.s": true, partial: true, aggregation: true} {
		data := testutil.Value(newRig(t, options).commit(1).MarshalBinary())(t)
		_, err := codec.Unseal[struct{}](1, data[:len(data)-crc32.Size])
		if errors.Is(err, store.CodeUnsupported) != second {
			t.Errorf("with %q, a reader of the first format gets %v; want a refusal to be %t", options, err, second)
		}
	}
}

// FuzzCombining gives two values to tables with many kinds of rules. Whatever is accepted must be
// readable, and the same with and without a flush after each row.
func FuzzCombining(f *testing.F) {
	options := []string{
		aggregation + function("sum") + "fields.b.aggregate-function=product fields.m.n.aggregate-function=sum",
		aggregation + function("max") + "fields.b.aggregate-function=listagg fields.default-aggregate-function=first_value",
		group + function("listagg") + "partial-update.remove-record-on-sequence-group=g",
		partial + "sequence.field=g partial-update.remove-record-on-delete=true",
	}
	seed := func(text string) []byte { return testutil.Value(document.FromJSON(nil, gjson.Parse(text), 0))(f) }
	f.Add(uint8(0), uint8(4), seed(`{"a":1.5,"b":3,"m":{"n":1}}`), seed(`{"a":1e9,"b":0.7,"m.n":2}`))
	f.Add(uint8(1), uint8(0), seed(`{"a":"2025-03-01","b":"x"}`), seed(`{"a":1.5,"b":"y","c":[1]}`))
	f.Add(uint8(2), uint8(0), seed(`{"a":"x","g":2}`), seed(`{"a":"y","g":1.5}`))
	f.Add(uint8(3), uint8(12), seed(`{"a":1,"g":2}`), seed(`{"g":1}`))
	f.Fuzz(func(t *testing.T, choice, kinds uint8, first, second []byte) {
		var tables [2]content
		for flushes := range tables {
			r := newRig(t, options[int(choice)%len(options)])
			for i, value := range [][]byte{first, second, first, second} {
				err := r.Write(ctx, row.Row{Kind: row.Kind(kinds >> (2 * i) & 3), Key: []byte("k"), Value: value})
				if err == nil && flushes == 1 {
					testutil.Must(t, r.Flush(ctx))
				}
			}
			r.valueOfK()
			tables[flushes] = r.content()
		}
		if !document.EqualBut([]byte(tables[0]["k"]), []byte(tables[1]["k"]), nil) {
			t.Errorf("got %x without flushes and %x with them", tables[0], tables[1])
		}
	})
}
