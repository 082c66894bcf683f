package tableopts

import (
	"slices"
	"time"

	"github.com/tamp/tamp/internal/format/document"
	"github.com/tamp/tamp/pkg/row"
)

// validate refuses values that are out of range, and options that contradict each other.
func (o *Options) validate() error {
	firstRow := o.Engine == FirstRow
	for _, rule := range []struct {
		broken bool
		reason string
	}{
		{o.Engine != Deduplicate && !firstRow, "tamp has no merge-engine " + string(o.Engine) + "; use deduplicate or first-row"},
		{firstRow && (o.Producer == Input || o.Producer == FullCompaction),
			"merge-engine first-row cannot have changelog-producer " + string(o.Producer) + ": only a lookup tells whether a row is the first; use lookup or none"},
		{firstRow && o.DeletionVectors, "merge-engine first-row never replaces a row, so it has no use for deletion-vectors.enabled; leave that out"},
		{firstRow && o.SequenceFields != nil, "merge-engine first-row keeps the row that arrives first, so it cannot have a sequence.field; leave that out"},
		{o.DeletionVectors && o.Producer == FullCompaction,
			"deletion-vectors.enabled hides the old rows that changelog-producer full-compaction compares with; use changelog-producer lookup"},
		{o.DeltaCommits > 0 && o.Producer == Lookup, "changelog-producer lookup needs no full compactions; leave out full-compaction.delta-commits"},
		{o.ExpireAfter > 0 && o.TimeField == "", "record-level.expire-time needs record-level.time-field, which names each row's time"},
		{o.ExpireAfter == 0 && o.TimeField != "", "record-level.time-field does nothing without record-level.expire-time; set both or neither"},
		{o.ExpireAfter > 0 && o.ExpireAfter < time.Second, "record-level.expire-time must be at least 1 s"},
		{o.RowDeduplicate && o.Producer != Lookup && o.Producer != FullCompaction,
			"changelog-producer.row-deduplicate compares old rows with new; it needs changelog-producer lookup or full-compaction"},
		{o.RowDeduplicateIgnores != nil && !o.RowDeduplicate, "changelog-producer.row-deduplicate-ignore-fields needs changelog-producer.row-deduplicate"},
		{o.TargetFileSize < 1<<10 || o.TargetFileSize > 16<<30, "target-file-size must be from 1 KB to 16 GB"},
		{o.BufferSize < 1<<10 || o.BufferSize > 16<<30, "write-buffer-size must be from 1 KB to 16 GB"},
	} {
		if rule.broken {
			return invalid("%s", rule.reason)
		}
	}
	return nil
}

// CheckChange refuses new options under which rows stored with old would read differently.
func (o *Options) CheckChange(old *Options) error {
	for _, option := range []struct {
		name    string
		changed bool
	}{
		{"merge-engine", o.Engine != old.Engine},
		{"sequence.field", !slices.Equal(o.SequenceFields, old.SequenceFields)},
		{"sequence.field.sort-order", o.Descending != old.Descending},
		{"record-level.time-field", o.TimeField != old.TimeField},
		{"changelog-producer", o.Producer != old.Producer},
		{"deletion-vectors.enabled", o.DeletionVectors != old.DeletionVectors},
		{"force-lookup", o.LookupMode() != old.LookupMode()},
		{"changelog-producer.row-deduplicate-ignore-fields", o.RowDeduplicateIgnores != nil && !old.needsFields()},
		// With this producer, the top level holds the state that the changelog has reached.
		{"num-levels (by default, one more than the compaction trigger)", o.Producer == FullCompaction && o.Levels != old.Levels},
	} {
		if option.changed {
			return cannotChange(option.name)
		}
	}
	return nil
}

func cannotChange(option string) error {
	return invalid("option %s cannot change once a table exists; give its old value, or copy the rows to a new table", option)
}

// NamedFields lists the fields that the options name.
func (o *Options) NamedFields() []string {
	names := slices.Concat(o.SequenceFields, o.RowDeduplicateIgnores)
	if o.TimeField != "" {
		names = append(names, o.TimeField)
	}
	return names
}

// needsFields reports whether an option names a field, so that values must be documents.
func (o *Options) needsFields() bool {
	return o.SequenceFields != nil || o.TimeField != "" || o.RowDeduplicateIgnores != nil
}

// Ignores is true of the kinds that are discarded on input.
func (o *Options) Ignores(kind row.Kind) bool {
	return o.IgnoreDelete && kind.Retracts() || o.IgnoreUpdateBefore && kind == row.UpdateBefore
}

// CheckDeleteByKey returns an error if a -D row that has only a key would not remove that key.
func (o *Options) CheckDeleteByKey() error {
	switch {
	case o.IgnoreDelete:
		return invalid("the table has the option ignore-delete, so a delete would do nothing")
	case o.SequenceFields != nil:
		return invalid("the table orders its rows by the sequence.field %q, which a key alone lacks; write a -D row that has it", o.SequenceFields[0])
	}
	return nil
}

// Check returns an error if a table with these options cannot take r.
func (o *Options) Check(r row.Row) error {
	switch {
	case r.Kind > row.Delete:
		return invalid("kind %d is unknown", uint8(r.Kind))
	case len(r.Key) == 0:
		return invalid("the key is empty")
	case len(r.Key) > row.MaxKeySize:
		return invalid("the key has %d bytes, and the limit is %d", len(r.Key), row.MaxKeySize)
	case len(r.Value) > row.MaxValueSize:
		return invalid("the value has %d bytes, and the limit is %d", len(r.Value), row.MaxValueSize)
	case o.Ignores(r.Kind):
		return nil
	case o.Engine == FirstRow && r.Kind.Retracts():
		return invalid("merge-engine first-row takes no %s row; set ignore-delete to have it dropped", r.Kind)
	case !o.needsFields(), r.Kind.Retracts() && len(r.Value) == 0 && o.SequenceFields == nil:
		return nil
	}
	return o.checkFields(r)
}

// checkFields checks that the value of r is a document with the fields that the options
// name.
func (o *Options) checkFields(r row.Row) error {
	if len(r.Value) == 0 && o.SequenceFields != nil {
		return invalid("the row has no value; even a delete needs one with the sequence.field %q", o.SequenceFields[0])
	}
	if err := document.Check(r.Value); err != nil {
		return invalid("the table's options name fields, so the value must be a document: %w", err)
	}
	for _, name := range o.SequenceFields {
		if value := document.Field(r.Value, name); value == nil {
			return invalid("the value lacks the sequence.field %q", name)
		} else if !value.Ordered() {
			return invalid("the sequence.field %q must be a number, text, a boolean, a timestamp or null", name)
		}
	}
	if o.TimeField == "" {
		return nil
	}
	value := document.Field(r.Value, o.TimeField)
	if value == nil && !r.Kind.Retracts() {
		return invalid("the value lacks the record-level.time-field %q; give null for a row that never expires", o.TimeField)
	}
	if _, ok := value.Seconds(); !ok && !value.IsNull() {
		return invalid("the record-level.time-field %q must be whole Unix seconds or milliseconds, a timestamp, RFC 3339 text or null", o.TimeField)
	}
	return nil
}
