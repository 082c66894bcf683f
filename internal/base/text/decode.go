package text

import (
	"encoding/binary"
	"io"
	"unicode/utf16"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// NewReader returns the text of r as UTF-8, without a byte order mark. Input that starts
// with a UTF-16 mark, as Windows shells write it, is converted. Other input is unchanged.
//
// Malformed input stays malformed, so that the caller's check for valid UTF-8 refuses it.
func NewReader(r io.Reader) io.Reader {
	return transform.NewReader(r, &strictDecoder{Transformer: unicode.BOMOverride(transform.Nop)})
}

// strictDecoder keeps the library from repairing malformed UTF-16. The library turns half
// a character into U+FFFD and reports no error, so two different keys could become one.
type strictDecoder struct {
	transform.Transformer
	started bool
	isUTF16 bool
}

// Transform decodes src, and then puts an invalid byte into each U+FFFD that src did not have.
func (d *strictDecoder) Transform(dst, src []byte, atEOF bool) (written, read int, err error) {
	written, read, err = d.Transformer.Transform(dst, src, atEOF)
	units := src[:read]
	if !d.started && read > 0 {
		d.started = true
		d.isUTF16 = utf16Order(units) != nil
		units = units[min(2, read):]
	}
	if !d.isUTF16 {
		return written, read, err
	}
	for i, char := range string(dst[:written]) {
		source := units[:min(2*utf16.RuneLen(char), len(units))]
		units = units[len(source):]
		if char == utf8.RuneError && string(source) != "\xff\xfd" && string(source) != "\xfd\xff" {
			dst[i] = 0xff
		}
	}
	return written, read, err
}

// utf16Order returns the byte order of text that starts with a UTF-16 byte order mark,
// and nil for any other text.
func utf16Order(start []byte) binary.ByteOrder {
	switch string(start[:min(len(start), 2)]) {
	case "\xff\xfe":
		return binary.LittleEndian
	case "\xfe\xff":
		return binary.BigEndian
	}
	return nil
}
