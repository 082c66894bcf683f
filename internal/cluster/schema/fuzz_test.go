package schema

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/big"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

// FuzzKeysAndRows gives two keys and a row to a table whose key has one to three columns of any
// types. Keys must come back from their stored form and sort by value. A row must keep every
// value, as encoding/json reads it.
func FuzzKeysAndRows(f *testing.F) {
	// The digits of the first argument, in base 6 and from the right, are the key's types, counted from 1.
	f.Add(uint8(1), "a,b", "a", `{"k0":"\u00e9\ud83d\ude00","text":1.50,"json":{"a":[1, 2]}}`)
	f.Add(uint8(2), "-7", "1e3", `{"k0":"7.0","int":9007199254740993,"bool":"yes"}`)
	f.Add(uint8(3), "-0.10", "-1e-2", `{"k0":1.50,"number":" +.5e3","timestamp":1798156800}`)
	f.Add(uint8(1+6*3), `"a,\"",1.5`, `["a",2]`, `{"k1":0,"k0":"","timestamp":"2026-12-25 14:30+02"}`)
	f.Add(uint8(5+6*4+36), "2026-12-25,t,x", "2026-12-25T00:00:00.5Z,no,", `{"int":null}`)
	f.Fuzz(func(t *testing.T, choice uint8, first, second, value string) {
		var types keyTypes
		key := ""
		columns := "text:text int:int number:number bool:bool timestamp:timestamp json:json"
		for rest := int(choice); rest%6 != 0 && len(types) < 3; rest /= 6 {
			key += fmt.Sprintf(" k%d", len(types))
			columns += fmt.Sprintf(" k%d:%s", len(types), Types[rest%6-1])
			types = append(types, Types[rest%6-1])
		}
		if len(types) == 0 {
			return
		}
		s := testutil.Value(define(key, columns))(t)
		firstKey, firstParts := checkKey(t, s, types, first)
		secondKey, secondParts := checkKey(t, s, types, second)
		if firstParts != nil && secondParts != nil && bytes.Compare(firstKey, secondKey) != types.compare(firstParts, secondParts) {
			t.Fatalf("%q and %q are stored as %x and %x, which have another order", first, second, firstKey, secondKey)
		}
		if text, err := s.KeyText([]byte(second)); err == nil && string(testutil.Value(s.EncodeKey(text))(t)) != second {
			t.Fatalf("%x has the text %q, which is that of another key", second, text)
		}
		if json.Valid([]byte(value)) && utf8.ValidString(value) {
			checkRow(t, s, "", value)
			checkRow(t, s, first, value)
		}
	})
}

// checkKey returns a key's stored form and the parts of its usual text, which are nil if it is refused.
func checkKey(t *testing.T, s *Schema, types keyTypes, given string) (key []byte, parts []string) {
	lower, upper, errRange := s.Range(given, "", given)
	key, err := s.EncodeKey(given)
	if err != nil {
		wantInvalid(t, given, err, "")
		return nil, nil
	}
	text := testutil.Value(s.KeyText(key))(t)
	if again := testutil.Value(s.EncodeKey(text))(t); !bytes.Equal(again, key) {
		t.Fatalf("%q is stored as %x, but its text %q as %x", given, key, text, again)
	}
	parts = testutil.Value(s.split(text))(t)
	for i, part := range testutil.Value(s.split(given))(t) {
		if !isSameValue(types[i], part, parts[i]) {
			t.Fatalf("%q comes back as %q", given, text)
		}
	}
	if errRange == nil && (bytes.Compare(key, lower) < 0 || len(upper) > 0 && bytes.Compare(key, upper) >= 0) {
		t.Fatalf("%q is stored as %x, outside its own prefix from %x to %x", given, key, lower, upper)
	}
	return key, parts
}

// isSameValue reports whether a column's stored text has the value of the given one. Spellings
// of times that only the package scalar knows are left to its own fuzzer.
func isSameValue(kind messages.ColumnType, given, stored string) bool {
	trimmed := strings.TrimSpace(given)
	switch kind {
	case messages.IntColumn, messages.NumberColumn:
		want, okGiven := new(big.Rat).SetString(trimmed)
		got, okStored := new(big.Rat).SetString(stored)
		return okGiven && okStored && got.Cmp(want) == 0
	case messages.BoolColumn:
		return stored == fmt.Sprint(strings.ContainsAny(trimmed[:1], "tTyY1"))
	case messages.TimestampColumn:
		want, errGiven := time.Parse(time.RFC3339, trimmed)
		got, errStored := time.Parse(time.RFC3339, stored)
		return errStored == nil && (errGiven != nil || got.Equal(want))
	default:
		return stored == given
	}
}

// fieldsOf returns the text of an object's strings and the JSON of its other values, without its nulls.
func fieldsOf(t *testing.T, object []byte) map[string]string {
	var raw map[string]json.RawMessage
	testutil.Must(t, json.Unmarshal(object, &raw))
	fields := map[string]string{}
	for name, value := range raw {
		text := string(value)
		if value[0] == '"' {
			testutil.Must(t, json.Unmarshal(value, &text))
		}
		if string(value) != null {
			fields[name] = text
		}
	}
	return fields
}

func checkRow(t *testing.T, s *Schema, key, value string) {
	r, err := s.Convert(messages.Row{Key: key, Value: []byte(value)})
	if err != nil {
		if store.CodeOf(err) != store.CodeInvalid {
			t.Fatalf("%s gives %v, want the code invalid", value, err)
		}
		return
	}
	given := fieldsOf(t, []byte(value))
	stored := fieldsOf(t, r.Value)
	for _, column := range s.Columns() {
		want, isGiven := given[column.Name]
		got, isStored := stored[column.Name]
		if isStored != (isGiven || s.InKey(column.Name)) || isGiven && !isSameValue(column.Type, want, got) {
			t.Fatalf("%s is stored as %s, with another %s", value, r.Value, column.Name)
		}
	}
	text := testutil.Value(s.KeyText(r.Key))(t)
	again := testutil.Value(s.Convert(messages.Row{Key: text, Value: r.Value}))(t)
	if !bytes.Equal(again.Key, r.Key) || !bytes.Equal(again.Value, r.Value) {
		t.Fatalf("%x %s changes to %x %s when it is written again", r.Key, r.Value, again.Key, again.Value)
	}
	onlyKey := testutil.Value(s.WithKeyColumns(r.Key, []byte("{}")))(t)
	if again := testutil.Value(s.Convert(messages.Row{Value: onlyKey}))(t); !bytes.Equal(again.Key, r.Key) {
		t.Fatalf("the key %x has the columns %s, whose key is %x", r.Key, onlyKey, again.Key)
	}
}
