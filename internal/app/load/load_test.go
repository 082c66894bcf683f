package load

import (
	"compress/gzip"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/format/scalar"
	"github.com/tamp/tamp/pkg/messages"
)

func TestAFailedWriteNamesALineOnlyIfRowsCameBeforeIt(t *testing.T) {
	if got := describeFailedWrite(0, 1); strings.Contains(got, "line") {
		t.Errorf("got %q, want no line for a failure at the first row", got)
	}
	if got := describeFailedWrite(500, 501); !strings.Contains(got, "all rows before line 501 are written") {
		t.Errorf("got %q, want the rows before line 501", got)
	}
}

func TestAFileInAnotherFormatIsNamed(t *testing.T) {
	files := map[Format]string{
		Rows:     `{"key":"1","value":{"id":1}}`,
		JSON:     `{"id":1,"name":"a"}`,
		CSV:      "id,name\n1,a",
		Debezium: `{"op":"c","after":{"id":1}}`,
	}
	goOn := func([]Rejected) error { return nil }
	for actual, content := range files {
		for given := range files {
			got := newTable(t, "id:int", "name:text").load(t, content, Options{Format: given, Reject: goOn})
			if named := strings.Contains(got, "so give --format "+string(actual)); named == (given == actual) {
				t.Errorf("%s read as %s gives %q", actual, given, got)
			}
		}
	}
	newTable(t, "id:int").expect(t, Options{Format: CSV}, map[string]string{
		"PAR1\x15\xff": "error: line 1: the file seems to be Parquet",
		"PK\x03\x04":   "error: line 1: the file seems to be a workbook",
	})
}

func gzipped(t *testing.T, content string) string {
	t.Helper()
	var packed strings.Builder
	writer := gzip.NewWriter(&packed)
	testutil.Value(writer.Write([]byte(content)))(t)
	testutil.Must(t, writer.Close())
	return packed.String()
}

func TestFilesLoadInOrderEachInItsFormat(t *testing.T) {
	table := newTable(t, "id:int")
	files := []File{fileOf(t, "a.CSV.gz", gzipped(t, "id\n1")), fileOf(t, "b.tsv", "id\n2"), fileOf(t, "c", `{"key":3,"value":{}}`), fileOf(t, "d.csv", "id\nx")}
	result, err := Load(t.Context(), table, files, Options{})
	want := []string{`+I 1 {"id":1}`, `+I 2 {"id":2}`, `+I 3 {"id":3}`}
	if !slices.Equal(table.rows, want) || result.Rows != 3 || !strings.Contains(fmt.Sprint(err), "d.csv: line 2") {
		t.Errorf("got %q, %+v and %v, want three rows and an error in the last file", table.rows, result, err)
	}
}

func TestACutGzipFileGivesNoPartOfARow(t *testing.T) {
	var content strings.Builder
	content.WriteString("id,n\n")
	for i := range 200 {
		fmt.Fprintf(&content, "%d,%d123456789\n", i, i+1)
	}
	packed := gzipped(t, content.String())
	table := newTable(t, "id:int", "n:int")
	for size := 2; size < len(packed); size += 7 {
		if got := table.load(t, packed[:size], Options{Format: CSV}); !strings.Contains(got, "unexpected EOF") {
			t.Fatalf("%d bytes give no error: %.80q", size, got)
		}
		if slices.ContainsFunc(table.rows, func(r string) bool { return !strings.HasSuffix(r, "123456789}") }) {
			t.Fatalf("%d bytes give the row %s", size, table.rows[len(table.rows)-1])
		}
	}
}

func TestRejectsKeepEachBadRowAsItWasWritten(t *testing.T) {
	input := fileOf(t, "in.csv", "id,n\r\n1,1\r\nx,2\r\n\r\n3,3\r\n,\"4\"\r\n5,\xe9\r\n6,6\r\n")
	for _, checkOnly := range []bool{false, true} {
		table := newTable(t, "id:int", "n:text")
		path := filepath.Join(t.TempDir(), "bad.jsonl")
		rejects := testutil.Value(CreateRejects(path, []File{input}))(t)
		result := testutil.Value(Load(t.Context(), table, []File{input}, Options{Reject: rejects.Add, CheckOnly: checkOnly}))(t)
		testutil.Must(t, rejects.Close())
		var got []string
		for line := range strings.Lines(string(testutil.Value(os.ReadFile(path))(t))) {
			var r Rejected
			testutil.Must(t, json.Unmarshal([]byte(line), &r))
			got = append(got, fmt.Sprintf("%d %s %q %.15s", r.Line, r.Text, r.Bytes, r.Reason))
		}
		want := []string{`3 x,2 "" column "id" (in`, `6 ,"4" "" the row has no `, "7 5,\ufffd \"5,\\xe9\" it is not UTF-8"}
		if !slices.Equal(got, want) || result != (Result{Rows: 3, Rejected: 3}) {
			t.Errorf("got %q and %+v, want %q and three good rows", got, result, want)
		}
		if written := len(table.rows); checkOnly && written != 0 || !checkOnly && written != 3 {
			t.Errorf("with CheckOnly %t the table has %q", checkOnly, table.rows)
		}
	}
}

func TestRejectsNeverReplaceAnInput(t *testing.T) {
	input := fileOf(t, "in.csv", "id\n1\n")
	other := filepath.Join(t.TempDir(), "link")
	testutil.Must(t, os.Link(input.Name, other))
	_, err := CreateRejects(other, []File{input})
	if content := testutil.Value(os.ReadFile(input.Name))(t); err == nil || len(content) == 0 {
		t.Errorf("got %v and the input %q, want an error and the input unchanged", err, content)
	}
}

func TestTheKeyFlagMustFitTheTable(t *testing.T) {
	newTable(t, "id:int").expect(t, Options{Format: CSV, Key: []string{"name"}}, map[string]string{"id\n1": "error: --key is name, but the table's key is id"})
	newTable(t, "id:int").expect(t, Options{Format: CSV, Key: []string{"ID"}}, map[string]string{"id\n1": `+I 1 {"id":1}`})
	newTable(t).expect(t, Options{Key: []string{"id"}}, map[string]string{`{"id":1}`: "error: --key is for the formats json, csv and debezium"})
}

func TestALoadFindsAColumnThatIsAddedWhileItRuns(t *testing.T) {
	table := newTable(t, "id:int")
	opts := Options{Format: JSON, Time: scalar.TimeForm{Order: scalar.DayFirst}, Latest: func() (messages.Table, error) {
		table.definition = newTable(t, "id:int", "paid_at:timestamp").definition
		return table.Definition(), nil
	}}
	got := table.load(t, `{"id":1,"Paid At":"03/04/2026"}`+"\n"+`{"id":2,"other":1}`, opts)
	const want = `+I 1 {"id":1,"paid_at":"2026-04-03T00:00:00Z"}` + "\nerror: line 2"
	if !strings.HasPrefix(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
