package codec

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"unicode/utf16"
	"unicode/utf8"
)

// DecodeExactJSON reads a row or a request. It refuses what encoding/json would silently change,
// since different keys or names would become one: bytes that are not UTF-8, half a
// surrogate pair, and a field that is given twice. A row's value is kept as it is.
func DecodeExactJSON[T any](doc []byte) (v T, err error) {
	if !utf8.Valid(doc) {
		return v, errors.New("it is not UTF-8; use that encoding")
	}
	if v, err = StrictJSON[T](doc); err != nil {
		return v, err
	}
	return v, checkFields(doc)
}

// checkFields refuses a repeated field name or half a surrogate pair in doc, which must be
// valid JSON. It skips the content of any field named "value".
func checkFields(doc []byte) error {
	// fields holds the names seen in all objects that are still open. starts holds the
	// index in fields at which each of those objects begins.
	fields := make([][]byte, 0, 8)
	starts := make([]int, 0, 4)
	for i := 0; i < len(doc); i++ {
		switch doc[i] {
		case '{':
			starts = append(starts, len(fields))
		case '}':
			fields = fields[:starts[len(starts)-1]]
			starts = starts[:len(starts)-1]
		case '"':
			quoted := doc[i : closingQuote(doc, i)+1]
			i += len(quoted) - 1
			if HasHalfPair(quoted) {
				return fmt.Errorf("%.80s has half a surrogate pair, which is not text", quoted)
			}
			if !bytes.HasPrefix(bytes.TrimLeft(doc[i+1:], " \t\r\n"), []byte(":")) {
				continue
			}
			name := unquote(quoted)
			if slices.ContainsFunc(fields[starts[len(starts)-1]:], func(other []byte) bool { return bytes.EqualFold(name, other) }) {
				return fmt.Errorf("field %q is given twice", name)
			}
			fields = append(fields, name)
			if bytes.EqualFold(name, []byte("value")) {
				i = endOfMember(doc, i+1) - 1
			}
		}
	}
	return nil
}

// closingQuote returns the index of the quote that ends the string that starts at opening.
func closingQuote(doc []byte, opening int) int {
	i := opening + 1
	for ; doc[i] != '"'; i++ {
		if doc[i] == '\\' {
			i++
		}
	}
	return i
}

// endOfMember finds the comma or brace after the value that begins at i.
func endOfMember(doc []byte, i int) int {
	for depth := 0; ; i++ {
		switch c := doc[i]; {
		case c == '"':
			i = closingQuote(doc, i)
		case depth == 0 && (c == ',' || c == '}'):
			return i
		case c == '{' || c == '[':
			depth++
		case c == '}' || c == ']':
			depth--
		}
	}
}

// unquote returns the text of a valid JSON string. It copies only if there are escapes.
func unquote(quoted []byte) []byte {
	if bytes.IndexByte(quoted, '\\') < 0 {
		return quoted[1 : len(quoted)-1]
	}
	var text string
	_ = json.Unmarshal(quoted, &text) // it is valid
	return []byte(text)
}

// HasHalfPair reports whether a valid JSON string escapes a surrogate without its partner.
func HasHalfPair(quoted []byte) bool {
	const escape = len(`\u0000`)
	unitAt := func(i int) rune {
		if !bytes.HasPrefix(quoted[i:], []byte(`\u`)) {
			return 0
		}
		unit, _ := strconv.ParseUint(string(quoted[i+2:i+escape]), 16, 16) // it is valid
		return rune(unit)
	}
	for i := 0; i < len(quoted); i++ {
		if quoted[i] != '\\' {
			continue
		}
		if first := unitAt(i); utf16.IsSurrogate(first) {
			i += escape
			if utf16.DecodeRune(first, unitAt(i)) == utf8.RuneError {
				return true
			}
		}
		i++
	}
	return false
}
