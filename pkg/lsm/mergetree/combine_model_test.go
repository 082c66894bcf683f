package mergetree_test

import (
	"cmp"
	"maps"
	"math/big"
	"slices"
	"strings"

	"github.com/tamp/tamp/pkg/row"
)

// fields is a row's value, or a key's. A value is an int64 or a string, and a missing one is null.
type fields map[string]any

type fieldRow struct {
	kind  row.Kind
	value fields
}

// simpleEngine applies all of a key's rows in one pass, as the manual describes it. It shares no code
// with the tree. It knows the fields a, b and c, the sequence group g with its members a and b, and
// the sequence.field s.
type simpleEngine struct {
	options map[string]string

	values         fields
	marks          map[string]bool
	added, present bool
}

// resultOf returns a key's value without its nulls, or nil if it is absent, and how many rows were left out.
func resultOf(options map[string]string, rows []fieldRow) (value fields, leftOut int64) {
	if options["sequence.field"] != "" {
		rows = slices.SortedStableFunc(slices.Values(rows), func(a, b fieldRow) int { return compareFields(a.value["s"], b.value["s"]) })
	}
	e := simpleEngine{options: options, values: fields{}, marks: map[string]bool{}}
	for _, r := range rows {
		next := e
		next.values = maps.Clone(e.values)
		next.marks = maps.Clone(e.marks)
		if next.apply(r) {
			e = next
		} else {
			leftOut++
		}
	}
	if !e.present {
		return nil, leftOut
	}
	maps.DeleteFunc(e.values, func(_ string, value any) bool { return value == nil })
	return e.values, leftOut
}

func compareFields(a, b any) int {
	if a == nil || b == nil {
		return cmp.Compare(boolToInt(a != nil), boolToInt(b != nil))
	}
	return cmp.Compare(a.(int64), b.(int64))
}

func boolToInt(b bool) int { return map[bool]int{true: 1}[b] }

// apply returns false if the row fails.
func (e *simpleEngine) apply(r fieldRow) bool {
	partial := e.options["merge-engine"] == "partial-update"
	grouped := e.options["fields.g.sequence-group"] != ""
	sequenced := r.value["g"] != nil
	onTime := sequenced && compareFields(r.value["g"], e.values["g"]) >= 0
	if r.kind == row.Delete && (e.options[e.options["merge-engine"]+".remove-record-on-delete"] != "" ||
		onTime && e.options["partial-update.remove-record-on-sequence-group"] != "") {
		*e = simpleEngine{options: e.options, values: fields{}, marks: map[string]bool{}}
		return true
	}
	retracts := r.kind.Retracts()
	for _, name := range []string{"a", "b", "c", "g", "s"} {
		value := r.value[name]
		function := e.options["fields."+name+".aggregate-function"]
		inGroup := grouped && (name == "a" || name == "b" || name == "g")
		ok := true
		switch {
		case inGroup && !sequenced, inGroup && function == "" && !onTime, partial && !inGroup && retracts:
		case inGroup && function == "" && retracts && name != "g":
			e.values[name] = nil
		case inGroup && function == "":
			e.values[name] = value
		case retracts && e.options["fields."+name+".ignore-retract"] != "":
		case retracts:
			e.values[name], ok = retracted(cmp.Or(function, "last_non_null_value"), e.values[name], value)
		case inGroup && !onTime:
			e.values[name], ok = e.add(name, function, value, e.values[name])
		default:
			e.values[name], ok = e.add(name, cmp.Or(function, "last_non_null_value"), e.values[name], value)
		}
		if !ok {
			return false
		}
	}
	e.added = e.added || !retracts
	e.present = e.added || !partial
	return true
}

func (e *simpleEngine) add(name, function string, stored, value any) (any, bool) {
	switch {
	case function == "last_value":
		return value, true
	case strings.HasPrefix(function, "first_") && !e.marks[name] && (value != nil || function == "first_value"):
		e.marks[name] = true
		return value, true
	case strings.HasPrefix(function, "first_"), value == nil:
		return stored, true
	case stored == nil, function == "last_non_null_value":
		return value, true
	case function == "listagg":
		return stored.(string) + "," + value.(string), true
	case function == "min":
		return min(stored.(int64), value.(int64)), true
	case function == "max":
		return max(stored.(int64), value.(int64)), true
	case function == "product":
		return exactly((*big.Int).Mul, stored, value)
	}
	return exactly((*big.Int).Add, stored, value)
}

func retracted(function string, stored, value any) (any, bool) {
	switch {
	case function == "last_value", function == "last_non_null_value" && value != nil:
		return nil, true
	case !slices.Contains([]string{"sum", "product", "last_non_null_value"}, function):
		return nil, false
	case value == nil, function == "product" && stored == nil:
		return stored, true
	case function == "product" && value == int64(0):
		return nil, false
	case function == "product":
		return exactly((*big.Int).Quo, stored, value)
	}
	return exactly((*big.Int).Sub, cmp.Or[any](stored, int64(0)), value)
}

func exactly(operate func(result, a, b *big.Int) *big.Int, a, b any) (any, bool) {
	result := operate(new(big.Int), big.NewInt(a.(int64)), big.NewInt(b.(int64)))
	return result.Int64(), result.IsInt64()
}
