// Package config gives flags their values from the environment and from a YAML
// file. It knows no flag by name. Its errors never repeat a value, which may be a
// secret.
package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"github.com/tamp/tamp/internal/base/disk"
	"github.com/tamp/tamp/internal/base/text"
)

// MaxSize is the size of the largest file, in bytes.
const MaxSize = 1 << 20

// Value is a part of a file: a text, a list, or keys with values.
type Value struct {
	file *file
	node *yaml.Node
}

// file is the source of a configuration, which is kept for error messages.
type file struct {
	name, dir string
	lines     []string
	// chars holds the lines again, as the parser counts columns.
	chars [][]rune
}

// Read parses a YAML file and returns its top-level value. An error that is not about the
// content is an *fs.PathError.
func Read(path string) (Value, error) {
	f, err := os.Open(path)
	if err != nil {
		return Value{}, err
	}
	defer f.Close() //nolint:errcheck // only read
	content, err := io.ReadAll(io.LimitReader(f, MaxSize+1))
	if err != nil {
		return Value{}, err
	}
	if len(content) > MaxSize {
		return Value{}, fmt.Errorf("%s is larger than 1 MiB; name a YAML file of settings", path)
	}
	dir, err := disk.Abs(filepath.Dir(path))
	if err != nil {
		return Value{}, err
	}
	source, err := decode(content)
	if err != nil {
		return Value{}, fmt.Errorf("decode %s: %w", path, err)
	}
	return (&file{name: path, dir: dir, lines: strings.Split(source, "\n")}).parse(source)
}

// decode returns content as UTF-8, with plain line ends and no byte order mark.
func decode(content []byte) (string, error) {
	content, err := io.ReadAll(text.NewReader(bytes.NewReader(content)))
	if err != nil {
		return "", err
	}
	source := strings.NewReplacer("\r\n", "\n", "\r", "\n", "\ufeff", "").Replace(string(content))
	return beforeValue.ReplaceAllStringFunc(source, strings.NewReplacer("\u00a0", " ").Replace), nil
}

// beforeValue is a line's indentation and key, where text from a web page has no-break spaces.
var beforeValue = regexp.MustCompile(`(?m)^[- \x{a0}]*([\w-]+[ \x{a0}]*:[ \x{a0}]*)?`)

// parse returns the one YAML document of source. An empty file has no settings.
func (f *file) parse(source string) (Value, error) {
	for i, line := range f.lines {
		if !utf8.ValidString(line) || strings.Contains(line, "\x00") {
			return Value{}, fmt.Errorf("%s:%d: this is not UTF-8 text; save the file as UTF-8", f.name, i+1)
		}
		if strings.HasPrefix(line, "```") {
			return Value{}, fmt.Errorf("%s:%d: a Markdown code fence is not YAML; remove the line", f.name, i+1)
		}
		f.chars = append(f.chars, []rune(line))
	}
	whole := Value{f, &yaml.Node{Kind: yaml.MappingNode}}
	for documents, found := yaml.NewDecoder(strings.NewReader(source)), false; ; {
		var document yaml.Node
		if err := documents.Decode(&document); errors.Is(err, io.EOF) {
			return whole, nil
		} else if err != nil {
			return Value{}, f.syntaxError(err)
		}
		next := Value{f, document.Content[0]}
		if next.isNull() {
			continue
		}
		if found {
			return Value{}, next.Errorf("a second document begins; remove the --- above it")
		}
		whole = next
		found = true
	}
}

var (
	parserMessage = regexp.MustCompile(`^yaml: (?:line (\d+): )?(.*)`)
	unknownAlias  = regexp.MustCompile(`unknown anchor '(.*)' referenced`)
)

// syntaxError rewords an error of the YAML parser, so that it names the right line and shows
// no value.
func (f *file) syntaxError(err error) error {
	line := 1
	problem := "it is not YAML"
	if parts := parserMessage.FindStringSubmatch(err.Error()); parts != nil {
		line, _ = strconv.Atoi(cmp.Or(parts[1], "1")) // it is digits
		problem = parts[2]
	}
	// For an unknown alias and for a tab, the parser names an earlier line, or none.
	needle := ""
	if alias := unknownAlias.FindStringSubmatch(problem); alias != nil { // perhaps a password
		problem = "a value begins with *"
		needle = "*" + alias[1]
	} else if strings.Contains(problem, "tab character") {
		needle = "\t"
	}
	line += max(slices.IndexFunc(f.lines[min(line-1, len(f.lines)):], func(l string) bool { return strings.Contains(l, needle) }), 0)
	return fmt.Errorf("%s:%d: %s; indent with spaces, and put quotes around a value with special signs", f.name, line, problem)
}

