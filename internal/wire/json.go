package wire

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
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
		return v, fmt.Errorf("field %q cannot take this %s", wrong.Field, wrong.Value)
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return v, errors.New(strings.TrimPrefix(err.Error(), "json: "))
	}
	if _, err := dec.Token(); !errors.Is(err, io.EOF) {
		return v, errors.New("text follows the object")
	}
	return v, nil
}
