package tableopts

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Function says how a field's stored value and a row's value are combined.
type Function string

// The functions. The zero Function is that of a field which has none.
const (
	Sum               Function = "sum"
	Product           Function = "product"
	Min               Function = "min"
	Max               Function = "max"
	BoolAnd           Function = "bool_and"
	BoolOr            Function = "bool_or"
	LastValue         Function = "last_value"
	LastNonNullValue  Function = "last_non_null_value"
	FirstValue        Function = "first_value"
	FirstNonNullValue Function = "first_non_null_value"
	ListAgg           Function = "listagg"
)

var functions = []Function{Sum, Product, Min, Max, BoolAnd, BoolOr, LastValue, LastNonNullValue, FirstValue, FirstNonNullValue, ListAgg}

// FieldRule is what the options say about one field.
type FieldRule struct {
	// Function is the field's own, or else the default. It is never zero under Aggregation.
	Function      Function
	IgnoreRetract bool
	Delimiter     string
	// Group is the field's sequence group, or nil. IsSequence tells its sequence fields from its members.
	Group      *Group
	IsSequence bool
}

// CanRetract reports whether a retraction is no error for the field.
func (r *FieldRule) CanRetract() bool {
	return r.IgnoreRetract || slices.Contains([]Function{"", Sum, Product, LastValue, LastNonNullValue}, r.Function)
}

// Group is a sequence group.
type Group struct {
	// Index is the group's place in Combining.Groups.
	Index             int
	Sequence, Members []string
	// Removes is set if a -D that is on time for the group removes the key.
	Removes bool
}

// Combining is the options of the engines PartialUpdate and Aggregation, which combine a key's rows
// field by field.
type Combining struct {
	// Rules has the fields that an option names, and Default is the rule of all others.
	Rules   map[string]*FieldRule
	Default FieldRule
	Groups  []*Group
	// Parents has the names of the objects that have a rule for a field inside them.
	Parents map[string]bool

	removeOnDeleteAggregation, removeOnDeletePartial bool
	removeOnGroups                                   []string
	// unretractable names a field outside the groups that takes no retraction, if there is one.
	unretractable string
	// fewRules repeats Rules if those are so few that a search is quicker than a map.
	fewRules []namedRule
}

type namedRule struct {
	name string
	rule *FieldRule
}

const mostSearchedRules = 8

// Combines is true of the engines that combine a key's rows field by field.
func (o *Options) Combines() bool { return o.Engine == PartialUpdate || o.Engine == Aggregation }

// RemovesOnDelete is true if every -D row removes its key.
func (c *Combining) RemovesOnDelete() bool {
	return c.removeOnDeleteAggregation || c.removeOnDeletePartial
}

// Rule returns the rule of a field.
func (c *Combining) Rule(name []byte) *FieldRule {
	for i := range c.fewRules {
		if c.fewRules[i].name == string(name) {
			return c.fewRules[i].rule
		}
	}
	if len(c.Rules) > len(c.fewRules) {
		return cmp.Or(c.Rules[string(name)], &c.Default)
	}
	return &c.Default
}

// Uses reports whether any field has the function.
func (c *Combining) Uses(function Function) bool {
	return c.Default.Function == function || slices.ContainsFunc(slices.Collect(maps.Values(c.Rules)), func(r *FieldRule) bool { return r.Function == function })
}

// The options for fields are named fields.NAME.SUFFIX.
const (
	fieldsPrefix    = "fields."
	functionSuffix  = "aggregate-function"
	retractSuffix   = "ignore-retract"
	delimiterSuffix = "list-agg-delimiter"
	groupSuffix     = "sequence-group"
	defaultFunction = fieldsPrefix + "default-aggregate-function"
)

// splitFieldOption returns the parts of an option that is named for a field.
func splitFieldOption(name string) (field, suffix string, ok bool) {
	dot := strings.LastIndexByte(name, '.')
	if dot <= len(fieldsPrefix) || !strings.EqualFold(name[:len(fieldsPrefix)], fieldsPrefix) {
		return "", "", false
	}
	return name[len(fieldsPrefix):dot], strings.ToLower(name[dot+1:]), true
}

