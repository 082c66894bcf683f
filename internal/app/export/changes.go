package export

import (
	"encoding/json"
	"io"
	"iter"
	"time"

	"github.com/tamp/tamp/internal/cluster/schema"
	"github.com/tamp/tamp/internal/format/codec"
	"github.com/tamp/tamp/pkg/client"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/row"
)

// WriteChanges writes a changelog as Rows or Debezium. It asks for the next batch only after a whole
// batch has been written, so a named consumer never moves past a row that was not.
func WriteChanges(to io.Writer, table messages.Table, changelog iter.Seq2[client.Changes, error], format Format) error {
	columns, err := schema.New(table.Key, table.Columns)
	if err != nil {
		return err
	}
	events := eventWriter{table: table.TableName, columns: columns}
	for changes, err := range changelog {
		var lines []byte
		switch {
		case err != nil:
		case format == Debezium:
			lines, err = events.lines(changes)
		default:
			lines, err = jsonLines(changes.Rows)
		}
		if err == nil {
			_, err = to.Write(lines)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func jsonLines[T messages.Row | event](all []T) (lines []byte, _ error) {
	for _, each := range all {
		line, err := codec.JSON(each)
		if err != nil {
			return nil, err
		}
		lines = append(append(lines, line...), '\n')
	}
	return lines, nil
}

// event is a change in Debezium's envelope, without a schema.
type event struct {
	Before json.RawMessage `json:"before"`
	After  json.RawMessage `json:"after"`
	Source source          `json:"source"`
	Op     string          `json:"op"`
	Millis int64           `json:"ts_ms"`
}

// source says where an event comes from.
type source struct {
	Connector string `json:"connector"`
	Database  string `json:"db"`
	Table     string `json:"table"`
	Partition string `json:"partition,omitempty"`
	Key       string `json:"key"`
	Position  string `json:"position,omitempty"`
	// Snapshot is "true" or "false", because Debezium has it as text.
	Snapshot string `json:"snapshot"`
	Millis   int64  `json:"ts_ms"`
}

// eventWriter turns the changes of one table into events.
type eventWriter struct {
	table   messages.TableName
	columns *schema.Schema
}

// lines returns an event for each row, and one for both rows of an update.
func (w eventWriter) lines(changes client.Changes) ([]byte, error) {
	var events []event
	for i, r := range changes.Rows {
		image, err := w.image(r)
		if err != nil {
			return nil, err
		}
		e := w.eventOf(r, changes)
		switch {
		case changes.Snapshot:
			e.Op, e.After = "r", image
		case r.Kind == row.Insert:
			e.Op, e.After = "c", image
		case r.Kind.Retracts():
			e.Op, e.Before = "d", image
		default:
			e.Op, e.After = "u", image
		}
		// The event of the update's first row becomes the old row of this one.
		if i > 0 && r.Kind == row.UpdateAfter && changes.Rows[i-1].Kind == row.UpdateBefore && changes.Rows[i-1].Key == r.Key {
			e.Before = events[len(events)-1].Before
			events = events[:len(events)-1]
		}
		events = append(events, e)
	}
	return jsonLines(events)
}

// eventOf returns the event of a row, without its op and images.
func (w eventWriter) eventOf(r messages.Row, changes client.Changes) event {
	e := event{Millis: time.Now().UnixMilli()}
	e.Source = source{
		Connector: "tamp", Database: w.table.Database, Table: w.table.Table, Partition: r.Partition, Key: r.Key,
		Position: r.Position, Snapshot: "true", Millis: e.Millis,
	}
	if !changes.Snapshot {
		e.Source.Snapshot = "false"
		e.Source.Millis = changes.Published.UnixMilli()
	}
	return e
}

// image returns a row as a plain object that has its key.
func (w eventWriter) image(r messages.Row) (json.RawMessage, error) {
	switch {
	case w.columns != nil && len(r.Value) == 0:
		return w.columns.KeyColumns(r.Key)
	case w.columns != nil:
		return r.Value, nil
	}
	hasKey := len(fieldsWithKey(membersOf(r.Value), r.Key)) > 0
	return plainObject(r, !hasKey).Closed(), nil
}
