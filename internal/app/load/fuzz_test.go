package load

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"io"
	"math/big"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/cluster/schema"
	"github.com/tamp/tamp/internal/format/scalar"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

var fuzzedFormats = []Format{CSV, JSON, Debezium, Rows}

// FuzzRecords reads any content in each format. Its records must not depend on how the bytes arrive,
// must name the lines that they stand on, and must hold what encoding/json finds there. The content
// is also written as a text and as a number in each format, and must come back whole.
func FuzzRecords(f *testing.F) {
	const types = `{"fields":[{"field":"after","fields":[{"field":"n","name":"` + decimalType + `","parameters":{"scale":"2"}},` +
		`{"field":"at","name":"io.debezium.time.Date"},{"field":"j","name":"` + jsonType + `"}]}]}`
	for format, contents := range [][]string{
		{"Title\r\nID;n;Text;at\r\n1;1.234,5;\"a\r\n\"\"b\";25.12.2026\r\n\r\n2;x\r\n", "_key,_value,_partition\rk,{},p\r", "id\nid, j\n1, [2]\nid, j\n"},
		{`{"id":1,"n":"1,5","text":"\u00e9","at":1798156800,"j":{"a":[1.50]}}` + "\n\n" + `{"_key":"k","_value":7,"_partition":"p"}`},
		{
			`{"schema":` + types + `,"payload":{"op":"c","after":{"id":1,"n":"+y4=","at":20812,"j":"[1]"}}}` + "\nnull",
			`{"op":"u","before":{"id":1,"n":""},"after":{"id":2,"n":3},"source":{"connector":"tamp","key":"k"}}` + "\r\n" + `{"op":"d","before":{"id":2}}`,
		},
		{`{"key":[1],"value":{"n":"2,5"}}` + "\n" + `{"kind":"-D","key":"1"}`},
	} {
		for _, content := range contents {
			f.Add(content, uint8(format))
			f.Add(content, uint8(format+len(fuzzedFormats)))
		}
	}
	f.Fuzz(func(t *testing.T, content string, choice uint8) {
		opts := Options{Format: fuzzedFormats[choice%4], Key: []string{"id"}, Mark: []scalar.DecimalMark{"", scalar.Comma}[choice>>3&1]}
		table := newTable(t)
		if choice&4 != 0 {
			table = newTable(t, "id:int", "n:number", "text:text", "at:timestamp", "j:json")
		}
		read := func(input io.Reader) []readRecord { return readRecords(t, table, opts, input) }
		all := read(strings.NewReader(content))
		if slow := read(iotest.OneByteReader(strings.NewReader(content))); !strings.HasPrefix(content, gzipMagic) && !reflect.DeepEqual(slow, all) {
			t.Fatalf("got %+v from a file, and %+v from a slow pipe", all, slow)
		}
		if !utf8.ValidString(content) {
			return
		}
		wide := []byte("\xff\xfe")
		for _, unit := range utf16.Encode([]rune(strings.TrimPrefix(content, "\ufeff"))) {
			wide = binary.LittleEndian.AppendUint16(wide, unit)
		}
		if converted := read(bytes.NewReader(wide)); !reflect.DeepEqual(converted, all) {
			t.Fatalf("got %+v from UTF-8, and %+v from UTF-16", all, converted)
		}
		checkLines(t, content, all)
		if table.definition.Schema == nil {
			for _, r := range all {
				checkAgainstJSON(t, opts.Format, r)
			}
		}
		checkWrittenRow(t, opts.Format, content, int(choice>>4))
	})
}

// readRecord is a record with its rows as the table would store them, or with the reason why it would not.
type readRecord struct {
	line         int
	text, reason string
	given        []messages.Row
	stored       []string
}

func readRecords(t *testing.T, table *memoryTable, opts Options, input io.Reader) (all []readRecord) {
	for r, rows := range testutil.Value(newColumns(table.definition, opts))(t).records(input, opts.Format) {
		read := readRecord{line: r.line, text: r.text}
		if r.err == nil {
			read.stored, r.err = table.convert(rows)
		}
		if r.err == nil {
			read.given = append(read.given, rows...)
		} else {
			read.reason = r.reason().Error()
		}
		if r.err != nil && !r.final && store.CodeOf(r.err) != store.CodeInvalid {
			t.Fatalf("line %d gives %v, want the code invalid", r.line, r.err)
		}
		all = append(all, read)
		if r.final {
			break
		}
	}
	return all
}

// checkLines wants the records in order, each at the start of the line that it names. It leaves out
// content with lone carriage returns, which end a line only in some files.
func checkLines(t *testing.T, content string, all []readRecord) {
	content = strings.ReplaceAll(strings.TrimPrefix(content, "\ufeff"), "\r\n", "\n")
	if strings.Contains(content, "\r") {
		return
	}
	lines := strings.SplitAfter(content, "\n")
	last := 0
	for _, r := range all {
		if r.text == "" {
			continue
		}
		if r.line <= last || r.line > len(lines) || !strings.HasPrefix(strings.Join(lines[r.line-1:], ""), strings.ReplaceAll(r.text, "\r\n", "\n")) {
			t.Fatalf("%q is said to be on line %d, after a record on line %d", r.text, r.line, last)
		}
		last = r.line
	}
}

