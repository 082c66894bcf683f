package document

import (
	"cmp"
	"encoding/binary"
	"math"
	"math/big"
	"strconv"

	"github.com/cockroachdb/apd/v3"
	"github.com/vmihailenco/msgpack/v5/msgpcode"

	"github.com/tamp/tamp/internal/format/scalar"
)

// decimalExtension is the type of the msgpack extension that holds a number as its JSON text. It is
// always written as ext 8 or ext 16.
const decimalExtension = 'd'

// maxDecimalText is the most bytes of a decimal that is read as a number, because parsing takes
// quadratic time.
const maxDecimalText = 2*scalar.MaxDigits + len("-.e-0000")

// decimalText returns the text of a decimal, or nil for any other value.
func (v Value) decimalText() []byte {
	switch {
	case len(v) > 3 && v[0] == msgpcode.Ext8 && v[2] == decimalExtension:
		return v[3:]
	case len(v) > 4 && v[0] == msgpcode.Ext16 && v[3] == decimalExtension:
		return v[4:]
	}
	return nil
}

// IsFloat is true of a binary floating-point number.
func (v Value) IsFloat() bool {
	return len(v) > 0 && (v[0] == msgpcode.Float || v[0] == msgpcode.Double)
}

// Int returns the value of an integer, and false for anything else or for one beyond 64 signed bits.
func (v Value) Int() (int64, bool) {
	c := v[0]
	if msgpcode.IsFixedNum(c) {
		return int64(int8(c)), true
	}
	if c < msgpcode.Uint8 || c > msgpcode.Int64 {
		return 0, false
	}
	signed := c >= msgpcode.Int8
	var whole int64
	if signed && v[1] >= 0x80 {
		whole = -1
	}
	for _, b := range v[1:] {
		whole = whole<<8 | int64(b)
	}
	return whole, signed || whole >= 0
}

// Float returns the float that is nearest to a number.
func (v Value) Float() float64 {
	if whole, ok := v.Int(); ok {
		return float64(whole)
	}
	switch v[0] {
	case msgpcode.Float:
		return float64(math.Float32frombits(binary.BigEndian.Uint32(v[1:])))
	case msgpcode.Double:
		return math.Float64frombits(binary.BigEndian.Uint64(v[1:]))
	case msgpcode.Uint64:
		return float64(binary.BigEndian.Uint64(v[1:]))
	}
	near, _ := strconv.ParseFloat(string(v.decimalText()), 64) // It is infinite if out of range, which still compares.
	return near
}

// Decimal returns the exact value of a number, and false if that is not finite or is unreadable.
func (v Value) Decimal() (*apd.Decimal, bool) {
	if whole, ok := v.Int(); ok {
		return apd.New(whole, 0), true
	}
	text := string(v.decimalText())
	switch {
	case v[0] == msgpcode.Uint64:
		text = strconv.FormatUint(binary.BigEndian.Uint64(v[1:]), 10)
	case v.IsFloat() && !math.IsNaN(v.Float()):
		text = big.NewFloat(v.Float()).Text('e', 767) // No float has more digits.
	}
	if len(text) > maxDecimalText {
		return nil, false
	}
	number, _, err := apd.NewFromString(text)
	return number, err == nil && number.Form == apd.Finite
}

// compareNumbers compares exactly. Rounding never reverses an order, so the floats decide unless they
// are equal.
func compareNumbers(a, b Value) int {
	wholeA, isIntA := a.Int()
	wholeB, isIntB := b.Int()
	if isIntA && isIntB {
		return cmp.Compare(wholeA, wholeB)
	}
	if order := cmp.Compare(a.Float(), b.Float()); order != 0 || a.IsFloat() && b.IsFloat() {
		return order
	}
	exactA, okA := a.Decimal()
	exactB, okB := b.Decimal()
	switch {
	case okA && okB:
		return exactA.Cmp(exactB)
	case okA == okB:
		return 0
	case okB == (a.Float() >= 0): // What has no exact value, such as infinity, is the further from zero.
		return 1
	}
	return -1
}
