package document

import (
	"bytes"
	"encoding/json"
	"slices"

	"github.com/tidwall/gjson"
	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

// EqualBut reports whether two values are the same apart from the order of their fields, at any depth,
// and from the fields that are ignored. It understands documents and JSON. Other values must be identical.
func EqualBut(a, b []byte, ignored []string) bool {
	if bytes.Equal(a, b) {
		return true
	}
	left, right := asDocument(a), asDocument(b)
	return left != nil && right != nil && bytes.Equal(canonical(nil, left, "", ignored), canonical(nil, right, "", ignored))
}

// asDocument returns a value that is a document or JSON as msgpack, and nil for any other.
func asDocument(data []byte) Value {
	if Check(data) == nil {
		return data
	}
	if !json.Valid(data) {
		return nil
	}
	converted, _ := FromJSON(nil, gjson.ParseBytes(data), 0) // It is nil after an error.
	return converted
}

// canonical appends a value with the entries of its maps sorted by name, and without those that are ignored.
// Prefix is what the names of the value's own fields start with.
func canonical(to []byte, v Value, prefix string, ignored []string) []byte {
	all, isMap := EntriesOf(v)
	if !isMap {
		rest := v.content()
		to = append(to, v[:len(v)-len(rest)]...)
		for len(rest) > 0 {
			var inner Value
			inner, rest = Cut(rest)
			to = canonical(to, inner, "", nil)
		}
		return to
	}
	type entry struct{ name, value []byte }
	var kept []entry
	for {
		name, value, ok := all.Next()
		if !ok {
			break
		}
		path := ""
		if name.IsText() && len(ignored) > 0 {
			path = prefix + string(name.Text())
		}
		if !slices.Contains(ignored, path) {
			kept = append(kept, entry{name, canonical(nil, memberValue(value), path+".", ignored)})
		}
	}
	slices.SortStableFunc(kept, func(a, b entry) int { return bytes.Compare(a.name, b.name) })
	to = AppendMapHeader(to, len(kept))
	for _, each := range kept {
		to = append(append(to, each.name...), each.value...)
	}
	return to
}

// memberValue returns the value of a JSON member that a hosted table has stored as binary. Any other
// value is returned as it is.
func memberValue(v Value) Value {
	if !msgpcode.IsBin(v[0]) || !bytes.HasPrefix(v.Text(), []byte(`"`)) {
		return v
	}
	all, _ := EntriesOf(asDocument(slices.Concat([]byte("{"), v.Text(), []byte("}"))))
	if _, value, ok := all.Next(); ok && len(all.Rest) == 0 {
		return value
	}
	return v
}
