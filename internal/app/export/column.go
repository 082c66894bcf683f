package export

import (
	"strconv"
	"time"

	"github.com/tidwall/gjson"

	"github.com/tamp/tamp/internal/cluster/schema"
	"github.com/tamp/tamp/internal/format/scalar"
	"github.com/tamp/tamp/pkg/messages"
)

// column is one column of an exported file, with what a survey has seen of its values.
type column struct {
	// The Type of a column that is not declared is the narrowest that takes all its values. It is
	// empty while they are all null.
	messages.Column
	declared, required bool
	// whole and fraction are the most digits of a number on each side of its point.
	whole, fraction int
	// nanoseconds is set if a time needs that unit, and outsideNanoseconds if one is beyond its range.
	nanoseconds, outsideNanoseconds bool
}

// observe widens the column for a value.
func (c *column) observe(value gjson.Result) {
	if value.Type == gjson.Null {
		return
	}
	if !c.declared {
		c.Type = commonType(c.Type, typeOf(value))
	}
	if c.Name == schema.ValueField {
		c.Type = messages.JSONColumn
	}
	switch {
	case c.Type == messages.NumberColumn, c.Type == messages.IntColumn && !c.declared:
		whole, fraction := scalar.MaxDigits, scalar.MaxDigits
		if number, err := scalar.ParseNumber(value.Raw); err == nil {
			whole, fraction = scalar.Digits(number)
		}
		c.whole = max(c.whole, whole)
		c.fraction = max(c.fraction, fraction)
	case c.Type == messages.TimestampColumn:
		at, _ := time.Parse(time.RFC3339, value.Str) // The writer reports a bad time.
		c.nanoseconds = c.nanoseconds || at.Nanosecond()%1000 != 0
		c.outsideNanoseconds = c.outsideNanoseconds || !time.Unix(0, at.UnixNano()).Equal(at)
	}
}

// typeOf returns the narrowest type that takes a value, which is not null.
func typeOf(value gjson.Result) messages.ColumnType {
	switch value.Type {
	case gjson.String:
		return messages.TextColumn
	case gjson.True, gjson.False:
		return messages.BoolColumn
	case gjson.Number:
		if _, err := strconv.ParseInt(value.Raw, 10, 64); err == nil {
			return messages.IntColumn
		}
		return messages.NumberColumn
	default:
		return messages.JSONColumn
	}
}

// commonType returns the narrowest type that takes the values of two. The first may be empty.
func commonType(a, b messages.ColumnType) messages.ColumnType {
	isNumeric := func(t messages.ColumnType) bool { return t == messages.IntColumn || t == messages.NumberColumn }
	switch {
	case a == "" || a == b:
		return b
	case isNumeric(a) && isNumeric(b):
		return messages.NumberColumn
	}
	return messages.JSONColumn
}
