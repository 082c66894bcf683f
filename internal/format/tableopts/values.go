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

const maxValueLength = 1024

func count(into *int64, least int64) func(string) error {
	return func(value string) (err error) {
		if *into, err = strconv.ParseInt(value, 10, 32); err != nil || *into < least {
			return fmt.Errorf("use a whole number from %d to %d", least, math.MaxInt32)
		}
		return nil
	}
}

func share(into *float64) func(string) error {
	return func(value string) (err error) {
		if *into, err = strconv.ParseFloat(value, 64); err != nil || !(*into > 0 && *into <= 1) {
			return errors.New("use a number above 0 and up to 1")
		}
		return nil
	}
}

func choice[T ~string](into *T, choices ...T) func(string) error {
	return func(value string) error {
		if *into = T(strings.ReplaceAll(strings.ToLower(value), "_", "-")); !slices.Contains(choices, *into) {
			return fmt.Errorf("use one of %v", choices)
		}
		return nil
	}
}

func either(into *bool, off, on string) func(string) error {
	return func(value string) error {
		if *into = strings.EqualFold(value, on); !*into && !strings.EqualFold(value, off) {
			return fmt.Errorf("use %s or %s", on, off)
		}
		return nil
	}
}

func flag(into *bool) func(string) error { return either(into, "false", "true") }

func names(into *[]string) func(string) error {
	return func(value string) error {
		for name := range strings.SplitSeq(value, ",") {
			if name = strings.TrimSpace(name); name == "" || slices.Contains(*into, name) {
				return errors.New("name each field once, with commas between them")
			}
			*into = append(*into, name)
		}
		return nil
	}
}

// As in Paimon, a kilobyte has 1024 bytes.
var sizeUnits = map[string]int64{
	"": 1, "b": 1, "bytes": 1, "k": 1 << 10, "kb": 1 << 10, "kib": 1 << 10, "m": 1 << 20, "mb": 1 << 20, "mib": 1 << 20,
	"g": 1 << 30, "gb": 1 << 30, "gib": 1 << 30, "t": 1 << 40, "tb": 1 << 40, "tib": 1 << 40,
}

func size(into *int64) func(string) error {
	return func(value string) error {
		var ok bool
		if *into, ok = quantity(value, sizeUnits); !ok {
			return errors.New("use a size such as 128 MB")
		}
		return nil
	}
}

// A bare number is refused: Paimon takes it for milliseconds, and an expiry that was
// meant as seconds would empty the table.
var timeUnits = map[string]time.Duration{
	"ms": time.Millisecond, "milli": time.Millisecond, "millis": time.Millisecond,
	"s": time.Second, "sec": time.Second, "second": time.Second, "seconds": time.Second,
	"m": time.Minute, "min": time.Minute, "minute": time.Minute, "minutes": time.Minute,
	"h": time.Hour, "hour": time.Hour, "hours": time.Hour,
	"d": 24 * time.Hour, "day": 24 * time.Hour, "days": 24 * time.Hour,
}

func duration(into *time.Duration) func(string) error {
	return func(value string) error {
		var ok bool
		if *into, ok = quantity(value, timeUnits); !ok {
			*into, _ = time.ParseDuration(value)
		}
		if *into <= 0 {
			return errors.New("use a time above zero with its unit, such as 90 s, 1h30m or 7 d")
		}
		return nil
	}
}

func quantity[T ~int64](value string, units map[string]T) (T, bool) {
	digits := strings.TrimRightFunc(value, unicode.IsLetter)
	unit, known := units[strings.ToLower(value[len(digits):])]
	number, err := strconv.ParseFloat(strings.TrimSpace(digits), 64)
	if number *= float64(unit); err != nil || !known || !(number >= 0 && number < math.MaxInt64) {
		return 0, false
	}
	return T(number), true
}
