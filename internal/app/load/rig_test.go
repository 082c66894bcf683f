package load

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/cluster/catalog"
	"github.com/tamp/tamp/pkg/client"
	"github.com/tamp/tamp/pkg/messages"
)

// memoryTable converts and checks rows as a hosted table does, and keeps them in the order of their writes.
type memoryTable struct {
	definition *catalog.Definition
	rows       []string
}

// newTable returns a table with columns written as NAME:TYPE, of which the first is the key.
// An argument with an equals sign is an option.
func newTable(t *testing.T, parts ...string) *memoryTable {
	t.Helper()
	table := messages.Table{CreateTableRequest: messages.CreateTableRequest{Options: map[string]string{}}}
	for _, part := range parts {
		if name, value, isOption := strings.Cut(part, "="); isOption {
			table.Options[name] = value
			continue
		}
		name, typeName, _ := strings.Cut(part, ":")
		table.Columns = append(table.Columns, messages.Column{Name: name, Type: messages.ColumnType(typeName)})
		table.Key = []string{table.Columns[0].Name}
	}
	return &memoryTable{definition: testutil.Value(catalog.Define(table))(t)}
}

func (m *memoryTable) Definition() messages.Table { return m.definition.Table }

func (m *memoryTable) Check(rows ...messages.Row) error {
	_, err := m.convert(rows)
	return err
}

func (m *memoryTable) Write(_ context.Context, rows ...messages.Row) (int, error) {
	converted, err := m.convert(rows)
	m.rows = append(m.rows, converted...)
	return len(converted), err
}

// convert returns each row as "KIND PARTITION/KEY VALUE", without a partition that is unnamed.
func (m *memoryTable) convert(rows []messages.Row) (converted []string, _ error) {
	for i, given := range rows {
		r, err := m.definition.Codec.ToLog(given, catalog.Room(1<<20))
		if err != nil {
			return nil, &client.RowError{Index: i, Cause: err}
		}
		key, err := m.definition.Schema.KeyText(r.Key)
		if err != nil {
			return nil, err
		}
		converted = append(converted, fmt.Sprintf("%s %s %s", r.Kind, strings.TrimPrefix(given.Partition+"/"+key, "/"), r.Value))
	}
	return converted, nil
}

func fileOf(t *testing.T, name, content string) File {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	testutil.Must(t, os.WriteFile(path, []byte(content), 0o600))
	return testutil.Value(Files([]string{path}, nil))(t)[0]
}

// load loads a file into an empty table, and returns its rows and then any error, one to a line.
func (m *memoryTable) load(t *testing.T, content string, opts Options) string {
	t.Helper()
	m.rows = nil
	if _, err := Load(t.Context(), m, []File{fileOf(t, "input", content)}, opts); err != nil {
		return strings.Join(append(m.rows, "error: "+err.Error()), "\n")
	}
	return strings.Join(m.rows, "\n")
}

// expect loads each file, and compares the result. Only the start of an error is compared.
func (m *memoryTable) expect(t *testing.T, opts Options, cases map[string]string) {
	t.Helper()
	for content, want := range cases {
		got := m.load(t, content, opts)
		if got != want && (!strings.Contains(want, "error: ") || !strings.HasPrefix(got, want)) {
			t.Errorf("%.200q gives\n%.600s\nwant\n%s", content, got, want)
		}
	}
}
