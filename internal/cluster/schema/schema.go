// Package schema converts the rows of a hosted table to its declared columns, and encodes its
// keys so that they sort by value. A nil *Schema is that of a table without columns, whose keys
// are text and whose values are any JSON.
package schema

import (
	"slices"
	"strings"
	"unicode"

	"github.com/tamp/tamp/internal/base/text"
	"github.com/tamp/tamp/internal/format/codec"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

// These names are reserved. An exported file has them for what is not a column of its table.
const (
	KeyField       = "_key"
	ValueField     = "_value"
	PartitionField = "_partition"
)

// Types lists the types of columns.
var Types = []messages.ColumnType{messages.TextColumn, messages.IntColumn, messages.NumberColumn, messages.BoolColumn, messages.TimestampColumn, messages.JSONColumn}

// Schema is a table's key and columns. It never changes, and is safe for concurrent use.
type Schema struct {
	columns []messages.Column
	// indexes gives each column's place by its name, and key the places of the key's columns.
	indexes map[string]int
	key     []int
	// labels holds each column's name as the start of a JSON member.
	labels []string
}

func invalid(format string, args ...any) error {
	return store.Errorf(store.CodeInvalid, format, args...)
}

// New checks a key and columns, and returns their schema. That is nil if there are neither.
func New(key []string, columns []messages.Column) (*Schema, error) {
	switch {
	case len(key) == 0 && len(columns) == 0:
		return nil, nil
	case len(key) == 0:
		return nil, store.WithRemedy(invalid("a table with columns needs a key; name its columns"), store.Remedy{Kind: store.RemedyGiveKey})
	case len(columns) > messages.MaxColumns:
		return nil, invalid("there are %d columns; use at most %d", len(columns), messages.MaxColumns)
	case len(key) > messages.MaxKeyColumns:
		return nil, invalid("the key has %d columns; use at most %d", len(key), messages.MaxKeyColumns)
	}
	s := &Schema{columns: columns, indexes: map[string]int{}}
	folded := map[string]string{}
	for i, column := range columns {
		if err := checkColumn(column); err != nil {
			return nil, err
		}
		if other, taken := folded[Fold(column.Name)]; taken {
			return nil, invalid("columns %q and %q are the same in a file's header, where letter case and spaces do not count; rename one", other, column.Name)
		}
		folded[Fold(column.Name)] = column.Name
		s.indexes[column.Name] = i
		s.labels = append(s.labels, Quote(column.Name)+":")
	}
	for _, name := range key {
		index, declared := s.indexes[name]
		switch {
		case !declared:
			return nil, store.WithRemedy(invalid("the key names %.80q, which is not a column; declare it", name), store.Remedy{Kind: store.RemedyDeclareColumn})
		case slices.Contains(s.key, index):
			return nil, invalid("the key names %q twice", name)
		case columns[index].Type == messages.JSONColumn:
			return nil, invalid("column %q is json, which has no order and cannot be in the key; use text", name)
		}
		s.key = append(s.key, index)
	}
	return s, nil
}

// checkColumn refuses a bad name or an unknown type.
func checkColumn(column messages.Column) error {
	switch name := column.Name; {
	case name == "" || name != strings.TrimSpace(name) || len(name) > messages.MaxNameLength || !text.IsPrintable(name) || strings.Contains(name, ","):
		return invalid("%.80q cannot name a column; use 1 to %d bytes of printable text, with no comma and no space at either end", name, messages.MaxNameLength)
	case name == KeyField || name == ValueField || name == PartitionField:
		return invalid("the name %s is reserved for exports; choose another", name)
	case !slices.Contains(Types, column.Type):
		return invalid("column %q has the unknown type %.40q; use text, int, number, bool, timestamp or json", name, column.Type)
	}
	return nil
}

// Fold returns a name without its letter case, spaces, hyphens and underscores, so that the
// header "Order ID" finds the column order_id.
func Fold(name string) string {
	return strings.Map(func(char rune) rune {
		if unicode.IsSpace(char) || char == '-' || char == '_' {
			return -1
		}
		return unicode.ToLower(char)
	}, name)
}

// Quote returns text as a JSON string.
func Quote(s string) string {
	if strings.ContainsFunc(s, func(char rune) bool { return char < ' ' || char == '"' || char == '\\' }) {
		quoted, _ := codec.JSON(s) // Every string can be encoded.
		return string(quoted)
	}
	return `"` + s + `"`
}

// TypeOf returns the type of a column, and whether the table has that column.
func (s *Schema) TypeOf(name string) (messages.ColumnType, bool) {
	if s == nil {
		return "", false
	}
	index, declared := s.indexes[name]
	if !declared {
		return "", false
	}
	return s.columns[index].Type, true
}

// Columns returns the columns, which the caller must not change.
func (s *Schema) Columns() []messages.Column { return s.columns }

// InKey reports whether a name is that of one of the key's columns.
func (s *Schema) InKey(name string) bool {
	return s != nil && slices.ContainsFunc(s.key, func(index int) bool { return s.columns[index].Name == name })
}

// Has reports whether a name is that of a column, or like source.lsn that of a field inside a json column.
func (s *Schema) Has(name string) bool {
	return slices.ContainsFunc(s.columns, func(column messages.Column) bool {
		return name == column.Name || column.Type == messages.JSONColumn && strings.HasPrefix(name, column.Name+".")
	})
}

// UnknownColumn returns the error for a name that is not a column.
func (s *Schema) UnknownColumn(name string) error {
	names := make([]string, len(s.columns))
	for i, column := range s.columns {
		names[i] = column.Name
	}
	err := invalid("the table has no column %.80q; the nearest is %q, or add the column", name, text.Nearest(name, names))
	return store.WithRemedy(err, store.Remedy{Kind: store.RemedyAddColumn})
}
