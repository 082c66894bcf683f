package load

import (
	"cmp"
	"encoding/json"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/tamp/tamp/internal/cluster/schema"
	"github.com/tamp/tamp/pkg/messages"
)

// parseObjectLine is the lineParser of plain JSON objects.
func (c *columns) parseObjectLine(rows []messages.Row, line string) ([]messages.Row, error) {
	value, err := parseJSON(line)
	if err != nil {
		return rows, err
	}
	if !value.IsObject() {
		return rows, invalid(`it is not an object; give one on each line, like {"id":1,"name":"tea"}`)
	}
	r, err := c.rowOf(value, "", nil)
	return append(rows, r), err
}

// parseJSON checks a line, and returns its value. The standard parser does the check, because it
// limits the depth.
func parseJSON(line string) (gjson.Result, error) {
	if json.Valid([]byte(line)) {
		return gjson.Parse(line), nil
	}
	err := json.Unmarshal([]byte(line), new(json.RawMessage))
	return gjson.Result{}, invalid("it is not JSON: %s; give one whole object on each line, as `jq -c .` does", err.Error())
}

// hasField reports whether the name of any of an object's fields matches.
func hasField(object gjson.Result, matches func(name string) bool) bool {
	for name := range object.ForEach {
		if matches(name.Str) {
			return true
		}
	}
	return false
}

// fieldDecoder rewrites the value of a field that its source has encoded.
type fieldDecoder func(name string, column messages.Column, value gjson.Result) (gjson.Result, error)

// rowOf returns the row of a plain object. Its key is otherKey if nothing else names one. Decode may be nil.
func (c *columns) rowOf(source gjson.Result, otherKey string, decode fieldDecoder) (r messages.Row, err error) {
	var names []string
	var values []gjson.Result
	members := make(schema.Object, 0, len(source.Raw))
	for name, value := range source.ForEach {
		if schema.IsReserved(name.Str) {
			if err := setReserved(&r, name.Str, value); err != nil {
				return r, err
			}
			continue
		}
		column, err := c.columnOf(name.Str)
		if err == nil && decode != nil {
			value, err = decode(name.Str, column, value)
		}
		if err != nil {
			return r, err
		}
		if c.schema == nil {
			members = members.WithQuoted(name.Raw, value.Raw)
			names = append(names, name.Str)
			values = append(values, value)
			continue
		}
		converted, err := c.convertField(column, value)
		if err != nil {
			return r, err
		}
		members = members.With(column.Name, converted)
	}
	r.Partition = cmp.Or(r.Partition, c.opts.Partition)
	if r.Value != nil && len(members) > 0 {
		return r, errValueAndFields
	}
	if r.Value == nil {
		r.Value = members.Closed()
	}
	if c.schema == nil {
		r.Key, err = c.keyOf(names, values, cmp.Or(r.Key, otherKey))
	}
	return r, err
}

var errValueAndFields = invalid("it has both %s and other fields; keep one of the two", schema.ValueField)

// setReserved stores a field that an export has added.
func setReserved(r *messages.Row, name string, value gjson.Result) (err error) {
	switch {
	case name == schema.ValueField:
		r.Value = []byte(value.Raw)
	case value.Type == gjson.Null:
	case name == schema.KeyField:
		r.Key, err = schema.KeyOf([]gjson.Result{value})
	default:
		r.Partition, err = schema.KeyOf([]gjson.Result{value})
	}
	if err != nil {
		return invalid("field %s must be text", name)
	}
	return nil
}

// keyOf returns the key of a row in a table without columns. That is stated if its fields lack one.
func (c *columns) keyOf(names []string, values []gjson.Result, stated string) (string, error) {
	if len(c.key) == 0 && stated == "" {
		return "", errNoKeyFlag
	}
	parts := make([]gjson.Result, len(c.key))
	for i, name := range c.key {
		at := findField(names, name)
		if at < 0 && stated != "" {
			return stated, nil
		}
		if at < 0 || values[at].Type == gjson.Null {
			return "", missingKey(name)
		}
		if findField(names[at+1:], names[at]) >= 0 {
			return "", invalid("field %.80q is in the key, and is given twice", name)
		}
		parts[i] = values[at]
	}
	if len(parts) == 0 {
		return stated, nil
	}
	key, err := schema.KeyOf(parts)
	if err != nil {
		return "", invalid("the key %.200s: %w", strings.Join(c.key, ","), err)
	}
	return key, nil
}

// convertField returns the JSON for a column of a field's value. It reads the times and the quoted
// numbers that need the load's flags, and leaves the rest to the table.
func (c *columns) convertField(column messages.Column, value gjson.Result) (converted string, err error) {
	switch isText := value.Type == gjson.String; {
	case column.Type == messages.TimestampColumn && isText:
		converted, err = c.convertTime(strings.TrimSpace(value.Str))
	case column.Type == messages.TimestampColumn && value.Type == gjson.Number:
		converted, err = c.convertTime(value.Raw)
	case isText && (column.Type == messages.IntColumn || column.Type == messages.NumberColumn):
		numbers := numberReader{mark: c.opts.Mark}
		converted, err = numbers.read(column.Type, strings.TrimSpace(value.Str))
	default:
		return value.Raw, nil
	}
	if err != nil {
		return "", schema.BadValue(column, value.Raw, err)
	}
	return converted, nil
}
