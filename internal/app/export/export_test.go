package export

import (
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/pkg/client"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/row"
)

var orders = messages.Table{CreateTableRequest: messages.CreateTableRequest{Key: []string{"id"}, Columns: []messages.Column{
	{Name: "id", Type: messages.IntColumn}, {Name: "=note", Type: messages.TextColumn}, {Name: "extra", Type: messages.JSONColumn},
}}}

// rowsOf returns rows that are written as "KEY VALUE", with "PARTITION/" before the key if they have one.
func rowsOf(texts ...string) scan {
	return func(yield func(messages.Row, error) bool) {
		for _, text := range texts {
			key, value, _ := strings.Cut(text, " ")
			r := messages.Row{Key: key, Value: []byte(value)}
			if partition, key, named := strings.Cut(key, "/"); named {
				r.Partition, r.Key = partition, key
			}
			if !yield(r, nil) {
				return
			}
		}
	}
}

func exported(table messages.Table, opts Options, rows ...string) string {
	var out strings.Builder
	if _, err := Write(&out, table, rowsOf(rows...), opts); err != nil {
		return "error: " + err.Error()
	}
	return out.String()
}

func TestPlainFormats(t *testing.T) {
	var untyped messages.Table
	csv, json := Options{Format: CSV}, Options{Format: JSON}
	for _, c := range []struct{ got, want string }{
		{exported(orders, csv), "id,'=note,extra\n"},
		{exported(orders, csv, `-1 {"id":-1,"=note":"a,\"b\"","extra":"x"}`, `2 {"id":2,"extra":null}`), "id,'=note,extra\n-1,\"a,\"\"b\"\"\",\"\"\"x\"\"\"\n2,,\n"},
		{exported(orders, Options{Format: JSON, Partitioned: true}, `1 {"id":1}`, `eu/1 {"id":1}`), "{\"id\":1}\n{\"id\":1,\"_partition\":\"eu\"}\n"},
		{exported(orders, csv, `1 {"id":1,"late":2}`), `error: a row has the column "late", which the table did not have when the export began; export it again`},
		{exported(untyped, csv, `a {"id":"a","n":1}`, `b {"m":[1],"id":"b"}`), "id,n,m\na,1,\nb,,[1]\n"},
		{exported(untyped, csv, `a {"id":"a","n":"x"}`, `b {"id":"x","n":"b"}`), "_key,id,n\na,a,x\nb,x,b\n"},
		{exported(untyped, Options{Format: CSV, Partitioned: true}, `a 1.10`, `eu/b {"n":1}`), "_key,_value,n,_partition\na,1.10,,\nb,,1,eu\n"},
		{exported(untyped, json, `a null`, `b {"_key":1}`, `c {"n":1,"n":2}`, `d {}`),
			`{"_key":"a","_value":null}` + "\n" + `{"_key":"b","_value":{"_key":1}}` + "\n" + `{"_key":"c","_value":{"n":1,"n":2}}` + "\n" + `{"_key":"d"}` + "\n"},
	} {
		if c.got != c.want {
			t.Errorf("got\n%s\nwant\n%s", c.got, c.want)
		}
	}
}

func TestTextThatASpreadsheetWouldRunStaysText(t *testing.T) {
	for text, want := range map[string]string{
		"=1+1": "'=1+1", "+1": "'+1", "-2+3": "'-2+3", "@x": "'@x", `\u0020=1`: "' =1", `\t1`: "'\t1", "＝1": "'＝1", "a=1": "a=1", "007": "007",
	} {
		value := fmt.Sprintf(`-1 {"id":-1,"=note":"%s"}`, text)
		if got := exported(orders, Options{Format: CSV}, value); got != "id,'=note,extra\n-1,"+want+",\n" {
			t.Errorf("%q gives %q, want the cell %q", text, got, want)
		}
		if got := exported(orders, Options{Format: CSV, Raw: true}, value); strings.Contains(got, "'") {
			t.Errorf("%q gives %q, want it as it is", text, got)
		}
	}
	if got := exported(messages.Table{}, Options{Format: CSV, Partitioned: true}, `@p/=k {"n":"+1"}`, `x {"n":-1}`); got != "_key,n,_partition\n'=k,'+1,'@p\nx,-1,\n" {
		t.Errorf("got %q, want the key, the text and the partition marked, and not the number", got)
	}
}

