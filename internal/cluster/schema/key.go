package schema

import (
	"bytes"
	"encoding/binary"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/cockroachdb/apd/v3"
	"github.com/tidwall/gjson"

	"github.com/tamp/tamp/internal/format/scalar"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

// An encoded key is its parts one after the other, in the form that docs/reference/formats.md
// gives. Stored rows depend on that form, so it never changes.
const (
	signBit = 1 << 63
	// maxKeyDigits keeps the text of a key within the room that a message has for it.
	maxKeyDigits = 100

	// A number starts with one of these bytes.
	negative, zero, positive = 0, 1, 2
	// pointBias is added to the place of a number's decimal point, which may be negative.
	pointBias = 1 << 15
)

// textEnd follows text that is not the key's last part. Text is UTF-8, whose bytes are below
// 0xff, so adding one to each of them leaves zero free to sort before all text.
const textEnd = 0

// EncodeKey returns the stored form of a key's text.
func (s *Schema) EncodeKey(key string) ([]byte, error) {
	if s == nil {
		return []byte(key), nil
	}
	parts, err := s.wholeKey(key)
	if err != nil {
		return nil, err
	}
	return s.encode(parts)
}

// wholeKey returns the converted JSON of all parts of a key's text.
func (s *Schema) wholeKey(key string) ([]string, error) {
	parts, err := s.split(key)
	if err == nil && len(parts) < len(s.key) {
		return nil, s.wrongParts(key, len(parts))
	}
	if err != nil {
		return nil, err
	}
	return s.convertParts(parts)
}

// split returns the parts of a key's text, which may be fewer than the key has.
func (s *Schema) split(key string) ([]string, error) {
	if !utf8.ValidString(key) {
		return nil, invalid("the key is not UTF-8")
	}
	if len(s.key) == 1 {
		return []string{key}, nil
	}
	parts, err := splitKey(key)
	if err != nil {
		return nil, invalid("%.80q is not a key: %w", key, err)
	}
	if len(parts) > len(s.key) {
		return nil, s.wrongParts(key, len(parts))
	}
	return parts, nil
}

func (s *Schema) wrongParts(key string, count int) error {
	var names []string
	for _, index := range s.key {
		names = append(names, s.columns[index].Name)
	}
	return invalid("the table's key has %d parts, and %.80q has %d; write it as %s", len(s.key), key, count, strings.Join(names, ","))
}

// convertParts converts the first parts of a key to the JSON of their columns.
func (s *Schema) convertParts(parts []string) (cells []string, err error) {
	cells = make([]string, len(parts))
	for i, part := range parts {
		if cells[i], err = convert(s.columns[s.key[i]], gjson.Result{Type: gjson.String, Str: part, Raw: Quote(part)}); err != nil {
			return nil, err
		}
	}
	return cells, nil
}

// encode returns the stored form of a key's first parts.
func (s *Schema) encode(cells []string) (key []byte, err error) {
	for i, cell := range cells {
		if key, err = s.appendPart(key, i, cell); err != nil {
			return nil, err
		}
	}
	return key, nil
}

// appendPart appends the key's part number i. The cell has been converted, so it parses.
func (s *Schema) appendPart(key []byte, i int, cell string) ([]byte, error) {
	switch column := s.columns[s.key[i]]; column.Type {
	case messages.IntColumn:
		whole, err := strconv.ParseInt(cell, 10, 64)
		return binary.BigEndian.AppendUint64(key, uint64(whole)^signBit), err
	case messages.NumberColumn:
		return appendNumber(key, column, cell)
	case messages.BoolColumn:
		return append(key, cell[0]), nil
	case messages.TimestampColumn:
		at, err := time.Parse(time.RFC3339, cell[1:len(cell)-1])
		return binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint64(key, uint64(at.Unix())^signBit), uint32(at.Nanosecond())), err
	default:
		if i == len(s.key)-1 {
			return append(key, gjson.Parse(cell).Str...), nil
		}
		for _, b := range []byte(gjson.Parse(cell).Str) {
			key = append(key, b+1)
		}
		return append(key, textEnd), nil
	}
}

// appendNumber appends a number that is part of a key.
func appendNumber(key []byte, column messages.Column, cell string) ([]byte, error) {
	number, err := scalar.ParseNumber(cell)
	if err != nil {
		return nil, err
	}
	number.Reduce(number)
	if whole, fraction := scalar.Digits(number); whole+fraction > maxKeyDigits {
		return nil, invalid("column %q is in the key, where a number has at most %d digits", column.Name, maxKeyDigits)
	}
	return append(key, sortableNumber(number)...), nil
}

// sortableNumber returns bytes that sort as the numbers do: the sign, the place of the decimal point,
// the digits and a zero byte. All but the sign is inverted for a negative number, so that the
// larger sorts first.
func sortableNumber(number *apd.Decimal) []byte {
	if number.IsZero() {
		return []byte{zero}
	}
	var reduced apd.Decimal
	reduced.Reduce(number)
	digits := reduced.Coeff.String()
	body := binary.BigEndian.AppendUint16(nil, uint16(pointBias+len(digits)+int(reduced.Exponent)))
	body = append(append(body, digits...), 0)
	if reduced.Negative {
		return append([]byte{negative}, inverted(body)...)
	}
	return append([]byte{positive}, body...)
}

