// Package combine applies rows to a key's record under the merge engines partial-update and
// aggregation.
//
// A record is always the whole result of all rows so far, and is never built from a part of them.
// That is why no flush or compaction can change what a read returns.
package combine

import (
	"slices"

	"github.com/tamp/tamp/internal/format/document"
	"github.com/tamp/tamp/internal/format/tableopts"
	"github.com/tamp/tamp/pkg/row"
	"github.com/tamp/tamp/pkg/store"
)

// field is one field of a record.
type field struct {
	// name is like parent.child if nested is set.
	name   []byte
	nested bool
	// marked is set once a first value has been taken, in a sequence group.
	marked bool
	// joined is set if value is text that the record may append to, and whose header has no length.
	joined bool
	rule   *tableopts.FieldRule
	// value is nil for a field that only has its place in the record.
	value document.Value
	// stamp is the sequence of the row that gave the value, if the table has a sequence.field.
	stamp stamp
	// size is the value's document.JSONSize, or zero while that is unknown.
	size int
	// counted is what the value adds to the record's bytes. Joining a value changes its length, but not this.
	counted int
}

// state is what a record knows apart from its fields.
type state struct {
	// present is set if a read finds the key, and added if a row since the last removal was an add.
	present, added bool
	// These are the sequences of rows, if the table has a sequence.field.
	newest, newestAdd, oldestAdd, removal stamp
}

// Record is one key's record. It is reused for one key after the other, by one goroutine.
type Record struct {
	options *tableopts.Options
	rules   *tableopts.Combining
	maxSize int
	// hasTrailer is set if the stored form has more than the fields' values.
	hasTrailer bool
	// nullsMatter is set if a function can change a field that a row lacks.
	nullsMatter bool
	// markedMembers are the members of groups that get a mark from a row which lacks them.
	markedMembers []string

	state
	fields []field
	// bytes is the sum of the lengths of the fields' names and values.
	bytes int
	// places finds a field by its name. It is nil while the record has few.
	places map[string]int

	// These serve the row that is being applied. given has its value for each field, and touched the
	// places at which that is set.
	given   []document.Value
	touched []int
	timings []timing
	undo    []savedField
	// numbers holds the results of arithmetic.
	numbers []byte
	// order has the places of the fields as they were last stored.
	order []int
}

// savedField is a field as it was before the current row.
type savedField struct {
	place int
	field
}

// New returns a Record for a table's options. A row is left out if it would make the record larger
// than maxSize as JSON.
func New(o *tableopts.Options, maxSize int) *Record {
	rules := &o.Combining
	r := &Record{options: o, rules: rules, maxSize: maxSize, timings: make([]timing, len(rules.Groups))}
	r.nullsMatter = rules.Groups != nil || rules.Uses(tableopts.LastValue) || rules.Uses(tableopts.FirstValue)
	r.hasTrailer = hasTrailer(o)
	for _, group := range rules.Groups {
		for _, name := range group.Members {
			if rules.Rules[name].Function == tableopts.FirstValue {
				r.markedMembers = append(r.markedMembers, name)
			}
		}
	}
	return r
}

// Reset makes the record that of a key with no row.
func (r *Record) Reset() {
	r.state = state{}
	r.fields = r.fields[:0]
	r.given = r.given[:0]
	r.bytes = 0
	r.places = nil
	r.numbers = r.numbers[:0]
}

// Apply applies a row that the options' Check has accepted. After an error, the record is as it was.
// It keeps references to the row's value.
func (r *Record) Apply(given row.Row) error {
	before := r.state
	count := len(r.fields)
	bytes := r.bytes
	r.undo = r.undo[:0]
	removes, err := r.apply(given)
	if err == nil && !removes {
		err = r.checkSize()
	}
	for _, place := range r.touched {
		r.given[place] = nil
	}
	r.touched = r.touched[:0]
	if err == nil && !removes {
		return nil
	}
	for _, saved := range slices.Backward(r.undo) {
		r.fields[saved.place] = saved.field
	}
	r.truncate(count)
	r.state = before
	r.bytes = bytes
	if err == nil {
		r.remove(given)
	}
	return err
}

// truncate drops the fields from a place on.
func (r *Record) truncate(count int) {
	for _, f := range r.fields[count:] {
		delete(r.places, string(f.name))
	}
	r.fields = r.fields[:count]
	r.given = r.given[:count]
}

// mostSearched is how many fields are searched one by one.
const mostSearched = 16

// find returns the place of a field, or -1. Rows mostly have their fields in one order, so it first
// tries the likely place.
func (r *Record) find(name []byte, likely int) int {
	if likely < len(r.fields) && string(r.fields[likely].name) == string(name) {
		return likely
	}
	if len(r.fields) <= mostSearched {
		for place := range r.fields {
			if string(r.fields[place].name) == string(name) {
				return place
			}
		}
		return -1
	}
	if r.places == nil {
		r.places = make(map[string]int, len(r.fields))
		for place := range r.fields {
			r.places[string(r.fields[place].name)] = place
		}
	}
	if place, found := r.places[string(name)]; found {
		return place
	}
	return -1
}

// add appends a field without a value, and returns its place.
func (r *Record) add(name []byte, nested bool) int {
	if r.places != nil {
		r.places[string(name)] = len(r.fields)
	}
	r.fields = append(r.fields, field{name: name, nested: nested, rule: r.rules.Rule(name)})
	r.given = append(r.given, nil)
	r.bytes += len(name)
	return len(r.fields) - 1
}

// change returns a field that the current row is about to change.
func (r *Record) change(place int) *field {
	r.undo = append(r.undo, savedField{place, r.fields[place]})
	return &r.fields[place]
}

// set gives a field a value, and returns that field.
func (r *Record) set(place int, value document.Value) *field {
	f := r.change(place)
	r.bytes += len(value) - f.counted
	f.counted = len(value)
	f.value = value
	f.joined = false
	f.size = 0
	return f
}

// checkSize refuses a record that has grown beyond a limit.
func (r *Record) checkSize() error {
	if len(r.fields) > tableopts.MaxFields {
		return store.Errorf(store.CodeInvalid, "the record would have more than %d fields", tableopts.MaxFields)
	}
	size := tableopts.FieldOverhead * len(r.fields)
	if size+document.MaxExpansion*r.bytes <= r.maxSize {
		return nil
	}
	for i := range r.fields {
		size += document.TextSize(r.fields[i].name) + r.fields[i].jsonSize()
	}
	if size > r.maxSize {
		return store.Errorf(store.CodeInvalid, "the record would have more than %d bytes", r.maxSize)
	}
	return nil
}

func (f *field) jsonSize() int {
	if f.size == 0 && !f.value.IsNull() {
		f.size = f.value.JSONSize()
	}
	return f.size
}
