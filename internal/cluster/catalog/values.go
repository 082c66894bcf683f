package catalog

import (
	"bytes"
	"cmp"
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/tidwall/gjson"
	"github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"

	"github.com/tamp/tamp/internal/cluster/schema"
	"github.com/tamp/tamp/internal/format/tableopts"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/row"
	"github.com/tamp/tamp/pkg/store"
)

// Codec turns the JSON values of one table into those of its trees, and back to the
// same text, so that no number is rounded and no field is moved.
//
// Where no option names a field, the tree holds the JSON itself. Otherwise it holds a
// msgpack map: first the fields that it compares, with their types, and then every
// member of the object, as binary under the member's name. The engines that combine fields
// have a form of their own.
type Codec struct {
	options *tableopts.Options
	schema  *schema.Schema
	// typed are the fields that the tree compares.
	typed    []string
	document bool
}

// NewCodec makes the codec of a table.
func NewCodec(o *tableopts.Options, columns *schema.Schema) Codec {
	c := Codec{options: o, schema: columns, typed: slices.Clone(o.SequenceFields)}
	if o.TimeField != "" {
		c.typed = append(c.typed, o.TimeField)
	}
	c.document = o.Combines() || c.typed != nil || o.RowDeduplicateIgnores != nil
	return c
}

// maxPayload is NATS's default. Rows stay within it even where the server allows more.
const maxPayload = 1 << 20

// Room returns how many bytes of a message its rows may take.
func Room(serverMaxPayload int64) int { return int(min(serverMaxPayload, maxPayload)) - 4<<10 }

// CheckSize refuses a row that would not fit into room as a line of JSON.
func CheckSize(r row.Row, room int) error {
	const worstEscape = 6
	switch left := room - worstEscape*len(r.Key); {
	case left <= 0 && len(r.Value) > left:
		return store.Errorf(store.CodeInvalid, "the key has %d bytes, which leaves no room in a NATS message; shorten it, to %d at most",
			len(r.Key), min((room-1)/worstEscape, row.MaxKeySize))
	case len(r.Value) > left:
		return store.Errorf(store.CodeInvalid, "the row has %d bytes, and with its key the limit is %d; split its value", len(r.Value), left)
	}
	return nil
}

// ToLog converts a user's row to the table's columns, and checks that the tree will take it.
func (c Codec) ToLog(given messages.Row, room int) (row.Row, error) {
	if c.schema != nil {
		if err := checkJSON(given.Kind, given.Value); err != nil {
			return row.Row{}, err
		}
	}
	r, err := c.schema.Convert(given)
	if c.schema != nil {
		// A quoted part of a key is escaped twice, which can take one more byte for each of its own.
		room -= len(r.Key)
	}
	if err == nil {
		err = CheckSize(r, room)
	}
	if err != nil {
		return r, err
	}
	stored, err := c.encode(r)
	if err == nil {
		err = c.options.Check(stored)
	}
	if err == nil && c.options.Combines() {
		err = c.checkCombined(stored)
	}
	return r, err
}

var errNotUTF8 = store.Errorf(store.CodeInvalid, "the row is not UTF-8; encode binary data as text, such as base64")

// checkJSON refuses a value that is not JSON, or is missing from a row that needs one.
func checkJSON(kind row.Kind, value []byte) error {
	switch {
	case !utf8.Valid(value):
		return errNotUTF8
	case len(value) == 0 && !kind.Retracts():
		return store.Errorf(store.CodeInvalid, "the row has no value; give one, or the kind -D to delete its key")
	case tooDeep(value): // This comes first, because the next check recurses.
		return store.Errorf(store.CodeInvalid, "the value has more than %d levels; flatten it", maxDepth)
	case len(value) > 0 && !gjson.ValidBytes(value): // several times as fast as json.Valid
		return store.Errorf(store.CodeInvalid, "the value is not JSON")
	}
	return nil
}

// checkKey refuses a stored key that has no text.
func (c Codec) checkKey(key []byte) error {
	if c.schema != nil {
		_, err := c.schema.KeyText(key)
		return err
	}
	if !utf8.Valid(key) {
		return errNotUTF8
	}
	return nil
}

// ToTree checks a row of the log, and gives it as the tree takes it. It does not check the value
// against the columns, because the writer may know a column that has only just been added.
func (c Codec) ToTree(r row.Row) (row.Row, error) {
	r, err := c.encode(r)
	if err != nil {
		return r, err
	}
	return r, c.options.CheckLogged(r)
}

// encode gives a row of the log the tree's form.
func (c Codec) encode(r row.Row) (_ row.Row, err error) {
	if err := cmp.Or(c.checkKey(r.Key), checkJSON(r.Kind, r.Value)); err != nil {
		return r, err
	}
	if c.document && r.Kind.Retracts() && string(r.Value) == "null" {
		r.Value = nil
	}
	needsDocument := len(r.Value) > 0 && c.document && !c.options.Ignores(r.Kind)
	if needsDocument && c.options.Combines() {
		r.Value, err = c.toDocument(r.Value)
		return r, err
	}
	if len(r.Value) > 0 && (c.document || bytes.IndexByte(r.Value, '\n') >= 0 || bytes.IndexByte(r.Value, '\r') >= 0) {
		var line bytes.Buffer
		err = json.Compact(&line, r.Value)
		r.Value = line.Bytes()
	}
	if err == nil && needsDocument {
		r.Value, err = c.pack(r.Value)
	}
	return r, err
}

// maxDepth leaves parsers room for the line or the reply around a value.
const maxDepth = 512

