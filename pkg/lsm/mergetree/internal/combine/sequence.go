package combine

import (
	"github.com/tamp/tamp/internal/format/document"
	"github.com/tamp/tamp/internal/format/tableopts"
	"github.com/tamp/tamp/pkg/row"
)

// With a sequence.field, rows count in the order of their sequences and not of their arrival. The
// options then allow only the functions for which a record can get that result without its rows.

// stamp is the values of a row's sequence fields, one after the other. It is nil for no row.
type stamp []byte

func (r *Record) stampOf(value []byte) (s stamp) {
	for _, name := range r.options.SequenceFields {
		if part := document.Field(value, name); s == nil {
			s = stamp(part) // It has no spare capacity, so an append copies it.
		} else {
			s = append(s, part...)
		}
	}
	return s
}

// compare orders two sequences. Null comes first in either direction.
func (r *Record) compare(a, b stamp) int {
	for len(a) > 0 && len(b) > 0 {
		var x, y document.Value
		x, a = document.Cut(a)
		y, b = document.Cut(b)
		if r.options.Descending && !x.IsNull() && !y.IsNull() {
			x, y = y, x
		}
		if order := document.Compare(x, y); order != 0 {
			return order
		}
	}
	return 0
}

// follows reports whether a row that has just arrived comes after an earlier one, if there is one.
func (r *Record) follows(arrived, earlier stamp) bool {
	return earlier == nil || r.compare(arrived, earlier) >= 0
}

// isInOrder reports whether a row is the one that decides a field so far. It always is for a function
// to which the order does not matter. It stamps the field if only its own stamp can tell.
func (r *Record) isInOrder(place int, function tableopts.Function, sequence stamp) bool {
	f := &r.fields[place]
	var decides bool
	switch function {
	case tableopts.LastValue:
		if f.rule.IgnoreRetract {
			return r.follows(sequence, r.newestAdd)
		}
		return r.follows(sequence, r.newest)
	case tableopts.FirstValue:
		return r.oldestAdd == nil || !r.follows(sequence, r.oldestAdd)
	case tableopts.LastNonNullValue:
		decides = r.follows(sequence, f.stamp)
	case tableopts.FirstNonNullValue:
		decides = f.stamp == nil || !r.follows(sequence, f.stamp)
	default:
		return true
	}
	if decides && !r.given[place].IsNull() {
		r.change(place).stamp = sequence
	}
	return decides
}

// noteSequence records the sequence of a row that has been applied.
func (r *Record) noteSequence(sequence stamp, retracts bool) {
	if sequence == nil {
		return
	}
	if r.follows(sequence, r.newest) {
		r.newest = sequence
	}
	if !retracts && r.follows(sequence, r.newestAdd) {
		r.newestAdd = sequence
	}
	if !retracts && (r.oldestAdd == nil || !r.follows(sequence, r.oldestAdd)) {
		r.oldestAdd = sequence
	}
}

// remove applies a removal, which forgets all rows before it. With a sequence.field, the record keeps
// what later rows have given, and the removal's own sequence, so that an older row cannot bring the key back.
func (r *Record) remove(removal row.Row) {
	sequence := r.stampOf(removal.Value)
	if sequence == nil {
		r.Reset()
		return
	}
	if !r.follows(sequence, r.removal) {
		return
	}
	if r.follows(sequence, r.newestAdd) {
		r.Reset()
	}
	r.removal = sequence
	for place := range r.fields {
		if r.follows(sequence, r.fields[place].stamp) {
			r.set(place, nil).stamp = nil
		}
	}
}
