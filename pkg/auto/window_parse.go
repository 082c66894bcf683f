package auto

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tamp/tamp/pkg/store"
)

// windowPattern matches the days, the hours and minutes of the start and the end, and the zone.
var windowPattern = regexp.MustCompile(`^(?:(\S+)\s+)?(\d\d?):(\d\d)-(\d\d?):(\d\d)(?:\s+(\S+))?$`)

// ParseWindow reads a window in the form "[DAYS] HH:MM-HH:MM [ZONE]", such as "02:00-05:00"
// or "Mon-Wed,Sat 22:00-04:00 Europe/Berlin". ZONE is a name that time.LoadLocation knows,
// and defaults to UTC. An error has the code store.CodeInvalid.
func ParseWindow(text string) (*Window, error) {
	match := windowPattern.FindStringSubmatch(strings.TrimSpace(text))
	if match == nil {
		return nil, store.Errorf(store.CodeInvalid,
			`%q is not a window; write it like "02:00-05:00" or "Sat,Sun 22:00-04:00 Europe/Berlin"`, text)
	}
	days, err := parseDays(match[1])
	if err != nil {
		return nil, store.Errorf(store.CodeInvalid, "the window %q: %w", text, err)
	}
	location, err := time.LoadLocation(match[6])
	if err != nil {
		return nil, store.Errorf(store.CodeInvalid,
			"the window %q: %w; use a name such as Europe/Berlin, and import time/tzdata if the system has no zone files", text, err)
	}
	number := func(group int) int {
		n, _ := strconv.Atoi(match[group]) // The pattern allows only one or two digits.
		return n
	}
	window := &Window{
		Start:    TimeOfDay{Hour: number(2), Minute: number(3)},
		End:      TimeOfDay{Hour: number(4), Minute: number(5)},
		Location: location,
		Days:     days,
	}
	if err := window.validate(); err != nil {
		return nil, err
	}
	return window, nil
}

// parseDays reads a list of days and ranges, such as "Wed,Fri-Mon". The empty text has no days.
func parseDays(text string) ([]time.Weekday, error) {
	if text == "" {
		return nil, nil
	}
	var days []time.Weekday
	for item := range strings.SplitSeq(text, ",") {
		firstName, lastName, isRange := strings.Cut(item, "-")
		if !isRange {
			lastName = firstName
		}
		first, err := parseDay(firstName)
		if err != nil {
			return nil, err
		}
		last, err := parseDay(lastName)
		if err != nil {
			return nil, err
		}
		for offset := range (last-first+7)%7 + 1 {
			weekday := (first + offset) % 7
			if !slices.Contains(days, weekday) {
				days = append(days, weekday)
			}
		}
	}
	return days, nil
}

// parseDay reads a day's English name, or its first three letters, in any letter case.
func parseDay(name string) (time.Weekday, error) {
	for weekday := time.Sunday; weekday <= time.Saturday; weekday++ {
		if strings.EqualFold(name, weekday.String()) || strings.EqualFold(name, weekday.String()[:3]) {
			return weekday, nil
		}
	}
	return 0, fmt.Errorf("%q is not a day; use Mon, Tue, Wed, Thu, Fri, Sat or Sun", name)
}
