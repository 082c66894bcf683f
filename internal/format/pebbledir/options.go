package pebbledir

import (
	"fmt"
	"strconv"
	"strings"
)

// Options is an OPTIONS file.
type Options struct {
	// Text is the file, byte for byte.
	Text   string
	values map[optionKey]string
}

type optionKey struct{ section, name string }

// ParseOptions reads the settings in text, and passes over any other line.
func ParseOptions(text string) Options {
	options := Options{Text: text, values: map[optionKey]string{}}
	var section string
	for line := range strings.Lines(text) {
		line = strings.TrimSpace(line)
		if strings.HasPrefix(line, "[") && strings.HasSuffix(line, "]") {
			section = line[1 : len(line)-1]
		} else if name, value, ok := strings.Cut(line, "="); ok {
			options.values[optionKey{section, strings.TrimSpace(name)}] = strings.TrimSpace(value)
		}
	}
	return options
}

// Get returns a setting's value, or the empty string.
func (o Options) Get(section, name string) string { return o.values[optionKey{section, name}] }

// Int returns a numeric setting, or 0.
func (o Options) Int(section, name string) int64 {
	n, _ := strconv.ParseInt(o.Get(section, name), 10, 64)
	return n
}

// Level returns a setting of one level. A level that the file does not list inherits from
// the last one that it does, as in Pebble v1. inherited counts the levels between the two.
func (o Options) Level(level int, name string) (value string, inherited int) {
	for from := level; from >= 0; from-- {
		if value := o.Get(fmt.Sprintf(`Level "%d"`, from), name); value != "" {
			return value, level - from
		}
	}
	return "", 0
}

// WithLevels gives a setting another value on every level, and keeps all other text.
func (o Options) WithLevels(name, value string) Options {
	var text strings.Builder
	inLevel := false
	for line := range strings.Lines(o.Text) {
		if trimmed := strings.TrimSpace(line); strings.HasPrefix(trimmed, "[") {
			inLevel = strings.HasPrefix(trimmed, `[Level "`)
		}
		if key, _, ok := strings.Cut(line, "="); ok && inLevel && strings.TrimSpace(key) == name {
			line = key + "=" + value + "\n"
		}
		text.WriteString(line)
	}
	return ParseOptions(text.String())
}
