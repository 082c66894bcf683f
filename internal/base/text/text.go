// Package text decodes, shortens and escapes text that came from users or from errors.
package text

import (
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/agnivade/levenshtein"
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

// Escape is Printable for bytes that must stay distinct, such as keys. It also doubles each
// backslash, so that no two inputs have the same result.
func Escape(raw []byte) string { return Printable(strings.ReplaceAll(string(raw), `\`, `\\`)) }

// IsPrintable reports whether s is valid UTF-8 of visible characters and spaces.
func IsPrintable(s string) bool {
	return utf8.ValidString(s) && !strings.ContainsFunc(s, func(r rune) bool { return !unicode.IsGraphic(r) })
}

// Clip makes s printable and at most limit bytes long. It cuts the middle,
// since paths differ and errors name their cause at the end.
func Clip(s string, limit int) string {
	const gap = "..."
	if len(s) > 2*limit {
		s = s[:limit] + s[len(s)-limit:] // This avoids escaping text that is cut anyway.
	}
	s = Printable(s)
	if len(s) <= limit {
		return s
	}
	keep := max(limit-len(gap), 0) / 2
	return strings.ToValidUTF8(s[:keep], "") + gap + strings.ToValidUTF8(s[len(s)-keep:], "")
}

// Nearest returns the choice with the smallest edit distance from s, to suggest it for a
// misspelt name. Only the first 200 bytes of s count. There must be at least one choice.
func Nearest(s string, choices []string) string {
	s = s[:min(len(s), 200)]
	return slices.MinFunc(choices, func(a, b string) int {
		return levenshtein.ComputeDistance(s, a) - levenshtein.ComputeDistance(s, b)
	})
}
