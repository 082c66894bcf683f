package load

import (
	"cmp"

	"github.com/tidwall/gjson"

	"github.com/tamp/tamp/internal/cluster/schema"
	"github.com/tamp/tamp/internal/format/codec"
	"github.com/tamp/tamp/internal/format/scalar"
	"github.com/tamp/tamp/pkg/messages"
)

const exampleRow = `{"key":"k1","value":{"n":1}}`

// parseRow is the lineParser of tamp's own rows.
func (c *columns) parseRow(rows []messages.Row, line string) ([]messages.Row, error) {
	written, err := codec.DecodeExactJSON[schema.WrittenRow]([]byte(line))
	if err != nil {
		return rows, invalid("%s; each line is a whole row, like %s", err.Error(), exampleRow)
	}
	r := written.WithTextKey()
	r.Partition = cmp.Or(r.Partition, c.opts.Partition)
	// Only a flag can make a value read differently from how the table converts it.
	if c.opts.Mark == "" && c.opts.Time == (scalar.TimeForm{}) || c.schema == nil {
		return append(rows, r), nil
	}
	// A reserved field is no column of a row's value, and is left for the table to refuse.
	if value := gjson.ParseBytes(r.Value); value.IsObject() && !hasField(value, schema.IsReserved) {
		converted, err := c.rowOf(value, "", nil)
		if err != nil {
			return rows, err
		}
		r.Value = converted.Value
	}
	return append(rows, r), nil
}
