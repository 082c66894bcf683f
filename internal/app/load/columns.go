package load

import (
	"slices"
	"strings"

	"github.com/tamp/tamp/internal/cluster/catalog"
	"github.com/tamp/tamp/internal/cluster/schema"
	"github.com/tamp/tamp/internal/format/tableopts"
	"github.com/tamp/tamp/pkg/messages"
)

// columns matches the fields of files to a table. It never changes, so a reader that outlives its
// file may go on using it.
type columns struct {
	opts    Options
	options *tableopts.Options
	// schema is nil if the table has no columns. Otherwise declared has each one under its name, and
	// under its folded name.
	schema   *schema.Schema
	declared map[string]messages.Column
	// key names the key's fields. It is empty if neither the table nor the options do.
	key []string
}

var errNoKeyFlag = invalid("the table has no columns, so name the fields of its key with --key COL[,COL]")

func newColumns(definition *catalog.Definition, opts Options) (*columns, error) {
	c := &columns{opts: opts, options: &definition.Parsed.Options, schema: definition.Schema, declared: map[string]messages.Column{}, key: opts.Key}
	if c.schema == nil {
		return c, nil
	}
	for _, column := range definition.Columns {
		c.declared[column.Name] = column
		c.declared[schema.Fold(column.Name)] = column
	}
	if len(opts.Key) > 0 && !slices.EqualFunc(opts.Key, definition.Key, sameName) {
		return nil, invalid("--key is %.200s, but the table's key is %s; leave the flag out", strings.Join(opts.Key, ","), strings.Join(definition.Key, ","))
	}
	c.key = definition.Key
	return c, nil
}

// sameName reports whether two names differ only in their letter case and spacing.
func sameName(a, b string) bool { return a == b || schema.Fold(a) == schema.Fold(b) }

// columnOf returns the column that a field's name stands for. In a table without columns it has
// that name and no type.
func (c *columns) columnOf(name string) (messages.Column, error) {
	if c.schema == nil {
		return messages.Column{Name: name}, nil
	}
	column, found := c.declared[name]
	if !found {
		column, found = c.declared[schema.Fold(name)]
	}
	if !found {
		return column, c.schema.UnknownColumn(name)
	}
	return column, nil
}

// findField returns the place of a wanted name among the names of a record's fields, or -1. The
// exact name comes before one that is spelt differently.
func findField(names []string, wanted string) int {
	if i := slices.Index(names, wanted); i >= 0 {
		return i
	}
	return slices.IndexFunc(names, func(name string) bool { return !schema.IsReserved(name) && sameName(name, wanted) })
}

func missingKey(name string) error {
	return invalid("the row has no value for %.80q, which is in its key", name)
}
