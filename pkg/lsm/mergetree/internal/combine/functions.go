package combine

import (
	"bytes"
	"slices"
	"unicode"

	"github.com/vmihailenco/msgpack/v5/msgpcode"

	"github.com/tamp/tamp/internal/format/document"
	"github.com/tamp/tamp/internal/format/tableopts"
)

// addTo applies an add's value to a field.
func (r *Record) addTo(place int, function tableopts.Function, value document.Value) error {
	f := &r.fields[place]
	switch function {
	case tableopts.LastValue:
		r.set(place, value)
	case tableopts.FirstValue, tableopts.FirstNonNullValue:
		if !r.isMarked(f) && (function == tableopts.FirstValue || !value.IsNull()) {
			r.set(place, value).marked = true
		}
	case tableopts.ListAgg:
		r.appendText(place, value)
	default:
		return r.combine(place, function, value)
	}
	return nil
}

// isMarked reports whether a field has taken its first value.
func (r *Record) isMarked(f *field) bool {
	switch {
	case f.rule.Group != nil:
		return f.marked
	case r.options.SequenceFields != nil: // Only a row that comes before all others gets here.
		return false
	case f.rule.Function == tableopts.FirstValue:
		return r.added
	}
	return !f.value.IsNull()
}

// combine applies a value to a field whose function passes over nulls.
func (r *Record) combine(place int, function tableopts.Function, value document.Value) (err error) {
	stored := r.fields[place].value
	if value.IsNull() {
		return nil
	}
	if stored.IsNull() {
		r.set(place, value)
		return nil
	}
	// Of two booleans, false is the lesser.
	switch function {
	case tableopts.Sum:
		value, err = r.calculate(plus, stored, value)
	case tableopts.Product:
		value, err = r.calculate(times, stored, value)
	case tableopts.Min, tableopts.BoolAnd:
		if document.Compare(value, stored) >= 0 {
			return nil
		}
	case tableopts.Max, tableopts.BoolOr:
		if document.Compare(value, stored) <= 0 {
			return nil
		}
	default:
	}
	r.set(place, value)
	return err
}

// addLate applies the value of an add that is late for the field's group, as if it had come before
// the stored value.
func (r *Record) addLate(place int, function tableopts.Function, value document.Value) error {
	f := &r.fields[place]
	switch function {
	case tableopts.LastValue:
	case tableopts.LastNonNullValue:
		if f.value.IsNull() {
			r.set(place, value)
		}
	case tableopts.FirstValue, tableopts.FirstNonNullValue:
		if !f.marked && (function == tableopts.FirstValue || !f.value.IsNull()) {
			r.change(place).marked = true
		} else {
			r.set(place, value)
		}
	case tableopts.ListAgg:
		switch {
		case isBlank(f.value):
			r.set(place, value)
		case !isBlank(value):
			r.set(place, document.AppendText(nil, slices.Concat(value.Text(), []byte(f.rule.Delimiter), f.value.Text())))
		}
	default:
		return r.combine(place, function, value)
	}
	return nil
}

// retract takes a retraction's value out of a field.
func (r *Record) retract(place int, function tableopts.Function, value document.Value) (err error) {
	f := &r.fields[place]
	switch {
	case !f.rule.CanRetract():
		return tableopts.CannotRetract(string(f.name), f.rule)
	case function == tableopts.LastValue:
		value = nil
	case value.IsNull(), function == tableopts.Product && f.value.IsNull():
		return nil
	case function == tableopts.LastNonNullValue:
		value = nil
	case function == tableopts.Product:
		value, err = r.calculate(dividedBy, f.value, value)
	case f.value.IsNull():
		value, err = r.calculate(minus, zero, value)
	default:
		value, err = r.calculate(minus, f.value, value)
	}
	r.set(place, value)
	return err
}

func isBlank(text document.Value) bool {
	return text.IsNull() || !bytes.ContainsFunc(text.Text(), func(char rune) bool { return !unicode.IsSpace(char) })
}

// joinedHeader starts the value of a field that is joined.
var joinedHeader = []byte{msgpcode.Str32, 0, 0, 0, 0}

// appendText is the function listagg. It appends in place, so that a long list does not cost its
// length for each row.
func (r *Record) appendText(place int, value document.Value) {
	f := &r.fields[place]
	if isBlank(value) {
		return
	}
	if isBlank(f.value) {
		r.set(place, value)
		return
	}
	// These changes do not alter the field's meaning, so they stay even if the row is left out.
	if !f.joined {
		f.value = slices.Concat(joinedHeader, f.value.Text())
		f.joined = true
		f.size = 0
	}
	delimiter := []byte(f.rule.Delimiter)
	f.value = slices.Grow(f.value, len(delimiter)+len(value))
	size := f.jsonSize() + document.TextSize(delimiter) + document.TextSize(value.Text())
	f = r.set(place, append(append(f.value, delimiter...), value.Text()...))
	f.joined = true
	f.size = size
}
