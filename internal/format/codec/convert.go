package codec

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"unicode/utf8"

	"github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

// maxRequestDepth limits how deeply a request may nest. It is higher than any valid row
// needs, so that a row that nests too deeply is refused by the row's own check, whose
// error names the limit for rows.
const maxRequestDepth = 1000

// MsgpackToJSON gives the same document as JSON, so that both encodings of the API go
// through one decoder and cannot drift apart. Fields keep their order and their repeats.
// What JSON cannot hold is refused, since different keys would become one.
func MsgpackToJSON(data []byte) ([]byte, error) {
	if err := CheckShape(data, maxRequestDepth); err != nil {
		return nil, fmt.Errorf("malformed msgpack: %w", err)
	}
	c := converter{from: msgpack.NewDecoder(bytes.NewReader(data))}
	c.to = json.NewEncoder(&c.out)
	c.to.SetEscapeHTML(false)
	err := c.value()
	return c.out.Bytes(), err
}

// converter reads msgpack that CheckShape has passed, so no code or length is missing.
type converter struct {
	from *msgpack.Decoder
	to   *json.Encoder
	out  bytes.Buffer
}

// value converts the next msgpack value, with all that it contains.
func (c *converter) value() error {
	code, _ := c.from.PeekCode()
	switch head, _ := headOf(code); {
	case head.valuesEach == 1:
		count, _ := c.from.DecodeArrayLen()
		return c.sequence('[', count, c.value, ']')
	case head.valuesEach == 2:
		count, _ := c.from.DecodeMapLen()
		return c.sequence('{', count, c.field, '}')
	case msgpcode.IsBin(code):
		return errors.New("it has a msgpack bin; send text as str, and encode binary data as text, such as base64")
	case msgpcode.IsExt(code):
		return errors.New("it has a msgpack ext, which JSON cannot hold; send a time as a number or as text")
	}
	scalar, err := c.from.DecodeInterface()
	if text, ok := scalar.(string); ok && !utf8.ValidString(text) {
		return fmt.Errorf("%.40q is not UTF-8; use that encoding", text)
	}
	if err == nil {
		err = c.to.Encode(scalar)
	}
	if err != nil {
		return fmt.Errorf("it has a value that JSON cannot hold: %w", err)
	}
	c.out.Truncate(c.out.Len() - 1) // the encoder's newline
	return nil
}

// field converts the next key and value of a map.
func (c *converter) field() error {
	if code, _ := c.from.PeekCode(); !msgpcode.IsString(code) {
		return errors.New("a map has a key that is not a msgpack str; name each field with text")
	}
	if err := c.value(); err != nil {
		return err
	}
	c.out.WriteByte(':')
	return c.value()
}

// sequence writes count elements between two brackets, with commas between them.
func (c *converter) sequence(opening byte, count int, element func() error, closing byte) error {
	c.out.WriteByte(opening)
	for i := range count {
		if i > 0 {
			c.out.WriteByte(',')
		}
		if err := element(); err != nil {
			return err
		}
	}
	return c.out.WriteByte(closing)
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

// withNumbers replaces each json.Number in doc with an integer if it fits one, and
// otherwise with a float. It changes arrays and objects in place.
func withNumbers(doc any) any {
	switch v := doc.(type) {
	case json.Number:
		if whole, err := v.Int64(); err == nil {
			return whole
		}
		if large, err := strconv.ParseUint(string(v), 10, 64); err == nil {
			return large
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