// fieldsOf returns the members of an object as encoding/json reads them. It returns nil for other
// JSON, and for an object that has a name twice, because readers differ on those.
func fieldsOf(text []byte) map[string]json.RawMessage {
	decoder := json.NewDecoder(bytes.NewReader(text))
	if start, _ := decoder.Token(); start != json.Delim('{') {
		return nil
	}
	fields := map[string]json.RawMessage{}
	for decoder.More() {
		token, _ := decoder.Token()
		name, _ := token.(string)
		var value json.RawMessage
		if decoder.Decode(&value) != nil || fields[name] != nil {
			return nil
		}
		fields[name] = value
	}
	return fields
}

// checkAgainstJSON wants the last row of a record, in a table without columns, to have the fields
// and the key that its line has.
func checkAgainstJSON(t *testing.T, format Format, r readRecord) {
	want := fieldsOf([]byte(strings.TrimSpace(strings.TrimPrefix(r.text, "\ufeff"))))
	if len(r.given) == 0 || format == CSV || format == Rows || format == Debezium && want["schema"] != nil {
		return
	}
	got := r.given[len(r.given)-1]
	if format == Debezium {
		if payload := want["payload"]; len(payload) > 0 && payload[0] == '{' {
			want = fieldsOf(payload)
		}
		image := want["after"]
		if got.Kind.Retracts() {
			image = want["before"]
		}
		want = fieldsOf(image)
	}
	if want == nil || want[schema.ValueField] != nil {
		return
	}
	delete(want, schema.KeyField)
	delete(want, schema.PartitionField)
	if !reflect.DeepEqual(fieldsOf(got.Value), want) {
		t.Fatalf("%s gives the value %s", r.text, got.Value)
	}
	key := string(want["id"])
	if strings.HasPrefix(key, `"`) {
		testutil.Must(t, json.Unmarshal(want["id"], &key))
	}
	if want["id"] != nil && got.Key != key {
		t.Fatalf("%s gives the key %q, want %q", r.text, got.Key, key)
	}
}

// checkWrittenRow writes a row with the standard library, and wants it loaded without a change. The
// bytes of its text are also the digits of its number, of which scale follow the point.
func checkWrittenRow(t *testing.T, format Format, text string, scale int) {
	// CSV has no empty text, and encoding/csv keeps no carriage return before a newline.
	if text == "" || format == CSV && strings.Contains(text, "\r\n") || slices.ContainsFunc(unavailableForms, func(form string) bool { return strings.Contains(`"`+text, form) }) {
		return
	}
	digits := []byte(text[:min(len(text), 100)])
	whole := new(big.Int)
	for _, b := range digits[1:] {
		whole.Add(whole.Lsh(whole, 8), big.NewInt(int64(b)))
	}
	whole.Add(whole, new(big.Int).Lsh(big.NewInt(int64(int8(digits[0]))), uint(8*(len(digits)-1))))
	number := new(big.Rat).SetFrac(whole, new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(scale)), nil)).FloatString(scale)
	quoted := testutil.Value(json.Marshal(text))(t)

	var file bytes.Buffer
	switch format {
	case CSV:
		testutil.Must(t, csv.NewWriter(&file).WriteAll([][]string{{"id", "text", "n"}, {"1", text, number}}))
	case JSON:
		fmt.Fprintf(&file, `{"id":1,"text":%s,"n":%s}`, quoted, number)
	case Rows:
		fmt.Fprintf(&file, `{"key":1,"value":{"text":%s,"n":%s}}`, quoted, number)
	case Debezium:
		fmt.Fprintf(&file, `{"schema":{"fields":[{"field":"after","fields":[{"field":"n","name":%q,"parameters":{"scale":"%d"}}]}]},`, decimalType, scale)
		fmt.Fprintf(&file, `"payload":{"op":"c","after":{"id":1,"text":%s,"n":%q}}}`, quoted, base64.StdEncoding.EncodeToString(digits))
	}
	all := readRecords(t, newTable(t, "id:int", "text:text", "n:number"), Options{Format: format}, &file)
	all = slices.DeleteFunc(all, func(r readRecord) bool { return r.stored == nil && r.reason == "" })
	if len(all) != 1 || len(all[0].stored) != 1 {
		t.Fatalf("got %+v, want one row", all)
	}
	var got struct {
		Text string
		N    json.Number
	}
	testutil.Must(t, json.Unmarshal([]byte(strings.TrimPrefix(all[0].stored[0], "+I 1 ")), &got))
	if got.Text != text || string(got.N) != number {
		t.Fatalf("got %q and %s, want %q and %s", got.Text, got.N, text, number)
	}
}