func inverted(data []byte) []byte {
	result := make([]byte, len(data))
	for i, b := range data {
		result[i] = ^b
	}
	return result
}

var errBadKey = store.Errorf(store.CodeInvalid, "the key is not of the table's key columns; write through tamp.api.table.write")

// KeyText is the reverse of EncodeKey.
func (s *Schema) KeyText(key []byte) (string, error) {
	if s == nil {
		return string(key), nil
	}
	parts := make([]string, len(s.key))
	for i := range parts {
		var size int
		parts[i], size = s.decodePart(key, i)
		if size < 0 || !utf8.ValidString(parts[i]) {
			return "", errBadKey
		}
		key = key[size:]
	}
	if len(key) > 0 {
		return "", errBadKey
	}
	return JoinKey(parts), nil
}

// decodePart returns the text of part number i, with which key starts, and its encoded size.
// That is negative if key does not start with such a part.
func (s *Schema) decodePart(key []byte, i int) (part string, size int) {
	switch kind := s.columns[s.key[i]].Type; {
	case kind == messages.IntColumn && len(key) >= 8:
		return strconv.FormatInt(int64(binary.BigEndian.Uint64(key)^signBit), 10), 8
	case kind == messages.NumberColumn && len(key) >= 1:
		return decodeNumber(key)
	case kind == messages.BoolColumn && len(key) >= 1 && (key[0] == 't' || key[0] == 'f'):
		return strconv.FormatBool(key[0] == 't'), 1
	case kind == messages.TimestampColumn && len(key) >= 12:
		return decodeTime(key)
	case kind == messages.TextColumn && i == len(s.key)-1:
		return string(key), len(key)
	case kind == messages.TextColumn && bytes.IndexByte(key, textEnd) >= 0:
		shifted := bytes.Clone(key[:bytes.IndexByte(key, textEnd)])
		for at := range shifted {
			shifted[at]--
		}
		return string(shifted), len(shifted) + 1
	}
	return "", -1
}

// decodeTime returns the time with which key starts, which has at least 12 bytes.
func decodeTime(key []byte) (part string, size int) {
	nanoseconds := int64(binary.BigEndian.Uint32(key[8:]))
	at := time.Unix(int64(binary.BigEndian.Uint64(key)^signBit), nanoseconds).UTC()
	if nanoseconds >= 1e9 || at.Year() < 0 || at.Year() > 9999 {
		return "", -1
	}
	return at.Format(time.RFC3339Nano), 12
}

// decodeNumber is the reverse of appendNumber.
func decodeNumber(key []byte) (part string, size int) {
	sign := ""
	body := key[1:]
	switch key[0] {
	case zero:
		return "0", 1
	case negative:
		sign = "-"
		body = inverted(body)
	}
	if len(body) < 2 {
		return "", -1
	}
	point := int(binary.BigEndian.Uint16(body)) - pointBias
	digits, _, _ := bytes.Cut(body[2:], []byte{0})
	number, err := scalar.ParseNumber(sign + "0." + string(digits) + "e" + strconv.Itoa(point))
	if err != nil {
		return "", -1
	}
	// Only one encoding of a number is valid, or two keys would have the same text.
	encoded, err := appendNumber(nil, messages.Column{}, number.Text('f'))
	if err != nil || !bytes.HasPrefix(key, encoded) {
		return "", -1
	}
	return number.Text('f'), len(encoded)
}

// KeyColumns returns the JSON object of the columns in a key's text.
func (s *Schema) KeyColumns(key string) ([]byte, error) {
	cells := make([]string, len(s.columns))
	if _, err := s.settleKey(key, cells); err != nil {
		return nil, err
	}
	return s.object(cells, 0), nil
}

// WithKeyColumns returns an object that lacks the columns of a stored key with those columns, all in their
// declared order. Fields that are no columns come last, because they may have just been added.
func (s *Schema) WithKeyColumns(key, object []byte) ([]byte, error) {
	cells := make([]string, len(s.columns))
	for i, index := range s.key {
		part, size := s.decodePart(key, i)
		if size < 0 {
			return nil, errBadKey
		}
		key = key[size:]
		cells[index] = part
		if kind := s.columns[index].Type; kind == messages.TextColumn || kind == messages.TimestampColumn {
			cells[index] = Quote(part)
		}
	}
	var added []gjson.Result
	for name, value := range gjson.ParseBytes(object).ForEach {
		if index, declared := s.indexes[name.Str]; declared {
			cells[index] = value.Raw
		} else {
			added = append(added, name, value)
		}
	}
	whole := s.object(cells, len(object)+64)
	open := Object(whole[:len(whole)-1])
	for pair := range slices.Chunk(added, 2) {
		open = open.WithQuoted(pair[0].Raw, pair[1].Raw)
	}
	return open.Closed(), nil
}
