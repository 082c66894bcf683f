// Package units reads sizes, rates, shares and times as people write them. Flags and
// requests both use it, so that they take the same text.
package units

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// quantity is a number and its unit. It takes no comma, which is a decimal
// point to some people and a thousands separator to others.
var quantity = regexp.MustCompile(`^\s*(\d+\.?\d*|\.\d+)\s*([a-zA-Zµ%]*)\s*`)

// cutQuantity parses the number and unit at the start of s, and returns the text after
// them.
func cutQuantity(s string) (number float64, unit, rest string, ok bool) {
	parts := quantity.FindStringSubmatch(s)
	if parts == nil {
		return 0, "", s, false
	}
	number, err := strconv.ParseFloat(parts[1], 64)
	return number, parts[2], s[len(parts[0]):], err == nil
}

var sizeUnits = map[string]float64{
	"": 1, "b": 1,
	"kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12,
	"kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30, "tib": 1 << 40,
	"ki": 1 << 10, "mi": 1 << 20, "gi": 1 << 30, "ti": 1 << 40,
}

// ParseSize reads a number of bytes, such as 50MB or 32KiB.
func ParseSize(s string) (int64, error) {
	number, unit, rest, ok := cutQuantity(s)
	lower := strings.ToLower(unit)
	upper := strings.ToUpper(unit)
	factor, known := sizeUnits[lower]
	switch bytes := number * factor; {
	case ok && rest == "" && len(lower) == 1 && strings.ContainsAny(lower, "kmgt"):
		return 0, fmt.Errorf("%s could be a power of 1000 or of 1024; write %sB or %siB", unit, upper, upper)
	case !ok || !known || rest != "":
		return 0, errors.New("write a size like 50MB or 32KiB")
	case len(unit) > 1 && unit != lower && strings.HasSuffix(unit, "b"):
		return 0, fmt.Errorf("%s could be bits or bytes; write bytes, as %sB", unit, unit[:len(unit)-1])
	case bytes >= math.MaxInt64:
		return 0, errors.New("the size is too large; write one like 50MB")
	case bytes > 0 && bytes < 1:
		return 0, errors.New("that is less than a byte; write a size like 50MB")
	default:
		return int64(math.Round(bytes)), nil
	}
}

var perSecond = regexp.MustCompile(`(?i)\s*/\s*(s|sec|second)\s*$`)

// ParseRate reads bytes a second, such as 50MB or 50MB/s.
func ParseRate(s string) (int64, error) {
	s = perSecond.ReplaceAllString(s, "")
	rate, err := ParseSize(s)
	// A small number without a unit is almost certainly a mistake, such as 50 for 50MB.
	if _, unit, _, _ := cutQuantity(s); err == nil && unit == "" && rate > 0 && rate < 10_000 {
		return 0, fmt.Errorf("the rate needs a unit, such as %dMB", rate)
	}
	return rate, err
}

// ParseShare reads a percentage, such as 30%, as a share from 0 to 1.
func ParseShare(s string) (float64, error) {
	number, unit, rest, ok := cutQuantity(s)
	if !ok || rest != "" || number > 100 || unit != "%" && (unit != "" || number != 0) {
		return 0, errors.New("write a percentage from 0% to 100% with its sign, such as 30%")
	}
	return number / 100, nil
}

// durationUnit returns the length of a unit of time, or zero for an unknown name.
func durationUnit(name string) time.Duration {
	switch strings.ToLower(name) {
	case "ns":
		return time.Nanosecond
	case "us", "µs":
		return time.Microsecond
	case "ms":
		return time.Millisecond
	case "s", "sec", "secs", "second", "seconds":
		return time.Second
	case "m", "min", "mins", "minute", "minutes":
		return time.Minute
	case "h", "hr", "hrs", "hour", "hours":
		return time.Hour
	case "d", "day", "days":
		return 24 * time.Hour
	case "w", "week", "weeks":
		return 7 * 24 * time.Hour
	}
	return 0
}

// ParseDuration reads a time with its units, such as 1h30m or 1d.
func ParseDuration(s string) (time.Duration, error) {
	if strings.TrimSpace(s) == "0" {
		return 0, nil
	}
	var total time.Duration
	for {
		number, unit, rest, ok := cutQuantity(s)
		part := math.Round(number * float64(durationUnit(unit)))
		switch {
		case unit == "M":
			return 0, errors.New("a capital M could be minutes or months; write m or d")
		case !ok || durationUnit(unit) == 0:
			return 0, errors.New("write a time with its unit, like 90s, 1h30m or 1d")
		case part+float64(total) >= math.MaxInt64:
			return 0, errors.New("the time is too long; write one like 1h30m or 1d")
		}
		total += time.Duration(part)
		s = rest
		if s == "" {
			return total, nil
		}
	}
}

// ParsePositiveDuration is like ParseDuration, but refuses zero. It is for settings in
// which zero would silently mean the default.
func ParsePositiveDuration(s string) (time.Duration, error) {
	d, err := ParseDuration(s)
	if err == nil && d == 0 {
		return 0, errors.New("the time must be more than zero, like 90s, 1h30m or 1d")
	}
	return d, err
}
