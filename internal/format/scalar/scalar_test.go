package scalar

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"
	_ "time/tzdata"

	"pgregory.net/rapid"

	"github.com/tamp/tamp/internal/base/testutil"
)

// outcome is a result as text. An error starts with "!", or with "?" if it is an ambiguity.
func outcome[T any](value T, err error) string {
	if ambiguous, ok := errors.AsType[*AmbiguousError](err); ok {
		return fmt.Sprint("?", ambiguous.SettledBy)
	}
	if err != nil {
		return "!" + err.Error()
	}
	return fmt.Sprint(value)
}

func wantOutcome(t *testing.T, text, got, want string) {
	t.Helper()
	words, fails := strings.CutPrefix(want, "!")
	if got != want && (!fails || got[0] != '!' || !strings.Contains(got, words)) {
		t.Errorf("%.60q gives %s, want %s", text, got, want)
	}
}

func TestWholeNumbersKeepEveryDigit(t *testing.T) {
	for text, want := range map[string]string{
		"9007199254740993": "9007199254740993", "9007199254740993.0": "9007199254740993", "-9223372036854775808": "-9223372036854775808",
		"007": "7", "+7": "7", "1e3": "1000", "-0": "0", "1500e-2": "15",
		"9223372036854775808": "!whole number", "1.5": "!whole number", "1e30": "!whole number",
		"": "!not a number", "0x10": "!not a number", "1_000": "!not a number", "NaN": "!not a number", "Infinity": "!not a number",
		"1e1001": "!digits", "1e-1001": "!digits", "1e99999999999": "!digits", strings.Repeat("9", 3000): "!digits",
	} {
		wantOutcome(t, text, outcome(ParseInt(text)), want)
	}
}

func TestADecimalComesBackAsItWentIn(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.StringMatching(`-?[1-9][0-9]{0,40}(\.[0-9]{1,40})?`).Draw(t, "number")
		if got := testutil.Value(ParseNumber(text))(t).Text('f'); got != text {
			t.Fatalf("%s comes back as %s", text, got)
		}
	})
}

func TestBooleansHaveTheirUsualSpellings(t *testing.T) {
	for text, want := range map[string]string{"TRUE": "true", "Yes": "true", "1": "true", "f": "false", "0": "false", "2": "!neither", "": "!neither"} {
		wantOutcome(t, text, outcome(ParseBool(text)), want)
	}
}

func TestGroupedNumbersAreNeverGuessed(t *testing.T) {
	ambiguous := fmt.Sprint("?", SettingDecimalMark)
	for _, c := range []struct {
		text string
		mark DecimalMark
		want string
	}{
		{"1,234", "", ambiguous}, {"1.234", "", ambiguous}, {"1,234", Point, "1234"}, {"1,234", Comma, "1.234"},
		{"1,234.5", "", "1234.5"}, {"1.234,5", "", "1234.5"}, {"1,234,567", "", "1234567"}, {"0,123", "", "0.123"}, {"1,5", "", "1.5"},
		{"−1\u00a0234,5", "", "-1234.5"}, {"1'234.5", "", "1234.5"}, {"12,34,567", "", "1234567"},
		{"1,5", Point, "!decimal mark"}, {"1,23,4", "", "!not a number"}, {"1 2", "", "!not a number"},
	} {
		wantOutcome(t, c.text, outcome(Ungroup(c.text, c.mark)), c.want)
	}
}

