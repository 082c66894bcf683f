package text

import (
	"regexp"
	"testing"

	"pgregory.net/rapid"
)

func TestTokensAreSafeAndDistinct(t *testing.T) {
	safe := regexp.MustCompile(`^[-_=a-zA-Z0-9]+$`)
	name := rapid.StringOfN(rapid.RuneFrom([]rune("=2EA.*> /\x00ü")), 0, 4, -1)
	rapid.Check(t, func(t *rapid.T) {
		a := name.Draw(t, "a")
		b := name.Draw(t, "b")
		if !safe.MatchString(Token(a)) || (Token(a) == Token(b)) != (a == b) {
			t.Fatalf("got %q and %q, want safe tokens that differ exactly if the names do", Token(a), Token(b))
		}
	})
	if Token(".") == Token("=2E") {
		t.Error("got one token for a dot and for its escape, want two")
	}
}
