package catalog

import (
	"slices"

	"github.com/tidwall/gjson"

	"github.com/tamp/tamp/internal/cluster/schema"
	"github.com/tamp/tamp/internal/format/document"
	"github.com/tamp/tamp/internal/format/tableopts"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/row"
	"github.com/tamp/tamp/pkg/store"
)

// Under the merge engines that combine fields, the tree holds each value as a typed document. That lacks
// the key's columns, because no function may change those.

// MaxCombinedSize is the most bytes of a combined value as JSON. With the largest key, and that key's
// columns, it still fits a message.
const MaxCombinedSize = 768 << 10

// CheckPayload refuses options that combine fields if the server's messages are too small for the largest
// combined value. Such a value could not be read, and would stop its bucket's changelog.
func CheckPayload(options map[string]string, serverMaxPayload int64) error {
	parsed, err := tableopts.ParseHosted(options)
	if err == nil && parsed.Combines() && serverMaxPayload < maxPayload {
		return store.Errorf(store.CodeUnsupported, "under merge-engine %s a value can outgrow the NATS server's max_payload of %d bytes; set that to 1MB or more",
			parsed.Engine, serverMaxPayload)
	}
	return err
}

// toDocument returns the document of a valid JSON value.
func (c Codec) toDocument(value []byte) (_ []byte, err error) {
	object := gjson.ParseBytes(value)
	if !object.IsObject() {
		return nil, store.Errorf(store.CodeInvalid, "merge-engine %s combines fields, so the value must be an object", c.options.Engine)
	}
	entries := make([]byte, 0, len(value))
	count := 0
	for name, field := range object.ForEach {
		if c.schema.InKey(name.Str) {
			continue
		}
		count++
		if entries, err = document.FromJSON(entries, name, 1); err == nil {
			entries, err = c.appendField(entries, name.Str, field)
		}
		if err != nil {
			return nil, store.Errorf(store.CodeInvalid, "field %.80s: %w", name.Raw, err)
		}
	}
	return append(document.AppendMapHeader(make([]byte, 0, len(entries)+5), count), entries...), nil
}

// appendField appends a field's value. That of a number column is always a decimal, so it neither
// overflows nor is cut to a whole number.
func (c Codec) appendField(to []byte, name string, value gjson.Result) ([]byte, error) {
	if declared, _ := c.schema.TypeOf(name); declared == messages.NumberColumn && value.Type == gjson.Number {
		return document.DecimalFromJSON(to, value)
	}
	return document.FromJSON(to, value, 1)
}

// fromDocument returns the JSON of a stored document, with the columns of its key.
func (c Codec) fromDocument(key, value []byte) ([]byte, error) {
	if err := document.Check(value); err != nil {
		return nil, store.Errorf(store.CodeDamaged, "a stored value is unreadable: %w", err)
	}
	object := document.Value(value).AppendJSON(make([]byte, 0, 2*len(value)))
	if c.schema == nil {
		return object, nil
	}
	return c.schema.WithKeyColumns(key, object)
}

// checkCombined refuses a row in the tree's form that the tree would take, but would then have to leave out.
func (c Codec) checkCombined(r row.Row) error {
	if !r.Kind.Retracts() || !c.usesDefaultRule() {
		return nil
	}
	return c.options.CheckDefaultRetracts(r.Kind)
}

// usesDefaultRule reports whether some field is certain to have the default function. Without columns
// that is so only if the options name no field, because the rows may have no fields but the named ones.
func (c Codec) usesDefaultRule() bool {
	if c.schema == nil {
		return len(c.options.Combining.Rules) == 0
	}
	return slices.ContainsFunc(c.schema.Columns(), c.hasDefaultRule)
}

// hasDefaultRule reports whether a column is combined, and no option names it.
func (c Codec) hasDefaultRule(column messages.Column) bool {
	rules := &c.options.Combining
	return !c.schema.InKey(column.Name) && rules.Rules[column.Name] == nil && !rules.Parents[column.Name]
}

// valueTypes gives the type of each column's values. Those of a json column are checked one by one.
var valueTypes = map[messages.ColumnType]tableopts.ValueType{
	messages.TextColumn: tableopts.TextType, messages.IntColumn: tableopts.NumberType, messages.NumberColumn: tableopts.NumberType,
	messages.BoolColumn: tableopts.BoolType, messages.TimestampColumn: tableopts.OtherType,
}

// checkCombinedColumns refuses options under which a column could never be written.
func checkCombinedColumns(o *tableopts.Options, columns *schema.Schema) error {
	for _, column := range columns.Columns() {
		inKey := columns.InKey(column.Name)
		if inKey && (o.Combining.Rules[column.Name] != nil || slices.Contains(o.SequenceFields, column.Name)) {
			return store.Errorf(store.CodeInvalid, "column %q is in the key, which is the same in all rows that are combined; take it out of the options", column.Name)
		}
		if valueType, known := valueTypes[column.Type]; known && !inKey {
			if err := o.CheckField([]byte(column.Name), valueType); err != nil {
				return err
			}
		}
	}
	return nil
}
