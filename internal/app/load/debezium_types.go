package load

import (
	"encoding/base64"
	"errors"
	"math/big"
	"strings"

	"github.com/cockroachdb/apd/v3"
	"github.com/tidwall/gjson"

	"github.com/tamp/tamp/internal/cluster/schema"
	"github.com/tamp/tamp/internal/format/scalar"
	"github.com/tamp/tamp/pkg/messages"
)

// logicalType is how an event's schema says that a field is encoded.
type logicalType struct {
	name string
	// scale is the number of digits after a decimal's point.
	scale int64
}

// The logical types that are not times.
const (
	decimalType         = "org.apache.kafka.connect.data.Decimal"
	variableDecimalType = "io.debezium.data.VariableScaleDecimal"
	jsonType            = "io.debezium.data.Json"
)

// timeTypes gives what each logical type of a time counts since 1970.
var timeTypes = map[string]scalar.TimeUnit{
	"io.debezium.time.Date":                   scalar.Days,
	"org.apache.kafka.connect.data.Date":      scalar.Days,
	"io.debezium.time.Timestamp":              scalar.Milliseconds,
	"org.apache.kafka.connect.data.Timestamp": scalar.Milliseconds,
	"io.debezium.time.MicroTimestamp":         scalar.Microseconds,
	"io.debezium.time.NanoTimestamp":          scalar.Nanoseconds,
}

// useSchema reads the logical types of a row's fields from an event's schema, which may be missing.
func (e *events) useSchema(eventSchema gjson.Result) {
	if eventSchema.Raw == e.typesText {
		return
	}
	e.typesText = eventSchema.Raw
	e.types = map[string]logicalType{}
	for _, part := range eventSchema.Get("fields").Array() {
		if name := part.Get("field").Str; name != "before" && name != "after" {
			continue
		}
		for _, f := range part.Get("fields").Array() {
			e.types[f.Get("field").Str] = logicalType{name: f.Get("name").Str, scale: f.Get("parameters.scale").Int()}
		}
	}
}

// epoch is the time zero, as a timestamp column stores it.
const epoch = `"1970-01-01T00:00:00Z"`

// decodeOldField is decodeField for an old row. Postgres may log only its key, and Debezium then
// gives empty text for a column that cannot be null.
func (e *events) decodeOldField(name string, column messages.Column, value gjson.Result) (gjson.Result, error) {
	isTyped := column.Type != "" && column.Type != messages.TextColumn
	if isTyped && value.Raw == `""` {
		return gjson.Parse(null), nil
	}
	return e.decodeField(name, column, value)
}

// decodeField is the fieldDecoder for logical types.
func (e *events) decodeField(name string, column messages.Column, value gjson.Result) (gjson.Result, error) {
	logical := e.types[name]
	unit, isTime := timeTypes[logical.name]
	var decoded string
	var err error
	switch {
	case isTime && value.Type == gjson.Number && column.Type != messages.IntColumn && column.Type != messages.NumberColumn:
		at, errTime := scalar.ParseEpoch(value.Raw, unit)
		decoded, err = schema.QuoteTime(at), errTime
	case column.Type == messages.TimestampColumn && value.Raw == "0": // It is the same time in every unit.
		decoded = epoch
	case logical.name == decimalType && value.Type == gjson.String:
		decoded, err = decodeDecimal(value.Str, logical.scale)
	case logical.name == variableDecimalType && value.IsObject():
		decoded, err = decodeDecimal(value.Get("value").Str, value.Get("scale").Int())
	case logical.name == jsonType && value.Type == gjson.String && column.Type == messages.JSONColumn:
		return parseJSON(strings.TrimSpace(value.Str))
	default:
		return value, nil
	}
	if err != nil {
		return value, invalid("field %.80q is a %s, and cannot be %.60s: %s", name, logical.name, value.Raw, err.Error())
	}
	return gjson.Parse(decoded), nil
}

// decodeDecimal returns the JSON of a decimal whose digits are a signed big-endian integer in base64.
func decodeDecimal(encoded string, scale int64) (string, error) {
	raw, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil || len(raw) == 0 {
		return "", errors.New("it is not base64")
	}
	if len(raw) > scalar.MaxDigits || scale > scalar.MaxDigits || scale < -scalar.MaxDigits {
		return "", scalar.ErrTooManyDigits
	}
	digits := new(big.Int).SetBytes(raw)
	if raw[0] >= 0x80 {
		digits.Sub(digits, new(big.Int).Lsh(big.NewInt(1), uint(8*len(raw))))
	}
	if digits.Sign() == 0 {
		scale = max(scale, 0) // JSON has no number 000.
	}
	return apd.NewWithBigInt(new(apd.BigInt).SetMathBigInt(digits), int32(-scale)).Text('f'), nil
}
