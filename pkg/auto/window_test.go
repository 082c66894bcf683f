package auto

import (
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/pkg/store"
)

func TestParseWindow(t *testing.T) {
	for text, want := range map[string]string{
		" 2:00-05:00 ":                          "02:00-05:00 UTC",
		"fri-MONDAY,Sun 22:30-04:00 Asia/Tokyo": "Fri,Sat,Sun,Mon 22:30-04:00 Asia/Tokyo",
		"Sat 00:00-24:00":                       "Sat 00:00-24:00 UTC",
	} {
		window, err := ParseWindow(text)
		if err != nil || window.String() != want {
			t.Errorf("%q gave %v (%v), want %s", text, window, err, want)
		}
	}
	for text, want := range map[string]string{
		"":                      "write it like",
		"2-5":                   "write it like",
		"24:00-05:00":           "use 00:00 to 23:59",
		"02:60-05:00":           "use 00:00 to 23:59",
		"02:00-24:01":           "use 00:00 to 24:00",
		"02:00-02:00":           "for a whole day",
		"Mon, 02:00-05:00":      "is not a day",
		"Mon-Fry 02:00-05:00":   `"Fry" is not a day`,
		"02:00-05:00 Mars/Base": "such as Europe/Berlin",
	} {
		_, err := ParseWindow(text)
		if !errors.Is(err, store.CodeInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want an invalid error with %q", text, err, want)
		}
	}
}

func TestWindowOpensAndCloses(t *testing.T) {
	for _, c := range []struct{ name, window, from, want string }{
		{"past midnight", "Fri 22:00-04:00", "2026-01-01T00:00:00Z", "01-02 22:00, 01-03 04:00"},
		{"adjacent days join", "Sat,Sun 00:00-24:00", "2026-01-01T00:00:00Z", "01-03 00:00, 01-05 00:00"},
		{"a skipped start", "02:30-05:00 Europe/Berlin", "2026-03-29T00:00:00Z", "03-29 01:00, 03-29 03:00"},
		{"a skipped window", "Sun 02:00-03:00 Europe/Berlin", "2026-03-22T02:00:00Z", "04-05 00:00, 04-05 01:00"},
		{"a repeated hour", "02:00-05:00 Europe/Berlin", "2026-10-24T12:00:00Z", "10-25 00:00, 10-25 04:00"},
		{"a repeated window", "02:00-02:30 Europe/Berlin", "2026-10-25T00:10:00Z", "10-25 00:30, 10-25 01:00"},
		{"the end of a leap year", "02:00-05:00 Europe/Berlin", "2040-12-31T12:00:00Z", "01-01 01:00, 01-01 04:00"},
	} {
		window, err := ParseWindow(c.window)
		testutil.Must(t, err)
		from, err := time.Parse(time.RFC3339, c.from)
		testutil.Must(t, err)
		first := window.nextChange(from)
		second := window.nextChange(first)
		got := first.UTC().Format("01-02 15:04, ") + second.UTC().Format("01-02 15:04")
		if got != c.want {
			t.Errorf("%s: the window changes at %s UTC, want %s", c.name, got, c.want)
		}
	}
	always := &Window{End: TimeOfDay{Hour: 24}}
	if now := time.Now(); always.untilClosed(now) != Never || !always.nextOpening(now).IsZero() {
		t.Error("a window of every whole day closes")
	}
}

// TestWindowFollowsTheClock compares random windows with a list of their open quarter hours,
// around the clock changes of zones that move by 30 minutes, by an hour, and at midnight.
func TestWindowFollowsTheClock(t *testing.T) {
	const (
		quarter = 15 * time.Minute
		perDay  = 96
	)
	zones := []string{"Europe/Berlin", "America/New_York", "Australia/Lord_Howe", "America/Santiago", "America/Havana"}
	for seed := range uint64(1000) {
		random := rand.New(rand.NewPCG(seed, 0))
		location, err := time.LoadLocation(zones[random.IntN(len(zones))])
		testutil.Must(t, err)
		// Half of the windows are short and at night, where clocks change.
		span := []int{16, perDay - 1}[random.IntN(2)]
		start := random.IntN(span)
		length := 1 + random.IntN(span)
		end := (start + length) % perDay
		window := &Window{Start: TimeOfDay{start / 4, start % 4 * 15}, End: TimeOfDay{end / 4, end % 4 * 15}, Location: location}
		for range random.IntN(4) {
			window.Days = append(window.Days, time.Weekday(random.IntN(7)))
		}
		var open [7 * perDay]bool
		for weekday := range 7 {
			for i := range length {
				if len(window.Days) == 0 || slices.Contains(window.Days, time.Weekday(weekday)) {
					open[(weekday*perDay+start+i)%len(open)] = true
				}
			}
		}
		isOpen := func(at time.Time) bool { return open[int(at.Weekday())*perDay+at.Hour()*4+at.Minute()/15] }

		_, clockChange := time.Date(2020+random.IntN(15), time.Month(1+random.IntN(12)), 1, 0, 0, 0, 0, location).ZoneBounds()
		at := clockChange.Add(-time.Duration(random.Int64N(int64(day))))
		for range 4 {
			want := at.Truncate(quarter).Add(quarter)
			for isOpen(want) == isOpen(at) {
				want = want.Add(quarter)
			}
			got := window.nextChange(at.UTC())
			if window.isOpen(at.UTC()) != isOpen(at) || !got.Equal(want) {
				t.Fatalf("seed %d: %v at %v: open is %t until %v, want %t until %v", seed, window, at, window.isOpen(at), got, isOpen(at), want)
			}
			at = want
		}
	}
}
