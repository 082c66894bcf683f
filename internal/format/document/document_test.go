package document

import (
	"cmp"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/format/codec"
	"github.com/tamp/tamp/internal/format/scalar"
)

func packed[T any](v T) Value {
	data, _ := codec.Pack(v)
	return data
}

func TestValuesCompareByWhatTheyMean(t *testing.T) {
	ascending := [][]Value{
		{nil, {0xc0}}, {packed(false)}, {packed(true)},
		{packed(math.Inf(-1))}, {packed(math.MinInt64), packed(-0x1p63)}, {packed(math.MinInt64 + 1)}, {packed(-200)},
		{packed(-1), packed(float32(-1)), {0xd1, 0xff, 0xff}}, {packed(0), packed(0.0)}, {packed(0.5)}, {packed(200), {0xd1, 0, 200}},
		{decimal("1700000000.123456701")}, {decimal("1700000000.123456789")},
		{packed(1 << 53), packed(0x1p53), decimal("9007199254740992.0")}, {decimal("9007199254740992.5")}, {packed(1<<53 + 1)}, {packed(uint64(math.MaxUint64 - 1))}, {packed(uint64(math.MaxUint64))}, {packed(0x1p64)},
		{decimal("123456789012345678901234")}, {decimal("123456789012345678901235")}, {decimal("1e400")}, {decimal("1e401")}, {packed(math.Inf(1))},
		{packed(time.Unix(-5, 0))}, {packed(time.Unix(5, 0))}, {packed(time.Unix(5, 1)), packed("1970-01-01T00:00:05.000000001Z")},
		{packed("2025-03-01")}, {packed("2025-03-01T11:00:00+02:00")}, {packed("2025-03-01T10:00:00Z"), packed("2025-03-01 10:00:00")}, {packed("2025-03-01T10:00:00.5Z")},
		{packed("2025-03-01T10:00:00.612345678912Z")}, {packed("2025-03-01T10:00:01Z")}, {packed("9999-12-31T23:59:59-05:00")},
		{packed("")}, {packed("2025-03-01Tea")}, {packed("a"), packed([]byte("a"))}, {packed("a long text of more than thirty-two bytes")}, {packed("b")},
	}
	for i, left := range ascending {
		for j, right := range ascending {
			if a, b := left[0], right[len(right)-1]; Compare(a, b) != cmp.Compare(i, j) {
				t.Errorf("%x against %x gives %d, want %d", a, b, Compare(a, b), cmp.Compare(i, j))
			}
		}
	}
}

func TestEveryFormOfATimeGivesSeconds(t *testing.T) {
	const day = 1_798_156_800
	for _, v := range []Value{
		packed(day), packed(day*1000 + 999), packed(day * 1_000_000), packed(day * 1_000_000_000), packed(day + 0.5), decimal("1798156800.123456789"),
		packed(20261225), packed(20812), packed("20261225"), packed(time.Unix(day, 5)), packed("2026-12-25T01:00:00+01:00"), packed("2026-12-25"),
		packed("2026-12-25T00:00:00.123456789012Z"),
	} {
		if seconds, err := v.Seconds(scalar.Days); err != nil || seconds != day {
			t.Errorf("%x gives %d, %v; want %d", v, seconds, err, day)
		}
	}
	for _, v := range []Value{packed(20812), packed(2026), packed(math.MaxInt64), packed("03/04/2026"), packed(true), packed(math.NaN())} {
		if seconds, err := v.Seconds(""); err == nil {
			t.Errorf("%x gives %d, want an error without a unit", v, seconds)
		}
	}
}

func decimal(text string) Value { return AppendDecimal(nil, text) }

func fromJSON(t *testing.T, text string) Value {
	t.Helper()
	return testutil.Value(FromJSON(nil, gjson.Parse(text), 0))(t)
}

func TestJSONComesBackWithEveryDigit(t *testing.T) {
	long := strings.Repeat("é", 40_000)
	for _, text := range []string{
		`{"a":[1,-33,32768,-2147483649,9223372036854775808,-0,1.10,1e400,null,true,[],{}],"b\"\\\n\u0001":{"c":"007"}}`,
		`["` + long + `","` + long[:100] + `",` + strings.Repeat("0,", 70_000) + strings.Repeat("9", 300) + `]`,
	} {
		value := fromJSON(t, text)
		testutil.Must(t, codec.CheckShape(value, MaxDepth))
		if got := string(value.AppendJSON(nil)); got != text || value.JSONSize() < len(text) || value.JSONSize() > MaxExpansion*len(value) {
			t.Errorf("%.99s comes back as %.99s, with a size of %d for %d bytes", text, got, value.JSONSize(), len(text))
		}
	}
}

func TestANameFindsANestedField(t *testing.T) {
	doc := fromJSON(t, `{"source":{"lsn":1,"a.b":{"c":2},"x":3},"source.x":4,"n":5}`)
	for name, want := range map[string]string{"source.lsn": "1", "source.a.b.c": "2", "source.x": "4", "n.x": "null", "source.": "null"} {
		if got := string(Field(doc, name).AppendJSON(nil)); got != want {
			t.Errorf("%s is %s, want %s", name, got, want)
		}
	}
}

func TestTheOrderOfFieldsIsNoDifference(t *testing.T) {
	const base = `{"a":1,"b":{"c":[{"d":1,"e":2},3],"at":1}}`
	for other, want := range map[string]bool{
		`{"b":{"at":1,"c":[{"e":2,"d":1},3]},"a":1}`: true,
		`{"b":{"at":2,"c":[{"e":2,"d":1},3]},"a":1}`: true,
		`{"a":1,"b":{"c":[3,{"d":1,"e":2}],"at":1}}`: false,
		`{"a":2,"b":{"c":[{"d":1,"e":2},3],"at":1}}`: false,
		`{"a":1,"b":{"c":[{"d":1,"e":2},3]},"at":1}`: false,
	} {
		ignored := []string{"b.at"}
		if EqualBut([]byte(base), []byte(other), ignored) != want || EqualBut(fromJSON(t, base), fromJSON(t, other), ignored) != want {
			t.Errorf("%s, as JSON or as a document: want equal to be %t", other, want)
		}
	}
	if EqualBut([]byte("one"), []byte("two"), nil) {
		t.Error("two values that are neither JSON nor documents are equal")
	}
}

func FuzzFields(f *testing.F) {
	f.Add([]byte(packed(map[string]time.Time{"a": time.Unix(1, 1)})))
	f.Fuzz(func(t *testing.T, data []byte) {
		a := Field(data, "a")
		b := Field(data, "b")
		_, _ = a.Seconds(scalar.Days)
		if Compare(a, b) != -Compare(b, a) || !EqualBut(data, data, []string{"a"}) {
			t.Errorf("got the fields %x and %x; want a consistent order, and a document that equals itself", a, b)
		}
	})
}
