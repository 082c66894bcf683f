package load

import (
	"slices"
	"strings"
	"time"

	"github.com/tamp/tamp/internal/cluster/catalog"
	"github.com/tamp/tamp/internal/cluster/schema"
	"github.com/tamp/tamp/internal/format/tableopts"
	"github.com/tamp/tamp/pkg/messages"
)

// columns matches the fields of files to a table. Only the reader of the current file uses it.
type columns struct {
	opts    Options
	tableID messages.TableID
	options *tableopts.Options
	// schema is nil if the table has no columns. Otherwise declared has each one under its name, and
	// under its folded name.
	schema   *schema.Schema
	declared map[string]messages.Column
	// key names the key's fields. It is empty if neither the table nor the options do.
	key []string
	// refreshed is when the table was last asked for columns that have been added.
	refreshed time.Time
}

var errNoKeyFlag = invalid("the table has no columns, so name the fields of its key with --key COL[,COL]")

func newColumns(definition *catalog.Definition, opts Options) (*columns, error) {
	c := &columns{opts: opts, tableID: definition.ID, key: opts.Key}
	c.define(definition)
	if c.schema == nil {
		return c, nil
	}
	if len(opts.Key) > 0 && !slices.EqualFunc(opts.Key, definition.Key, sameName) {
		return nil, invalid("--key is %.200s, but the table's key is %s; leave the flag out", strings.Join(opts.Key, ","), strings.Join(definition.Key, ","))
	}
	c.key = definition.Key
	return c, nil
}

// define takes the table's options and columns from a definition.
func (c *columns) define(definition *catalog.Definition) {
	c.options = &definition.Parsed.Options
	c.schema = definition.Schema
	c.declared = map[string]messages.Column{}
	for _, column := range definition.Columns {
		c.declared[column.Name] = column
		c.declared[schema.Fold(column.Name)] = column
	}
}

// refresh reads the table's definition again, and reports whether it has done so. It asks at most
// once a second, because a file may have an unknown field in every row.
func (c *columns) refresh() bool {
	if c.opts.Latest == nil || time.Since(c.refreshed) < time.Second {
		return false
	}
	table, err := c.opts.Latest()
	c.refreshed = time.Now()
	if err != nil || table.ID != c.tableID {
		return false
	}
	definition, err := catalog.Define(table)
	if err != nil {
		return false
	}
	c.define(definition)
	return true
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
	if !found && c.refresh() {
		return c.columnOf(name)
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
