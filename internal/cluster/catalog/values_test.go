package catalog

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/format/document"
	"github.com/tamp/tamp/internal/format/tableopts"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/row"
)

// FuzzValue checks that a table takes just the values that its readers can parse.
func FuzzValue(f *testing.F) {
	for _, value := range []string{`{"a":[1,-0.5e+3,true,null,"\u00e9\n"]}`, "01", "1.", "-", `"\x"`, "\"\t\"", "[1,]", "{} x", " ", "1\x00", "NaN", "\ufeff1"} {
		f.Add([]byte(value))
	}
	codec := NewCodec(&tableopts.Options{}, nil)
	f.Fuzz(func(t *testing.T, value []byte) {
		_, err := codec.ToTree(row.Row{Key: []byte("k"), Value: value})
		if want := json.Valid(value) && utf8.Valid(value) && !tooDeep(value); want != (err == nil) {
			t.Errorf("%q gives %v, want an error only for a value that readers cannot parse", value, err)
		}
	})
}

func TestAKeyThatFillsAMessageIsBlamed(t *testing.T) {
	r := row.Row{Key: make([]byte, 10_239), Value: []byte("1")}
	if err := CheckSize(r, Room(64<<10)); err != nil {
		t.Error(err)
	}
	r.Key = append(r.Key, 0)
	if err := CheckSize(r, Room(64<<10)); err == nil || !strings.Contains(err.Error(), "shorten it, to 10239") {
		t.Errorf("got %v, want advice to shorten the key to 10239 bytes", err)
	}
}

// typedCodec returns the codec of a table with the key a,b, whose column "at" orders its rows.
func typedCodec(t *testing.T, at messages.ColumnType) Codec {
	return testutil.Value(Define(messages.Table{CreateTableRequest: messages.CreateTableRequest{
		Options: map[string]string{"sequence.field": "at"},
		Key:     []string{"a", "b"},
		Columns: []messages.Column{{Name: "a", Type: messages.TextColumn}, {Name: "b", Type: messages.IntColumn}, {Name: "at", Type: at}},
	}}))(t).Codec
}

func TestASequenceFieldComparesByItsColumnsType(t *testing.T) {
	for kind, ascending := range map[messages.ColumnType][]string{
		messages.TimestampColumn: {`null`, `"0001-01-01T00:00:00Z"`, `"2026-12-25T00:00:00Z"`, `"2026-12-25T00:00:00.5Z"`, `"2026-12-25T00:00:00.55Z"`},
		messages.NumberColumn:    {`null`, `-1e999`, `-2`, `0`, `1e-999`, `9.5`, `10`, `123456789012345678901234`, `123456789012345678901235`, `1e400`, `1e401`},
	} {
		codec := typedCodec(t, kind)
		var previous []byte
		for i, at := range ascending {
			value := `{"a":"x","b":1,"at":` + at + `}`
			r := testutil.Value(codec.ToTree(testutil.Value(codec.ToLog(messages.Row{Value: []byte(value)}, 1<<20))(t)))(t)
			if i > 0 && document.CompareFields(previous, r.Value, "at") >= 0 {
				t.Errorf("%s does not sort after %s", at, ascending[i-1])
			}
			previous = r.Value
			if got := testutil.Value(codec.FromTree(r.Key, r.Value))(t); string(got) != value {
				t.Errorf("%s comes back as %s", value, got)
			}
		}
	}
}

func TestARowWhoseKeyIsEscapedTwiceStillFitsAMessage(t *testing.T) {
	codec := typedCodec(t, messages.IntColumn)
	part := `,` + strings.Repeat(`\u0001`, 10_000)
	given := messages.Row{Key: `"` + part + `",1`, Value: []byte(`{"a":"` + part + `","b":1,"at":1}`)}
	size := len(testutil.Value(json.Marshal(given))(t))
	if _, err := codec.ToLog(given, size-100); err == nil {
		t.Errorf("a line of %d bytes is accepted for less room", size)
	}
}

func TestARetractionIsRefusedOnlyIfAFieldCannotTakeIt(t *testing.T) {
	for _, c := range []struct {
		named, value string
		refused      bool
	}{
		{named: "a", value: `{"a":1}`},
		{named: "a", value: `{"a":1,"b":1}`, refused: true},
		{value: `{}`, refused: true},
	} {
		options := map[string]string{"merge-engine": "aggregation", "fields.default-aggregate-function": "max"}
		if c.named != "" {
			options["fields."+c.named+".aggregate-function"] = "sum"
		}
		codec := testutil.Value(Define(messages.Table{CreateTableRequest: messages.CreateTableRequest{Options: options}}))(t).Codec
		_, err := codec.ToLog(messages.Row{Kind: row.UpdateBefore, Key: "k", Value: []byte(c.value)}, 1<<20)
		if c.refused != (err != nil) || c.refused && !strings.Contains(err.Error(), "cannot retract") {
			t.Errorf("%+v: got the error %v", c, err)
		}
	}
}
