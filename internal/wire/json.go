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

// MsgpackToJSON gives the same document as JSON, so that both encodings of the
// API go through one decoder and cannot drift apart.
func MsgpackToJSON(data []byte) ([]byte, error) {
	doc, err := Unpack[any](data)
	if err != nil {
		return nil, err
	}
	return JSON(doc)
}

// JSONToMsgpack gives the same document as msgpack. Whole numbers stay integers.
func JSONToMsgpack(data []byte) ([]byte, error) {
	dec := json.NewDecoder(bytes.NewReader(data))
	dec.UseNumber()
	var doc any
	if err := dec.Decode(&doc); err != nil {
		return nil, err
	}
	return Pack(withNumbers(doc))
}

func withNumbers(doc any) any {
	switch v := doc.(type) {
	case json.Number:
		if whole, err := v.Int64(); err == nil {
			return whole
		}
		fraction, _ := v.Float64() // the decoder has checked the syntax
		return fraction
	case []any:
		for i := range v {
			v[i] = withNumbers(v[i])
		}
	case map[string]any:
		for key := range v {
			v[key] = withNumbers(v[key])
		}
	}
	return doc
}
