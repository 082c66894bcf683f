package text

import (
	"testing"

	"pgregory.net/rapid"
)

func TestPrintable(t *testing.T) {
	for in, want := range map[string]string{
		`dätä "x" \`:  `dätä "x" \`,
		"a\x1b[2J\nb": `a\x1b[2J\nb`,
		"\xff\u202e":  `\xff\u202e`,
	} {
		if got := Printable(in); got != want {
			t.Errorf("Printable(%q) = %s, want %s", in, got, want)
		}
	}
}

func TestClipIsBoundedAndPrintable(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		in := rapid.String().Draw(t, "text") + string(rapid.SliceOf(rapid.Byte()).Draw(t, "bytes"))
		limit := rapid.IntRange(3, 40).Draw(t, "limit")
		if got := Clip(in, limit); len(got) > limit || !IsPrintable(got) {
			t.Fatalf("got %q, want printable text of at most %d bytes", got, limit)
		}
	})
}
