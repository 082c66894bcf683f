package schema

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/row"
	"github.com/tamp/tamp/pkg/store"
)

// define makes a schema of a key like "a b" and columns like "a:int b:text".
func define(key, columns string) (*Schema, error) {
	var declared []messages.Column
	for column := range strings.FieldsSeq(columns) {
		name, kind, _ := strings.Cut(column, ":")
		declared = append(declared, messages.Column{Name: name, Type: messages.ColumnType(kind)})
	}
	return New(strings.Fields(key), declared)
}

func wantInvalid(t *testing.T, what string, err error, words string) {
	t.Helper()
	if !errors.Is(err, store.CodeInvalid) || !strings.Contains(err.Error(), words) {
		t.Errorf("%s gives %v, want a refusal with %q", what, err, words)
	}
}

func TestBadDefinitionsAreRefused(t *testing.T) {
	for _, c := range [][3]string{
		{"", "a:int", "needs a key"}, {"a", "", "not a column"}, {"a a", "a:int", "twice"}, {"a", "a:json", "has no order"},
		{"a", "a:integer", "unknown type"}, {"a", "a:int a:int", "the same"}, {"a", "a:int order_id:int OrderID:int", "the same"},
		{"a", "a:int _key:text", "reserved"}, {"a", "a:int b,c:text", "cannot name"}, {"a", "a:int :text", "cannot name"},
	} {
		_, err := define(c[0], c[1])
		wantInvalid(t, c[0]+" of "+c[1], err, c[2])
	}
}

const everyType = "id:int name:text price:number paid:bool at:timestamp more:json"

func TestRowsAreConvertedWithoutLosingADigit(t *testing.T) {
	s := testutil.Value(define("id", everyType))(t)
	for _, c := range [][3]string{
		{"", `{"id":9007199254740993}`, `{"id":9007199254740993}`},
		{"", `{"price":123456789012.345678901234,"name":"007","id":"007"}`, `{"id":7,"name":"007","price":123456789012.345678901234}`},
		{"07", `{"price":" 1.50 ","name":1.50,"paid":"YES"}`, `{"id":7,"name":"1.50","price":1.50,"paid":true}`},
		{"7", `{"id":7.0,"price":"+007.10","name":null}`, `{"id":7,"name":null,"price":7.10}`},
		{"7", `{"price":1e400,"more":{"n":[9007199254740993]}}`, `{"id":7,"price":1e400,"more":{"n":[9007199254740993]}}`},
		{"7", `{"at":"2026-12-25 14:30:00.50+02:00","n\u0061me":"\u00e9"}`, `{"id":7,"name":"\u00e9","at":"2026-12-25T12:30:00.5Z"}`},
	} {
		if got, err := s.Convert(messages.Row{Key: c[0], Value: []byte(c[1])}); err != nil || string(got.Value) != c[2] {
			t.Errorf("%s gives %s, %v; want %s", c[1], got.Value, err, c[2])
		}
	}
	if got, err := s.Convert(messages.Row{Kind: row.Delete, Key: "7"}); err != nil || string(got.Value) != `{"id":7}` {
		t.Errorf("a delete gives %s, %v; want the key's column", got.Value, err)
	}
}

func TestRowsThatDoNotFitAreRefused(t *testing.T) {
	s := testutil.Value(define("id", everyType))(t)
	for _, c := range [][3]string{
		{"1", `{"names":"x"}`, `the nearest is "name"`}, {"1", `{"id":2}`, "disagrees"}, {"1", `{"id":null}`, "no value for"},
		{"", `{"name":"x"}`, "no value for"}, {"x", `{}`, "not a number"}, {"1", `[1]`, "must be an object"}, {"1", `null`, "must be an object"},
		{"1", `{"name":"a","name":"b"}`, "twice"}, {"1", `{"name":[]}`, "only a json column"}, {"1", `{"name":"\ud800"}`, "surrogate"},
		{"", `{"id":1.5}`, "whole number"}, {"", `{"id":9223372036854775808}`, "whole number"}, {"", `{"id":true}`, "not a number"},
		{"1", `{"price":"1,234"}`, "not a number"}, {"1", `{"price":""}`, "not a number"}, {"1", `{"price":"-"}`, "not a number"},
		{"1", `{"price":1e1001}`, "digits"}, {"1", `{"paid":2}`, "neither"}, {"1", `{"at":"03/04/2026"}`, "could be"},
	} {
		_, err := s.Convert(messages.Row{Key: c[0], Value: []byte(c[1])})
		wantInvalid(t, c[0]+" "+c[1], err, c[2])
	}
}

func TestAKeyOfSeveralPartsHasSeveralSpellings(t *testing.T) {
	s := testutil.Value(define("name id", everyType))(t)
	for given, want := range map[string]string{`a,01`: `a,1`, `["a",1]`: `a,1`, `"a","1"`: `a,1`, `["a,b","1"]`: `"a,b",1`, `,1`: `,1`, `[a,1`: `"[a",1`} {
		if got := testutil.Value(s.KeyText(testutil.Value(s.EncodeKey(given))(t)))(t); got != want {
			t.Errorf("%s gives %s, want %s", given, got, want)
		}
	}
	for given, words := range map[string]string{
		"a": "write it as name,id", "a,1,2": "has 3", `"a"b,1`: "whole JSON string", `"a,1`: "whole JSON string", `[null,1]`: "a key is text",
		"\xff,1": "UTF-8", `"\ud800",1`: "surrogate",
	} {
		_, err := s.EncodeKey(given)
		wantInvalid(t, given, err, words)
	}
}

func TestAWrittenBoundKeepsTheCommasOfItsOnePart(t *testing.T) {
	for given, want := range map[string][2]string{`["a,b"]`: {`a,b`, `"a,b"`}, `"a,b"`: {`a,b`, `a,b`}, `["a",1]`: {`a,1`, `a,1`}, `null`: {}, `1.50`: {"1.50", "1.50"}} {
		var bound WrittenBound
		testutil.Must(t, json.Unmarshal([]byte(given), &bound))
		if got := [2]string{bound.Text(1), bound.Text(2)}; got != want {
			t.Errorf("%s gives %q for one key column and for two, want %q", given, got, want)
		}
	}
}
