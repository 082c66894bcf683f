package text

import (
	"encoding/binary"
	"unicode/utf16"
	"unicode/utf8"
)

// UTF16Order gives the byte order that start's mark names, or nil if it is not UTF-16.
func UTF16Order(start []byte) binary.ByteOrder {
	switch string(start[:min(len(start), 2)]) {
	case "\xff\xfe":
		return binary.LittleEndian
	case "\xfe\xff":
		return binary.BigEndian
	}
	return nil
}

// AppendUTF16 appends src as UTF-8, and says how much it used: all of it if it is the last.
// Half a character becomes a byte that is not UTF-8, so that it is refused and not replaced.
func AppendUTF16(dst, src []byte, order binary.ByteOrder, last bool) (_ []byte, used int) {
	const bad = 0xff
	for used < len(src) {
		rest := src[used:]
		switch {
		case len(rest) >= 2 && !utf16.IsSurrogate(rune(order.Uint16(rest))):
			dst, used = utf8.AppendRune(dst, rune(order.Uint16(rest))), used+2
		case len(rest) >= 4:
			if char := utf16.DecodeRune(rune(order.Uint16(rest)), rune(order.Uint16(rest[2:]))); char != utf8.RuneError {
				dst, used = utf8.AppendRune(dst, char), used+4
			} else {
				dst, used = append(dst, bad), used+2
			}
		case last:
			return append(dst, bad), len(src)
		default:
			return dst, used
		}
	}
	return dst, used
}
