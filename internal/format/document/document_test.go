package document

import (
	"cmp"
	"math"
	"testing"
	"time"

	"github.com/tamp/tamp/internal/format/codec"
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
		{packed(1 << 53), packed(0x1p53)}, {packed(1<<53 + 1)}, {packed(uint64(math.MaxUint64 - 1))}, {packed(uint64(math.MaxUint64))}, {packed(0x1p64)},
		{packed(time.Unix(-5, 0))}, {packed(time.Unix(5, 0))}, {packed(time.Unix(5, 1))},
		{packed("")}, {packed("a"), packed([]byte("a"))}, {packed("a long text of more than thirty-two bytes")}, {packed("b")},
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
	for _, v := range []Value{packed(1_800_000_000), packed(1_800_000_000_999), packed(time.Unix(1_800_000_000, 5)), packed("2027-01-15T09:00:00+01:00")} {
		if seconds, ok := v.Seconds(); !ok || seconds != 1_800_000_000 {
			t.Errorf("%x gives %d, %v; want 1800000000, true", v, seconds, ok)
		}
	}
}

func FuzzFields(f *testing.F) {
	f.Add([]byte(packed(map[string]time.Time{"a": time.Unix(1, 1)})))
	f.Fuzz(func(t *testing.T, data []byte) {
		a := Field(data, "a")
		b := Field(data, "b")
		a.Seconds()
		if Compare(a, b) != -Compare(b, a) || !EqualBut(data, data, []string{"a"}) {
			t.Errorf("got the fields %x and %x; want a consistent order, and a document that equals itself", a, b)
		}
	})
}
