package catalog

import (
	"maps"
	"strconv"

	"github.com/tamp/tamp/internal/cluster/schema"
	"github.com/tamp/tamp/internal/format/tableopts"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

// Definition is a table's record with its options and columns parsed.
type Definition struct {
	messages.Table
	Parsed tableopts.Hosted
	Schema *schema.Schema
	Codec  Codec
}

// Define parses a table's record, and refuses options and columns that no table can have.
func Define(table messages.Table) (d *Definition, err error) {
	d = &Definition{Table: table}
	if d.Parsed, err = tableopts.ParseHosted(table.Options); err != nil {
		return nil, err
	}
	if d.Schema, err = schema.New(table.Key, table.Columns); err != nil {
		return nil, err
	}
	d.Parsed.MaxCombinedSize = MaxCombinedSize
	d.Codec = NewCodec(&d.Parsed.Options, d.Schema)
	if d.Schema == nil {
		return d, nil
	}
	for _, name := range d.Parsed.NamedFields() {
		if !d.Schema.Has(name) {
			return nil, store.WithRemedy(store.Errorf(store.CodeInvalid, "an option names the field %.80q, which is neither a column nor inside a json column; declare it", name),
				store.Remedy{Kind: store.RemedyDeclareColumn})
		}
	}
	if d.Parsed.Combines() {
		err = checkCombinedColumns(&d.Parsed.Options, d.Schema)
	}
	return d, err
}

// InForce is the part of a table's definition under which a bucket applies the log that follows
// its snapshot. The two options decide what a row in the log does. They therefore change only at
// a snapshot, so that a replay after a failover gives what readers have seen.
type InForce struct {
	Version            int  `json:"version"`
	IgnoreDelete       bool `json:"ignore_delete"`
	IgnoreUpdateBefore bool `json:"ignore_update_before"`
}

// InForce returns what a bucket records once it works under this definition.
func (d *Definition) InForce() InForce {
	return InForce{Version: d.Version, IgnoreDelete: d.Parsed.IgnoreDelete, IgnoreUpdateBefore: d.Parsed.IgnoreUpdateBefore}
}

// Under returns the definition with which a bucket may start, given what its head has recorded.
// That is d itself, unless d would change the effect of rows that are in the log.
func (d *Definition) Under(recorded *InForce) (*Definition, error) {
	if recorded == nil || recorded.IgnoreDelete == d.Parsed.IgnoreDelete && recorded.IgnoreUpdateBefore == d.Parsed.IgnoreUpdateBefore {
		return d, nil
	}
	earlier := d.Table
	earlier.Version = recorded.Version
	earlier.Options = map[string]string{}
	maps.Copy(earlier.Options, d.Options)
	// An altered table has the names of its options in lower case.
	earlier.Options["ignore-delete"] = strconv.FormatBool(recorded.IgnoreDelete)
	earlier.Options["ignore-update-before"] = strconv.FormatBool(recorded.IgnoreUpdateBefore)
	return Define(earlier)
}
