package document

import (
	"bytes"
	"cmp"

	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

// Value is one whole msgpack value. Nil stands for a field that is absent.
type Value []byte

// class orders values of different types.
type class int

const (
	classNull class = iota
	classBool
	classNumber
	classTime
	classText
	classOther
)

const timestampExtension = 0xff

func (v Value) class() class {
	if len(v) == 0 {
		return classNull
	}
	switch c := v[0]; {
	case c == msgpcode.Nil:
		return classNull
	case c == msgpcode.False, c == msgpcode.True:
		return classBool
	case msgpcode.IsFixedNum(c), c >= msgpcode.Float && c <= msgpcode.Int64:
		return classNumber
	case msgpcode.IsString(c), msgpcode.IsBin(c):
		return classText
	case v.decimalText() != nil:
		return classNumber
	case (c == msgpcode.FixExt4 || c == msgpcode.FixExt8) && v[1] == timestampExtension,
		c == msgpcode.Ext8 && v[1] == 12 && v[2] == timestampExtension:
		return classTime
	}
	return classOther
}

// IsNull is true of nil, and of a field that is absent.
func (v Value) IsNull() bool { return len(v) == 0 || v[0] == msgpcode.Nil }

// Ordered is true of the values that Compare tells apart: all but arrays, maps and
// extensions other than timestamps and decimals.
func (v Value) Ordered() bool { return v.class() != classOther }

// IsText is true of a str or bin value.
func (v Value) IsText() bool { return len(v) > 0 && (msgpcode.IsString(v[0]) || msgpcode.IsBin(v[0])) }

// IsNumber is true of an integer, a float or a decimal.
func (v Value) IsNumber() bool { return v.class() == classNumber }

// IsBool is true of both booleans.
func (v Value) IsBool() bool { return v.class() == classBool }

// IsMap is true of a map.
func (v Value) IsMap() bool {
	_, ok := EntriesOf(v)
	return ok
}

// Text returns the bytes of a str or bin value without its header.
func (v Value) Text() []byte {
	switch v[0] {
	case msgpcode.Str8, msgpcode.Bin8:
		return v[2:]
	case msgpcode.Str16, msgpcode.Bin16:
		return v[3:]
	case msgpcode.Str32, msgpcode.Bin32:
		return v[5:]
	}
	return v[1:]
}

// Compare orders null, then booleans, numbers, times and other text. Numbers compare exactly, whatever
// their encoding. Timestamps, and text that is an ISO 8601 time, compare as instants.
func Compare(a, b Value) int {
	kind, instantA := a.orderClass()
	other, instantB := b.orderClass()
	if kind != other {
		return cmp.Compare(kind, other)
	}
	switch kind {
	case classBool:
		return cmp.Compare(a[0], b[0])
	case classNumber:
		return compareNumbers(a, b)
	case classTime:
		return instantA.Compare(instantB)
	case classText:
		return bytes.Compare(a.Text(), b.Text())
	default:
		return 0
	}
}

// CompareFields is Compare for one field of two documents.
//
// A hosted table stores a JSON number as the nearest float, and its text in a later entry of the same
// name. That text decides where the floats cannot.
func CompareFields(a, b []byte, name string) int {
	x, afterX := find(a, name)
	y, afterY := find(b, name)
	if x.IsNumber() && y.IsNumber() && (x.IsFloat() || y.IsFloat()) && x.Float() == y.Float() {
		return compareNumbers(exactNumber(x, afterX, name), exactNumber(y, afterY, name))
	}
	return Compare(x, y)
}

// exactNumber returns the decimal that a later entry gives for a float, or else the number itself.
func exactNumber(number Value, later Entries, name string) Value {
	for number.IsFloat() {
		key, value, ok := later.Next()
		if !ok {
			break
		}
		if key.IsText() && string(key.Text()) == name && value.IsText() {
			text := value.Text()
			exact := Value(AppendDecimal(nil, string(text[bytes.LastIndexByte(text, ':')+1:])))
			// A decimal that does not round to the float would make the order inconsistent.
			if _, ok := exact.Decimal(); ok && exact.Float() == number.Float() {
				return exact
			}
		}
	}
	return number
}
