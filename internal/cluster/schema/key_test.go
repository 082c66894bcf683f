package schema

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"math/big"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/pkg/messages"
)

// partsByType draws a part of a key in the spelling that KeyText gives it. Equal and nearly equal
// parts are frequent.
var partsByType = map[messages.ColumnType]*rapid.Generator[string]{
	messages.TextColumn: rapid.StringOfN(rapid.RuneFrom([]rune("ab\x00\x01,\"[\\ é\U0010ffff")), 0, 3, -1),
	messages.IntColumn:  rapid.Map(rapid.OneOf(rapid.Int64Range(-2, 2), rapid.Int64()), func(n int64) string { return strconv.FormatInt(n, 10) }),
	messages.BoolColumn: rapid.SampledFrom([]string{"false", "true"}),
	messages.NumberColumn: rapid.OneOf(
		rapid.StringMatching(`0|-?(1[01]{0,2}(\.[01]?1)?|0\.[01]{0,2}1)`),
		rapid.StringMatching(`-?[1-9][0-9]{0,49}(\.[0-9]{0,49}[1-9])?`)),
	messages.TimestampColumn: rapid.Custom(func(t *rapid.T) string {
		seconds := rapid.OneOf(rapid.Int64Range(-1, 1), rapid.Int64Range(-62167219200, 253402300799)).Draw(t, "seconds")
		return time.Unix(seconds, rapid.SampledFrom([]int64{0, 1, 5e8, 1e9 - 1}).Draw(t, "nanoseconds")).UTC().Format(time.RFC3339Nano)
	}),
}

// keyTypes is the types of a key's columns.
type keyTypes []messages.ColumnType

func drawSchema(t *rapid.T) (*Schema, keyTypes) {
	types := rapid.SliceOfN(rapid.SampledFrom(Types[:len(Types)-1]), 1, 3).Draw(t, "types")
	var key, columns string
	for i, kind := range types {
		key += fmt.Sprintf("c%d ", i)
		columns += fmt.Sprintf("c%d:%s ", i, kind)
	}
	return testutil.Value(define(key, columns))(t), types
}

// draw returns the first n parts of a key.
func (types keyTypes) draw(t *rapid.T, n int) (parts []string) {
	for _, kind := range types[:n] {
		parts = append(parts, partsByType[kind].Draw(t, string(kind)))
	}
	return parts
}

// text spells a key, or its first parts.
func (types keyTypes) text(parts []string) string {
	if len(parts) == 1 && len(types) > 1 {
		return Quote(parts[0])
	}
	return JoinKey(parts)
}

// compare orders keys by the values of their parts. A key follows its own first parts.
func (types keyTypes) compare(a, b []string) int {
	for i := range min(len(a), len(b)) {
		var order int
		switch types[i] {
		case messages.IntColumn, messages.NumberColumn:
			left, _ := new(big.Rat).SetString(a[i])
			right, _ := new(big.Rat).SetString(b[i])
			order = left.Cmp(right)
		case messages.TimestampColumn:
			left, _ := time.Parse(time.RFC3339, a[i])
			right, _ := time.Parse(time.RFC3339, b[i])
			order = left.Compare(right)
		default:
			order = strings.Compare(a[i], b[i])
		}
		if order != 0 {
			return order
		}
	}
	return min(len(a)-len(b), 1)
}

func TestKeysSortByValueAndComeBackAsText(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s, types := drawSchema(t)
		var keys [][]string
		var stored [][]byte
		for range 8 {
			parts := types.draw(t, len(types))
			key := testutil.Value(s.EncodeKey(JoinKey(parts)))(t)
			if got := testutil.Value(s.KeyText(key))(t); got != JoinKey(parts) {
				t.Fatalf("%q comes back as %q", JoinKey(parts), got)
			}
			for i, other := range keys {
				if got, want := bytes.Compare(key, stored[i]), types.compare(parts, other); got != want {
					t.Fatalf("%q against %q gives %d, want %d", parts, other, got, want)
				}
			}
			keys = append(keys, parts)
			stored = append(stored, key)
		}
	})
}

