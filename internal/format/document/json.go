package document

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
	"github.com/vmihailenco/msgpack/v5/msgpcode"

	"github.com/tamp/tamp/internal/format/codec"
)

var (
	errTooDeep    = fmt.Errorf("it has more than %d levels; flatten it", MaxDepth)
	errHalfPair   = errors.New("it has half a surrogate pair, which is not text")
	errLongNumber = fmt.Errorf("it has a number of more than %d characters", math.MaxUint16)
)

// FromJSON appends a JSON value as msgpack, without losing a digit. A number is an integer if it is
// written as one of 64 bits, and otherwise a decimal. The value is depth levels deep in its document.
func FromJSON(to []byte, value gjson.Result, depth int) (_ []byte, err error) {
	if depth > MaxDepth {
		return nil, errTooDeep
	}
	switch value.Type {
	case gjson.Null:
		return append(to, Null...), nil
	case gjson.False:
		return append(to, False...), nil
	case gjson.True:
		return append(to, True...), nil
	case gjson.Number:
		if whole, err := strconv.ParseInt(value.Raw, 10, 64); err == nil && value.Raw != "-0" {
			return AppendInt(to, whole), nil
		}
		return DecimalFromJSON(to, value)
	case gjson.String:
		if strings.Contains(value.Raw, `\u`) && codec.HasHalfPair([]byte(value.Raw)) {
			return nil, errHalfPair
		}
		return AppendText(to, value.Str), nil
	default:
		return containerFromJSON(to, value, depth)
	}
}

// DecimalFromJSON appends a JSON number as a decimal, even if it is whole.
func DecimalFromJSON(to []byte, number gjson.Result) ([]byte, error) {
	if len(number.Raw) > math.MaxUint16 {
		return nil, errLongNumber
	}
	return AppendDecimal(to, number.Raw), nil
}

func containerFromJSON(to []byte, container gjson.Result, depth int) (_ []byte, err error) {
	isObject := container.IsObject()
	var content []byte
	count := 0
	for name, value := range container.ForEach {
		count++
		if isObject {
			if content, err = FromJSON(content, name, depth+1); err != nil {
				return nil, err
			}
		}
		if content, err = FromJSON(content, value, depth+1); err != nil {
			return nil, err
		}
	}
	if isObject {
		return append(AppendMapHeader(to, count), content...), nil
	}
	return append(appendHeader(to, count, msgpcode.FixedArrayLow, msgpcode.FixedArrayMask, msgpcode.Array16), content...), nil
}

// content returns the values inside an array or a map, one after the other. It is nil for other values.
func (v Value) content() []byte {
	switch c := v[0]; {
	case msgpcode.IsFixedMap(c), msgpcode.IsFixedArray(c):
		return v[1:]
	case c == msgpcode.Map16, c == msgpcode.Array16:
		return v[3:]
	case c == msgpcode.Map32, c == msgpcode.Array32:
		return v[5:]
	}
	return nil
}

// AppendJSON is the reverse of FromJSON. The value must be well formed.
func (v Value) AppendJSON(to []byte) []byte {
	switch v.class() {
	case classNull:
		return append(to, "null"...)
	case classBool:
		return strconv.AppendBool(to, v[0] == msgpcode.True)
	case classNumber:
		return append(to, v.numberText()...)
	case classText:
		return appendQuoted(to, v.Text())
	default:
		return v.appendContainer(to)
	}
}

func (v Value) appendContainer(to []byte) []byte {
	brackets, separators := "[]", ",,"
	if v.IsMap() {
		brackets, separators = "{}", ",:"
	}
	to = append(to, brackets[0])
	rest := v.content()
	for i := 0; len(rest) > 0; i++ {
		if i > 0 {
			to = append(to, separators[i%2])
		}
		var inner Value
		inner, rest = Cut(rest)
		to = inner.AppendJSON(to)
	}
	return append(to, brackets[1])
}

// escapes has what JSON needs in place of a byte, if anything.
var escapes = func() (all [256]string) {
	for b := range ' ' {
		all[b] = fmt.Sprintf(`\u%04x`, b)
	}
	all['"'], all['\\'], all['\n'], all['\r'], all['\t'] = `\"`, `\\`, `\n`, `\r`, `\t`
	return all
}()

func appendQuoted(to, text []byte) []byte {
	to = append(to, '"')
	for _, b := range text {
		if escape := escapes[b]; escape != "" {
			to = append(to, escape...)
		} else {
			to = append(to, b)
		}
	}
	return append(to, '"')
}

// MaxExpansion is the most that JSONSize can be for each byte of a value.
const MaxExpansion = 6

// JSONSize returns at least the size of a value as JSON. Binary data counts as it is.
func (v Value) JSONSize() int {
	const longestWord, digitsInAByte = len("false"), 3
	switch {
	case len(v) <= 1:
		return longestWord
	case msgpcode.IsString(v[0]):
		return TextSize(v.Text()) + len(`""`)
	case v[0] >= msgpcode.Float && v[0] <= msgpcode.Int64:
		return digitsInAByte * len(v)
	case v.content() == nil:
		return len(v)
	}
	size := 1
	for rest := v.content(); len(rest) > 0; {
		var inner Value
		inner, rest = Cut(rest)
		size += inner.JSONSize() + 1
	}
	return size
}

// TextSize returns the size of text in a JSON string, without the quotes.
func TextSize(text []byte) (size int) {
	for _, b := range text {
		size += max(len(escapes[b]), 1)
	}
	return size
}
