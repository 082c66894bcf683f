package codec

import (
	"bytes"
	"errors"
	"reflect"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/tamp/tamp/pkg/store"
)

func TestDeclaredSizesAreCheckedBeforeDecoding(t *testing.T) {
	for name, data := range map[string][]byte{
		"array":     {0xdd, 0xff, 0xff, 0xff, 0xff},
		"map":       {0xdf, 0x00, 0x0f, 0xff, 0xff},
		"string":    {0xdb, 0xff, 0xff, 0xff, 0xff},
		"bytes":     {0xc6, 0x7f, 0xff, 0xff, 0xff},
		"extension": {0xc9, 0x7f, 0xff, 0xff, 0xff, 1},
		"nesting":   append(bytes.Repeat([]byte{0x91}, 1<<20), 0),
		"trailing":  {0, 0},
		"empty":     {},
	} {
		if err := CheckShape(data, maxDepth); err == nil {
			t.Errorf("%s passed, want an error", name)
		}
	}
}

type sample struct {
	Text    string            `json:"text"`
	Bytes   []byte            `json:"bytes"`
	Signed  []int64           `json:"signed"`
	Natural []uint64          `json:"natural"`
	Small   float32           `json:"small"`
	Large   float64           `json:"large"`
	Flags   map[string]bool   `json:"flags"`
	Nested  map[uint16][]int8 `json:"nested"`
}

func TestWholeValuesPassAndTheirPrefixesDoNot(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := rapid.Make[sample]().Draw(t, "value")
		want.Text = strings.Repeat(want.Text, rapid.SampledFrom([]int{1, 50, 20_000}).Draw(t, "repeat"))
		data, err := Pack(want)
		if err != nil {
			t.Fatal(err)
		}
		if got, err := Unpack[sample](data); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("got %+v, %v; want %+v", got, err, want)
		}
		if cut := rapid.IntRange(0, len(data)-1).Draw(t, "cut"); CheckShape(data[:cut], maxDepth) == nil {
			t.Fatalf("the first %d of %d bytes passed, want an error", cut, len(data))
		}
	})
}

func TestOtherVersionsAreRefused(t *testing.T) {
	newer, _ := Seal(2, "a body of another shape")
	if _, err := Unseal[sample](1, newer); !errors.Is(err, store.CodeUnsupported) {
		t.Errorf("a newer format gives %v, want unsupported", err)
	}
	bare, _ := Pack(sample{})
	if _, err := Unseal[sample](1, bare); !errors.Is(err, store.CodeDamaged) {
		t.Errorf("no format gives %v, want damaged", err)
	}
}

func TestJSONAsPeopleSaveIt(t *testing.T) {
	got, err := StrictJSON[sample]([]byte("\ufeff\r\n{\"Text\": \"a\"}\r\n\r\n"))
	if err != nil || got.Text != "a" {
		t.Errorf("got %+v, %v; want the text a", got, err)
	}
}
