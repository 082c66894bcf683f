package export

import (
	"slices"

	"github.com/tidwall/gjson"

	"github.com/tamp/tamp/internal/cluster/schema"
	"github.com/tamp/tamp/pkg/messages"
)

// layout is the columns of an exported file.
type layout struct {
	// declared is set if the table has columns. Otherwise they are found by a survey of its rows.
	declared    bool
	partitioned bool
	// keyed is set if the file needs a column for the key, because no field has it in every row.
	keyed   bool
	columns []*column
	// indexes gives each column's place by its name.
	indexes map[string]int
}

// declaredLayout returns the layout that a table's definition gives.
func declaredLayout(table messages.Table, partitioned bool) *layout {
	l := &layout{declared: len(table.Columns) > 0, partitioned: partitioned, indexes: map[string]int{}}
	for _, declared := range table.Columns {
		l.add(&column{Column: declared, declared: true, required: slices.Contains(table.Key, declared.Name)})
	}
	if l.declared && partitioned {
		l.add(textColumn(schema.PartitionField))
	}
	return l
}

func textColumn(name string) *column {
	return &column{Column: messages.Column{Name: name, Type: messages.TextColumn}, declared: true, required: name == schema.KeyField}
}

func (l *layout) add(c *column) {
	l.indexes[c.Name] = len(l.columns)
	l.columns = append(l.columns, c)
}

// member is a field of a row's value.
type member struct {
	name  string
	value gjson.Result
}

// membersOf returns the fields of a value. A value that cannot be split into columns without loss is
// one field with a reserved name.
func membersOf(value []byte) []member {
	parsed := gjson.ParseBytes(value)
	whole := []member{{schema.ValueField, parsed}}
	if !parsed.IsObject() {
		return whole
	}
	var members []member
	var names []string
	for name, field := range parsed.ForEach {
		if name.Str == "" || schema.IsReserved(name.Str) {
			return whole
		}
		members = append(members, member{name.Str, field})
		names = append(names, name.Str)
	}
	slices.Sort(names)
	if len(slices.Compact(names)) < len(members) {
		return whole
	}
	return members
}

// fieldsWithKey returns the sorted names of the fields whose value is the key.
func fieldsWithKey(members []member, key string) (names []string) {
	for _, m := range members {
		isKey := m.value.Type == gjson.String && m.value.Str == key || m.value.Type == gjson.Number && m.value.Raw == key
		if isKey && m.name != schema.ValueField {
			names = append(names, m.name)
		}
	}
	slices.Sort(names)
	return names
}

// survey completes the layout from all rows, and adds those to kept. It finds the columns only if
// withColumns is set.
func (l *layout) survey(rows scan, kept *spool, withColumns bool) error {
	// keyFields are the fields that have had the key in every row so far.
	var keyFields []string
	for r, err := range rows {
		if err != nil {
			return err
		}
		members := membersOf(r.Value)
		if withKey := fieldsWithKey(members, r.Key); kept.count == 0 {
			keyFields = withKey
		} else {
			keyFields = slices.DeleteFunc(keyFields, func(name string) bool {
				_, found := slices.BinarySearch(withKey, name)
				return !found
			})
		}
		if withColumns {
			if err := l.observe(members); err != nil {
				return err
			}
		}
		if err := kept.add(r); err != nil {
			return err
		}
	}
	if !l.declared {
		l.addReserved(len(keyFields) == 0)
	}
	return nil
}

// observe records the fields of one row in their columns, and adds those that are new.
func (l *layout) observe(members []member) error {
	for _, m := range members {
		_, known := l.indexes[m.name]
		switch {
		case !known && l.declared:
			return addedColumn(m.name)
		case !known && len(l.columns) == messages.MaxColumns:
			return invalid("the rows have more than %d different fields, which is too many for columns; use --format json", messages.MaxColumns)
		case !known:
			l.add(&column{Column: messages.Column{Name: m.name}})
		}
		l.columns[l.indexes[m.name]].observe(m.value)
	}
	return nil
}

func addedColumn(name string) error {
	return invalid("a row has the column %.80q, which the table did not have when the export began; export it again", name)
}

// addReserved puts the key's column first, if it is needed, and the partition's last.
func (l *layout) addReserved(keyed bool) {
	l.keyed = keyed
	found := l.columns
	l.columns = nil
	if keyed {
		l.add(textColumn(schema.KeyField))
	}
	for _, c := range found {
		l.add(c)
	}
	if l.partitioned {
		l.add(textColumn(schema.PartitionField))
	}
}

// cellsOf sets a row's value for each column. One that the row lacks is the zero Result, which is null.
func (l *layout) cellsOf(r messages.Row, cells []gjson.Result) error {
	clear(cells)
	for _, m := range membersOf(r.Value) {
		index, known := l.indexes[m.name]
		if !known {
			return addedColumn(m.name)
		}
		cells[index] = m.value
	}
	if l.keyed {
		cells[0] = gjson.Result{Type: gjson.String, Str: r.Key}
	}
	if l.partitioned && r.Partition != "" {
		cells[len(cells)-1] = gjson.Result{Type: gjson.String, Str: r.Partition}
	}
	return nil
}

// plainObject returns a row as one JSON object of its fields.
func (l *layout) plainObject(r messages.Row) ([]byte, error) {
	object := plainObject(r, l.keyed)
	if l.partitioned && r.Partition != "" {
		object = object.With(schema.PartitionField, schema.Quote(r.Partition))
	}
	return object.Closed(), nil
}

// plainObject starts the object of a row's fields, and of its key if keyed is set.
func plainObject(r messages.Row, keyed bool) (object schema.Object) {
	if keyed {
		object = object.With(schema.KeyField, schema.Quote(r.Key))
	}
	if len(r.Value) == 0 {
		return object
	}
	for _, m := range membersOf(r.Value) {
		object = object.With(m.name, m.value.Raw)
	}
	return object
}
