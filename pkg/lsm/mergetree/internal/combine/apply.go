package combine

import (
	"slices"

	"github.com/tamp/tamp/internal/format/document"
	"github.com/tamp/tamp/internal/format/tableopts"
	"github.com/tamp/tamp/pkg/row"
	"github.com/tamp/tamp/pkg/store"
)

// timing is how a row's sequence compares with the stored one, in one sequence group.
type timing uint8

const (
	// unsequenced is for a row whose sequence fields are all null.
	unsequenced timing = iota
	onTime
	late
)

// apply changes the fields for a row, or reports that the row is a removal.
func (r *Record) apply(given row.Row) (removes bool, err error) {
	if given.Kind == row.Delete && r.rules.RemovesOnDelete() {
		return true, nil
	}
	retracts := given.Kind.Retracts()
	partial := r.options.Engine == tableopts.PartialUpdate
	sequence := r.stampOf(given.Value)
	if partial && retracts && r.rules.Groups == nil || r.removal != nil && r.compare(sequence, r.removal) < 0 {
		return false, nil
	}
	if _, err := r.rules.EachField(given.Value, r.take); err != nil {
		return false, err
	}
	if r.timeGroups() && given.Kind == row.Delete {
		return true, nil
	}
	if err := r.applyFields(retracts, sequence); err != nil {
		return false, err
	}
	r.added = r.added || !retracts
	r.present = r.added || !partial
	r.noteSequence(sequence, retracts)
	return false, nil
}

// take records the row's value for one field.
func (r *Record) take(name []byte, nested bool, value document.Value) error {
	likely := 0
	if len(r.touched) > 0 {
		likely = r.touched[len(r.touched)-1] + 1
	}
	place := r.find(name, likely)
	if place < 0 {
		place = r.add(name, nested)
	} else if r.fields[place].nested != nested {
		r.change(place).nested = nested
	}
	if r.given[place] == nil {
		r.touched = append(r.touched, place)
	}
	r.given[place] = value
	return nil
}

// timeGroups sets the row's timing in each group, and reports whether it is on time for one whose
// deletes remove the key.
func (r *Record) timeGroups() (mayRemove bool) {
	for i, group := range r.rules.Groups {
		order := 0
		r.timings[i] = unsequenced
		for _, name := range group.Sequence {
			place := r.find([]byte(name), 0)
			if place < 0 {
				continue
			}
			if order == 0 {
				order = document.Compare(r.given[place], r.fields[place].value)
			}
			if !r.given[place].IsNull() {
				r.timings[i] = onTime
			}
		}
		if r.timings[i] == onTime && order < 0 {
			r.timings[i] = late
		}
		mayRemove = mayRemove || group.Removes && r.timings[i] == onTime
	}
	return mayRemove
}

// applyFields applies the row to each field that it can change.
func (r *Record) applyFields(retracts bool, sequence stamp) error {
	for _, name := range r.markedMembers {
		if r.find([]byte(name), 0) < 0 {
			r.add([]byte(name), false)
		}
	}
	if retracts {
		if err := r.checkMembersRetract(); err != nil {
			return err
		}
	}
	count := len(r.touched)
	everyField := r.nullsMatter || retracts && !r.rules.Default.CanRetract()
	if everyField {
		count = len(r.fields)
	}
	for i := range count {
		place := i
		if !everyField {
			place = r.touched[i]
		}
		if err := r.applyField(place, retracts, sequence); err != nil {
			return store.Errorf(store.CodeInvalid, "field %.80q: %w", r.fields[place].name, err)
		}
	}
	return nil
}

// checkMembersRetract refuses a retraction in a group with a member that takes none, even if the
// record lacks that member.
func (r *Record) checkMembersRetract() error {
	for i, group := range r.rules.Groups {
		at := slices.IndexFunc(group.Members, func(name string) bool { return !r.rules.Rules[name].CanRetract() })
		if at >= 0 && r.timings[i] != unsequenced {
			return tableopts.CannotRetract(group.Members[at], r.rules.Rules[group.Members[at]])
		}
	}
	return nil
}

// applyField applies the row to one field.
func (r *Record) applyField(place int, retracts bool, sequence stamp) error {
	rule := r.fields[place].rule
	value := r.given[place]
	if rule.Group == nil {
		function := rule.Function
		if r.options.Engine == tableopts.PartialUpdate {
			function = tableopts.LastNonNullValue
		}
		switch {
		case retracts && (rule.IgnoreRetract || r.options.Engine == tableopts.PartialUpdate):
			return nil
		case sequence != nil && !r.isInOrder(place, function, sequence):
			return nil
		case retracts:
			return r.retract(place, function, value)
		}
		return r.addTo(place, function, value)
	}
	switch timing := r.timings[rule.Group.Index]; {
	case timing == unsequenced, rule.Function == "" && timing == late:
	case rule.Function == "" && retracts && !rule.IsSequence:
		r.set(place, nil)
	case rule.Function == "":
		r.set(place, value)
	case retracts && rule.IgnoreRetract:
	case retracts:
		return r.retract(place, rule.Function, value)
	case timing == late:
		return r.addLate(place, rule.Function, value)
	default:
		return r.addTo(place, rule.Function, value)
	}
	return nil
}
