package config

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"
)

// Variable returns the name of a flag's environment variable.
func Variable(flag string) string {
	return "TAMP_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// FromVariable sets a flag from the content of its variable. For a flag that may be repeated,
// each line is one value.
func FromVariable(flag *pflag.Flag, content string) error {
	values := []string{strings.TrimRight(content, "\r\n")}
	if repeatable(flag) {
		values = strings.FieldsFunc(content, func(r rune) bool { return r == '\n' || r == '\r' })
	}
	for _, value := range values {
		if err := Set(flag, value); err != nil {
			return fmt.Errorf("%s: %w", Variable(flag.Name), err)
		}
	}
	return nil
}

// Apply gives a flag the setting's value. The flag's help tells the rest: a FILE, DIR or
// PATH is relative to the file, and a list suits a flag that "may be repeated" or
// whose values are "separated by commas".
func (s Setting) Apply(flag *pflag.Flag) error {
	items := []Value{s.Value}
	joined := strings.Contains(flag.Usage, "separated by commas")
	if repeatable(flag) || joined && len(s.Items()) > 0 {
		items = s.Items()
	}
	kind, _ := pflag.UnquoteUsage(flag)
	values := make([]string, len(items))
	for i, item := range items {
		var err error
		if values[i], err = item.Text(s.Key); err != nil {
			return err
		}
		if slices.Contains([]string{"FILE", "DIR", "PATH"}, strings.ToUpper(kind)) {
			values[i] = s.Path(values[i])
		}
	}
	if joined {
		return s.Set(flag, strings.Join(values, ","))
	}
	for i, item := range items {
		if err := item.Set(flag, values[i]); err != nil {
			return err
		}
	}
	return nil
}

// Set sets a flag to a text that was made from the value. An error names the value's line.
func (v Value) Set(flag *pflag.Flag, text string) error {
	if err := Set(flag, text); err != nil {
		return v.Errorf("%s: %w", flag.Name, err)
	}
	return nil
}

// repeatable reports whether a flag may be given more than once.
func repeatable(flag *pflag.Flag) bool {
	_, slice := flag.Value.(pflag.SliceValue)
	return slice || strings.Contains(flag.Usage, "may be repeated")
}

// Set sets a flag, accepting the usual words for true and false. Its error never repeats the
// value, which may be a secret.
func Set(flag *pflag.Flag, value string) error {
	if flag.Value.Type() == "bool" {
		switch strings.ToLower(strings.TrimSpace(value)) {
		case "true", "yes", "on", "1":
			value = "true"
		case "false", "no", "off", "0":
			value = "false"
		default:
			return errors.New("write true or false")
		}
	}
	err := flag.Value.Set(value)
	if err == nil {
		return nil
	}
	if _, ok := errors.AsType[*strconv.NumError](err); ok {
		return errors.New("write a whole number")
	}
	message := strings.ReplaceAll(err.Error(), strconv.Quote(value), "the value")
	if len(value) >= 8 { // a shorter one may be a part of any word
		message = strings.ReplaceAll(message, value, "the value")
	}
	return errors.New(message)
}
