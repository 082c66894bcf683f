package load

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"unicode/utf16"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/format/scalar"
)

// recordsOf returns the records of tamp's own rows, for a table without columns.
func recordsOf(t *testing.T, input io.Reader) records {
	return testutil.Value(newColumns(newTable(t).definition, Options{}))(t).records(input, Rows)
}

// readAll describes the rows of input up to its first error.
func readAll(t *testing.T, input io.Reader) string {
	var all []string
	for r, rows := range recordsOf(t, input) {
		if r.err != nil {
			all = append(all, fmt.Sprintf("line %d: %v", r.line, r.err))
			break
		}
		all = append(all, fmt.Sprintf("%d:%s%s=%s", r.line, rows[0].Kind, rows[0].Key, rows[0].Value))
	}
	return strings.Join(all, " ")
}

func TestLinesAsPeopleSaveThem(t *testing.T) {
	const a, b = `{"key":"a","value":1}`, `{"KIND":"-d","Key":"b"}`
	for input, want := range map[string]string{
		"":                                    "",
		"\ufeff" + a + "\r\n \r\n" + b:        "1:+Ia=1 3:-Db=",
		a + "\r" + b + "\r":                   "1:+Ia=1 2:-Db=",
		"\xff\xfe{\x00}\x00\r\x00\n\x00":      "1:+I=",
		a + "\n{\n" + b:                       "1:+Ia=1 line 2: unexpected EOF; each line",
		"[" + a + "]":                         "line 1: it starts an array",
		`{"key":9007199254740993}`:            "1:+I9007199254740993=",
		`{"key":["eu",1]}`:                    "1:+Ieu,1=",
		`{"key":{"id":1}}`:                    "line 1: a key cannot be an object",
		`{"id":"a"}`:                          `line 1: unknown field "id"`,
		`{"kind":"put"}`:                      `line 1: unknown kind "put"`,
		"{\"key\":\"caf\xe9\"}":               "line 1: it is not UTF-8",
		`{"key":"\ud800"}`:                    "line 1: it has half a surrogate pair",
		a + "\n" + strings.Repeat("x", 5<<20): "1:+Ia=1 line 2: it has over",
	} {
		var reader io.Reader = strings.NewReader(input)
		if len(input) < 100 {
			reader = iotest.OneByteReader(reader)
		}
		if got := readAll(t, reader); !strings.HasPrefix(got, want) || !strings.Contains(want, "line") && got != want {
			t.Errorf("%.60q gives %q, want %q", input, got, want)
		}
	}
}

func TestRowsKeepTheirOrderAcrossChunks(t *testing.T) {
	const rows = 3 * chunkRecords
	next := 1
	for c := range chunks(t.Context(), recordsOf(t, strings.NewReader(strings.Repeat("{}\n", rows)))) {
		for _, r := range c.records {
			if r.line != next || len(c.rows) > chunkRecords {
				t.Fatalf("line %d in a chunk of %d, want line %d", r.line, len(c.rows), next)
			}
			next++
		}
	}
	if next != rows+1 {
		t.Errorf("it ended before line %d, want %d lines", next, rows)
	}
}

func TestTheLongestLine(t *testing.T) {
	const row = `{"key":"a","value":1}`
	longest := row + strings.Repeat(" ", maxRecord-len(row))
	if got := readAll(t, strings.NewReader(longest+"\r\n"+longest+" \n")); !strings.HasPrefix(got, "1:+Ia=1 line 2: it has over") {
		t.Errorf("got %q, want the first line read and the second refused as too long", got)
	}
}

func TestUTF16IsConvertedOrRefused(t *testing.T) {
	key := strings.Repeat("€😀", 2000)
	input := []byte("\xfe\xff")
	for _, unit := range slices.Concat(utf16.Encode([]rune(`{"key":"`+key+"\"}\n{\"key\":\"")), []uint16{0xd800, '"', '}'}) {
		input = binary.BigEndian.AppendUint16(input, unit)
	}
	for _, reader := range []io.Reader{bytes.NewReader(input), iotest.OneByteReader(bytes.NewReader(input))} {
		if got := strings.Replace(readAll(t, reader), key, "KEY", 1); !strings.HasPrefix(got, "1:+IKEY= line 2: it is not UTF-8") {
			t.Errorf("got %.80q, want the first line read and the second refused as not UTF-8", got)
		}
	}
}

func TestPlainObjects(t *testing.T) {
	newTable(t, "id:int", "unit_price:number", "at:timestamp").expect(t, Options{Format: JSON}, map[string]string{
		`{"at":1798156800000, "ID":9007199254740993, "Unit Price":123456789012345678901.234}`: `+I 9007199254740993 {"id":9007199254740993,"unit_price":123456789012345678901.234,"at":"2026-12-25T00:00:00Z"}`,
		`{"id":"7","unit_price":"1,234.50","_partition":"eu"}`:                                `+I eu/7 {"id":7,"unit_price":1234.50}`,
		`{"id":1,"unit_prise":2}`: `error: line 1 (nothing from there on was written): the table has no column "unit_prise"; the nearest is "unit_price"`,
		`{"id":1,"ID":2}`:         `error: line 1: column "id" is given twice`,
		`{"id":1,"_key":2}`:       `error: line 1: the key "2" disagrees`,
		`{"id":1,"at":20000}`:     `error: line 1: column "at" (timestamp) cannot take 20000: it could count days, seconds or smaller units since 1970, or be a spreadsheet's date; say which with --time-unit`,
		`{"id":1}{"id":2}`:        "error: line 1: it is not JSON",
		"7":                       "error: line 1: it is not an object",
	})
	newTable(t).expect(t, Options{Format: JSON, Key: []string{"region", "id"}, Partition: "p"}, map[string]string{
		`{"id":1,"Region":"a,b","n":{"x": 1.10}}`: `+I p/"a,b",1 {"id":1,"Region":"a,b","n":{"x": 1.10}}`,
		`{"_key":"k","_value":[1]}`:               "+I p/k [1]",
		`{"id":1,"region":null}`:                  `error: line 1: the row has no value for "region"`,
		`{"id":1,"id":2,"region":"a"}`:            `error: line 1: field "id" is in the key, and is given twice`,
		`{"id":[1],"region":"a"}`:                 "error: line 1: the key region,id:",
	})
}

func TestTheFlagsForTimesApplyToRowsToo(t *testing.T) {
	newTable(t, "id:int", "at:timestamp").expect(t, Options{Time: scalar.TimeForm{Order: scalar.DayFirst}}, map[string]string{
		`{"key":1,"value":{"at":"03/04/2026"}}`: `+I 1 {"id":1,"at":"2026-04-03T00:00:00Z"}`,
	})
}

func TestAFlagDoesNotHideAReservedFieldOfARow(t *testing.T) {
	newTable(t, "id:int").expect(t, Options{Mark: scalar.Point}, map[string]string{
		`{"value":{"id":1,"_partition":"eu"}}`: `error: line 1 (nothing from there on was written): the table has no column "_partition"`,
	})
}
