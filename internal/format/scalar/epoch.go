package scalar

import (
	"errors"
	"math"
	"math/big"
	"strings"
	"time"

	"github.com/cockroachdb/apd/v3"
)

// TimeUnit is what a number counts since 1970.
type TimeUnit string

// The units. The zero TimeUnit is unknown. Date is no count, but a time written as 20261225 or 20261225143000.
// Spreadsheet counts days since 30 December 1899.
const (
	Days         TimeUnit = "days"
	Seconds      TimeUnit = "s"
	Milliseconds TimeUnit = "ms"
	Microseconds TimeUnit = "us"
	Nanoseconds  TimeUnit = "ns"
	Date         TimeUnit = "yyyymmdd"
	Spreadsheet  TimeUnit = "excel"
)

// TimeUnits lists the units.
var TimeUnits = []TimeUnit{Days, Seconds, Milliseconds, Microseconds, Nanoseconds, Date, Spreadsheet}

var unitLengths = map[TimeUnit]time.Duration{
	Days: 24 * time.Hour, Seconds: time.Second, Milliseconds: time.Millisecond, Microseconds: time.Microsecond, Nanoseconds: time.Nanosecond,
}

// A number tells its own unit if it is a time between these two years in that unit. No number
// is such a time in two units. Days are never assumed, because spreadsheets count them from 1900.
const firstLikelyYear, lastLikelyYear = 1980, 2200

var errTimeRange = errors.New("it is not a time in the years 0 to 9999")

// ParseEpoch reads a number as a time. If unit is unknown, the number's size must show it. So it must
// if it is too large for a unit of days, because a file may have both dates and finer times.
func ParseEpoch(text string, unit TimeUnit) (time.Time, error) {
	at, _, err := parseEpoch(text, unit)
	return at, err
}

// parseEpoch is ParseEpoch, and also returns the unit in which it has read the number.
func parseEpoch(text string, unit TimeUnit) (time.Time, TimeUnit, error) {
	number, err := ParseNumber(text)
	if err != nil {
		return time.Time{}, "", err
	}
	if unit != "" {
		if at, err := timeOf(number, unit); !errors.Is(err, errTimeRange) || unit != Days && unit != Spreadsheet {
			return at, unit, err
		}
	}
	for _, unit := range [...]TimeUnit{Seconds, Milliseconds, Microseconds, Nanoseconds, Date} {
		if at, err := timeOf(number, unit); err == nil && at.Year() >= firstLikelyYear && at.Year() <= lastLikelyYear {
			return at, unit, nil
		}
	}
	if unit != "" {
		return time.Time{}, "", errTimeRange
	}
	return time.Time{}, "", &AmbiguousError{"it could count days, seconds or smaller units since 1970, or be a spreadsheet's date", SettingTimeUnit}
}

// timeOf returns the time that a number stands for in a unit.
func timeOf(number *apd.Decimal, unit TimeUnit) (time.Time, error) {
	if unit == Date {
		text := number.Text('f')
		layout := "20060102"
		if len(text) > len(layout) {
			layout += "150405"
		}
		at, err := time.Parse(layout, text)
		if err != nil {
			return at, errors.New("it is not a date like 20261225")
		}
		if _, fraction, _ := strings.Cut(text, "."); isFinerThanNanosecond(fraction) {
			return time.Time{}, errFinerThanNanosecond
		}
		return at, nil
	}
	if unit == Spreadsheet {
		return spreadsheetTime(number)
	}
	var product apd.Decimal
	if _, err := apd.BaseContext.Mul(&product, number, apd.New(int64(unitLengths[unit]), 0)); err != nil {
		return time.Time{}, errTimeRange
	}
	product.Reduce(&product)
	nanoseconds, whole := new(big.Int).SetString(product.Text('f'), 10)
	if !whole {
		return time.Time{}, errFinerThanNanosecond
	}
	seconds, rest := new(big.Int).QuoRem(nanoseconds, big.NewInt(1e9), new(big.Int))
	if seconds.BitLen() > 40 {
		return time.Time{}, errTimeRange
	}
	return checkYear(time.Unix(seconds.Int64(), rest.Int64()))
}

// spreadsheetTime returns the time of a spreadsheet's serial date, whose fraction is exact only to the millisecond.
func spreadsheetTime(serial *apd.Decimal) (time.Time, error) {
	// Before March 1900, spreadsheets disagree by a day.
	const first, end, daysTo1970 = 61, 2_958_466, 25_569
	days, err := serial.Float64()
	if err != nil || days < first || days >= end {
		return time.Time{}, errTimeRange
	}
	return checkYear(time.UnixMilli(int64(math.Round((days - daysTo1970) * float64(24*time.Hour/time.Millisecond)))))
}

var errFinerThanNanosecond = errors.New("it has digits below the nanosecond, which would be lost")

// isFinerThanNanosecond reports whether the fraction of a second has digits that time.Parse would drop.
func isFinerThanNanosecond(fraction string) bool { return len(strings.TrimRight(fraction, "0")) > 9 }

// checkYear returns a time in UTC, or an error if RFC 3339 cannot write it.
func checkYear(at time.Time) (time.Time, error) {
	at = at.UTC()
	if at.Year() < 0 || at.Year() > 9999 {
		return at, errTimeRange
	}
	return at, nil
}

// LikelySeconds is a quick ParseEpoch for a whole number whose size shows a unit from seconds to
// nanoseconds. It returns Unix seconds.
func LikelySeconds(count int64) (int64, bool) {
	for range 4 {
		if count >= firstLikelySecond && count < endOfLikelySeconds {
			return count, true
		}
		count /= 1000
	}
	return 0, false
}

var (
	firstLikelySecond  = time.Date(firstLikelyYear, time.January, 1, 0, 0, 0, 0, time.UTC).Unix()
	endOfLikelySeconds = time.Date(lastLikelyYear+1, time.January, 1, 0, 0, 0, 0, time.UTC).Unix()
)
