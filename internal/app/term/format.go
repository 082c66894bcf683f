package term

import (
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/tamp/tamp/pkg/store"
)

// Size formats a number of bytes in decimal units, such as "3.8 MB".
func Size(bytes int64) string {
	if bytes < 0 {
		return "-" + humanize.Bytes(uint64(-bytes))
	}
	return humanize.Bytes(uint64(bytes))
}

// SizeOf formats part with its share of whole, such as "3.8 MB (40%)".
func SizeOf(part, whole int64) string {
	if part <= 0 || whole <= 0 {
		return Size(part)
	}
	return fmt.Sprintf("%s (%d%%)", Size(part), int(100*float64(part)/float64(whole)))
}

// Duration formats d with less precision the longer it is.
func Duration(d time.Duration) string {
	switch {
	case d < time.Second:
		return max(d, time.Millisecond).Round(time.Millisecond).String()
	case d < 10*time.Second:
		return d.Round(100 * time.Millisecond).String()
	}
	return exactDuration(d.Round(time.Second))
}

// exactDuration formats d as a flag takes it, with no zero units at the end: "4h", not "4h0m0s".
func exactDuration(d time.Duration) string {
	switch {
	case d == 0 || d%time.Minute != 0:
		return d.String()
	case d%time.Hour != 0:
		return strings.TrimSuffix(d.String(), "0s")
	}
	return strings.TrimSuffix(d.String(), "0m0s")
}

// Timestamp formats t in the local time zone.
func Timestamp(t time.Time) string { return t.Local().Format("2006-01-02 15:04:05 MST") }

// Count formats n with a noun in the singular or the plural, such as "2 stores".
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return humanize.Comma(int64(n)) + " " + noun + "s"
}

// Either joins two or more choices as in "a, b or c".
func Either(choices []string) string {
	last := len(choices) - 1
	return strings.Join(choices[:last], ", ") + " or " + choices[last]
}

// outcome says how much space a job freed or took, or how large its output is.
func outcome(result store.Result) string {
	if result.Output != "" {
		return "wrote " + Size(result.After)
	}
	return sizeChange(result.Freed())
}

// sizeChange says how much space a job freed or, for a negative number, how much it took.
func sizeChange(freed int64) string {
	if freed < 0 {
		return "grew by " + Size(-freed)
	}
	return "freed " + Size(freed)
}
