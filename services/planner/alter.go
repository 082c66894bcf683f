package planner

import (
	"context"
	"maps"
	"slices"

	"github.com/tamp/tamp/internal/cluster/catalog"
	"github.com/tamp/tamp/internal/format/tableopts"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

// alterTable changes a table's options and adds columns. Each bucket's leader then starts again
// under the new definition, in internal/tablehost/alter.go.
func (l *leader) alterTable(ctx context.Context, req messages.AlterTableRequest) (messages.Table, error) {
	return l.changeReadyTable(ctx, req.TableName, func(table *messages.Table, revision uint64) error {
		next, err := altered(*table, req)
		if err != nil {
			return err
		}
		if next.Version != table.Version {
			if _, err := l.tableCatalog.PutTable(ctx, next, revision); err != nil {
				return err
			}
			l.Log.InfoContext(ctx, "altered", "table", table.String(), "version", next.Version)
		}
		*table = next
		return l.limitChangelogAge(ctx, next)
	})
}

// altered returns a table as a request changes it. Its version rises only if something changes.
func altered(table messages.Table, req messages.AlterTableRequest) (next messages.Table, err error) {
	if len(req.Options) == 0 && len(req.Columns) == 0 {
		return next, store.Errorf(store.CodeInvalid, "give an option to change or a column to add")
	}
	next = table
	if next.Options, err = tableopts.Overlay(table.Options, req.Options); err != nil {
		return next, err
	}
	if next.Columns, err = withColumns(table, req.Columns); err != nil {
		return next, err
	}
	if err := checkDefinition(next.CreateTableRequest); err != nil {
		return next, err
	}
	before, err := catalog.Define(table)
	if err != nil {
		return next, err
	}
	after, err := catalog.Define(next)
	if err != nil {
		return next, err
	}
	if !slices.Equal(table.Columns, next.Columns) || !maps.Equal(table.Options, next.Options) {
		next.Version++
	}
	return next, after.Parsed.CheckChange(&before.Parsed)
}

// withColumns returns a table's columns followed by those of added that it lacks.
func withColumns(table messages.Table, added []messages.Column) ([]messages.Column, error) {
	if len(table.Columns) == 0 && len(added) > 0 {
		return nil, store.Errorf(store.CodeInvalid, "table %s was created without columns, so its rows were never checked against any; copy them to a new table that has columns", table.TableName)
	}
	columns := slices.Clone(table.Columns)
	for _, column := range added {
		at := slices.IndexFunc(columns, func(other messages.Column) bool { return other.Name == column.Name })
		if at < 0 {
			columns = append(columns, column)
		} else if columns[at].Type != column.Type {
			return nil, store.Errorf(store.CodeInvalid, "column %q is %s, and a column's type cannot change; add one with another name", column.Name, columns[at].Type)
		}
	}
	return columns, nil
}