func TestTimesAreReadInTheirUsualSpellings(t *testing.T) {
	berlin := TimeForm{Zone: testutil.Value(time.LoadLocation("Europe/Berlin"))(t)}
	whichOrder := fmt.Sprint("?", SettingDateOrder)
	const day = "2026-12-25T00:00:00Z"
	for _, c := range []struct {
		text string
		form TimeForm
		want string
	}{
		{text: "2026-12-25", want: day}, {text: "2026/12/25", want: day}, {text: "25.12.2026", want: day}, {text: "12/25/2026", want: day},
		{text: "25/12/2026", want: day}, {text: "25 Dec 2026", want: day}, {text: "Friday, December 25, 2026", want: day},
		{text: "20261225", want: day}, {text: "1798156800", want: day}, {text: "1798156800000", want: day}, {text: "1798156800000000", want: day},
		{text: "1798156800.000000001", want: "2026-12-25T00:00:00.000000001Z"},
		{text: "2026-12-25T14:30:00.123456789+02:00", want: "2026-12-25T12:30:00.123456789Z"},
		{text: "2026-12-25 14:30:00.5+02", want: "2026-12-25T12:30:00.5Z"},
		{text: "12/25/2026 2:30 PM", want: "2026-12-25T14:30:00Z"}, {text: "12/25/2026 12:00 AM", want: day},
		{text: "04/04/2026", want: "2026-04-04T00:00:00Z"},
		{text: "03/04/2026", want: whichOrder}, {text: "25/12/26", want: whichOrder},
		{"03/04/2026", TimeForm{Order: DayFirst}, "2026-04-03T00:00:00Z"}, {"03/04/2026", TimeForm{Order: MonthFirst}, "2026-03-04T00:00:00Z"},
		{"25/12/26", TimeForm{Order: DayFirst}, day}, {"25/12/2026", TimeForm{Order: MonthFirst}, "!no such date"},
		{text: "46381", want: fmt.Sprint("?", SettingTimeUnit)},
		{"20812", TimeForm{Unit: Days}, day}, {"-1", TimeForm{Unit: Milliseconds}, "1969-12-31T23:59:59.999Z"}, {"0", TimeForm{Unit: Seconds}, "1970-01-01T00:00:00Z"},
		{"1e20", TimeForm{Unit: Seconds}, "!years 0 to 9999"}, {"0.5", TimeForm{Unit: Nanoseconds}, "!would be lost"},
		{text: "2026-12-25T14:30:00.1234567891Z", want: "!would be lost"}, {text: "2026-12-25T4:30:00.1234567891Z", want: "!would be lost"},
		{text: "20261225143000.1234567890", want: "2026-12-25T14:30:00.123456789Z"},
		{"20261225143000.1234567891", TimeForm{Unit: Date}, "!would be lost"}, {text: "20261225143000.0000000001", want: fmt.Sprint("?", SettingTimeUnit)},
		{text: "2026-02-30", want: "!no such date"}, {text: "2026-12-25 24:30", want: "!no such time"}, {text: "soon", want: "!not a time"},
		{text: "9999-12-31T23:59:59-01:00", want: "!years 0 to 9999"},
		{"2026-12-25 01:00", berlin, day}, {"2026-12-25T00:00:00Z", berlin, day},
		{"20261225010000", berlin, day}, {"20261225", TimeForm{Unit: Date, Zone: berlin.Zone}, "2026-12-24T23:00:00Z"}, {"1798156800", berlin, day},
		{"46381.5", TimeForm{Unit: Spreadsheet, Zone: berlin.Zone}, "2026-12-25T11:00:00Z"}, {"1798156800", TimeForm{Unit: Spreadsheet, Zone: berlin.Zone}, day},
		{"2026-03-29 02:30", berlin, "!skip or repeat"}, {"2026-10-25 02:30", berlin, "!skip or repeat"},
	} {
		at, err := ParseTime(c.text, c.form)
		wantOutcome(t, c.text, outcome(at.Format(time.RFC3339Nano), err), c.want)
	}
}

func TestATimeKeepsItsNanoseconds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := time.Unix(0, rapid.Int64().Draw(t, "nanoseconds"))
		zone := time.FixedZone("", 900*rapid.IntRange(-48, 56).Draw(t, "quarters of an hour"))
		layout := rapid.SampledFrom([]string{time.RFC3339Nano, "2006-01-02 15:04:05.000000000 -0700", "Mon, 2 Jan 2006 3:04:05.999999999 PM -07:00"}).Draw(t, "layout")
		for _, text := range []string{want.In(zone).Format(layout), strconv.FormatInt(want.UnixNano(), 10)} {
			if got, err := ParseTime(text, TimeForm{Unit: Nanoseconds}); err != nil || !got.Equal(want) {
				t.Fatalf("%s gives %v, %v; want %v", text, got, err, want)
			}
		}
	})
}
