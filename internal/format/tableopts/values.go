package tableopts

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
)

// maxValueLength is the most bytes that the value of an option may have.
const maxValueLength = 1024

// count returns a setter for a whole number of at least least. A setter parses the text of
// an option into its field, or says which values the option takes.
func count(into *int64, least int64) func(string) error {
	return func(value string) (err error) {
		*into, err = strconv.ParseInt(value, 10, 32)
		if err != nil || *into < least {
			return fmt.Errorf("use a whole number from %d to %d", least, math.MaxInt32)
		}
		return nil
	}
}

// share returns a setter for a number above 0 and up to 1.
func share(into *float64) func(string) error {
	return func(value string) (err error) {
		*into, err = strconv.ParseFloat(value, 64)
		if err != nil || !(*into > 0 && *into <= 1) {
			return errors.New("use a number above 0 and up to 1")
		}
		return nil
	}
}

// choice returns a setter for one of the choices, in any letter case and with _ for -.
func choice[T ~string](into *T, choices ...T) func(string) error {
	return func(value string) error {
		*into = T(strings.ReplaceAll(strings.ToLower(value), "_", "-"))
		if !slices.Contains(choices, *into) {
			return fmt.Errorf("use one of %v", choices)
		}
		return nil
	}
}

// either returns a setter for a boolean whose two values are written as off and on.
func either(into *bool, off, on string) func(string) error {
	return func(value string) error {
		*into = strings.EqualFold(value, on)
		if !*into && !strings.EqualFold(value, off) {
			return fmt.Errorf("use %s or %s", on, off)
		}
		return nil
	}
}

func flag(into *bool) func(string) error { return either(into, "false", "true") }

// names returns a setter for distinct field names that are separated by commas.
func names(into *[]string) func(string) error {
	return func(value string) error {
		for name := range strings.SplitSeq(value, ",") {
			name = strings.TrimSpace(name)
			if name == "" || slices.Contains(*into, name) {
				return errors.New("name each field once, with commas between them")
			}
			*into = append(*into, name)
		}
		return nil
	}
}

// sizeUnits gives the bytes in each unit. As in Paimon, a kilobyte has 1024 bytes.
var sizeUnits = map[string]int64{
	"": 1, "b": 1, "bytes": 1, "k": 1 << 10, "kb": 1 << 10, "kib": 1 << 10, "m": 1 << 20, "mb": 1 << 20, "mib": 1 << 20,
	"g": 1 << 30, "gb": 1 << 30, "gib": 1 << 30, "t": 1 << 40, "tb": 1 << 40, "tib": 1 << 40,
}

// size returns a setter for a number of bytes, such as 128 MB.
func size(into *int64) func(string) error {
	return func(value string) error {
		var ok bool
		*into, ok = quantity(value, sizeUnits)
		if !ok {
			return errors.New("use a size such as 128 MB")
		}
		return nil
	}
}

// timeUnits gives the length of each unit of time. A bare number is refused, because
// Paimon takes it for milliseconds, and an expiry that was meant as seconds would empty
// the table.
var timeUnits = map[string]time.Duration{
	"ms": time.Millisecond, "milli": time.Millisecond, "millis": time.Millisecond,
	"s": time.Second, "sec": time.Second, "second": time.Second, "seconds": time.Second,
	"m": time.Minute, "min": time.Minute, "minute": time.Minute, "minutes": time.Minute,
	"h": time.Hour, "hour": time.Hour, "hours": time.Hour,
	"d": 24 * time.Hour, "day": 24 * time.Hour, "days": 24 * time.Hour,
}

// duration returns a setter for a positive time, in Paimon's form or in Go's.
func duration(into *time.Duration) func(string) error {
	return func(value string) error {
		var ok bool
		*into, ok = quantity(value, timeUnits)
		if !ok {
			*into, _ = time.ParseDuration(value)
		}
		if *into <= 0 {
			return errors.New("use a time above zero with its unit, such as 90 s, 1h30m or 7 d")
		}
		return nil
	}
}

// quantity parses a number and one of the units, and returns their product. It returns
// false if that is negative or too large.
func quantity[T ~int64](value string, units map[string]T) (T, bool) {
	digits := strings.TrimRightFunc(value, unicode.IsLetter)
	unit, known := units[strings.ToLower(value[len(digits):])]
	number, err := strconv.ParseFloat(strings.TrimSpace(digits), 64)
	number *= float64(unit)
	if err != nil || !known || !(number >= 0 && number < math.MaxInt64) {
		return 0, false
	}
	return T(number), true
}
