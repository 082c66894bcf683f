package document

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"math"
	"time"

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
	case (c == msgpcode.FixExt4 || c == msgpcode.FixExt8) && v[1] == timestampExtension,
		c == msgpcode.Ext8 && v[1] == 12 && v[2] == timestampExtension:
		return classTime
	}
	return classOther
}

// IsNull is true of nil, and of a field that is absent.
func (v Value) IsNull() bool { return v.class() == classNull }

// Ordered is true of the values that Compare tells apart: all but arrays, maps and
// extensions other than timestamps.
func (v Value) Ordered() bool { return v.class() != classOther }

// Compare orders null, then booleans, numbers, timestamps and text. Numbers compare
// by value, whatever their encoding.
func Compare(a, b Value) int {
	kind := a.class()
	if other := b.class(); kind != other {
		return cmp.Compare(kind, other)
	}
	switch kind {
	case classBool:
		return cmp.Compare(a[0], b[0])
	case classNumber:
		nearA, restA := a.number()
		nearB, restB := b.number()
		return cmp.Or(cmp.Compare(nearA, nearB), cmp.Compare(restA, restB))
	case classTime:
		return a.timestamp().Compare(b.timestamp())
	case classText:
		return bytes.Compare(a.text(), b.text())
	default:
		return 0
	}
}

// Seconds reads a Unix time: a timestamp, RFC 3339 text, or an integer, which from
// 10¹² on counts milliseconds.
func (v Value) Seconds() (int64, bool) {
	switch v.class() {
	case classTime:
		return v.timestamp().Unix(), true
	case classText:
		at, err := time.Parse(time.RFC3339, string(v.text()))
		return at.Unix(), err == nil
	case classNumber:
		magnitude, negative, ok := v.integer()
		if negative {
			return -int64(magnitude), ok
		}
		if magnitude >= 1e12 {
			magnitude /= 1000
		}
		return int64(magnitude), ok
	default:
		return 0, false
	}
}

// text returns the bytes of a str or bin value without its header.
func (v Value) text() []byte {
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

// integer returns the magnitude and sign of a number. It returns false for a float.
func (v Value) integer() (magnitude uint64, negative, ok bool) {
	c := v[0]
	if c == msgpcode.Float || c == msgpcode.Double {
		return 0, false, false
	}
	digits := v[1:]
	if msgpcode.IsFixedNum(c) {
		digits = v
	}
	unsigned := c >= msgpcode.Uint8 && c <= msgpcode.Uint64
	negative = !unsigned && digits[0] >= 0x80
	if negative {
		magnitude = math.MaxUint64
	}
	for _, b := range digits {
		magnitude = magnitude<<8 | uint64(b)
	}
	if negative {
		magnitude = -magnitude
	}
	return magnitude, negative, true
}

// number splits a value into a float and a remainder, because a float alone cannot
// tell large integers apart.
func (v Value) number() (near float64, rest int64) {
	switch v[0] {
	case msgpcode.Float:
		return float64(math.Float32frombits(binary.BigEndian.Uint32(v[1:]))), 0
	case msgpcode.Double:
		return math.Float64frombits(binary.BigEndian.Uint64(v[1:])), 0
	}
	magnitude, negative, _ := v.integer()
	near = float64(magnitude)
	if near == 1<<64 {
		rest = int64(magnitude) // which wraps to its distance below 2⁶⁴
	} else {
		rest = int64(magnitude - uint64(near))
	}
	if negative {
		return -near, -rest
	}
	return near, rest
}

// timestamp decodes any of the three sizes of msgpack's timestamp extension.
func (v Value) timestamp() time.Time {
	switch v[0] {
	case msgpcode.FixExt4:
		return time.Unix(int64(binary.BigEndian.Uint32(v[2:])), 0)
	case msgpcode.FixExt8:
		both := binary.BigEndian.Uint64(v[2:])
		return time.Unix(int64(both&(1<<34-1)), int64(both>>34))
	}
	return time.Unix(int64(binary.BigEndian.Uint64(v[7:])), int64(binary.BigEndian.Uint32(v[3:])))
}