// Errorf returns an error that names the file and the value's line.
func (v Value) Errorf(format string, args ...any) error {
	return fmt.Errorf("%s:%d: %w", v.file.name, v.node.Line, fmt.Errorf(format, args...))
}

// Dir returns the absolute directory of the value's file.
func (v Value) Dir() string { return v.file.dir }

// Path resolves a path that is relative to the file, or that begins with ~/ for the home
// directory.
func (v Value) Path(path string) string {
	if home, err := os.UserHomeDir(); err == nil && strings.HasPrefix(path, "~/") {
		return filepath.Join(home, path[2:])
	}
	if path == "" || filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(v.file.dir, path)
}

// child returns the value of a node under v, following an alias.
func (v Value) child(node *yaml.Node) Value {
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	return Value{v.file, node}
}

func (v Value) isNull() bool { return v.node.Kind == yaml.ScalarNode && v.node.ShortTag() == "!!null" }

// HasKeys reports whether the value is made of keys with values.
func (v Value) HasKeys() bool { return v.node.Kind == yaml.MappingNode }

// HasKey reports whether the value has a key, in any spelling that Settings accepts.
func (v Value) HasKey(key string) bool {
	for i := 0; v.HasKeys() && i < len(v.node.Content); i += 2 {
		typed := v.child(v.node.Content[i]).node.Value
		if strings.EqualFold(withoutSeparators(typed), withoutSeparators(key)) {
			return true
		}
	}
	return false
}

// Items gives the members of a list, or else the value itself unless it is empty.
func (v Value) Items() []Value {
	if v.isNull() {
		return nil
	}
	if v.node.Kind != yaml.SequenceNode {
		return []Value{v}
	}
	items := make([]Value, len(v.node.Content))
	for i, node := range v.node.Content {
		items[i] = v.child(node)
	}
	return items
}

// Text gives the value of key as it was typed, whatever type YAML would see in it.
func (v Value) Text(key string) (string, error) {
	switch {
	case v.node.Kind != yaml.ScalarNode:
		return "", v.Errorf("%s takes one value; put quotes around one that begins with [ or {", key)
	case v.beginsWithTag():
		return "", v.Errorf("%s: YAML drops a leading !; put quotes around the value", key)
	case v.isNull():
		return "", v.Errorf("%s has no value; give one, or remove the line", key)
	case v.node.Style&(yaml.LiteralStyle|yaml.FoldedStyle) != 0:
		return strings.TrimRight(v.node.Value, "\n"), nil
	}
	return v.node.Value, nil
}

// beginsWithTag reports whether the value begins with a !. It reads the source, because the
// parser leaves no trace of the ! in `! command`.
func (v Value) beginsWithTag() bool {
	if v.node.Line < 1 || v.node.Line > len(v.file.lines) {
		return false
	}
	const stringTag = "!!str "
	line := v.file.chars[v.node.Line-1]
	line = line[min(max(v.node.Column-1, 0), len(line)):]
	start := string(line[:min(len(line), len(stringTag))]) // one line may hold every value
	return strings.HasPrefix(start, "!") && start != stringTag
}

// Setting is a key, spelled as its flag is, with its value.
type Setting struct {
	Key string
	Value
}

// keyStart is the part of an unknown key that is shown: a value may follow it without a space.
var keyStart = regexp.MustCompile(`^[\pL\pN_.<-]{0,40}`)

// Settings gives the value's keys in order. Each must be one of valid, and appear once.
func (v Value) Settings(valid []string) ([]Setting, error) {
	if !v.HasKeys() {
		return nil, v.Errorf("write each setting as `key: value`, with a space after the colon")
	}
	var settings []Setting
	lines := map[string]int{}
	for i := 0; i+1 < len(v.node.Content); i += 2 {
		typed := v.child(v.node.Content[i])
		key := strings.ToLower(strings.TrimLeft(strings.TrimSpace(typed.node.Value), "-"))
		nearest := text.Nearest(strings.NewReplacer("_", "-", " ", "-").Replace(key), valid)
		if withoutSeparators(nearest) != withoutSeparators(key) {
			return nil, typed.Errorf("unknown key %q; the nearest valid key is %q", keyStart.FindString(typed.node.Value), nearest)
		}
		if first, repeated := lines[nearest]; repeated {
			return nil, typed.Errorf("%s is already set on line %d; keep one of them", nearest, first)
		}
		lines[nearest] = typed.node.Line
		settings = append(settings, Setting{nearest, v.child(v.node.Content[i+1])})
	}
	return settings, nil
}

// withoutSeparators drops what people put between the words of a key.
var withoutSeparators = strings.NewReplacer("-", "", "_", "", " ", "").Replace
