package schema

import (
	"bytes"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/tamp/tamp/internal/format/codec"
	"github.com/tamp/tamp/internal/format/scalar"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/row"
)

const null = "null"

var errHalfPair = errors.New("it has half a surrogate pair, which is not text")

// Convert returns a row as it is stored. Its key is encoded, and its value has the given
// columns in their declared order, each in the form of its type. The key may be given as the
// row's key, in its value, or in both. The value must be empty or valid JSON.
func (s *Schema) Convert(given messages.Row) (row.Row, error) {
	if s == nil {
		return row.Row{Kind: given.Kind, Key: []byte(given.Key), Value: given.Value}, nil
	}
	cells, err := s.cellsOf(given)
	if err != nil {
		return row.Row{}, err
	}
	key, err := s.settleKey(given.Key, cells)
	if err != nil {
		return row.Row{}, err
	}
	return row.Row{Kind: given.Kind, Key: key, Value: s.object(cells, len(given.Value))}, nil
}

// cellsOf returns the converted JSON of each column. That of a column which the row lacks is empty.
func (s *Schema) cellsOf(given messages.Row) (cells []string, err error) {
	cells = make([]string, len(s.columns))
	value := gjson.ParseBytes(given.Value)
	if value.Type == gjson.Null && given.Kind.Retracts() {
		return cells, nil
	}
	if !value.IsObject() {
		return nil, invalid("the table has columns, so the row's value must be an object")
	}
	value.ForEach(func(name, field gjson.Result) bool {
		index, declared := s.indexes[name.Str]
		switch {
		case !declared:
			err = s.UnknownColumn(name.Str)
		case cells[index] != "":
			err = invalid("column %q is given twice", name.Str)
		default:
			cells[index], err = convert(s.columns[index], field)
		}
		return err == nil
	})
	return cells, err
}

// settleKey returns the row's encoded key, and fills in the key's cells that the value lacks.
func (s *Schema) settleKey(given string, cells []string) (key []byte, err error) {
	var parts []string
	if given != "" {
		if parts, err = s.wholeKey(given); err != nil {
			return nil, err
		}
	}
	for i, index := range s.key {
		column := s.columns[index]
		if cells[index] == "" && parts != nil {
			cells[index] = parts[i]
		}
		if cells[index] == "" || cells[index] == null {
			return nil, invalid("the row has no value for %q, which is in the table's key", column.Name)
		}
		if key, err = s.appendPart(key, i, cells[index]); err != nil {
			return nil, err
		}
	}
	if parts == nil {
		return key, nil
	}
	stated, err := s.encode(parts)
	if err == nil && !bytes.Equal(stated, key) {
		inValue, _ := s.KeyText(key) // It has just been encoded.
		err = invalid("the key %.80q disagrees with the row, whose key columns hold %.80q; correct one, or leave the key out", given, inValue)
	}
	return key, err
}

// object returns the JSON object of the cells that are not empty.
func (s *Schema) object(cells []string, likelySize int) []byte {
	object := append(make([]byte, 0, likelySize), '{')
	for i, cell := range cells {
		if cell == "" {
			continue
		}
		if len(object) > 1 {
			object = append(object, ',')
		}
		object = append(append(object, s.labels[i]...), cell...)
	}
	return append(object, '}')
}

// convert returns the JSON that a column stores for a value.
func convert(column messages.Column, value gjson.Result) (string, error) {
	cell, err := convertTo(column.Type, value)
	if err != nil {
		return "", BadValue(column, value.Raw, err)
	}
	return cell, nil
}

// BadValue returns the error for a value that a column cannot take.
func BadValue(column messages.Column, value string, cause error) error {
	return invalid("column %q (%s) cannot take %.60s: %w", column.Name, column.Type, value, cause)
}

// convertTo converts a value to a type. Text is accepted for every type, because many
// programs quote their numbers.
func convertTo(to messages.ColumnType, value gjson.Result) (string, error) {
	if value.Type == gjson.Null || to == messages.JSONColumn {
		return value.Raw, nil
	}
	if value.Type == gjson.JSON {
		return "", errors.New("only a json column takes an object or an array")
	}
	literal := value.Raw
	if value.Type == gjson.String {
		literal = strings.TrimSpace(value.Str)
	}
	switch to {
	case messages.IntColumn:
		whole, err := scalar.ParseInt(literal)
		return strconv.FormatInt(whole, 10), err
	case messages.NumberColumn:
		return convertNumber(literal)
	case messages.BoolColumn:
		truth, err := scalar.ParseBool(literal)
		return strconv.FormatBool(truth), err
	case messages.TimestampColumn:
		at, err := scalar.ParseTime(literal, scalar.TimeForm{})
		return QuoteTime(at), err
	default:
		return convertText(value)
	}
}

// QuoteTime returns a time as a timestamp column stores it.
func QuoteTime(at time.Time) string { return at.UTC().Format(`"` + time.RFC3339Nano + `"`) }

// convertNumber keeps a number as it is written, if JSON allows that.
func convertNumber(literal string) (string, error) {
	isJSON := literal != "" && (literal[0] == '-' || literal[0] >= '0' && literal[0] <= '9') && gjson.Valid(literal)
	if isJSON && len(literal) <= scalar.MaxDigits && !strings.ContainsAny(literal, "eE") {
		return literal, nil
	}
	number, err := scalar.ParseNumber(literal)
	if err != nil || isJSON {
		return literal, err
	}
	return number.Text('f'), nil
}

// convertText keeps text as it is, and gives a number or a boolean as it is written.
func convertText(value gjson.Result) (string, error) {
	if value.Type != gjson.String {
		return `"` + value.Raw + `"`, nil
	}
	if strings.Contains(value.Raw, `\u`) && codec.HasHalfPair([]byte(value.Raw)) {
		return "", errHalfPair
	}
	return value.Raw, nil
}
