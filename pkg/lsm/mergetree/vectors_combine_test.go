package mergetree

import (
	"encoding/json"
	"maps"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/format/codec"
	"github.com/tamp/tamp/internal/format/tableopts"
	"github.com/tamp/tamp/pkg/row"
)

type combiningVector struct {
	ID      string
	Options map[string]string
	Types   map[string]string
	Rows    []struct {
		Kind  row.Kind
		Value map[string]json.RawMessage
	}
	Expect struct {
		Value map[string]json.RawMessage
		Error bool
	}
}

// document returns the fields as msgpack, with the vector's types.
func (v combiningVector) document(t *testing.T, fields map[string]json.RawMessage) []byte {
	typed := object{}
	for name, value := range fields {
		into := map[string]any{"int": new(int64), "double": new(float64), "string": new(string), "bool": new(bool)}[v.Types[name]]
		testutil.Must(t, json.Unmarshal(value, into))
		typed[name] = into
	}
	return testutil.Value(codec.Pack(typed))(t)
}

// notNull decodes a document to JSON text by field, and leaves out its nulls.
func notNull(t *testing.T, document []byte) map[string]string {
	fields := map[string]string{}
	for name, value := range testutil.Value(codec.Unpack[object](document))(t) {
		if value != nil {
			fields[name] = strings.Replace(string(testutil.Value(json.Marshal(value))(t))+";", "-0;", "0;", 1)
		}
	}
	return fields
}

// checkCombining writes a vector's rows to a real tree, once into one buffer and once with a flush after each.
func checkCombining(t *testing.T, v combiningVector) {
	for _, flushes := range []bool{false, true} {
		value, found, failed := v.run(t, flushes)
		agrees := failed == v.Expect.Error && (failed || found == (v.Expect.Value != nil))
		if agrees && found && !failed {
			agrees = maps.Equal(notNull(t, value), notNull(t, v.document(t, v.Expect.Value)))
		}
		// These record what looks accidental in Paimon, and tamp's removal forgets everything.
		if !agrees && !strings.HasSuffix(v.ID, "-odd") {
			t.Errorf("with flushes %t: got %x, found %t and failed %t; want %s", flushes, value, found, failed, testutil.Value(json.Marshal(v.Expect))(t))
		}
	}
}

// run returns the key's value. Failed is set if the options or a row were refused, or a row was left out.
func (v combiningVector) run(t *testing.T, flushes bool) (value []byte, found, failed bool) {
	tree, err := Open("tree", Config{Options: v.Options, FS: vfs.NewMem()})
	if err != nil {
		return nil, false, true
	}
	defer tree.Close() //nolint:errcheck // it never fails
	// A tree has no columns, so they are checked here as a hosted table checks them.
	hasDefault := false
	for name, kind := range v.Types {
		valueType := map[string]tableopts.ValueType{"int": tableopts.NumberType, "double": tableopts.NumberType, "string": tableopts.TextType, "bool": tableopts.BoolType}[kind]
		failed = failed || tree.options.CheckField([]byte(name), valueType) != nil
		hasDefault = hasDefault || tree.options.Combining.Rules[name] == nil
	}
	for _, r := range v.Rows {
		if failed || hasDefault && tree.options.CheckDefaultRetracts(r.Kind) != nil ||
			tree.Writer().Write(t.Context(), row.Row{Kind: r.Kind, Key: []byte("k"), Value: v.document(t, r.Value)}) != nil {
			return nil, false, true
		}
		if flushes {
			testutil.Must(t, tree.Writer().Flush(t.Context()))
		}
	}
	value, found, err = tree.Get([]byte("k"))
	testutil.Must(t, err)
	return value, found, testutil.Value(tree.Writer().Commit(t.Context(), 1))(t).LeftOut().Rows > 0
}
