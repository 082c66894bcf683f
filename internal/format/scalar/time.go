package scalar

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// DateOrder is the order of the day and the month in a date that ends with its year.
type DateOrder string

// The orders. The zero DateOrder is unknown.
const (
	DayFirst   DateOrder = "dmy"
	MonthFirst DateOrder = "mdy"
)

// TimeForm says how to read what a time's text leaves open. The zero TimeForm refuses all
// that is ambiguous, and reads a time without an offset as UTC.
type TimeForm struct {
	Order DateOrder
	Unit  TimeUnit
	Zone  *time.Location
}

var errNoTime = errors.New("it is not a time like 2026-12-25T14:30:00Z or 2026-12-25")

// dateAndClock splits lower-case text into a date's three parts, a clock and an offset.
var dateAndClock = regexp.MustCompile(`^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +)?` +
	`(\d{1,4}|[a-z]{3,9})(\. ?|[-/ ])(\d{1,2}|[a-z]{3,9})(?:[-/ ]|[.,] ?)(\d{1,4})` +
	`(?:(?:t|,? +)(\d{1,2}):(\d\d)(?::(\d\d)(?:[.,](\d+))?)?[ \x{202f}]?([ap]m)? ?(z|utc|gmt|[-+]\d\d(?::?\d\d)?)?(?: utc)?)?$`)

// ParseTime reads a time in one of its usual spellings, and returns it in UTC.
func ParseTime(text string, form TimeForm) (time.Time, error) {
	// Longer text may have digits that time.Parse would drop, even if its hour has only one.
	if len(text) < len("2006-01-02T15:04:05.999999999Z") {
		if at, err := time.Parse(time.RFC3339, text); err == nil {
			return checkYear(at)
		}
	}
	if plainNumber.MatchString(text) {
		at, unit, err := parseEpoch(text, form.Unit)
		// A count since 1970 is an instant, but a date is what the clocks of a zone show.
		if err != nil || unit != Spreadsheet && unit != Date || form.Zone == nil {
			return at, err
		}
		return inZone(at, form.Zone)
	}
	parts := dateAndClock.FindStringSubmatch(strings.ToLower(text))
	if parts == nil {
		return time.Time{}, errNoTime
	}
	date, err := parseDate(parts[1], parts[3], parts[4], parts[2][0] == '.', form.Order)
	if err != nil {
		return date, err
	}
	clock, err := parseClock(parts[5], parts[6], parts[7], parts[8], parts[9])
	if err != nil {
		return date, err
	}
	zone, err := parseOffset(parts[10], cmp.Or(form.Zone, time.UTC))
	if err != nil {
		return date, err
	}
	return inZone(date.Add(clock), zone)
}

// parseDate returns midnight UTC of the date with these three parts. A date with dots has its
// day first, unless order says otherwise.
func parseDate(first, second, third string, dotted bool, order DateOrder) (time.Time, error) {
	if len(first) == 4 && !isWord(first) {
		return dateOf(first, second, third)
	}
	switch {
	case len(third) == 2 && order == "":
		return time.Time{}, &AmbiguousError{"its year could be its first part or its last", SettingDateOrder}
	case len(third) == 2:
		short, err := time.Parse("06", third)
		if err != nil {
			return short, errNoTime
		}
		third = strconv.Itoa(short.Year())
	case len(third) != 4:
		return time.Time{}, errNoTime
	}
	dayFirst, errDayFirst := dateOf(third, second, first)
	monthFirst, errMonthFirst := dateOf(third, first, second)
	switch {
	case isWord(first):
		return monthFirst, errMonthFirst
	case isWord(second), order == DayFirst, order == "" && (dotted || errMonthFirst != nil):
		return dayFirst, errDayFirst
	case order == MonthFirst, errDayFirst != nil, dayFirst.Equal(monthFirst):
		return monthFirst, errMonthFirst
	}
	reason := fmt.Sprintf("it could be %s or %s", dayFirst.Format("2 January"), monthFirst.Format("2 January"))
	return time.Time{}, &AmbiguousError{reason, SettingDateOrder}
}

func isWord(part string) bool { return part[0] >= 'a' }

// dateOf returns midnight UTC of a day. The month is a number or an English name.
func dateOf(year, month, day string) (time.Time, error) {
	for m := time.January; isWord(month) && m <= time.December; m++ {
		if strings.HasPrefix(strings.ToLower(m.String()), month) {
			month = strconv.Itoa(int(m))
		}
	}
	date, err := time.Parse("2006 1 2", year+" "+month+" "+day)
	if err != nil {
		return date, errors.New("there is no such date")
	}
	return date, nil
}

// parseClock returns the time since midnight. Each part may be empty.
func parseClock(hours, minutes, seconds, fraction, half string) (time.Duration, error) {
	if isFinerThanNanosecond(fraction) {
		return 0, errFinerThanNanosecond
	}
	layout := "15:04:05"
	if half != "" {
		layout = "3:04:05pm"
	}
	at, err := time.Parse(layout, cmp.Or(hours, "0")+":"+cmp.Or(minutes, "00")+":"+cmp.Or(seconds, "00")+"."+cmp.Or(fraction, "0")+half)
	if err != nil {
		return 0, errors.New("there is no such time of day")
	}
	return at.Sub(time.Date(0, time.January, 1, 0, 0, 0, 0, time.UTC)), nil
}

// parseOffset returns the zone of an offset such as +02:00, or otherwise if there is none.
func parseOffset(offset string, otherwise *time.Location) (*time.Location, error) {
	switch offset {
	case "":
		return otherwise, nil
	case "z", "utc", "gmt":
		return time.UTC, nil
	}
	at, err := time.Parse("-0700", (strings.ReplaceAll(offset, ":", "") + "00")[:len("-0700")])
	if err != nil {
		return nil, errors.New("there is no such offset from UTC")
	}
	_, seconds := at.Zone()
	return time.FixedZone("", seconds), nil
}

// inZone returns the instant at which the clocks of a zone show what wall shows in UTC. It
// refuses a time that those clocks skip or show twice.
func inZone(wall time.Time, zone *time.Location) (time.Time, error) {
	var found []time.Time
	for _, shift := range [...]time.Duration{-24 * time.Hour, 24 * time.Hour} {
		_, offset := wall.Add(shift).In(zone).Zone()
		at := wall.Add(-time.Duration(offset) * time.Second)
		if _, actual := at.In(zone).Zone(); actual == offset {
			found = append(found, at)
		}
	}
	if len(found) == 0 || !found[0].Equal(found[len(found)-1]) {
		return wall, fmt.Errorf("the clocks of %s skip or repeat that time; write it with its offset", zone)
	}
	return checkYear(found[0])
}
