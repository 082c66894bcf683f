package scalar

import (
	"encoding/json"
	"math/big"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/tamp/tamp/internal/base/testutil"
)

// FuzzScalars reads a text as a number and as a time. Whatever is accepted must have the value that
// math/big or the time package gives it, with every digit, and must not depend on a guess.
func FuzzScalars(f *testing.F) {
	for i, text := range []string{
		"-9223372036854775808", "1500e-2", "1.234,5", "−12\u00a0345.6", "12,34,567", "1798156800.000000001", "20261225143000.5", "46381.25",
		"2026-12-25T14:30:00.123456789+02:00", "Fri, 25 Dec 2026 2:30:00,5 PM -0700", "03/04/26", "25.10.2026 02:30",
	} {
		f.Add(text, uint8(i), int64(i)<<59)
	}
	// Lord Howe moves its clocks by half an hour, and Apia has skipped a whole day.
	var zones []*time.Location
	for _, name := range []string{"UTC", "Europe/Berlin", "Australia/Lord_Howe", "Pacific/Apia"} {
		zones = append(zones, testutil.Value(time.LoadLocation(name))(f))
	}
	f.Fuzz(func(t *testing.T, text string, choice uint8, nanoseconds int64) {
		zone := zones[int(choice)%len(zones)]
		checkNumber(t, text)
		checkGrouped(t, text)
		checkEpoch(t, text, zone)
		checkTime(t, text, zone)
		checkWrittenTime(t, time.Unix(0, nanoseconds).In(zone))
	})
}

func exactValue(t *testing.T, text string) *big.Rat {
	t.Helper()
	value, ok := new(big.Rat).SetString(text)
	if !ok {
		t.Fatalf("%q is no number to math/big", text)
	}
	return value
}

func checkNumber(t *testing.T, text string) {
	number, err := ParseNumber(text)
	if err != nil {
		if len(text) <= MaxDigits && strings.Trim(text, "-.0123456789") == "" && json.Valid([]byte(text)) {
			t.Fatalf("the JSON number %s gives %v", text, err)
		}
		return
	}
	want := exactValue(t, text)
	if got := number.Text('f'); exactValue(t, got).Cmp(want) != 0 {
		t.Fatalf("%s is read as %s", text, got)
	}
	whole, err := ParseInt(text)
	fits := want.IsInt() && want.Num().IsInt64()
	if fits != (err == nil) || fits && whole != want.Num().Int64() {
		t.Fatalf("%s as a whole number gives %d, %v", text, whole, err)
	}
}

// checkGrouped wants only the separators of thousands removed, and an unknown mark to give what
// each mark that fits would give.
func checkGrouped(t *testing.T, text string) {
	guessed, errGuessed := Ungroup(text, "")
	for _, mark := range []DecimalMark{Point, Comma} {
		got, err := Ungroup(text, mark)
		if err != nil {
			continue
		}
		want := strings.Map(func(char rune) rune {
			switch {
			case string(char) == string(mark):
				return '.'
			case char == '−':
				return '-'
			case strings.ContainsRune("0123456789eE+-", char):
				return char
			}
			return -1
		}, text)
		if got != want || errGuessed == nil && guessed != want {
			t.Fatalf("%q gives %q with the mark %q and %q without one, want %q", text, got, mark, guessed, want)
		}
	}
}

// countOf is the reverse of ParseEpoch.
func countOf(t *testing.T, at time.Time, unit TimeUnit) *big.Rat {
	if unit == Date {
		return exactValue(t, at.Format("20060102150405.000000000"))
	}
	count := new(big.Rat).Add(big.NewRat(at.Unix(), 1), big.NewRat(int64(at.Nanosecond()), 1e9))
	return count.Mul(count, big.NewRat(1e9, int64(unitLengths[unit])))
}

