// Package codec encodes and decodes msgpack and JSON, within limits.
package codec

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

const (
	maxDepth    = 16
	maxElements = 1 << 20 // in one array or map
)

// Pack encodes v as msgpack, with its JSON field names.
func Pack[T any](v T) ([]byte, error) {
	var out bytes.Buffer
	enc := msgpack.GetEncoder()
	defer msgpack.PutEncoder(enc)
	enc.Reset(&out)
	enc.SetCustomStructTag("json")
	enc.UseCompactInts(true)
	err := enc.Encode(v)
	return out.Bytes(), err
}

// Unpack decodes msgpack from an untrusted source. Malformed input gives an error, and
// never a panic or a huge allocation.
func Unpack[T any](data []byte) (v T, err error) {
	if err := CheckShape(data, maxDepth); err != nil {
		return v, fmt.Errorf("malformed msgpack: %w", err)
	}
	// The library panics on some well-formed input, such as a map as a map key.
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("malformed msgpack: %v", p)
		}
	}()
	dec := msgpack.NewDecoder(bytes.NewReader(data))
	dec.SetCustomStructTag("json")
	err = dec.Decode(&v)
	return v, err
}

// CheckShape checks that data is exactly one value, and that it holds as many bytes as its
// lengths declare. The library would allocate whatever a length asks for.
func CheckShape(data []byte, depth int) error {
	rest, err := Skip(data, depth)
	if err == nil && len(rest) > 0 {
		return errors.New("bytes follow the value")
	}
	return err
}

var errTruncated = errors.New("a declared length passes the end")

// Skip gives what follows data's first value, which may nest to the given depth.
func Skip(data []byte, depth int) ([]byte, error) { return skipValue(data, 0, depth) }

// skipValue returns what follows the first value of data. That value is depth levels deep.
func skipValue(data []byte, depth, maxDepth int) ([]byte, error) {
	if len(data) == 0 {
		return nil, errTruncated
	}
	if depth > maxDepth {
		return nil, fmt.Errorf("nested deeper than %d", maxDepth)
	}
	head, ok := headOf(data[0])
	if !ok {
		return nil, fmt.Errorf("unknown type 0x%02x", data[0])
	}
	data = data[1:]
	if len(data) < head.lengthBytes {
		return nil, errTruncated
	}
	length := head.length
	for _, b := range data[:head.lengthBytes] {
		length = length<<8 | uint64(b)
	}
	data = data[head.lengthBytes:]
	if head.valuesEach == 0 {
		length += head.extra
		if length > uint64(len(data)) {
			return nil, errTruncated
		}
		return data[length:], nil
	}
	if length > maxElements {
		return nil, fmt.Errorf("more than %d elements", maxElements)
	}
	var err error
	for range length * head.valuesEach {
		if data, err = skipValue(data, depth+1, maxDepth); err != nil {
			return nil, err
		}
	}
	return data, nil
}

// head is what the first byte of a value says about the bytes that follow it.
type head struct {
	length      uint64 // the length, if the first byte holds it
	lengthBytes int    // otherwise, how many of the next bytes hold the length
	valuesEach  uint64 // 1 for an array and 2 for a map; else length counts bytes
	extra       uint64 // an extension's type byte
}

// headOf decodes the first byte of a value. It returns false if msgpack does not use that
// byte.
func headOf(c byte) (head, bool) {
	switch {
	case msgpcode.IsFixedNum(c), c == msgpcode.Nil, c == msgpcode.False, c == msgpcode.True:
		return head{}, true
	case msgpcode.IsFixedString(c):
		return head{length: uint64(c & msgpcode.FixedStrMask)}, true
	case msgpcode.IsFixedArray(c):
		return head{length: uint64(c & msgpcode.FixedArrayMask), valuesEach: 1}, true
	case msgpcode.IsFixedMap(c):
		return head{length: uint64(c & msgpcode.FixedMapMask), valuesEach: 2}, true
	case c >= msgpcode.Bin8 && c <= msgpcode.Bin32:
		return head{lengthBytes: 1 << (c - msgpcode.Bin8)}, true
	case c >= msgpcode.Str8 && c <= msgpcode.Str32:
		return head{lengthBytes: 1 << (c - msgpcode.Str8)}, true
	case c >= msgpcode.Ext8 && c <= msgpcode.Ext32:
		return head{lengthBytes: 1 << (c - msgpcode.Ext8), extra: 1}, true
	case c >= msgpcode.FixExt1 && c <= msgpcode.FixExt16:
		return head{length: 1 << (c - msgpcode.FixExt1), extra: 1}, true
	case c == msgpcode.Float, c == msgpcode.Double:
		return head{length: 4 << (c - msgpcode.Float)}, true
	case c >= msgpcode.Uint8 && c <= msgpcode.Int64:
		return head{length: 1 << ((c - msgpcode.Uint8) % 4)}, true
	case c == msgpcode.Array16, c == msgpcode.Array32:
		return head{lengthBytes: 2 << (c - msgpcode.Array16), valuesEach: 1}, true
	case c == msgpcode.Map16, c == msgpcode.Map32:
		return head{lengthBytes: 2 << (c - msgpcode.Map16), valuesEach: 2}, true
	}
	return head{}, false
}
