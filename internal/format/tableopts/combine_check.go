package tableopts

import (
	"maps"
	"slices"
	"strings"

	"github.com/tamp/tamp/internal/format/codec"
	"github.com/tamp/tamp/internal/format/document"
	"github.com/tamp/tamp/internal/format/scalar"
	"github.com/tamp/tamp/pkg/row"
)

// validateCombining refuses the options of PartialUpdate and Aggregation that have no meaning together.
func (o *Options) validateCombining() error {
	c := &o.Combining
	if !o.Combines() {
		if c.isSet() {
			return invalid("the options for fields and for removing records need a merge-engine of partial-update or aggregation; set one")
		}
		return nil
	}
	partial := o.Engine == PartialUpdate
	ordered := o.SequenceFields != nil
	partialRemoves := c.removeOnDeletePartial || c.removeOnGroups != nil
	err := firstBroken([]rule{
		{partial && c.removeOnDeleteAggregation, "aggregation.remove-record-on-delete is for the other engine; use partial-update.remove-record-on-delete"},
		{!partial && partialRemoves, "the options partial-update.* are for the other engine; use aggregation.remove-record-on-delete"},
		{!partial && c.Groups != nil, "a sequence-group needs merge-engine partial-update, where its members can have functions too"},
		{partialRemoves && o.IgnoreDelete, "ignore-delete drops the rows that would remove a record; set only one of the two"},
		{c.removeOnDeletePartial && c.Groups != nil, "with a sequence-group, use partial-update.remove-record-on-sequence-group in place of partial-update.remove-record-on-delete"},
		{partial && c.Groups == nil && !overwrites(&c.Default), "under partial-update a function needs a sequence-group; add one, or use merge-engine aggregation"},
		{o.ExpireAfter > 0, "record-level.expire-time would make what later rows build on depend on when compaction runs; leave it out, and drop old partitions"},
		{ordered && c.Groups != nil, "sequence.field and a sequence-group would both order the rows; keep one of them"},
		{ordered && c.removeOnDeleteAggregation, "with a sequence.field, a late delete would have to take earlier rows out of each function; leave out aggregation.remove-record-on-delete"},
		{ordered && c.Uses(ListAgg), "with a sequence.field, listagg would have to keep every row; leave one out, or use a sequence-group"},
		{ordered && c.Default.Function == Product, "with a sequence.field, product needs ignore-retract, so name its fields one by one"},
		{len(c.Rules) > MaxFields, "the options name too many fields; a record has at most 10,000"},
	})
	if err != nil {
		return err
	}
	for _, name := range c.removeOnGroups {
		if !c.Rule([]byte(name)).IsSequence {
			return invalid("partial-update.remove-record-on-sequence-group names %.80q; name a sequence field of a group", name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(c.Rules)) {
		if err := o.validateRule(name, c.Rules[name]); err != nil {
			return err
		}
	}
	return nil
}

// overwrites reports whether a field just takes each value that is not null.
func overwrites(r *FieldRule) bool { return r.Function == "" || r.Function == LastNonNullValue }

// validateRule refuses the rule of one field.
func (o *Options) validateRule(name string, r *FieldRule) error {
	switch {
	case o.Combining.Parents[name]:
		return invalid("the options name both %.80q and a field inside it; keep one of the two", name)
	case strings.Count(name, ".") >= document.MaxDepth:
		return invalid("the field %.80q is more than %d levels deep", name, document.MaxDepth)
	case r.IgnoreRetract && o.Combining.removeOnDeleteAggregation:
		return invalid("fields.%.80s.ignore-retract would keep a value that aggregation.remove-record-on-delete removes; set only one of the two", name)
	case o.Engine == PartialUpdate && r.Group == nil && !overwrites(r):
		return outsideGroups(name, r)
	case slices.Contains(o.SequenceFields, name) && !overwrites(r) && r.Function != LastValue && r.Function != Max:
		return invalid("the field %.80q is the sequence.field, so it cannot have the function %s; leave that out", name, r.Function)
	case o.SequenceFields != nil && r.Function == Product && !r.IgnoreRetract:
		return invalid("with a sequence.field, the result of retracting from a product depends on the order; set fields.%.80s.ignore-retract", name)
	}
	return nil
}

func outsideGroups(name string, r *FieldRule) error {
	return invalid("under partial-update, the field %.80q can have the function %s only as a member of a sequence-group; add it to one, or use merge-engine aggregation", name, r.Function)
}

// ValueType is what a function needs its values to be.
type ValueType string

// The types. A value of OtherType is ordered, but is none of the first three.
const (
	NumberType    ValueType = "a number"
	BoolType      ValueType = "a boolean"
	TextType      ValueType = "text"
	OtherType     ValueType = "a time"
	UnorderedType ValueType = "an object or an array"
)

func typeOf(v document.Value) ValueType {
	switch {
	case v.IsNumber():
		return NumberType
	case v.IsText():
		return TextType
	case v.IsBool():
		return BoolType
	case v.Ordered():
		return OtherType
	}
	return UnorderedType
}

// CheckField returns an error if the rule of a field cannot take values of a type.
func (o *Options) CheckField(name []byte, given ValueType) error {
	return o.checkField(name, o.Combining.Rule(name), given)
}

func (o *Options) checkField(name []byte, r *FieldRule, given ValueType) error {
	fits := true
	switch r.Function {
	case Sum, Product:
		fits = given == NumberType
	case BoolAnd, BoolOr:
		fits = given == BoolType
	case ListAgg:
		fits = given == TextType
	case Min, Max:
		fits = given != UnorderedType
	default:
	}
	switch {
	case o.Engine == PartialUpdate && r.Group == nil && !overwrites(r):
		return outsideGroups(string(name), r)
	case r.IsSequence && given == UnorderedType:
		return invalid("the field %.80q orders a sequence-group, so it cannot be %s", string(name), given)
	case fits:
		return nil
	case r == &o.Combining.Default:
		return invalid("the field %.80q is %s, which the default function %s does not take; create the table with fields.%.80[1]s.aggregate-function for it", string(name), given, r.Function)
	}
	return invalid("the field %.80q is %s, which its function %s does not take; change the one or the other", string(name), given, r.Function)
}

// MaxFields is the most fields of a record that PartialUpdate or Aggregation has combined, and
// maxSequenceBytes the most bytes of a row's sequence.field values, which are kept with each of them.
const MaxFields, maxSequenceBytes = 10_000, 256

// EachField calls visit for each field of a document. In place of an object that is one of the
// Parents it visits that object's fields, under names like parent.child.
func (c *Combining) EachField(value []byte, visit func(name []byte, nested bool, value document.Value) error) (rest []byte, err error) {
	return c.eachField(nil, value, visit)
}

func (c *Combining) eachField(prefix, object []byte, visit func(name []byte, nested bool, value document.Value) error) (rest []byte, err error) {
	all, _ := document.EntriesOf(object)
	for err == nil {
		key, value, ok := all.Next()
		if !ok {
			break
		}
		if !key.IsText() {
			return nil, invalid("the names of the value's fields must be text")
		}
		name := key.Text()
		if prefix != nil {
			name = slices.Concat(prefix, name)
		}
		switch {
		case len(c.Parents) == 0 || !c.Parents[string(name)]:
			err = visit(name, prefix != nil, value)
		case value.IsMap():
			_, err = c.eachField(slices.Concat(name, []byte(".")), value, visit)
		case !value.IsNull():
			err = invalid("the options name a field inside %.80q, so that must be an object or null", name)
		}
	}
	return all.Rest, err
}

// checkCombined refuses a row that would fail whatever its key has stored. Its value is empty or a document.
func (o *Options) checkCombined(r row.Row) error {
	c := &o.Combining
	sequenceBytes := 0
	for _, name := range o.SequenceFields {
		sequenceBytes += len(document.Field(r.Value, name))
	}
	if sequenceBytes > maxSequenceBytes {
		return invalid("the row's sequence.field has %d bytes, and the limit is %d", sequenceBytes, maxSequenceBytes)
	}
	if r.Kind == row.Delete && c.RemovesOnDelete() {
		return nil
	}
	if r.Kind.Retracts() {
		if err := o.checkRetraction(r); err != nil {
			return err
		}
	}
	_, err := c.EachField(r.Value, func(name []byte, _ bool, value document.Value) error {
		if value.IsNull() {
			return nil
		}
		if len(c.Parents) > 0 && !c.fitsInsideParents(name, value) {
			return invalid("the field %.80q would make the value more than %d levels deep; flatten it", name, document.MaxDepth)
		}
		rule := c.Rule(name)
		if r.Kind.Retracts() && rule.Group == nil && !rule.CanRetract() {
			return CannotRetract(string(name), rule)
		}
		if overwrites(rule) && !rule.IsSequence {
			return nil
		}
		if err := o.checkField(name, rule, typeOf(value)); err != nil || rule.Function != Sum && rule.Function != Product {
			return err
		}
		return checkDigits(name, value)
	})
	return err
}

// fitsInsideParents reports whether a record can hold a value without getting too deep. A field with dots in
// its own name may be stored deeper than its row has it, inside the Parents with which that name starts.
func (c *Combining) fitsInsideParents(name []byte, value document.Value) bool {
	if value.Ordered() {
		return true
	}
	levels := document.MaxDepth - 1
	for dot := range name {
		if name[dot] != '.' {
			continue
		}
		if !c.Parents[string(name[:dot])] {
			break
		}
		levels--
	}
	return codec.CheckShape(value, levels) == nil
}

// FieldOverhead is the most that JSON needs for a field beside its name and value. That is quotes, a
// colon, a comma, braces, and the word null.
const FieldOverhead = 12

// checkFits refuses a value that passes the limits of a record by itself.
func (o *Options) checkFits(value []byte) error {
	const safeFactor = 32
	if len(value) <= min(MaxFields, o.MaxCombinedSize/safeFactor) {
		return nil
	}
	count, size := 0, 0
	_, err := o.Combining.EachField(value, func(name []byte, _ bool, value document.Value) error {
		count++
		size += FieldOverhead + document.TextSize(name)
		if !value.IsNull() {
			size += value.JSONSize()
		}
		return nil
	})
	if count > MaxFields || o.MaxCombinedSize > 0 && size > o.MaxCombinedSize {
		return invalid("under merge-engine %s a value has at most %d fields and %d bytes; split it", o.Engine, MaxFields, o.MaxCombinedSize)
	}
	return err
}

// checkDigits refuses a decimal that is too long to calculate with.
func checkDigits(name []byte, number document.Value) error {
	if _, isInt := number.Int(); isInt || number.IsFloat() {
		return nil
	}
	if exact, ok := number.Decimal(); !ok || scalar.CheckDigits(exact) != nil {
		return invalid("the field %.80q must be a number with at most %d digits on each side of its point", name, scalar.MaxDigits)
	}
	return nil
}

// checkRetraction refuses a retraction that a field with a rule of its own cannot take.
func (o *Options) checkRetraction(r row.Row) error {
	c := &o.Combining
	switch {
	case o.Engine == Aggregation && c.unretractable != "":
		return CannotRetract(c.unretractable, c.Rules[c.unretractable])
	case o.Engine == PartialUpdate && c.Groups == nil && !c.removeOnDeletePartial:
		return invalid("merge-engine partial-update takes no %s row; set ignore-delete to have it dropped, or create the table with partial-update.remove-record-on-delete", r.Kind)
	}
	var refusal error
	for _, group := range c.Groups {
		if !slices.ContainsFunc(group.Sequence, func(name string) bool { return !document.Field(r.Value, name).IsNull() }) {
			continue
		}
		// Only the stored sequence tells whether the row is a removal, which no function refuses.
		if group.Removes && r.Kind == row.Delete {
			return nil
		}
		for _, name := range group.Members {
			if rule := c.Rules[name]; refusal == nil && !rule.CanRetract() {
				refusal = CannotRetract(name, rule)
			}
		}
	}
	return refusal
}

// CannotRetract returns the error for a retraction from a field whose function has none.
func CannotRetract(name string, r *FieldRule) error {
	return invalid("the function %s of the field %.80q cannot retract a value; set ignore-delete, or create the table with fields.%.80[2]s.ignore-retract", r.Function, name)
}

// CheckDefaultRetracts returns an error if a row of this kind fails in every field that has the default
// function. Only the caller can know whether there are such fields.
func (o *Options) CheckDefaultRetracts(kind row.Kind) error {
	c := &o.Combining
	if o.Engine != Aggregation || !kind.Retracts() || o.Ignores(kind) || kind == row.Delete && c.RemovesOnDelete() || c.Default.CanRetract() {
		return nil
	}
	return invalid("the default function %s cannot retract a value; set ignore-delete to have %s rows dropped", c.Default.Function, kind)
}