// Canonical returns an option without spaces around its name and value, and with its name in lower
// case. The name of a field keeps its case, and a delimiter keeps its spaces.
func Canonical(name, value string) (string, string) {
	name = strings.TrimSpace(name)
	field, suffix, ok := splitFieldOption(name)
	if suffix != delimiterSuffix {
		value = strings.TrimSpace(value)
	}
	if !ok {
		return strings.ToLower(name), value
	}
	return fieldsPrefix + field + "." + suffix, value
}

// fieldSetting returns the setter of an option that is named for a field, or nil for any other.
func (c *Combining) fieldSetting(name string) func(string) error {
	field, suffix, _ := splitFieldOption(name)
	switch suffix {
	case functionSuffix:
		return function(&c.ruleToSet(field).Function)
	case retractSuffix:
		return flag(&c.ruleToSet(field).IgnoreRetract)
	case delimiterSuffix:
		return func(value string) error {
			c.ruleToSet(field).Delimiter = value
			return nil
		}
	case groupSuffix:
		return func(value string) error { return c.addGroup(field, value) }
	}
	return nil
}

func (c *Combining) ruleToSet(field string) *FieldRule {
	if c.Rules == nil {
		c.Rules = map[string]*FieldRule{}
	}
	if c.Rules[field] == nil {
		c.Rules[field] = &FieldRule{Delimiter: defaultDelimiter}
	}
	return c.Rules[field]
}

const defaultDelimiter = ","

// function returns a setter for a function's name.
func function(into *Function) func(string) error {
	return func(value string) error {
		*into = Function(strings.ReplaceAll(strings.ToLower(value), "-", "_"))
		if !slices.Contains(functions, *into) {
			return fmt.Errorf("use one of %v", functions)
		}
		return nil
	}
}

// addGroup adds a sequence group, of which both arguments are names with commas between them.
func (c *Combining) addGroup(sequence, members string) error {
	group := &Group{Index: len(c.Groups)}
	if err := errors.Join(names(&group.Sequence)(sequence), names(&group.Members)(members)); err != nil {
		return err
	}
	for i, name := range slices.Concat(group.Sequence, group.Members) {
		rule := c.ruleToSet(name)
		if rule.Group != nil {
			return fmt.Errorf("the field %.80q is in a sequence group already; name it once", name)
		}
		rule.Group = group
		rule.IsSequence = i < len(group.Sequence)
	}
	c.Groups = append(c.Groups, group)
	return nil
}

// isSet reports whether any of the options of the two engines is given.
func (c *Combining) isSet() bool {
	return c.Rules != nil || c.Default.Function != "" || c.RemovesOnDelete() || c.removeOnGroups != nil
}

// resolveRules gives each field its effective function.
func (o *Options) resolveRules() {
	c := &o.Combining
	if !o.Combines() {
		return
	}
	c.Default.Delimiter = defaultDelimiter
	if o.Engine == Aggregation {
		c.Default.Function = cmp.Or(c.Default.Function, LastNonNullValue)
	}
	// The default function is not meant for the field that orders the rows.
	for _, name := range o.SequenceFields {
		if !overwrites(&c.Default) {
			rule := c.ruleToSet(c.combinedAs(name))
			rule.Function = cmp.Or(rule.Function, LastNonNullValue)
		}
	}
	c.Parents = map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(c.Rules)) {
		rule := c.Rules[name]
		rule.Function = cmp.Or(rule.Function, c.Default.Function)
		if len(c.Rules) <= mostSearchedRules {
			c.fewRules = append(c.fewRules, namedRule{name, rule})
		}
		if rule.IsSequence {
			rule.Function = ""
			rule.Group.Removes = rule.Group.Removes || slices.Contains(c.removeOnGroups, name)
		}
		if rule.Group == nil && !rule.CanRetract() {
			c.unretractable = cmp.Or(c.unretractable, name)
		}
		for dot := range name {
			if name[dot] == '.' {
				c.Parents[name[:dot]] = true
			}
		}
	}
}

// combinedAs returns the field that is combined as a whole, and that is or holds the given one.
func (c *Combining) combinedAs(name string) string {
	for dot := range name {
		if name[dot] == '.' && !c.hasRuleInside(name[:dot]) {
			return name[:dot]
		}
	}
	return name
}

func (c *Combining) hasRuleInside(parent string) bool {
	return slices.ContainsFunc(slices.Collect(maps.Keys(c.Rules)), func(name string) bool { return strings.HasPrefix(name, parent+".") })
}