// checkEpoch wants a time to give back the number that it was read from. A spreadsheet's date is
// left out, because it is rounded to the millisecond.
func checkEpoch(t *testing.T, text string, zone *time.Location) {
	for _, given := range []TimeUnit{"", Days, Seconds, Milliseconds, Microseconds, Nanoseconds, Date} {
		at, err := ParseEpoch(text, given)
		if err != nil {
			continue
		}
		want := exactValue(t, text)
		matches := false
		for _, unit := range []TimeUnit{Days, Seconds, Milliseconds, Microseconds, Nanoseconds, Date} {
			count := countOf(t, at, unit)
			isSame := count.Cmp(want) == 0 || unit == Date && count.Quo(count, big.NewRat(1e6, 1)).Cmp(want) == 0
			mayBeChosen := unit == given || unit != Days && (given == "" || given == Days)
			matches = matches || isSame && mayBeChosen
		}
		if !matches {
			t.Fatalf("%s in the unit %q gives %v, which is another number", text, given, at)
		}
	}
	if whole, err := ParseInt(text); err == nil {
		seconds, isLikely := LikelySeconds(whole)
		if at, err := ParseEpoch(text, ""); isLikely && (err != nil || at.Unix() != seconds) {
			t.Fatalf("%s gives %d seconds by the quick way, and otherwise %v, %v", text, seconds, at, err)
		}
		// A count since 1970 is the same instant in every zone, also in a file that has days.
		for _, unit := range []TimeUnit{"", Days, Spreadsheet} {
			if at, err := ParseTime(text, TimeForm{Unit: unit, Zone: zone}); isLikely && (err != nil || at.Unix() != seconds) {
				t.Fatalf("%s in %s with the unit %q gives %v, %v; want %d seconds", text, zone, unit, at, err, seconds)
			}
		}
	}
}

var fractionOfSecond = regexp.MustCompile(`:\d\d:\d\d[.,](\d+)`)

func checkTime(t *testing.T, text string, zone *time.Location) {
	guessed, errGuessed := ParseTime(text, TimeForm{})
	for _, order := range []DateOrder{"", DayFirst, MonthFirst} {
		at, err := ParseTime(text, TimeForm{Order: order})
		if err != nil {
			continue
		}
		// A date with dots has its day first, unless the order says otherwise.
		if errGuessed == nil && !guessed.Equal(at) && (order != MonthFirst || !strings.Contains(text, ".")) {
			t.Fatalf("%q gives %v, but %v in the order %s", text, guessed, at, order)
		}
		if standard, err := time.Parse(time.RFC3339, text); err == nil && !standard.Equal(at) {
			t.Fatalf("%q gives %v, want %v", text, at, standard)
		}
		if match := fractionOfSecond.FindStringSubmatch(text); match != nil && exactValue(t, "."+match[1]).Cmp(big.NewRat(int64(at.Nanosecond()), 1e9)) != 0 {
			t.Fatalf("%q gives %v, which has another fraction", text, at)
		}
		if again, err := ParseTime(at.Format(time.RFC3339Nano), TimeForm{Zone: zone}); err != nil || !again.Equal(at) {
			t.Fatalf("%q gives %v, which is read back as %v, %v", text, at, again, err)
		}
		// A zone changes nothing, or else its clocks show what the text says.
		local, err := ParseTime(text, TimeForm{Order: order, Zone: zone})
		if err == nil && !local.Equal(at) && local.In(zone).Format(wallClock) != at.Format(wallClock) {
			t.Fatalf("%q gives %v, but %v in %s", text, at, local.In(zone), zone)
		}
	}
}

const wallClock = "2006-01-02 15:04:05.999999999"

// checkWrittenTime writes a time as the clocks of its zone show it, and wants it read back.
// It may be refused only near a change of those clocks.
func checkWrittenTime(t *testing.T, want time.Time) {
	_, before := want.Add(-25 * time.Hour).Zone()
	_, after := want.Add(25 * time.Hour).Zone()
	for _, layout := range []string{wallClock, "2.1.2006 15:04:05,000000000", "Monday, January 2, 2006 3:04:05.999999999 PM", "02/01/2006 15:04:05.999999999", "20060102150405.999999999"} {
		text := want.Format(layout)
		got, err := ParseTime(text, TimeForm{Order: DayFirst, Unit: Date, Zone: want.Location()})
		if err == nil && !got.Equal(want) || err != nil && before == after {
			t.Fatalf("%q gives %v, %v; want %v", text, got, err, want)
		}
	}
}
