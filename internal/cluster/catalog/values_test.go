package catalog

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/tamp/tamp/internal/format/tableopts"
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
