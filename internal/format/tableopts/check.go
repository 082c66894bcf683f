package tableopts

import (
	"cmp"
	"errors"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/tamp/tamp/internal/format/document"
	"github.com/tamp/tamp/internal/format/scalar"
	"github.com/tamp/tamp/pkg/row"
)

// validate refuses values that are out of range, and options that contradict each other.
func (o *Options) validate() error {
	firstRow := o.Engine == FirstRow
	return cmp.Or(o.validateCombining(), firstBroken([]rule{
		{firstRow && (o.Producer == Input || o.Producer == FullCompaction),
			"merge-engine first-row cannot have changelog-producer " + string(o.Producer) + ": only a lookup tells whether a row is the first; use lookup or none"},
		{firstRow && o.DeletionVectors, "merge-engine first-row never replaces a row, so it has no use for deletion-vectors.enabled; leave that out"},
		{firstRow && o.SequenceFields != nil, "merge-engine first-row keeps the row that arrives first, so it cannot have a sequence.field; leave that out"},
		{o.DeletionVectors && o.Producer == FullCompaction,
			"deletion-vectors.enabled hides the old rows that changelog-producer full-compaction compares with; use changelog-producer lookup"},
		{o.DeltaCommits > 0 && o.Producer == Lookup, "changelog-producer lookup needs no full compactions; leave out full-compaction.delta-commits"},
		{o.ExpireAfter > 0 && o.TimeField == "", "record-level.expire-time needs record-level.time-field, which names each row's time"},
		{o.ExpireAfter == 0 && o.TimeField != "", "record-level.time-field does nothing without record-level.expire-time; set both or neither"},
		{o.TimeUnit != "" && o.TimeField == "", "record-level.time-unit does nothing without record-level.time-field; leave it out"},
		{o.ExpireAfter > 0 && o.ExpireAfter < time.Second, "record-level.expire-time must be at least 1 s"},
		{o.RowDeduplicate && o.Producer != Lookup && o.Producer != FullCompaction,
			"changelog-producer.row-deduplicate compares old rows with new; it needs changelog-producer lookup or full-compaction"},
		{o.RowDeduplicateIgnores != nil && !o.RowDeduplicate, "changelog-producer.row-deduplicate-ignore-fields needs changelog-producer.row-deduplicate"},
		{o.TargetFileSize < 1<<10 || o.TargetFileSize > 16<<30, "target-file-size must be from 1 KB to 16 GB"},
		{o.BufferSize < 1<<10 || o.BufferSize > 16<<30, "write-buffer-size must be from 1 KB to 16 GB"},
	}))
}

// rule is one condition on the options, with the reason for refusing them if they break it.
type rule struct {
	broken bool
	reason string
}

// firstBroken returns the error of the first rule that is broken, if any.
func firstBroken(rules []rule) error {
	for _, each := range rules {
		if each.broken {
			return invalid("%s", each.reason)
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
		{"record-level.time-unit", o.TimeUnit != old.TimeUnit && old.TimeUnit != ""},
		{"fields.*, aggregation.* or partial-update.*", !reflect.DeepEqual(o.Combining, old.Combining)},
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
	names := slices.Concat(o.SequenceFields, o.RowDeduplicateIgnores, slices.Sorted(maps.Keys(o.Combining.Rules)))
	if o.TimeField != "" {
		names = append(names, o.TimeField)
	}
	return names
}

// NamesNestedField reports whether a field that orders or expires rows may be inside another.
func (o *Options) NamesNestedField() bool {
	return strings.Contains(strings.Join(o.SequenceFields, "")+o.TimeField, ".")
}

// ignoreInnerFields makes row-deduplicate ignore the sequence and time fields that lie inside an ignored
// field. A hosted table repeats those at the top of each value, under their whole names.
func (o *Options) ignoreInnerFields() {
	for _, name := range slices.Concat(o.SequenceFields, []string{o.TimeField}) {
		if slices.ContainsFunc(o.RowDeduplicateIgnores, func(outer string) bool { return strings.HasPrefix(name, outer+".") }) {
			o.RowDeduplicateIgnores = append(o.RowDeduplicateIgnores, name)
		}
	}
}

// needsFields reports whether the options deal with fields, so that values must be documents.
func (o *Options) needsFields() bool {
	return o.Combines() || o.SequenceFields != nil || o.TimeField != "" || o.RowDeduplicateIgnores != nil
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
	case o.Combining.removeOnGroups != nil:
		return invalid("the table removes a key by its sequence group, which a key alone lacks; write a -D row that has %q", o.Combining.removeOnGroups[0])
	case o.Combines() && !o.Combining.RemovesOnDelete():
		return invalid("under merge-engine %s a delete removes no key, unless the table was created with %[1]s.remove-record-on-delete", o.Engine)
	case o.SequenceFields != nil:
		return invalid("the table orders its rows by the sequence.field %q, which a key alone lacks; write a -D row that has it", o.SequenceFields[0])
	}
	return nil
}

// Check returns an error if a table with these options cannot take r.
func (o *Options) Check(r row.Row) error {
	if err := o.CheckLogged(r); err != nil || o.Ignores(r.Kind) {
		return err
	}
	if o.Combines() {
		return o.checkFits(r.Value)
	}
	if o.TimeField == "" {
		return nil
	}
	value := document.Field(r.Value, o.TimeField)
	_, err := value.Seconds(o.TimeUnit)
	switch ambiguous, isAmbiguous := errors.AsType[*scalar.AmbiguousError](err); {
	case err == nil, value.IsNull():
		return nil
	case isAmbiguous && ambiguous.SettledBy == scalar.SettingTimeUnit:
		return invalid("the record-level.time-field %q is ambiguous: %s; say which with the option record-level.time-unit, one of %v", o.TimeField, err.Error(), scalar.TimeUnits)
	}
	return invalid("the record-level.time-field %q is unreadable: %s; give a time like 2026-12-25T14:30:00Z, a count since 1970, or null", o.TimeField, err.Error())
}

// CheckLogged is Check for a row that a log has already accepted. Its time may be unreadable, and it then
// never expires. It may also be too large to be combined, and is then left out.
func (o *Options) CheckLogged(r row.Row) error {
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
	case !o.needsFields():
		return nil
	}
	if err := o.checkFields(r); err != nil || !o.Combines() {
		return err
	}
	return o.checkCombined(r)
}

// checkFields checks that the value of r is a document with the fields that the options
// name.
func (o *Options) checkFields(r row.Row) error {
	if r.Kind.Retracts() && len(r.Value) == 0 && o.SequenceFields == nil {
		return nil
	}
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
	if o.TimeField != "" && !r.Kind.Retracts() && document.Field(r.Value, o.TimeField) == nil {
		return invalid("the value lacks the record-level.time-field %q; give null for a row that never expires", o.TimeField)
	}
	return nil
}
