package load

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/tamp/tamp/internal/cluster/schema"
	"github.com/tamp/tamp/internal/format/tableopts"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/row"
)

// events reads one file of Debezium's change events.
type events struct {
	*columns
	// needsOldRows is set if the table would count an updated value twice unless the old one is retracted.
	needsOldRows bool
	// types are the logical types in typesText, which is the schema of the latest event.
	typesText string
	types     map[string]logicalType
}

func newEvents(c *columns) *events {
	rules := &c.options.Combining
	counts := rules.Uses(tableopts.Sum) || rules.Uses(tableopts.Product)
	return &events{columns: c, needsOldRows: counts && !c.options.Ignores(row.UpdateBefore)}
}

// parse is the lineParser of events.
func (e *events) parse(rows []messages.Row, line string) ([]messages.Row, error) {
	event, err := parseJSON(line)
	if err != nil {
		return rows, err
	}
	e.useSchema(event.Get("schema"))
	// A plain row with a null in a column named payload must not pass for a tombstone.
	if payload := event.Get("payload"); payload.IsObject() || payload.Exists() && !hasField(event, isForeignToWrapper) {
		event = payload
	}
	if event.Type == gjson.Null { // It is a tombstone, which follows a delete.
		return rows, nil
	}
	switch op := event.Get("op"); strings.ToLower(op.Str) {
	case "r", "c":
		after, err := e.image(event, "after", row.Insert)
		return append(rows, after), err
	case "u":
		return e.update(rows, event)
	case "d":
		before, err := e.image(event, "before", row.Delete)
		return append(rows, before), cmp.Or(err, e.checkSequence(before), e.checkRetracted(event))
	case "":
		return rows, invalid(`it has no "op", so it is not a change event`)
	case "t":
		return rows, invalid("the event truncates its table, which a load never does; drop the table or the partition, and load the lines after it")
	default:
		return rows, invalid("the event has the op %.20s; only r, c, u and d change rows", op.Raw)
	}
}

func isForeignToWrapper(name string) bool { return name != "schema" && name != "payload" }

// checkSequence refuses a delete that lacks a sequence field, which the table would take for an old
// change and pass over.
func (e *events) checkSequence(deleted messages.Row) error {
	for _, name := range e.options.SequenceFields {
		path := gjson.Escape(name)
		value := gjson.GetBytes(deleted.Value, path)
		if !value.Exists() { // The dots may lead to a field inside another.
			value = gjson.GetBytes(deleted.Value, strings.ReplaceAll(path, `\.`, "."))
		}
		if (value.Type == gjson.Null || value.Raw == epoch) && !e.options.IgnoreDelete {
			return invalid("the deleted row has no value for the sequence field %q, so the table would keep it; "+
				"have the source send whole rows, as REPLICA IDENTITY FULL does in Postgres", name)
		}
	}
	return nil
}

var errNoOldRow = invalid("the event lacks the old row, which the table has to take out of its sums and products; " +
	"have the source send whole rows, as REPLICA IDENTITY FULL does in Postgres")

// checkRetracted refuses a delete that has only its key, if the table would retract its values.
func (e *events) checkRetracted(event gjson.Result) error {
	if !e.needsOldRows || e.options.IgnoreDelete || e.options.Combining.RemovesOnDelete() || hasField(event.Get("before"), e.isOutsideKey) {
		return nil
	}
	return errNoOldRow
}

func (e *events) isOutsideKey(name string) bool {
	return !schema.IsReserved(name) && findField(e.key, name) < 0
}

// update appends the rows of an update. If that changes the key, it deletes the old row.
func (e *events) update(rows []messages.Row, event gjson.Result) ([]messages.Row, error) {
	after, err := e.image(event, "after", row.UpdateAfter)
	if err != nil {
		return rows, err
	}
	// Some databases send no old row, which they may do only if the key stays.
	if event.Get("before").Type == gjson.Null {
		if e.needsOldRows {
			return rows, errNoOldRow
		}
		return append(rows, after), nil
	}
	before, err := e.image(event, "before", row.UpdateBefore)
	if err != nil {
		return rows, err
	}
	oldRow, err := e.schema.Convert(before)
	if err != nil {
		return rows, err
	}
	newRow, err := e.schema.Convert(after)
	switch {
	case err != nil:
		return rows, err
	case !bytes.Equal(oldRow.Key, newRow.Key) || before.Partition != after.Partition:
		before.Kind = row.Delete
		after.Kind = row.Insert
	case !e.needsOldRows && (e.options.Producer != tableopts.Input || e.options.Combines()):
		// The table has no use for the old row, and a reader could find its key missing between the two.
		return append(rows, after), nil
	}
	return append(rows, before, after), nil
}

// image returns the row that an event has under the name "before" or "after".
func (e *events) image(event gjson.Result, name string, kind row.Kind) (messages.Row, error) {
	image := event.Get(name)
	if !image.IsObject() {
		return messages.Row{}, invalid("the event has no object %q, which its op needs", name)
	}
	isInImage := func(form string) bool { return strings.Contains(image.Raw, form) }
	if !kind.Retracts() && slices.ContainsFunc(unavailableForms, isInImage) {
		return messages.Row{}, invalid("the event has %s in place of a value, which would replace the real one; have the source send whole rows", unavailable)
	}
	// tamp's own events name their key and partition.
	var source gjson.Result
	if event.Get("source.connector").Str == "tamp" {
		source = event.Get("source")
	}
	decode := e.decodeField
	if kind.Retracts() {
		decode = e.decodeOldField
	}
	r, err := e.rowOf(image, source.Get("key").Str, decode)
	r.Kind = kind
	if partition := source.Get("partition").Str; partition != "" {
		r.Partition = partition
	}
	return r, err
}

// unavailable is what Debezium sends for a large value that an update has not changed.
const unavailable = "__debezium_unavailable_value"

// unavailableForms lists how that starts in text, in binary data and in an array of numbers.
var unavailableForms = []string{
	`"` + unavailable,
	`"` + base64.StdEncoding.EncodeToString([]byte(unavailable)),
	`"` + hex.EncodeToString([]byte(unavailable)),
	strings.ReplaceAll(fmt.Sprintf("%d", []byte(unavailable)), " ", ","),
}
