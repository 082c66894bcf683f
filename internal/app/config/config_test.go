package config

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/spf13/pflag"

	"github.com/tamp/tamp/internal/base/testutil"
)

func testFlags() *pflag.FlagSet {
	flags := pflag.NewFlagSet("test", pflag.ContinueOnError)
	flags.String("password", "", "")
	flags.String("creds", "", "a `FILE`")
	flags.String("server", "", "URLs, separated by commas")
	flags.StringArray("store", nil, "")
	flags.Bool("no-tables", false, "")
	flags.Int("replicas", 0, "")
	flags.Func("quoting", "", func(value string) error { return fmt.Errorf("%q, or %s, is wrong", value, value) })
	return flags
}

// load gives the flags that content sets, with its directory as DIR.
func load(t *testing.T, content string) (string, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "tamp.yaml")
	testutil.Must(t, os.WriteFile(path, []byte(content), 0o600))
	file, err := Read(path)
	if err != nil {
		return "", err
	}
	flags := testFlags()
	var keys, got []string
	flags.VisitAll(func(flag *pflag.Flag) { keys = append(keys, flag.Name) })
	settings, err := file.Settings(keys)
	if err != nil {
		return "", err
	}
	for _, setting := range settings {
		flag := flags.Lookup(setting.Key)
		if err := setting.Apply(flag); err != nil {
			return "", err
		}
		got = append(got, setting.Key+"="+flag.Value.String())
	}
	return strings.ReplaceAll(strings.Join(got, " "), filepath.Dir(path), "DIR"), nil
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	t.Parallel()
	var wide []byte
	for _, unit := range utf16.Encode([]rune("\ufeffpassword: é\r\n")) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	for content, want := range map[string]string{
		"":                   "",
		"# nothing\n---\n":   "",
		string(wide):         "password=é",
		"password: 0010\n":   "password=0010",
		"password: '! x'\n":  "password=! x",
		"password: |\n  x\n": "password=x",
		"store:\n\u00a0\u00a0-\u00a0x\nreplicas:\u00a03\n": "store=[x] replicas=3",
		"noTables: off\n":                               "no-tables=false",
		"--replicas: 3\n---\n":                          "replicas=3",
		"\ufeffNo_Tables: Yes\r\n\r\nREPLICAS: '3'\r\n": "no-tables=true replicas=3",
		"creds: keys/a.creds\n":                         "creds=DIR/keys/a.creds",
		"creds: /a.creds\n":                             "creds=/a.creds",
		"server: [a, b]\n":                              "server=a,b",
		"password: &p x\nstore: [*p, y]\n":              "password=x store=[x,y]",
		"store:\n#  - x\n":                              "store=[]",
	} {
		if got, err := load(t, content); err != nil || got != want {
			t.Errorf("%q gives %q (%v), want %q", content, got, err, want)
		}
	}
}

func TestErrorsNameTheLineAndNoValue(t *testing.T) {
	t.Parallel()
	for content, want := range map[string]string{
		"\npasword: hunter22\n":             `:2: unknown key "pasword"; the nearest valid key is "password"`,
		"password:hunter22: x\n":            `:1: unknown key "password"`,
		"password:hunter22\n":               ":1: write each setting as `key: value`",
		"replicas: 1\nReplicas: 2\n":        ":2: replicas is already set on line 1",
		"\n\nreplicas: hunter22\n":          ":3: replicas: write a whole number",
		"no-tables: hunter22\n":             ":1: no-tables: write true or false",
		"quoting: hunter22\n":               ":1: quoting: the value, or the value, is wrong",
		"\npassword: *hunter22\n":           ":2: a value begins with *",
		"password: !hunter22\n":             ":1: password: YAML drops a leading !",
		"password: ! hunter22\n":            ":1: password: YAML drops a leading !",
		"password: [hunter22]\n":            ":1: password takes one value",
		"```yaml\nreplicas: 1\n```\n":       ":1: a Markdown code fence",
		"\nstore:\n  - a\n\t- b\n":          ":4: found a tab",
		"password:\n":                       ":1: password has no value",
		"store: &s [*s]\n":                  ":1: store takes one value",
		"store:\n\t- hunter22\n":            ":2: found character that cannot start any token; indent with spaces",
		"\npassword: hunter22\xe9\n":        ":2: this is not UTF-8",
		"\xff\xfea\x00:\x00 \x00\x00\xd8":   ":1: this is not UTF-8",
		"replicas: 1\n---\nreplicas: 2\n":   ":3: a second document",
		strings.Repeat("#", MaxSize) + "\n": "larger than 1 MiB",
	} {
		if _, err := load(t, content); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter22") {
			t.Errorf("%.40q gives %v, want %q", content, err, want)
		}
	}
}

func TestAVariableHasAValueOnEachLine(t *testing.T) {
	t.Parallel()
	flags := testFlags()
	store := flags.Lookup("store")
	if err := FromVariable(store, "a\r\n\r\nb\n"); err != nil || store.Value.String() != "[a,b]" {
		t.Errorf("store is %s (%v), want [a,b]", store.Value, err)
	}
	if err := FromVariable(flags.Lookup("no-tables"), "x"); err == nil || err.Error() != "TAMP_NO_TABLES: write true or false" {
		t.Errorf("the error is %v, want one that asks for true or false", err)
	}
}

// A file that a program wrote as JSON has all its values on one line.
func TestALongLineIsNotCopiedForEachValue(t *testing.T) {
	path := filepath.Join(t.TempDir(), "tamp.yaml")
	testutil.Must(t, os.WriteFile(path, []byte("["+strings.Repeat("a,", 100)+"a]"), 0o600))
	whole, err := Read(path)
	if err != nil {
		t.Fatal(err)
	}
	first := whole.Items()[0]
	if copies := testing.AllocsPerRun(10, func() { _, err = first.Text("store") }); copies > 0 || err != nil {
		t.Errorf("got %v allocations and the error %v, want neither", copies, err)
	}
}
