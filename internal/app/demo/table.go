package demo

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"

	"github.com/tamp/tamp/pkg/client"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/row"
	"github.com/tamp/tamp/pkg/store"
)

// Menu is the sample table.
var Menu = messages.CreateTableRequest{
	TableName: messages.TableName{Database: "cafe", Table: "prices"},
	Buckets:   3,
	Options:   map[string]string{"changelog-producer": "lookup"},
}

// menuWrites holds the sample table's first rows, and then their changes. A commit after
// each batch keeps the two apart in the changelog.
var menuWrites = [][]messages.Row{
	{price("tea", 350), price("coffee", 400), price("scone", 300), price("soup", 650)},
	{price("tea", 375), {Kind: row.Delete, Key: "scone"}},
}

func price(item string, cents int) messages.Row {
	return messages.Row{Key: item, Value: fmt.Appendf(nil, `{"cents":%d}`, cents)}
}

// CreateMenu opens the sample table, which it makes unless it exists.
func CreateMenu(ctx context.Context, c *client.Client) (*client.Table, error) {
	if _, err := c.CreateTable(ctx, Menu); err != nil {
		return nil, err
	}
	return c.Table(ctx, Menu.TableName)
}

// FillMenu inserts four rows, and then updates one and deletes one.
func FillMenu(ctx context.Context, table *client.Table) error {
	for _, rows := range menuWrites {
		if _, err := table.Write(ctx, rows...); err != nil {
			return err
		}
		if _, err := table.Commit(ctx, "", ""); err != nil {
			return err
		}
	}
	return nil
}

// TableProof is a table's whole changelog, and the rows that both its replay and a scan gave.
type TableProof struct {
	messages.TableName
	Changelog []messages.Row `json:"changelog"`
	Rows      int            `json:"rows"`
}

// RunTable writes the sample table, has compact work on it, and compares its changelog
// with a scan.
func RunTable(ctx context.Context, c *client.Client, compact func(messages.Scope) error) (TableProof, error) {
	proof := TableProof{TableName: Menu.TableName}
	table, err := CreateMenu(ctx, c)
	if err != nil {
		return proof, err
	}
	if err := FillMenu(ctx, table); err != nil {
		return proof, err
	}
	if err := compact(messages.Scope{Database: Menu.Database, Table: Menu.Table}); err != nil {
		return proof, err
	}
	changelog, errChangelog := collect(table.Changelog(ctx, client.ChangelogOptions{FromStart: true}))
	scan, errScan := collect(table.Scan(ctx, client.ScanOptions{}))
	if err := errors.Join(errChangelog, errScan); err != nil {
		return proof, err
	}
	if replayed, scanned := replay(changelog), replay(scan); !maps.Equal(replayed, scanned) {
		return proof, store.Errorf(store.CodeMismatch, "the changelog of %s gives %v, and a scan %v; please report this", Menu.TableName, replayed, scanned)
	}
	proof.Changelog = changelog
	proof.Rows = len(scan)
	return proof, nil
}

func collect(rows iter.Seq2[messages.Row, error]) (all []messages.Row, _ error) {
	for each, err := range rows {
		if err != nil {
			return nil, err
		}
		all = append(all, each)
	}
	return all, nil
}

// replay applies rows in order to an empty table, and returns its values by key.
func replay(rows []messages.Row) map[string]string {
	values := map[string]string{}
	for _, each := range rows {
		if each.Kind.Retracts() {
			delete(values, each.Key)
		} else {
			values[each.Key] = string(each.Value)
		}
	}
	return values
}
