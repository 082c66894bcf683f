package document

import (
	"encoding/binary"
	"errors"
	"strconv"
	"time"

	"github.com/vmihailenco/msgpack/v5/msgpcode"

	"github.com/tamp/tamp/internal/format/scalar"
)

// orderClass returns the class by which a value is ordered, and the instant of a time.
func (v Value) orderClass() (class, time.Time) {
	kind := v.class()
	if kind == classTime {
		return kind, v.timestamp()
	}
	if kind != classText {
		return kind, time.Time{}
	}
	const longestTime = 64
	if text := v.Text(); len(text) >= len(time.DateOnly) && len(text) <= longestTime && text[4] == '-' && text[7] == '-' {
		if at, err := parseTime(string(text)); err == nil {
			return classTime, at
		}
	}
	return kind, time.Time{}
}

// parseTime reads a time as a timestamp column does. It also takes all other RFC 3339 text, such as that with
// digits below the nanosecond, because the value itself is stored as it is.
func parseTime(text string) (time.Time, error) {
	at, err := scalar.ParseTime(text, scalar.TimeForm{})
	if err == nil {
		return at, nil
	}
	if at, errStandard := time.Parse(time.RFC3339, text); errStandard == nil {
		return at, nil
	}
	return at, err
}

var errNoTime = errors.New("it is not a time")

// A number below longAgo is a time before 1973 in every unit, and is read as seconds.
const longAgo = 1000

// Seconds reads a time in any usual form, and returns it in Unix seconds. A number counts the unit
// that its size shows, or else the given unit, which may be unknown.
func (v Value) Seconds(unit scalar.TimeUnit) (int64, error) {
	var text string
	switch v.class() {
	case classTime:
		return v.timestamp().Unix(), nil
	case classText:
		text = string(v.Text())
	case classNumber:
		if whole, ok := v.Int(); ok {
			if seconds, ok := scalar.LikelySeconds(whole); ok {
				return seconds, nil
			}
			if whole < longAgo && unit == "" {
				return whole, nil
			}
		}
		text = v.numberText()
	default:
		return 0, errNoTime
	}
	at, err := parseTime(text)
	if ambiguous, ok := errors.AsType[*scalar.AmbiguousError](err); ok && ambiguous.SettledBy == scalar.SettingTimeUnit && unit != "" {
		at, err = scalar.ParseEpoch(text, unit)
	}
	return at.Unix(), err
}

// numberText returns a number as JSON writes it. A float has the fewest digits that tell it apart.
func (v Value) numberText() string {
	if whole, ok := v.Int(); ok {
		return strconv.FormatInt(whole, 10)
	}
	if v[0] == msgpcode.Uint64 {
		return strconv.FormatUint(binary.BigEndian.Uint64(v[1:]), 10)
	}
	if v.IsFloat() {
		return strconv.FormatFloat(v.Float(), 'g', -1, 64)
	}
	return string(v.decimalText())
}

// timestamp decodes any of the three sizes of msgpack's timestamp extension.
func (v Value) timestamp() time.Time {
	switch v[0] {
	case msgpcode.FixExt4:
		return time.Unix(int64(binary.BigEndian.Uint32(v[2:])), 0)
	case msgpcode.FixExt8:
		both := binary.BigEndian.Uint64(v[2:])
		return time.Unix(int64(both&(1<<34-1)), int64(both>>34))
	}
	return time.Unix(int64(binary.BigEndian.Uint64(v[7:])), int64(binary.BigEndian.Uint32(v[3:])))
}
