package text

import (
	"fmt"
	"net/url"
	"strings"
)

// Token makes any name one token of a subject or of a KV key, and a valid
// consumer name. Different names give different tokens: every byte but ASCII
// letters, digits, "-" and "_" becomes "=" and two hex digits.
func Token(name string) string {
	if name == "" {
		return "="
	}
	var token strings.Builder
	for _, c := range []byte(name) {
		if 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || c == '-' || c == '_' {
			token.WriteByte(c)
		} else {
			fmt.Fprintf(&token, "=%02X", c)
		}
	}
	return token.String()
}

// FromToken returns the name from which Token made the token.
func FromToken(token string) string {
	name, _ := url.PathUnescape(strings.ReplaceAll(token, "=", "%")) // empty for "="
	return name
}
