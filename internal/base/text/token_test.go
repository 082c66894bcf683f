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
		a, b := name.Draw(t, "a"), name.Draw(t, "b")
		if !safe.MatchString(Token(a)) || (Token(a) == Token(b)) != (a == b) {
			t.Fatalf("got %q and %q", Token(a), Token(b))
		}
	})
	if Token(".") == Token("=2E") {
		t.Error("an escape collides with its own text")
	}
}