func TestTooManyFieldsAreRefusedOnlyAsColumns(t *testing.T) {
	var rows []string
	for i := range messages.MaxColumns + 1 {
		rows = append(rows, fmt.Sprintf(`k {"f%d":1}`, i))
	}
	if got := exported(messages.Table{}, Options{Format: CSV}, rows...); !strings.Contains(got, "use --format json") {
		t.Errorf("got %.80q, want a refusal", got)
	}
	if got := exported(messages.Table{}, Options{Format: JSON}, rows...); strings.Count(got, "\n") != len(rows) {
		t.Errorf("got %.80q, want every row", got)
	}
}

func TestAFailedExportLeavesTheOldFile(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "out.csv")
	testutil.Must(t, os.WriteFile(path, []byte("old"), 0o600))
	for _, failure := range []error{errors.New("the scan failed"), nil} {
		err := ToFile(path, func(to io.Writer) error {
			_, err := to.Write([]byte("new"))
			return errors.Join(err, failure)
		})
		want := map[bool]string{true: "new", false: "old"}[failure == nil]
		content := string(testutil.Value(os.ReadFile(path))(t))
		if files := testutil.Value(os.ReadDir(dir))(t); !errors.Is(err, failure) || content != want || len(files) != 1 {
			t.Errorf("got %v, %q and %d files, want %v and only the %s file", err, content, len(files), failure, want)
		}
		if mode := testutil.Value(os.Stat(path))(t).Mode().Perm(); mode != 0o600 {
			t.Errorf("got the mode %v, want that of the old file", mode)
		}
	}
}

func TestChangesBecomeEvents(t *testing.T) {
	change := func(kind row.Kind, key, value string) messages.Row {
		return messages.Row{Kind: kind, Key: key, Value: []byte(value)}
	}
	changelog := func(yield func(client.Changes, error) bool) {
		_ = yield(client.Changes{Snapshot: true, Rows: []messages.Row{change(row.Insert, "1", `{"id":1}`)}}, nil) &&
			yield(client.Changes{Rows: []messages.Row{
				change(row.UpdateBefore, "1", `{"id":1}`), change(row.UpdateAfter, "1", `{"id":1,"extra":2}`),
				change(row.UpdateBefore, "2", `{"id":2}`), change(row.UpdateAfter, "3", `{"id":3}`),
				change(row.Insert, "4", `{"id":4}`), change(row.Delete, "4", ""),
			}}, nil)
	}
	const want = `{"before":null,"after":{"id":1},"op":"r"}
{"before":{"id":1},"after":{"id":1,"extra":2},"op":"u"}
{"before":{"id":2},"after":null,"op":"d"}
{"before":null,"after":{"id":3},"op":"u"}
{"before":null,"after":{"id":4},"op":"c"}
{"before":{"id":4},"after":null,"op":"d"}
`
	var out strings.Builder
	testutil.Must(t, WriteChanges(&out, orders, changelog, Debezium))
	if got := regexp.MustCompile(`"source":\{.*?\},|,"ts_ms":\d+`).ReplaceAllString(out.String(), ""); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestAChangelogStopsAtABatchThatWasNotWritten(t *testing.T) {
	reader, closed := io.Pipe()
	testutil.Must(t, reader.Close())
	wentOn := false
	err := WriteChanges(closed, orders, func(yield func(client.Changes, error) bool) {
		wentOn = yield(client.Changes{Rows: []messages.Row{{Key: "1"}}}, nil)
	}, Rows)
	if wentOn || !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("got %v, and going on is %t; want the write's error and no next batch", err, wentOn)
	}
}

func TestManyFieldsThatHaveTheKeyAreSurveyedQuickly(t *testing.T) {
	var fields []string
	for i := range 80000 {
		fields = append(fields, fmt.Sprintf(`"%d":1`, i))
	}
	value := "{" + strings.Join(fields, ",") + "}"
	start := time.Now()
	got := exported(messages.Table{}, Options{Format: JSON}, slices.Repeat([]string{"1 " + value}, 4)...)
	if took := time.Since(start); got != strings.Repeat(value+"\n", 4) || took > 15*time.Second {
		t.Errorf("got %.80q after %s, want the rows as they are within seconds", got, took)
	}
}

func TestANameChoosesTabsAndGzip(t *testing.T) {
	packed := exported(orders, Options{}.ForName("Out.TSV.gz"), `1 {"id":1}`)
	got := testutil.Value(io.ReadAll(testutil.Value(gzip.NewReader(strings.NewReader(packed)))(t)))(t)
	if want := "id\t'=note\textra\n1\t\t\n"; string(got) != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