func TestAKeyIsTheSameInItsRow(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s, types := drawSchema(t)
		text := JoinKey(types.draw(t, len(types)))
		if text == "" {
			return
		}
		value := testutil.Value(s.KeyColumns(text))(t)
		r := testutil.Value(s.Convert(messages.Row{Value: value}))(t)
		if !json.Valid(value) || !bytes.Equal(r.Value, value) || !bytes.Equal(r.Key, testutil.Value(s.EncodeKey(text))(t)) {
			t.Fatalf("the key %q has the row %s, which converts to %x %s", text, value, r.Key, r.Value)
		}
	})
}

func TestARangeEqualsAFilter(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s, types := drawSchema(t)
		some := func() []string {
			parts := types.draw(t, rapid.IntRange(0, len(types)).Draw(t, "parts"))
			if types.text(parts) == "" {
				return nil
			}
			return parts
		}
		from, to, prefix := some(), some(), some()
		last := len(prefix) - 1
		lower, upper, err := s.Range(types.text(from), types.text(to), types.text(prefix))
		backwards := to != nil && types.compare(from, to) > 0
		if wantError := backwards || last == len(types)-1 && types[last] != messages.TextColumn; err != nil != wantError {
			// A range that ends with the lowest key of its start is empty, and need not be refused.
			if !backwards || !bytes.Equal(testutil.Value(s.bound(types.text(from)))(t), testutil.Value(s.bound(types.text(to)))(t)) {
				t.Fatalf("got the error %v, want one: %v", err, wantError)
			}
		}
		for i := 0; i < 30 && err == nil; i++ {
			// Most keys start like one of the bounds.
			start := rapid.SampledFrom([][]string{from, to, prefix, nil}).Draw(t, "start")
			parts := types.draw(t, len(types))
			copy(parts, start[:rapid.IntRange(0, len(start)).Draw(t, "shared")])
			want := types.compare(parts, from) >= 0 && (to == nil || types.compare(parts, to) < 0)
			if last >= 0 {
				want = want && slices.Equal(parts[:last], prefix[:last]) &&
					(parts[last] == prefix[last] || types[last] == messages.TextColumn && strings.HasPrefix(parts[last], prefix[last]))
			}
			key := testutil.Value(s.EncodeKey(JoinKey(parts)))(t)
			if got := bytes.Compare(key, lower) >= 0 && (len(upper) == 0 || bytes.Compare(key, upper) < 0); got != want {
				t.Fatalf("from %q to %q with the prefix %q has %q: %v, want %v", from, to, prefix, parts, got, want)
			}
		}
	})
}

func TestOnlyBytesThatAKeyEncodesToHaveText(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s, types := drawSchema(t)
		key := testutil.Value(s.EncodeKey(JoinKey(types.draw(t, len(types)))))(t)
		for i := range key {
			changed := slices.Clone(key)
			changed[i] = rapid.SampledFrom([]byte{0, 1, 2, '0', 0x80, 0xff}).Draw(t, "byte")
			for _, other := range [][]byte{changed, key[:i]} {
				if text, err := s.KeyText(other); err == nil && !bytes.Equal(testutil.Value(s.EncodeKey(text))(t), other) {
					t.Fatalf("%x has the text %q, which is that of another key", other, text)
				}
			}
		}
	})
}

func TestTheEncodingOfKeysNeverChanges(t *testing.T) {
	s := testutil.Value(define("a b c d e f g h", "a:text b:int c:number d:number e:number f:bool g:timestamp h:text"))(t)
	got := hex.EncodeToString(testutil.Value(s.EncodeKey("ab,-1,12.50,-0.05,0.0,yes,1970-01-01T00:00:01.5Z,ab"))(t))
	want := "626300 7fffffffffffffff 02800231323500 008000caff 01 74 80000000000000011dcd6500 6162"
	if got != strings.ReplaceAll(want, " ", "") {
		t.Errorf("got %s, want %s", got, want)
	}
}
