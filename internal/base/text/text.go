// Package text bounds and cleans text that came from users or from errors.
package text

import (
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Printable replaces what a terminal would act on, or JSON could not carry,
// with a Go escape. Text that is already printable stays as it is.
func Printable(s string) string {
	if IsPrintable(s) {
		return s
	}
	var out strings.Builder
	for len(s) > 0 {
		_, size := utf8.DecodeRuneInString(s)
		if char := s[:size]; IsPrintable(char) {
			out.WriteString(char)
		} else {
			out.WriteString(strings.Trim(strconv.Quote(char), `"`))
		}
		s = s[size:]
	}
	return out.String()
}

// IsPrintable reports whether s is valid UTF-8 of visible characters and spaces.
func IsPrintable(s string) bool {
	return utf8.ValidString(s) && !strings.ContainsFunc(s, func(r rune) bool { return !unicode.IsGraphic(r) })
}

// Clip makes s printable and at most limit bytes long. It cuts the middle,
// since paths differ and errors name their cause at the end.
func Clip(s string, limit int) string {
	const gap = "..."
	if len(s) > 2*limit {
		s = s[:limit] + s[len(s)-limit:] // spares escaping what is cut anyway
	}
	if s = Printable(s); len(s) <= limit {
		return s
	}
	keep := max(limit-len(gap), 0) / 2
	return strings.ToValidUTF8(s[:keep], "") + gap + strings.ToValidUTF8(s[len(s)-keep:], "")
}

// Nearest is the choice that the fewest changes of single bytes make of s.
func Nearest(s string, choices []string) string {
	s = s[:min(len(s), 200)]
	return slices.MinFunc(choices, func(a, b string) int { return distance(s, a) - distance(s, b) })
}

func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
