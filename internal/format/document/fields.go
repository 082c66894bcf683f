// Package document reads single fields of a msgpack map, without allocating.
package document

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"

	"github.com/vmihailenco/msgpack/v5/msgpcode"

	"github.com/tamp/tamp/internal/format/codec"
)

// MaxDepth is how deeply a document's arrays and maps may nest.
const MaxDepth = 64

var errNoMap = errors.New("it is not a map")

// Check returns an error unless data is exactly one whole msgpack map.
func Check(data []byte) error {
	if _, ok := fieldsOf(data); !ok {
		return errNoMap
	}
	return codec.CheckShape(data, MaxDepth)
}

// fields iterates over the entries of a map. left counts the entries that remain, and rest
// holds their bytes.
type fields struct {
	left uint32
	rest []byte
}

// fieldsOf starts an iteration over data. It returns false if data does not start with a
// map.
func fieldsOf(data []byte) (fields, bool) {
	switch {
	case len(data) >= 1 && msgpcode.IsFixedMap(data[0]):
		return fields{uint32(data[0] & msgpcode.FixedMapMask), data[1:]}, true
	case len(data) >= 3 && data[0] == msgpcode.Map16:
		return fields{uint32(binary.BigEndian.Uint16(data[1:])), data[3:]}, true
	case len(data) >= 5 && data[0] == msgpcode.Map32:
		return fields{binary.BigEndian.Uint32(data[1:]), data[5:]}, true
	}
	return fields{}, false
}

// next returns the next entry. It returns false at the end and at malformed data.
func (f *fields) next() (name, value Value, ok bool) {
	if f.left == 0 {
		return nil, nil, false
	}
	f.left--
	name = f.take()
	value = f.take()
	return name, value, value != nil
}

// take removes the next value from rest and returns it, or nil if it is malformed.
func (f *fields) take() Value {
	rest, err := codec.Skip(f.rest, MaxDepth)
	if err != nil {
		f.rest = nil
		return nil
	}
	value := f.rest[:len(f.rest)-len(rest)]
	f.rest = rest
	return value
}

// Field is the value of the first top-level field of that name, or nil.
func Field(data []byte, name string) Value {
	for all, _ := fieldsOf(data); ; {
		key, value, ok := all.next()
		if !ok || key.class() == classText && string(key.text()) == name {
			return value
		}
	}
}

// EqualBut reports whether two documents have the same fields in the same order,
// leaving out those that are ignored.
func EqualBut(a, b []byte, ignored []string) bool {
	if len(ignored) == 0 {
		return bytes.Equal(a, b)
	}
	left, _ := fieldsOf(a)
	right, _ := fieldsOf(b)
	for {
		leftName, leftValue := left.nextBut(ignored)
		rightName, rightValue := right.nextBut(ignored)
		if !bytes.Equal(leftName, rightName) || !bytes.Equal(leftValue, rightValue) {
			return false
		}
		if leftName == nil {
			return true
		}
	}
}

// nextBut returns the next entry whose name is not ignored, or nil at the end.
func (f *fields) nextBut(ignored []string) (name, value Value) {
	for {
		name, value, ok := f.next()
		if !ok {
			return nil, nil
		}
		if name.class() != classText || !slices.ContainsFunc(ignored, func(each string) bool { return each == string(name.text()) }) {
			return name, value
		}
	}
}
