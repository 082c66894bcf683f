package schema

import (
	"encoding/json"
	"errors"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/tamp/tamp/internal/format/codec"
)

// JoinKey returns the text of a key with these parts. Several parts have commas between
// them, and one that could be misread is written as a JSON string.
func JoinKey(parts []string) string {
	if len(parts) == 1 {
		return parts[0]
	}
	var key strings.Builder
	for i, part := range parts {
		if i > 0 {
			key.WriteByte(',')
		}
		if strings.ContainsAny(part, `,"`) || strings.HasPrefix(part, "[") {
			part = Quote(part)
		}
		key.WriteString(part)
	}
	return key.String()
}

// splitKey is the reverse of JoinKey for a key of several parts. It also takes a JSON array.
func splitKey(key string) (parts []string, err error) {
	if strings.HasPrefix(key, "[") && json.Valid([]byte(key)) {
		return partsOf(gjson.Parse(key).Array())
	}
	for rest, more := key, true; more; {
		var part string
		if strings.HasPrefix(rest, `"`) {
			quoted := json.NewDecoder(strings.NewReader(rest))
			err = quoted.Decode(&part)
			if err == nil && codec.HasHalfPair([]byte(rest[:quoted.InputOffset()])) {
				return nil, errHalfPair
			}
			rest, more = strings.CutPrefix(rest[quoted.InputOffset():], ",")
			if err != nil || !more && rest != "" {
				return nil, errors.New("a part that starts with a quote must be a whole JSON string")
			}
		} else {
			part, rest, more = strings.Cut(rest, ",")
		}
		parts = append(parts, part)
	}
	return parts, nil
}

// partsOf returns the text of each JSON value, as a part of a key.
func partsOf(values []gjson.Result) (parts []string, err error) {
	for _, value := range values {
		if value.Type == gjson.Null || value.Type == gjson.JSON {
			return nil, errors.New("a key is text, a number or a boolean, or an array of those")
		}
		quoted, err := convertText(value)
		if err != nil {
			return nil, err
		}
		parts = append(parts, gjson.Parse(quoted).Str)
	}
	return parts, nil
}

// KeyOf returns the text of the key whose parts are these JSON values.
func KeyOf(values []gjson.Result) (string, error) {
	parts, err := partsOf(values)
	return JoinKey(parts), err
}

// WrittenKey is a key's text. In JSON it may also be a number, a boolean, or an array of parts.
type WrittenKey string

// UnmarshalJSON implements json.Unmarshaler.
func (k *WrittenKey) UnmarshalJSON(data []byte) error {
	value := gjson.ParseBytes(data)
	if value.IsObject() {
		return errors.New("a key cannot be an object; give its values as an array, in the order of the table's key")
	}
	key, err := KeyOf(value.Array())
	*k = WrittenKey(key)
	return err
}

// WrittenBound is a bound of a scan. It is written like a WrittenKey, but may have fewer parts.
type WrittenBound struct {
	key WrittenKey
	// onePart is set for an array of one part, whose commas separate nothing.
	onePart bool
}

// UnmarshalJSON implements json.Unmarshaler.
func (b *WrittenBound) UnmarshalJSON(data []byte) error {
	value := gjson.ParseBytes(data)
	b.onePart = value.IsArray() && len(value.Array()) == 1
	return b.key.UnmarshalJSON(data)
}

// Text returns the bound's text for a table whose key has so many columns.
func (b WrittenBound) Text(keyColumns int) string {
	if b.onePart && keyColumns > 1 {
		return Quote(string(b.key))
	}
	return string(b.key)
}