// tooDeep reports whether value nests more than maxDepth levels. It is exact for valid
// JSON, and for as much of other text as a parser would accept.
func tooDeep(value []byte) bool {
	if len(value) <= 2*maxDepth || bytes.Count(value, []byte("["))+bytes.Count(value, []byte("{")) <= maxDepth {
		return false
	}
	depth := 0
	quoted := false
	for i := 0; i < len(value) && depth <= maxDepth; i++ {
		switch c := value[i]; {
		case c == '\\':
			i++
		case c == '"':
			quoted = !quoted
		case quoted:
		case c == '[' || c == '{':
			depth++
		case c == ']' || c == '}':
			depth--
		}
	}
	return depth > maxDepth
}

// pack encodes a valid JSON object without spaces as the msgpack map that Codec describes.
// It ignores the encoders' errors, because writing to a bytes.Buffer cannot fail.
func (c Codec) pack(object []byte) ([]byte, error) {
	if object[0] != '{' {
		return nil, store.Errorf(store.CodeInvalid, "the table's options name fields, so the value must be an object")
	}
	var typed, members bytes.Buffer
	toTyped := msgpack.NewEncoder(&typed)
	toMembers := msgpack.NewEncoder(&members)
	count := c.packNested(toTyped, object)
	dec := json.NewDecoder(bytes.NewReader(object))
	_, _ = dec.Token() // the brace
	for start := int64(1); dec.More(); start = dec.InputOffset() + 1 {
		token, _ := dec.Token()
		name, _ := token.(string)
		var value json.RawMessage
		if err := dec.Decode(&value); err != nil {
			return nil, store.Errorf(store.CodeInvalid, "the value is not JSON: %w", err)
		}
		if slices.Contains(c.typed, name) {
			_ = toTyped.EncodeString(name)
			encodeScalar(toTyped, value)
			count++
		}
		_ = toMembers.EncodeString(name)
		_ = toMembers.EncodeBytes(object[start:dec.InputOffset()])
		count++
	}
	var all bytes.Buffer
	_ = msgpack.NewEncoder(&all).EncodeMapLen(count)
	return slices.Concat(all.Bytes(), typed.Bytes(), members.Bytes()), nil
}

// packNested encodes the compared fields that are inside others, under their whole names, and returns
// the number of entries. The text of a number follows it, because no member of that name has it.
func (c Codec) packNested(enc *msgpack.Encoder, object []byte) (count int) {
	for _, name := range c.typed {
		if !strings.Contains(name, ".") {
			continue
		}
		value, nested := findField(gjson.ParseBytes(object), name)
		if !nested {
			continue
		}
		_ = enc.EncodeString(name)
		encodeScalar(enc, json.RawMessage(value.Raw))
		count++
		if value.Type == gjson.Number {
			_ = enc.EncodeMulti(name, value.Raw)
			count++
		}
	}
	return count
}

// findField is document.Field for JSON. It also reports whether it found the field inside another.
func findField(object gjson.Result, name string) (value gjson.Result, nested bool) {
	var parent gjson.Result
	var inner string
	for key, field := range object.ForEach {
		if key.Str == name {
			return field, false
		}
		if rest, inside := strings.CutPrefix(name, key.Str+"."); inside && field.IsObject() && !parent.Exists() {
			parent = field
			inner = rest
		}
	}
	if parent.Exists() {
		value, _ = findField(parent, inner)
	}
	return value, value.Exists()
}

// encodeScalar encodes a JSON value with its type, so that the tree can compare it.
func encodeScalar(enc *msgpack.Encoder, value json.RawMessage) {
	var text string
	switch value[0] {
	case '{', '[':
		_ = enc.EncodeArrayLen(0) // which the table's check refuses
	case 'n':
		_ = enc.EncodeNil()
	case 't', 'f':
		_ = enc.EncodeBool(value[0] == 't')
	case '"':
		_ = json.Unmarshal(value, &text)
		_ = enc.EncodeString(text)
	default:
		encodeNumber(enc, string(value))
	}
}

// encodeNumber encodes a JSON number as an integer if it is one that fits, and otherwise
// as a float.
func encodeNumber(enc *msgpack.Encoder, number string) {
	if whole, err := strconv.ParseInt(number, 10, 64); err == nil {
		_ = enc.EncodeInt(whole)
	} else if large, err := strconv.ParseUint(number, 10, 64); err == nil {
		_ = enc.EncodeUint(large)
	} else {
		near, _ := strconv.ParseFloat(number, 64) // infinite if out of range, which still compares
		_ = enc.EncodeFloat64(near)
	}
}

// FromTree returns the JSON of a value that ToTree made.
func (c Codec) FromTree(key, value []byte) ([]byte, error) {
	if !c.document || len(value) == 0 {
		return value, nil
	}
	if c.options.Combines() {
		return c.fromDocument(key, value)
	}
	object := append(make([]byte, 0, len(value)), '{')
	dec := msgpack.GetDecoder()
	defer msgpack.PutDecoder(dec)
	dec.Reset(bytes.NewReader(value))
	count, err := dec.DecodeMapLen()
	for ; count > 0 && err == nil; count-- {
		if err = dec.Skip(); err != nil {
			break
		}
		if code, _ := dec.PeekCode(); !msgpcode.IsBin(code) {
			err = dec.Skip()
			continue
		}
		var member []byte
		member, err = dec.DecodeBytes()
		if len(object) > 1 {
			object = append(object, ',')
		}
		object = append(object, member...)
	}
	if err != nil {
		return nil, store.Errorf(store.CodeDamaged, "a stored value is unreadable: %w", err)
	}
	return append(object, '}'), nil
}
