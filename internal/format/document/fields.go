// Package document reads, compares and builds the values of a merge tree whose options name fields.
// Such a value is a msgpack map.
package document

import (
	"encoding/binary"
	"errors"
	"strings"

	"github.com/vmihailenco/msgpack/v5/msgpcode"

	"github.com/tamp/tamp/internal/format/codec"
)

// MaxDepth is how deeply a document's arrays and maps may nest.
const MaxDepth = 64

var errNoMap = errors.New("it is not a map")

// Check returns an error unless data is exactly one whole msgpack map.
func Check(data []byte) error {
	all, ok := EntriesOf(data)
	if !ok {
		return errNoMap
	}
	// Most documents have only values whose first byte gives their size.
	values, at := 2*uint64(all.left), 0
	for ; values > 0 && at < len(all.Rest) && fixedSizes[all.Rest[at]] > 0; values-- {
		at += int(fixedSizes[all.Rest[at]])
	}
	if values == 0 && at == len(all.Rest) {
		return nil
	}
	return codec.CheckShape(data, MaxDepth)
}

// Entries iterates over the entries of a map.
type Entries struct {
	// left counts the entries that remain.
	left uint32
	// Rest holds the bytes of those entries, and whatever follows the map.
	Rest []byte
}

// EntriesOf starts an iteration over data. It returns false if data does not start with a map.
func EntriesOf(data []byte) (Entries, bool) {
	switch {
	case len(data) >= 1 && msgpcode.IsFixedMap(data[0]):
		return Entries{uint32(data[0] & msgpcode.FixedMapMask), data[1:]}, true
	case len(data) >= 3 && data[0] == msgpcode.Map16:
		return Entries{uint32(binary.BigEndian.Uint16(data[1:])), data[3:]}, true
	case len(data) >= 5 && data[0] == msgpcode.Map32:
		return Entries{binary.BigEndian.Uint32(data[1:]), data[5:]}, true
	}
	return Entries{}, false
}

// Next returns the next entry. It returns false at the end and at malformed data.
func (e *Entries) Next() (name, value Value, ok bool) {
	if e.left == 0 {
		return nil, nil, false
	}
	e.left--
	if rest := e.Rest; len(rest) > 0 {
		if middle := int(fixedSizes[rest[0]]); middle > 0 && middle < len(rest) {
			if end := middle + int(fixedSizes[rest[middle]]); end > middle && end <= len(rest) {
				e.Rest = rest[end:]
				return rest[:middle:middle], rest[middle:end:end], true
			}
		}
	}
	name, e.Rest = Cut(e.Rest)
	value, e.Rest = Cut(e.Rest)
	return name, value, value != nil
}

// Cut returns the first value of data and what follows it. Both are nil if that value is malformed.
func Cut(data []byte) (first Value, rest []byte) {
	if len(data) == 0 {
		return nil, nil
	}
	if size := int(fixedSizes[data[0]]); size > 0 && size <= len(data) {
		return data[:size:size], data[size:]
	}
	rest, err := codec.Skip(data, MaxDepth)
	if err != nil {
		return nil, nil
	}
	size := len(data) - len(rest)
	return data[:size:size], rest
}

// fixedSizes has the size of each value whose first byte alone gives that, and zero for the others.
var fixedSizes = func() (sizes [256]uint8) {
	for i := range sizes {
		switch c := byte(i); {
		case msgpcode.IsFixedNum(c), c == msgpcode.Nil, c == msgpcode.False, c == msgpcode.True:
			sizes[c] = 1
		case msgpcode.IsFixedString(c):
			sizes[c] = 1 + c&msgpcode.FixedStrMask
		case c >= msgpcode.Uint8 && c <= msgpcode.Int64:
			sizes[c] = 1 + 1<<(c&3)
		case c == msgpcode.Double:
			sizes[c] = 9
		}
	}
	return sizes
}()

// Field returns the value of the first field of that name, or nil. If there is none, a name such as
// source.lsn finds the field lsn in the field source.
func Field(data []byte, name string) Value {
	value, _ := find(data, name)
	return value
}

// find is Field, and also returns the entries that follow that field.
func find(data []byte, name string) (Value, Entries) {
	var parent Value
	var inner string
	for all, _ := EntriesOf(data); ; {
		key, value, ok := all.Next()
		if !ok {
			break
		}
		if !key.IsText() {
			continue
		}
		text := key.Text()
		if string(text) == name {
			return value, all
		}
		if len(text) < len(name) && name[len(text)] == '.' && parent == nil && value.IsMap() && strings.HasPrefix(name, string(text)) {
			parent = value
			inner = name[len(text)+1:]
		}
	}
	if parent == nil {
		return nil, Entries{}
	}
	return find(parent, inner)
}
