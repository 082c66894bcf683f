package document

import (
	"encoding/binary"
	"math"

	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

// The functions of this file append msgpack to a slice. The library's encoder needs a writer, which
// would cost a call for each byte of a merged row.

// The values of one byte.
var (
	Null  = Value{msgpcode.Nil}
	False = Value{msgpcode.False}
	True  = Value{msgpcode.True}
)

// AppendInt appends an integer in its shortest signed form.
func AppendInt(to []byte, whole int64) []byte {
	switch {
	case whole >= -32 && whole <= math.MaxInt8:
		return append(to, byte(whole))
	case whole == int64(int16(whole)):
		return binary.BigEndian.AppendUint16(append(to, msgpcode.Int16), uint16(whole))
	case whole == int64(int32(whole)):
		return binary.BigEndian.AppendUint32(append(to, msgpcode.Int32), uint32(whole))
	}
	return binary.BigEndian.AppendUint64(append(to, msgpcode.Int64), uint64(whole))
}

// AppendFloat appends a float of 64 bits.
func AppendFloat(to []byte, number float64) []byte {
	return binary.BigEndian.AppendUint64(append(to, msgpcode.Double), math.Float64bits(number))
}

// AppendDecimal appends a number that is given as JSON text, of up to 65,535 bytes.
func AppendDecimal(to []byte, text string) []byte {
	if len(text) <= math.MaxUint8 {
		to = append(to, msgpcode.Ext8, byte(len(text)))
	} else {
		to = binary.BigEndian.AppendUint16(append(to, msgpcode.Ext16), uint16(len(text)))
	}
	return append(append(to, decimalExtension), text...)
}

// AppendText appends a str value.
func AppendText[T string | []byte](to []byte, text T) []byte {
	if len(text) > int(msgpcode.FixedStrMask) && len(text) <= math.MaxUint8 {
		return append(append(to, msgpcode.Str8, byte(len(text))), text...)
	}
	return append(appendHeader(to, len(text), msgpcode.FixedStrLow, msgpcode.FixedStrMask, msgpcode.Str16), text...)
}

// AppendMapHeader appends the start of a map with that many entries.
func AppendMapHeader(to []byte, entries int) []byte {
	return appendHeader(to, entries, msgpcode.FixedMapLow, msgpcode.FixedMapMask, msgpcode.Map16)
}

// appendHeader appends a length in its type's first byte if it fits the mask, and otherwise in 16 bits
// or 32. The code for 32 bits follows that for 16.
func appendHeader(to []byte, length int, fixed, mask, code16 byte) []byte {
	switch {
	case length <= int(mask):
		return append(to, fixed|byte(length))
	case length <= math.MaxUint16:
		return binary.BigEndian.AppendUint16(append(to, code16), uint16(length))
	}
	return binary.BigEndian.AppendUint32(append(to, code16+1), uint32(length))
}
