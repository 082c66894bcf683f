package codec

import (
	"bytes"
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"
	"regexp"
	"strings"
)

// JSON encodes v on one line, leaving <, > and & as they are.
func JSON[T any](v T) ([]byte, error) {
	var out bytes.Buffer
	enc := json.NewEncoder(&out)
	enc.SetEscapeHTML(false)
	err := enc.Encode(v)
	return bytes.TrimSuffix(out.Bytes(), []byte("\n")), err
}

// ExactJSON is JSON, but refuses text that is not UTF-8 instead of changing it.
func ExactJSON[T any](v T) ([]byte, error) {
	data, err := JSON(v)
	// The encoder writes this escape for a bad byte, and a real U+FFFD as it is.
	if bytes.Contains(bytes.ReplaceAll(data, []byte(`\\`), nil), []byte(`\ufffd`)) {
		return nil, errors.New("it has text that is not UTF-8; use that encoding")
	}
	return data, err
}

// StrictJSON decodes one JSON object, and refuses unknown fields by name. No
// input at all is the zero value.
func StrictJSON[T any](data []byte) (T, error) {
	var v T
	dec := json.NewDecoder(bytes.NewReader(bytes.TrimPrefix(data, []byte("\ufeff"))))
	dec.DisallowUnknownFields()
	err := dec.Decode(&v)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		if wrong.Field == "" {
			return v, fmt.Errorf("want an object, not a value of type %s", wrong.Value)
		}
		return v, fmt.Errorf("field %q cannot take this %s; it takes %s", embeddedName.ReplaceAllString(wrong.Field, ""), wrong.Value, formOf(wrong.Type))
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return v, errors.New(strings.TrimPrefix(err.Error(), "json: "))
	}
	if _, err := dec.Token(); !errors.Is(err, io.EOF) {
		return v, errors.New("text follows the object")
	}
	return v, nil
}

// embeddedName matches the Go name of an embedded struct, which encoding/json puts in a
// field's path although the document does not have it.
var embeddedName = regexp.MustCompile(`\b[A-Z]\w*\.`)

// formOf says which JSON values a Go type takes.
func formOf(t reflect.Type) string {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	switch zero := reflect.Zero(t); {
	case t.Kind() == reflect.String, reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextUnmarshaler]()):
		return "text"
	case t.Kind() == reflect.Bool:
		return "true or false"
	case zero.CanInt(), zero.CanUint():
		return "a whole number"
	case zero.CanFloat():
		return "a number"
	case t.Kind() == reflect.Slice:
		return "an array"
	}
	return "an object"
}
